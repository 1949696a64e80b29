"""Runs into an output directory that an earlier run has used."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
import torch
from pydicom import uid

from sonolesion import Predictor
from sonolesion.files import read_json
from sonolesion.inference import archive_identity
from sonolesion.inference.result_cache import ResultCache, compute_record_id
from sonolesion.writers import images, index
from tests.datasets.builders import compress_as_jpeg
from tests.helpers import REPOSITORY, make_dicom, make_texture, raises_user_error, read_findings, save_dicom, save_image

INDEX_NAMES = {
    "findings.json",
    "findings.csv",
    "scans.csv",
    "exams.csv",
    "exam_lesions.csv",
    "findings.xlsx",
    "report.html",
}
RECORD_PATTERN = ".finished/*/[!.]*"


@pytest.fixture(scope="module")
def predictor(trained_run):
    return Predictor(checkpoint=trained_run)


@pytest.fixture
def archive(tmp_path):
    return write_archive(tmp_path / "in", {"0.dcm": 0, "1.dcm": 1, "2.dcm": 2})


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out"


def write_archive(directory, seeds):
    """Write a scan for each name in ``seeds``. Equal seeds give equal bytes."""
    for name, seed in seeds.items():
        if name.endswith(".png"):
            save_image(directory / name, make_texture(seed))
        else:
            uids = dict.fromkeys(("StudyInstanceUID", "SOPInstanceUID"), uid.generate_uid(entropy_srcs=[str(seed)]))
            save_dicom(directory / name, make_dicom(make_texture(seed), **uids))
    return directory


def list_recomputed(predictor, inputs, output, **options):
    """Run ``predictor``, and return the first character of the name of each mask that it writes."""
    times = {path: path.stat().st_mtime_ns for path in output.rglob("*.mask.png")}
    predictor.predict(inputs, output, **options)
    return sorted(path.name[0] for path in output.rglob("*.mask.png") if times.get(path) != path.stat().st_mtime_ns)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file() and path.name != "lock"}


def list_index_names(output):
    return INDEX_NAMES & {path.name for path in output.iterdir()}


def test_only_changed_results_are_recomputed(predictor, trained_run, archive, output):
    assert list_recomputed(predictor, archive, output) == ["0", "1", "2"]
    first_json = (output / "findings.json").read_bytes()
    assert list_recomputed(Predictor(checkpoint=trained_run, batch_size=2), archive, output) == []
    assert (output / "findings.json").read_bytes() == first_json

    original_stat = (archive / "1.dcm").stat()
    content = bytearray((archive / "1.dcm").read_bytes())
    content[-5000] ^= 1
    (archive / "1.dcm").write_bytes(content)
    os.utime(archive / "1.dcm", ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    (output / "2.dcm.overlay.png").write_bytes(b"")
    assert list_recomputed(predictor, archive, output) == ["1", "2"]

    assert list_recomputed(predictor, archive, output, formats="png") == []
    assert len(list_recomputed(predictor, archive, output, formats="nifti")) == 3
    assert len(list_recomputed(predictor, archive, output, spacing_mm=0.2)) == 3
    assert not list(output.glob("*.nii.gz"))
    assert len(list_recomputed(Predictor(checkpoint=trained_run, threshold=0.6), archive, output, spacing_mm=0.2)) == 3


def test_new_weights_at_the_same_path_invalidate_the_cache(trained_run, archive, output, tmp_path):
    state = torch.load(trained_run / "model.pt")
    predictors = []
    for threshold in (0.5, 0.6):
        torch.save({**state, "mask_threshold": torch.tensor(threshold)}, tmp_path / "model.pt")
        predictors.append(Predictor(checkpoint=tmp_path / "model.pt"))
    assert [len(list_recomputed(predictor, archive, output)) for predictor in predictors] == [3, 3]


@pytest.mark.parametrize("location", ["beside the first", "after deleting the first", "at the first's path"])
@pytest.mark.parametrize(
    "seeds",
    [
        {"0.dcm": 10, "1.dcm": 11, "2.dcm": 12},
        {"0.dcm": 10},
        {"7.dcm": 10, "8.dcm": 11},
        {"0.dcm": 10, "1.dcm": 11, "logo.png": 9},
    ],
    ids=["same names", "one file", "other names", "common logo"],
)
def test_a_second_archive_is_refused_and_nothing_is_modified(predictor, archive, output, seeds, location):
    predictor.predict(write_archive(archive, {"logo.png": 9}), output)
    expected = read_files(output)
    if location != "beside the first":
        shutil.rmtree(archive)
    second_archive = write_archive(archive if location == "at the first's path" else archive.with_name("in2"), seeds)
    with raises_user_error("holds the results of other scans"):
        predictor.predict(second_archive, output)
    assert read_files(output) == expected


@pytest.mark.parametrize(
    ("directory", "seeds"),
    [("in2", {"0.dcm": 0, "1.dcm": 1, "2.dcm": 12}), ("in2", {"0.dcm": 0, "7.dcm": 17}), ("in/sub", {"0.dcm": 10})],
    ids=["one name differs in content", "one common scan", "subdirectory"],
)
def test_an_overlapping_archive_is_refused_while_the_first_exists(predictor, archive, output, directory, seeds):
    second_archive = write_archive(archive.parent / directory, seeds)
    predictor.predict(archive, output)
    with raises_user_error("holds the results of other scans"):
        predictor.predict(second_archive, output)


@pytest.mark.parametrize("is_moved", [False, True])
@pytest.mark.parametrize(
    "seeds",
    [{"0.dcm": 0, "1.dcm": 11, "2.dcm": 12}, {"0.dcm": 0, "7.dcm": 17, "8.dcm": 18}],
    ids=["same names", "other names"],
)
def test_an_archive_that_shares_one_scan_is_refused(predictor, archive, output, seeds, is_moved):
    predictor.predict(archive, output)
    expected = read_files(output)
    shutil.rmtree(archive)
    with raises_user_error("holds the results of other scans"):
        predictor.predict(write_archive(archive.with_name("in2") if is_moved else archive, seeds), output)
    assert read_files(output) == expected


@pytest.mark.parametrize("is_moved", [False, True])
def test_an_archive_whose_files_were_all_rewritten_is_recomputed(predictor, archive, output, is_moved):
    predictor.predict(archive, output)
    for seed in range(3):  # with new UIDs and lossy compression
        save_dicom(archive / f"{seed}.dcm", make_dicom(compress_as_jpeg(make_texture(seed), quality=80)))
    if is_moved:
        archive = archive.rename(archive.with_name("moved"))
    assert list_recomputed(predictor, archive, output) == ["0", "1", "2"]


@pytest.mark.parametrize("deleted_names", ["01", "02", "12"])
def test_an_archive_that_was_reduced_to_one_scan_is_resumed(predictor, archive, output, monkeypatch, deleted_names):
    monkeypatch.setattr(archive_identity, "_SAMPLE_SIZE", 1)  # as in an archive that is larger than the sample
    predictor.predict(archive, output)
    for name in deleted_names:
        (archive / f"{name}.dcm").unlink()
        (archive / f"{name}.txt").write_text("not a scan")
    assert list_recomputed(predictor, archive, output) == []


def test_a_grown_moved_or_reduced_archive_is_resumed(predictor, archive, output, tmp_path):
    predictor.predict(archive, output)
    assert list_recomputed(predictor, write_archive(archive, {"3.dcm": 3}), output) == ["3"]
    archive = archive.rename(tmp_path / "moved")
    assert list_recomputed(predictor, archive, output) == []
    archive = write_archive(archive.rename(tmp_path / "moved again"), {"1.dcm": 11, "4.dcm": 4})
    assert list_recomputed(predictor, archive, output) == ["1", "4"]
    archive = archive.copy(tmp_path / "copy")
    assert list_recomputed(predictor, archive, output) == []
    assert list_recomputed(predictor, write_archive(archive, {"0.dcm": 10}), output) == ["0"]
    (archive / "2.dcm").unlink()
    assert list_recomputed(predictor, archive, output) == []
    sources = [entry["source"] for entry in read_findings(output).values()]
    assert sources == [str(archive / f"{name}.dcm") for name in "0134"]
    assert (output / "2.dcm.mask.png").exists()
    predictor.predict([archive, write_archive(tmp_path / "second", {"9.dcm": 19})], output)
    assert len(read_findings(output)) == 5


def test_a_name_that_was_deleted_before_a_move_can_be_reused(predictor, archive, output, tmp_path):
    predictor.predict(archive, output)
    (archive / "2.dcm").unlink()
    archive = archive.rename(tmp_path / "moved")
    predictor.predict(archive, output)
    assert list_recomputed(predictor, write_archive(archive, {"2.dcm": 12}), output) == ["2"]


def test_a_single_changed_file_is_recomputed(predictor, archive, output):
    predictor.predict(archive / "0.dcm", output)
    write_archive(archive, {"0.dcm": 10})
    assert list_recomputed(predictor, archive / "0.dcm", output) == ["0"]


def test_the_outputs_of_a_file_that_now_fails_are_deleted(predictor, archive, output):
    predictor.predict(archive, output)
    (archive / "0.dcm").write_bytes(b"")
    with raises_user_error("1 of 3 files failed"):
        predictor.predict(archive, output)
    assert not list(output.glob("0.*"))


def test_an_unavailable_file_keeps_its_cached_result(predictor, archive, output, tmp_path):
    (archive / "0.dcm").rename(tmp_path / "target")
    (archive / "0.dcm").symlink_to(tmp_path / "target")
    predictor.predict(archive, output)
    (tmp_path / "target").rename(tmp_path / "unmounted")
    with raises_user_error("1 of 3 files failed"):
        predictor.predict(archive, output)
    (tmp_path / "unmounted").rename(tmp_path / "target")
    assert list_recomputed(predictor, archive, output) == []


def test_a_full_disk_aborts_a_rerun_without_a_stale_index(predictor, archive, output, monkeypatch):
    predictor.predict(archive, output)
    write_png = images.write_png

    def write_until_disk_is_full(path, pixels):
        if not path.name.startswith(("0", "1.dcm.overlay")):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write_png(path, pixels)

    with monkeypatch.context() as patch, raises_user_error("is on a full disk"):
        patch.setattr(images, "write_png", write_until_disk_is_full)
        predictor.predict(archive, output, spacing_mm=0.2)
    assert sorted(path.name for path in output.iterdir() if path.is_file()) == ["0.dcm.mask.png", "0.dcm.overlay.png"]
    assert list_recomputed(predictor, archive, output, spacing_mm=0.2) == ["1", "2"]
    assert list_index_names(output) == INDEX_NAMES


def test_a_running_process_locks_the_directory_and_a_killed_one_is_resumed(predictor, trained_run, archive, output):
    predictor.predict(archive, output)
    file_count = 80
    for file_index in range(3, file_count):
        (archive / f"{file_index}.dcm").symlink_to(archive / "0.dcm")
    arguments = ["predict", archive, "--output", output, "--checkpoint", trained_run, "--spacing-mm", "0.2"]
    with subprocess.Popen([sys.executable, "-m", "sonolesion", *arguments]) as process:
        try:
            while len(list(output.glob(RECORD_PATTERN))) < 5 and process.poll() is None:
                time.sleep(0.002)
            process.send_signal(signal.SIGSTOP)
            with raises_user_error("is locked by another inference run"):
                predictor.predict(archive, output)
        finally:
            process.kill()
    assert list_index_names(output) == set()
    records = [read_json(path, version=2) for path in output.glob(RECORD_PATTERN)]
    completed_count = sum(record["result"]["entry"]["spacing_mm"] == [0.2, 0.2] for record in records)
    assert 0 < completed_count < file_count
    assert len(list_recomputed(predictor, archive, output, spacing_mm=0.2)) == file_count - completed_count
    assert [entry["spacing_mm"] for entry in read_findings(output).values()] == [[0.2, 0.2]] * file_count
    assert [path.name for path in output.rglob(".*")] == [".finished"]


def test_temporary_files_of_a_killed_run_are_deleted_and_other_files_are_kept(predictor, archive, output):
    prefix = ".0123456789ab."
    temporary_names = [
        f"{prefix}findings.json",
        f"deleted/{prefix}a.dcm.mask.nii.gz",
        f".finished/ab/{prefix}0123456789abcdef012345.json",
        f"report_files/ab/{prefix}0123456789abcdef01.0.jpg",
    ]
    other_names = [f"{prefix}model.pt", ".notes", f"nested/{prefix}findings.json", "nested/.finished/lock"]
    for name in temporary_names + other_names:
        (output / name).parent.mkdir(parents=True, exist_ok=True)
        (output / name).touch()
    predictor.predict(archive, output)
    assert [name for name in temporary_names + other_names if (output / name).exists()] == other_names


def test_earlier_outputs_are_skipped_and_an_outdated_report_is_deleted(predictor, archive):
    for name in ("first", "second"):
        predictor.predict(archive, archive / name)
    assert sum(entry["status"] == "ok" for entry in read_findings(archive / "second").values()) == 3
    (archive / "2.dcm").unlink()
    predictor.predict(archive, archive / "first", formats="png")
    report = (archive / "first/report.html").read_text()  # it also lists skipped files, such as 2.dcm.mask.png
    assert [f'{index}.dcm"' in report for index in range(3)] == [True, True, False]
    predictor.predict(archive, archive / "first", formats="png", spacing_mm=1)
    assert not (archive / "first/report.html").exists()


def test_a_version_1_output_directory_is_opened_and_its_images_are_replaced(predictor, archive, tmp_path):
    root = (REPOSITORY / "tests/fixtures/format_v1/inference").copy(tmp_path / "version_1")
    output = root / "out"
    previous_entry = read_json(output / "findings.json", version=index.FORMAT_VERSION)["images"][0]
    record = ResultCache(output).load_record(compute_record_id("a.png"))
    assert record.result.entry == previous_entry
    assert record.file_sizes == {name: (output / name).stat().st_size for name in record.file_sizes}
    assert len(record.file_sizes) == 3
    with raises_user_error("holds the results of other scans"):
        predictor.predict(archive, output)

    previous_overlay = (output / "a.png.overlay.png").read_bytes()
    assert list_recomputed(predictor, root / "scans", output, formats="png") == ["a", "b"]
    assert (output / "a.png.overlay.png").read_bytes() != previous_overlay
    assert not list(output.rglob("*.jpg"))
    exams = read_json(output / "findings.json", version=index.FORMAT_VERSION)["exams"]
    assert [exam["images"] for exam in exams] == [[0], [1]]
    assert list_index_names(output) == INDEX_NAMES - {"report.html"}
    assert list_recomputed(predictor, root / "scans", output, formats="png") == []
