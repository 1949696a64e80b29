import itertools
import re
import sys

import pytest

from sonolesion import console
from sonolesion.console import run_command, track_progress
from sonolesion.errors import SonolesionError


@pytest.fixture
def slow_clock(monkeypatch):
    """Each reading of the clock is four seconds after the previous one."""
    monkeypatch.setattr(console, "time", type("Clock", (), {"monotonic": itertools.count(0, 4).__next__}))


def test_redirected_output_gets_a_progress_line_at_each_interval(slow_clock, capsys):
    assert run_command(lambda: list(track_progress(range(7), "Scans"))) == 0
    assert capsys.readouterr() == ("Scans: 3 of 7, 00:16 remaining\nScans: 6 of 7, 00:04 remaining\n", "")


def test_a_short_loop_yields_every_item_and_logs_nothing(capsys):
    items = []
    run_command(lambda: items.extend(track_progress(iter("abc"), "Scans")))
    assert (items, capsys.readouterr()) == (["a", "b", "c"], ("", ""))


def test_a_log_file_gets_the_progress_that_a_terminal_shows_as_a_bar(slow_clock, tmp_path, capsys, monkeypatch):
    def fail_after_three_items():
        list(track_progress(iter("abc"), "Scans"))
        raise SonolesionError("no scan was read")

    for stream in (sys.stdout, sys.stderr):
        monkeypatch.setattr(stream, "isatty", lambda: True)
    assert run_command(fail_after_three_items, tmp_path / "logs/run.log") == 1
    assert "Scans: 3\n" not in capsys.readouterr().out
    lines = (tmp_path / "logs/run.log").read_text().splitlines()
    assert [re.sub(r"^[-\d]+ [:,\d]+ ", "", line) for line in lines] == [
        "INFO Scans: 3",
        "ERROR error: no scan was read",
    ]


def test_a_log_file_that_cannot_be_opened_is_a_user_error(tmp_path, capsys):
    assert run_command(lambda: pytest.fail("the command ran"), tmp_path) == 1
    assert capsys.readouterr().err == f"error: {tmp_path}: Is a directory\n"
