"""Resuming an interrupted training run."""

import json
import shutil
import subprocess
import time

import filelock
import pytest
import torch
from PIL import Image, ImageOps

from tests.helpers import REPOSITORY, SMALL, build_bundle_command, raises_user_error, run_bundle, write_box_dataset
from tests.training.helpers import InterruptHandler, assert_same_run, read_history

FIXTURES = REPOSITORY / "tests/fixtures/format_v1/run"


def run_until_epoch(epoch, **settings):
    with pytest.raises(RuntimeError) as caught:
        run_bundle("training", **settings, **{"train#handlers": [InterruptHandler(epoch)]})
    assert isinstance(caught.value.__cause__, InterruptedError)


@pytest.mark.integration
def test_a_killed_run_resumes_to_the_same_weights(phantoms, tmp_path, caplog):
    settings = {**SMALL, "max_epochs": 12, "dataset_dir": phantoms, "lr_schedule": "cosine"}
    command = build_bundle_command("training", **settings, output_dir=tmp_path / "killed")
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None and not (tmp_path / "killed/resume.pt").exists():
            time.sleep(0.01)
        process.kill()
    assert not (tmp_path / "killed/training.json").exists()
    caplog.set_level("INFO", "sonolesion")
    run_bundle("training", **settings, output_dir=tmp_path / "killed")
    assert "Resuming after epoch 1." in caplog.messages
    run_bundle("training", **settings, output_dir=tmp_path / "uninterrupted")
    assert_same_run(tmp_path / "killed", tmp_path / "uninterrupted")


@pytest.mark.parametrize(("save_interval_seconds", "saved_epoch_count"), [(0, 3), (3600, 1)])
def test_the_state_is_saved_at_most_once_per_interval(phantoms, tmp_path, save_interval_seconds, saved_epoch_count):
    settings = {**SMALL, "max_epochs": 5, "train#trainer#save_interval_seconds": save_interval_seconds}
    run_until_epoch(4, **settings, dataset_dir=phantoms, output_dir=tmp_path)
    assert len(torch.load(tmp_path / "resume.pt")["history"]) == saved_epoch_count


def test_the_best_weights_come_from_the_resumed_history(phantoms, tmp_path):
    """A kill between the two writes leaves a ``model.pt`` from an epoch that ``resume.pt`` does not have."""
    run_until_epoch(2, **SMALL, dataset_dir=phantoms, output_dir=tmp_path)
    expected_state = torch.load(tmp_path / "model.pt")
    torch.save({name: tensor * 0 for name, tensor in expected_state.items()}, tmp_path / "model.pt")
    run_bundle("training", **SMALL | {"max_epochs": 1}, dataset_dir=phantoms, output_dir=tmp_path)
    torch.testing.assert_close(torch.load(tmp_path / "model.pt"), expected_state, rtol=0, atol=0)


def test_a_run_resumes_only_with_the_same_settings_and_data(phantoms, tmp_path):
    settings = {**SMALL, "dataset_dir": phantoms, "output_dir": tmp_path / "run"}
    run_until_epoch(2, **settings)
    with raises_user_error("whose learning_rate is 0.02, not 0.5"):
        run_bundle("training", **settings | {"learning_rate": 0.5})
    with raises_user_error("by another training run"), filelock.FileLock(tmp_path / "run/.lock"):
        run_bundle("training", **settings)
    data = settings["dataset_dir"] = shutil.copytree(phantoms, tmp_path / "data")
    (data / "manifest.csv").write_text("\n".join((data / "manifest.csv").read_text().splitlines()[:-4]))
    with raises_user_error("on other data"):
        run_bundle("training", **settings)
    shutil.copy(phantoms / "manifest.csv", data)
    ImageOps.mirror(Image.open(phantoms / "masks/phantom_000.png")).save(data / "masks/phantom_000.png")
    with raises_user_error("on other labels"):
        run_bundle("training", **settings)
    shutil.copy(phantoms / "masks/phantom_000.png", data / "masks")
    run_bundle("training", **settings | {"max_epochs": 3})
    assert [record["epoch"] for record in read_history(tmp_path / "run")] == [1, 2, 3]


def test_an_unfinished_format_1_run_resumes(tmp_path):
    directory = shutil.copytree(FIXTURES / "unfinished", tmp_path / "run")
    settings = json.loads((directory / "settings.json").read_text())["settings"]
    settings |= {"dataset_dir": write_box_dataset(tmp_path / "data"), "output_dir": directory}
    run_bundle("training", "se_unet_segmentation", **settings)
    history, expected_history = (
        read_history(directory),
        json.loads((FIXTURES / "expected_training.json").read_text())["history"],
    )
    assert history[:2] == expected_history[:2]
    # Release 0.4.0 drew other random flips. A restart would repeat the first two losses, which are 0.03 higher.
    expected_losses = [record["loss"] for record in expected_history]
    assert [record["loss"] for record in history] == pytest.approx(expected_losses, abs=0.005)
