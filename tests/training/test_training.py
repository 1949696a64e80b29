import json
import re
import shutil

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sonolesion import Predictor
from sonolesion.bundle import Checkpoint
from sonolesion.bundles import DEFAULT_BUNDLE
from sonolesion.datasets.splits import Split
from sonolesion.engines.precision import get_device_name
from tests.helpers import REPOSITORY, SMALL, TINY_VIT, raises_user_error, run_bundle


def read_json(path):
    return json.loads(path.read_text())


def test_a_long_epoch_logs_its_steps(phantoms, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("sonolesion.console.PROGRESS_INTERVAL_SECONDS", 0)
    with caplog.at_level("INFO", "sonolesion"):
        run_bundle("training", dataset_dir=phantoms, output_dir=tmp_path, **SMALL)
    steps = [message for message in caplog.messages if message.startswith("Steps")]
    assert [step.partition(": ")[0] for step in steps if ": 1 of" in step] == ["Steps of epoch 1", "Steps of epoch 2"]


def test_a_run_converges_and_writes_a_complete_directory(trained_run):
    names = {path.name for path in trained_run.iterdir()}
    assert names == {"model.pt", "settings.json", "split.json", "training.json", "tensorboard"}
    summary = read_json(trained_run / "training.json")
    assert summary["best"]["validation"] == max(epoch["validation"] for epoch in summary["history"]) > 0.8
    assert summary["device_name"] == get_device_name(torch.device(summary["device"])) != ""
    assert read_json(trained_run / "settings.json")["settings"]["image_size"] == 32
    logged = EventAccumulator(str(trained_run / "tensorboard")).Reload().Scalars("validation")
    assert [event.value for event in logged] == pytest.approx([epoch["validation"] for epoch in summary["history"]])
    state = torch.load(trained_run / "model.pt", weights_only=True)
    assert all(isinstance(tensor, torch.Tensor) for tensor in state.values())


def test_a_finished_run_is_never_overwritten(trained_run, phantoms, tmp_path):
    original_bytes = (trained_run / "model.pt").read_bytes()
    with raises_user_error("holds a finished run"):
        run_bundle("training", dataset_dir=phantoms, output_dir=trained_run, **SMALL)
    assert (trained_run / "model.pt").read_bytes() == original_bytes
    shutil.copy(trained_run / "model.pt", tmp_path)
    with raises_user_error("already holds a model.pt"):
        run_bundle("training", dataset_dir=phantoms, output_dir=tmp_path, **SMALL)


def test_a_bad_file_stops_training_before_anything_is_written(phantoms, tmp_path, caplog):
    data = shutil.copytree(phantoms, tmp_path / "data")
    (data / "images/phantom_003.dcm").write_bytes(b"")
    settings = {**SMALL, "dataset_dir": data, "output_dir": tmp_path / "run", "val_interval": 5}
    with raises_user_error("--skip_bad_files true"):
        run_bundle("training", **settings, skip_bad_files="false")
    assert "phantom_003.dcm: is empty" in caplog.text
    assert not (tmp_path / "run").exists()
    run_bundle("training", **settings, skip_bad_files="true")
    assert len(Split.load(tmp_path / "run/split.json").images) == 19
    assert read_json(tmp_path / "run/training.json")["best"]["epoch"] == 2


def test_divergence_is_a_user_error(phantoms, tmp_path):
    with raises_user_error("training diverged in epoch 1"):
        run_bundle("training", dataset_dir=phantoms, output_dir=tmp_path, **SMALL | {"learning_rate": 1e30})


def test_fine_tuning_applies_a_setting_that_equals_the_default(trained_run, phantoms, tmp_path):
    run_bundle(
        "training", dataset_dir=phantoms, output_dir=tmp_path, checkpoint=trained_run, image_size=224, max_epochs=1
    )
    settings = Checkpoint(bundle_root=".", checkpoint=tmp_path).settings
    assert (settings["image_size"], settings["widths"]) == (224, SMALL["widths"])


def test_fine_tuning_inherits_the_model_settings_and_the_split_roles(trained_run, phantoms, tmp_path):
    run_bundle(
        "training",
        overlays=[REPOSITORY / "configs/finetune.yaml"],
        dataset_dir=phantoms,
        output_dir=tmp_path,
        checkpoint=trained_run / "model.pt",
        fold=1,
        max_epochs=1,
    )
    assert (
        Checkpoint(bundle_root=".", checkpoint=tmp_path).settings
        == Checkpoint(bundle_root=".", checkpoint=trained_run).settings
    )
    assert read_json(tmp_path / "training.json")["best"]["validation"] > 0.7
    for original, inherited in zip(
        *(Split.load(run / "split.json").images for run in (trained_run, tmp_path)), strict=True
    ):
        assert original.role in ("test", inherited.role)
    with raises_user_error("no image in dataset_dir is held out"):  # the first run trained on this run's test fold
        run_bundle("evaluation", dataset_dir=phantoms, output_dir=tmp_path / "scores", checkpoint=tmp_path)


@pytest.mark.parametrize("diagnosis", ["", "benign"])
def test_malignancy_is_rated_only_if_both_diagnoses_were_trained(phantoms, tmp_path, diagnosis):
    data = shutil.copytree(phantoms, tmp_path / "data")
    (data / "manifest.csv").write_text(re.sub("benign|malignant", diagnosis, (data / "manifest.csv").read_text()))
    run_bundle("training", DEFAULT_BUNDLE, dataset_dir=data, output_dir=tmp_path / "run", **TINY_VIT, max_epochs=2)
    lesions = Predictor(checkpoint=tmp_path / "run", threshold=0)(data / "images/phantom_000.dcm").lesions
    assert {lesion.malignancy for lesion in lesions} == {None}
