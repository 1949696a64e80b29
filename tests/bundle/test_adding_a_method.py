"""Follow docs/adding-a-method.md: write the files that it shows, and run its commands."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from sonolesion.cli import main
from tests.helpers import REPOSITORY, read_findings


def test_the_documented_method_trains_evaluates_and_predicts(tmp_path, monkeypatch):
    text = (REPOSITORY / "docs/adding-a-method.md").read_text()
    assert len(text.splitlines()) <= 120
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    for name, content in re.findall(r"(?ms)^`(my_method/[^`]+)`\n\n```\w+\n(.*?)^```", text):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)
    for command in re.search(r"(?s)```sh\n(.*?)```", text)[1].splitlines():
        if command.startswith("sonolesion "):  # in this process, which has already imported MONAI
            assert main(shlex.split(command)[1:]) == 0
        else:
            subprocess.run(command, shell=True, check=True)

    assert json.loads(Path("run/settings.json").read_text())["settings"]["width"] == 8
    assert json.loads(Path("scores/summary.json").read_text())["datasets"]["data"]["all"]["dice"]["value"] > 0.7
    lesion = read_findings(Path("results"))["phantom_000.dcm"]["lesions"][0]
    expected_diameter = pd.read_csv("data/manifest.csv")["longest_diameter_mm"][0]
    assert lesion["longest_diameter_mm"] == pytest.approx(expected_diameter, rel=0.25)
