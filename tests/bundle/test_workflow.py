"""Overrides, paths and exit statuses of a config run."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import torch
from monai.bundle import ConfigWorkflow

from sonolesion import Predictor
from sonolesion.bundle import run_workflow
from sonolesion.bundle.entry_point import parse_literal_text, run_monai_arguments
from sonolesion.bundles import get_bundle_path
from tests.helpers import (
    SMALL,
    build_bundle_command,
    get_config_path,
    raises_user_error,
    read_findings,
    run_bundle,
    run_process,
)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ({"max_epoch": 5}, "Did you mean --max_epochs?"),
        ({"batch_size": 0}, "--batch_size is 0"),
        ({"device": "abacus"}, "--device abacus is not available"),
        ({"optimizer#learning_rate": 1}, "'learning_rate'"),
        ({"train#trainr": 1}, "Did you mean --train#trainer?"),
        ({"optimiser#lr": 1}, "the config has no optimiser"),
        ({"output_dir": None}, "add --output_dir"),
    ],
)
def test_an_invalid_override_is_refused_before_anything_is_written(phantoms, tmp_path, override, message):
    values = {**SMALL, "dataset_dir": phantoms, "output_dir": tmp_path / "run", **override}
    with raises_user_error(message):
        run_workflow([get_config_path("training")], **values)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("text", "message"), [("max_epoch: 5", "Did you mean --max_epochs?"), ("a: [", "overlay.yaml")]
)
def test_an_invalid_overlay_is_refused(tmp_path, text, message):
    (tmp_path / "overlay.yaml").write_text(text)
    with raises_user_error(message):
        run_workflow([get_config_path("training"), tmp_path / "overlay.yaml"])


@pytest.mark.parametrize(("overrides", "expected_seed"), [({}, 7), ({"seed": 8}, 8)])
def test_a_settings_argument_in_an_overlay_applies_unless_overridden(overrides, expected_seed, phantoms, tmp_path):
    (tmp_path / "overlay.yaml").write_text("settings#seed: 7")
    settings = {**SMALL, "max_epochs": 1, "dataset_dir": phantoms, "output_dir": tmp_path / "run", **overrides}
    run_workflow([get_config_path("training"), tmp_path / "overlay.yaml"], **settings)
    assert json.loads((tmp_path / "run/settings.json").read_text())["settings"]["seed"] == expected_seed


@pytest.mark.parametrize(
    "name", ["study #2", "a,b", "[old]", "$HOME", "@device", "50% a::b", "1.10", "2027_01", "true"]
)
def test_command_line_paths_are_literal(name, trained_run, phantoms, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path(name).mkdir()
    shutil.copy(phantoms / "images/phantom_000.dcm", name)
    shutil.copy(trained_run / "model.pt", name)
    paths = {"dataset_dir": name, "checkpoint": name, "output_dir": f"{name}0"}
    run_monai_arguments("inference", config_file=get_config_path("inference"), formats="png", **paths)
    assert sorted(path.name for path in tmp_path.iterdir()) == [name, f"{name}0"]
    assert read_findings(Path(f"{name}0"))["phantom_000.dcm"]["lesions"]


def test_only_a_list_setting_parses_a_list():
    assert parse_literal_text("['study #2','a,b']", accepts_list=True) == ["study #2", "a,b"]
    assert parse_literal_text("['a']", accepts_list=False) == "['a']"


def test_the_python_api_preserves_a_hash_in_a_path(trained_run, phantoms, tmp_path):
    scan = phantoms / "images/phantom_000.dcm"
    run_bundle("inference", dataset_dir=scan, output_dir=tmp_path / "study #2", checkpoint=trained_run, formats="png")
    assert [path.name for path in tmp_path.iterdir()] == ["study #2"]


def test_the_monai_command_applies_exact_arguments(phantoms, tmp_path):
    values = {**SMALL, "dataset_dir": phantoms, "output_dir": "$run #2", "patience": None}
    result = run_process(build_bundle_command("training", **values), cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert (result.stdout + result.stderr).count("Epoch 2/2: loss") == 1
    assert "logging" not in result.stdout + result.stderr
    assert json.loads((tmp_path / "$run #2/settings.json").read_text())["settings"]["patience"] is None


@pytest.mark.integration
def test_the_monai_command_reports_a_user_error_in_one_line(tmp_path):
    result = run_process(build_bundle_command("training", max_epoch=5), cwd=tmp_path)
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith("error: --max_epoch is not a setting")
    assert "Traceback" not in result.stderr


def test_an_edited_copy_of_a_bundle_uses_its_own_files(trained_run, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))  # ConfigWorkflow.run leaves the copy in it
    root = tmp_path / "copy #1"
    configs = shutil.copytree(get_bundle_path("skunet_segmentation") / "configs", root / "configs")
    config_text = (configs / "inference.yaml").read_text()
    (configs / "inference.yaml").write_text(
        config_text.replace("sonolesion.engines.SinglePassInferer", "torch.nn.Tanh")
    )
    workflow = ConfigWorkflow(str(configs / "train.yaml"), run_id="probe", probe="$@training_run.pipeline")
    workflow.initialize()
    for pipeline in (workflow.run()[0], Predictor(root, trained_run).pipeline):
        assert (pipeline.settings.bundle_root, type(pipeline.inferer)) == (root, torch.nn.Tanh)
