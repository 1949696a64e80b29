import pytest

from sonolesion.files import TEMPORARY_NAME_PATTERN, remove_files, write_atomically


def test_an_interrupted_write_leaves_only_the_previous_file(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("old")

    def write_text(*, is_interrupted):
        with write_atomically(path) as temporary_path:
            temporary_path.write_text("new")
            assert TEMPORARY_NAME_PATTERN.fullmatch(temporary_path.name)["target"] == "a.txt"
            assert path.read_text() == "old"
            if is_interrupted:
                raise OSError("no space left")

    with pytest.raises(OSError, match="no space left"):
        write_text(is_interrupted=True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
    write_text(is_interrupted=False)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["new"]


def test_remove_files_deletes_nothing_outside_the_directory(tmp_path):
    (tmp_path / "out").mkdir()
    for name in ("outside", "out/inside"):
        (tmp_path / name).touch()
    remove_files(tmp_path / "out", ["inside", "missing", "../outside", str(tmp_path / "outside")])
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["out", "outside"]
