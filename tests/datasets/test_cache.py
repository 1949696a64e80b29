import gzip
import os
import shutil
import stat
import subprocess
import sys
from dataclasses import asdict

import numpy as np
import pytest

from sonolesion.datasets import cache
from sonolesion.datasets.duplicates import ComparisonImage
from sonolesion.datasets.index import find_linked_groups, index_dataset
from sonolesion.datasets.layouts import find_dataset
from sonolesion.datasets.splits import create_split
from tests.datasets.builders import compress_as_jpeg, index_images, make_images, write_paired_dataset
from tests.helpers import make_box_mask, make_dicom, make_region, make_texture, save_dicom, save_image


@pytest.fixture(autouse=True)
def cache_root(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.CACHE_DIRECTORY_VARIABLE, str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def dataset_root(tmp_path):
    images = make_images(5)
    return write_paired_dataset(tmp_path / "data", images | {"duplicate": images["2"][10:, 15:]})


def get_groups(index):
    return [sample.group for sample in index.samples]


def test_copied_cache_serves_copied_data_without_decoding(tmp_path, dataset_root, cache_root, monkeypatch):
    other_root = write_paired_dataset(tmp_path / "other", {"a": compress_as_jpeg(make_images(5)["4"])})
    first, second = (index_dataset(find_dataset(root)) for root in (dataset_root, other_root))
    assert find_linked_groups(first, second) == {(4, 0)}

    monkeypatch.setenv(cache.CACHE_DIRECTORY_VARIABLE, str(shutil.copytree(cache_root, tmp_path / "copied_cache")))
    monkeypatch.setattr(ComparisonImage, "__init__", lambda *_: pytest.fail("an image was decoded"))
    copied_root = shutil.copytree(dataset_root, tmp_path / "moved/data", copy_function=shutil.copyfile)
    cached_first, cached_second = (index_dataset(find_dataset(root)) for root in (copied_root, other_root))
    assert asdict(create_split([cached_first])) == asdict(create_split([first]))
    assert (cached_first.fingerprint, cached_first.duplicates) == (first.fingerprint, [(2, 5)])
    assert find_linked_groups(cached_second, cached_first) == {(0, 4)}


def test_cached_index_can_be_searched_against_a_new_data_set(tmp_path, dataset_root):
    index_dataset(find_dataset(dataset_root))
    other = index_images(tmp_path / "other", {"a": make_images(5)["4"][15:, :180]})
    assert find_linked_groups(index_dataset(find_dataset(dataset_root)), other) == {(4, 0)}


def test_changed_content_is_detected_despite_equal_timestamps(dataset_root):
    assert get_groups(index_dataset(find_dataset(dataset_root))) == [0, 1, 2, 3, 4, 2]
    for name, pixels in {
        "images/duplicate.png": make_texture(9, (140, 185)),
        "masks/0.png": np.zeros((150, 200), bool),
    }.items():
        original = (dataset_root / name).stat()
        os.utime(save_image(dataset_root / name, pixels), ns=(original.st_atime_ns, original.st_mtime_ns))
    index = index_dataset(find_dataset(dataset_root))
    assert (get_groups(index), index.samples[0].has_lesion) == ([0, 1, 2, 3, 4, 5], False)


def test_entries_restore_regions_and_hold_no_identifiers(tmp_path, cache_root):
    regions = [make_region((0, 0, 128, 96), (0.01, -0.02))]
    scan = make_dicom(make_texture(), PatientID="SECRET", SequenceOfUltrasoundRegions=regions)
    save_dicom(tmp_path / "data/images/SECRET.dcm", scan)
    save_image(tmp_path / "data/masks/SECRET.png", make_box_mask())
    decoded, cached = (index_dataset(find_dataset(tmp_path / "data")).samples[0] for _ in range(2))
    assert (cached.regions, cached.patient, cached.comparison_image) == (decoded.regions, "SECRET", None)
    entry_paths = list((cache_root / "datasets").iterdir())
    content = b"".join(gzip.decompress(path.read_bytes()) for path in entry_paths)
    assert b"secret" not in content.lower()
    assert len(content) < 1000
    assert {stat.S_IMODE(path.stat().st_mode) for path in entry_paths} == {0o600}


@pytest.mark.parametrize(
    "corrupt",
    [lambda data: data[:30], lambda data: data[:25] + b"xx" + data[27:], lambda _: b"", lambda _: gzip.compress(b"[]")],
    ids=["truncated", "altered", "empty", "foreign"],
)
def test_corrupt_entries_are_recomputed(dataset_root, cache_root, corrupt):
    expected = index_dataset(find_dataset(dataset_root)).fingerprint
    for path in (cache_root / "datasets").iterdir():
        path.write_bytes(corrupt(path.read_bytes()))
    assert index_dataset(find_dataset(dataset_root)).fingerprint == expected
    assert index_dataset(find_dataset(dataset_root)).samples[0].comparison_image is None


def test_unwritable_cache_is_ignored(dataset_root, cache_root):
    cache_root.write_text("a file, so that no user can create a directory here")
    assert get_groups(index_dataset(find_dataset(dataset_root))) == [0, 1, 2, 3, 4, 2]


def test_least_recently_used_entries_are_evicted(cache_root, monkeypatch):
    monkeypatch.setattr(cache, "MAX_ENTRY_COUNT", 2)
    for timestamp, key in enumerate("ab"):
        cache.write_cache_entry(key, key)
        os.utime(cache_root / f"datasets/{key}.json.gz", (timestamp, timestamp))
    cache.read_cache_entry("a")
    cache.write_cache_entry("c", "c")
    assert [cache.read_cache_entry(key) for key in "abc"] == ["a", None, "c"]


def test_concurrent_processes_never_read_a_partial_entry():
    script = (
        "from sonolesion.datasets.cache import read_cache_entry, write_cache_entry\n"
        "value = list(range(5000))\n"
        "for _ in range(30):\n"
        "    write_cache_entry('key', value)\n"
        "    assert read_cache_entry('key') == value\n"
    )
    processes = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(10)]
    assert [process.wait(timeout=120) for process in processes] == [0] * 10
