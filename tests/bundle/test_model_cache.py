import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from sonolesion.bundle import model_cache
from sonolesion.bundle.model_cache import load_or_build


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.setenv("SONOLESION_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache/models"


def test_an_entry_is_built_once_for_each_key(directory):
    assert load_or_build(["a"], lambda: b"first") == load_or_build(["a"], lambda: b"second") == b"first"
    assert load_or_build(["b"], lambda: b"second") == b"second"


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:-1] + b"?"])
def test_a_damaged_entry_is_replaced(directory, damage):
    load_or_build(["a"], lambda: b"first")
    (path,) = directory.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert load_or_build(["a"], lambda: b"second") == load_or_build(["a"], lambda: b"third") == b"second"


def test_the_entry_of_another_key_is_not_used(directory):
    for key in "ab":
        load_or_build([key], key.encode)
    first_path, second_path = directory.iterdir()
    first_path.write_bytes(second_path.read_bytes())
    assert [load_or_build([key], key.encode) for key in "ab"] == [b"a", b"b"]


def test_an_unwritable_cache_builds_each_time(directory):
    directory.parent.write_text("a file instead of the directory")
    assert [load_or_build(["a"], text.encode) for text in ("first", "second")] == [b"first", b"second"]


def test_concurrent_writers_leave_one_whole_entry(directory):
    contents = [bytes([index]) * 2**20 for index in range(16)]
    with ThreadPoolExecutor(16) as pool:
        assert set(pool.map(lambda content: load_or_build(["a"], lambda: content), contents)) <= set(contents)
    assert len(list(directory.iterdir())) == 1
    assert load_or_build(["a"], bytes) in contents


def test_the_least_recently_used_entry_is_evicted(directory, monkeypatch):
    monkeypatch.setattr(model_cache, "MAX_CACHE_BYTES", 2500)
    for key in "ab":
        load_or_build([key], lambda: bytes(1000))
    for path in directory.iterdir():
        os.utime(path, (0, 0))
    for key in "ac":
        load_or_build([key], lambda: bytes(1000))
    assert [len(load_or_build([key], bytes)) for key in "acb"] == [1000, 1000, 0]
