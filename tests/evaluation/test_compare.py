import json
import shutil

import numpy as np
import pandas as pd
import pytest

from sonolesion.bundle import run_workflow
from sonolesion.bundle.config import get_config_path
from sonolesion.cli import main
from sonolesion.datasets.phantoms import write_phantoms
from sonolesion.errors import SonolesionError
from sonolesion.evaluation.compare.directory import ComparisonDirectory
from sonolesion.evaluation.compare.methods import Method, parse_methods
from tests.helpers import REPOSITORY, copy_bundle, make_box_mask, make_texture, raises_user_error, save_image

RESUNET = "multiscale_resunet_segmentation"
FORMAT_V1_DIRECTORY = REPOSITORY / "tests/fixtures/format_v1/comparison"


def write_textures(directory, count=10, first_seed=0, lesion_gain=1):
    for index in range(count):
        pixels = make_texture(first_seed + index) * np.where(make_box_mask(), lesion_gain, 1)
        save_image(directory / f"images/{index}.png", pixels.astype(np.uint8))
        save_image(directory / f"masks/{index}.png", make_box_mask())
    return directory


@pytest.fixture(scope="module")
def textures(tmp_path_factory):
    """The dataset of the format-v1 fixture."""
    return write_textures(tmp_path_factory.mktemp("data") / "textures")


def test_modifiers_are_routed_to_the_config_that_has_the_setting():
    names = [RESUNET, f"{RESUNET}+fusion=or", "skunet_segmentation+image_size=96", "skunet_segmentation+shipped"]
    resunet, fused, skunet, shipped = parse_methods(names, ["short_run", "selective=false", "learning_rate=1e-2"])
    assert (resunet.training["image_size"], resunet.training["learning_rate"]) == (128, 0.01)
    assert (fused.evaluation, fused.training) == ({"fusion": "or"}, resunet.training)
    assert (skunet.training["image_size"], skunet.training["selective"]) == (96, False)
    assert "selective" not in resunet.training
    assert shipped.training is None
    (voting,) = parse_methods(["skunet_segmentation+shipped+scale_voting+fusion=or+device=cpu"])
    assert voting.evaluation["fusion"] == "or"


def test_the_run_path_depends_on_settings_and_data_but_not_on_the_machine(textures, tmp_path):
    def get_run_path(*modifiers, seed=0):
        directory = ComparisonDirectory(tmp_path, data=[textures], seed=seed)
        return directory.get_run_path(*parse_methods(["sbe_fcos_detection"], modifiers), 0)

    assert get_run_path() == get_run_path("device=cpu", "num_workers=2")
    assert get_run_path() not in (get_run_path(seed=1), get_run_path("width=64"))
    original, moved, modified = (
        get_run_path(f"segmenter_dataset_dir={write_textures(tmp_path / parent / 'segmenter', 2, seed)}")
        for parent, seed in {"a": 20, "b": 20, "c": 30}.items()
    )
    assert original == moved != modified


@pytest.mark.parametrize(
    ("names", "shared_modifiers", "message"),
    [
        (["unet"], [], "there is no bundle 'unet'"),
        ([RESUNET, RESUNET], [], "is listed twice"),
        ([f"{RESUNET}+max_epoch=1"], [], "has no setting 'max_epoch'"),
        ([f"{RESUNET}+max_epochs=0"], [], "max_epochs is 0"),
        ([f"{RESUNET}+fusion=xor"], [], "fusion is 'xor'"),
        ([RESUNET], ["max_epoch=1"], "none of these bundles"),
        ([f"{RESUNET}+missing"], [], "'missing' is not a file"),
        ([f"{RESUNET}+seed=1"], [], "must be the same for all"),
        ([RESUNET, f"{RESUNET}+mask_labels=2"], [], "mask_labels must be the same"),
        (["skunet_segmentation+shipped+selective=false"], [], "selective=false cannot apply"),
    ],
)
def test_an_invalid_method_is_rejected_before_any_training(names, shared_modifiers, message):
    with raises_user_error(message):
        parse_methods(names, shared_modifiers)


def test_a_comparison_shares_runs_continues_after_a_failure_and_resumes(tmp_path, monkeypatch, capfd):
    executed_configs = []

    def run_config_in_process(method, config_name, overrides):
        """Avoid the import time of a subprocess, which the integration test covers."""
        if method.name == failing_method:
            raise SonolesionError("simulated failure")
        executed_configs.append(config_name)
        run_workflow([get_config_path(method.bundle_root, config_name)], **overrides)

    monkeypatch.setattr("sonolesion.evaluation.compare.directory._run_config", run_config_in_process)
    textures, output_directory = write_textures(tmp_path / "textures", lesion_gain=0.1), tmp_path / "output"
    external = write_textures(tmp_path / "external", 4, first_seed=20, lesion_gain=0.1)
    options = ["--data", str(textures), "--external", str(external), "--output", str(output_directory), "--with"]
    options += ["image_size=32", "widths=[8,16]", "amp=false", "batch_size=2", "learning_rate=0.02", "max_epochs=3"]
    methods, failing_method = [f"{RESUNET}+fusion=or", f"{RESUNET}+fusion=and"], f"{RESUNET}+loss_name=both"

    assert main(["compare", failing_method, *methods, *options]) == 1
    assert executed_configs == ["train", "evaluate", "evaluate"]
    assert f"error: these methods failed and are not reported: {failing_method}" in capfd.readouterr().err

    shutil.rmtree(output_directory / "runs")
    assert main(["compare", *methods, *options, "device=cpu"]) == 0
    assert len(executed_configs) == 3

    scores = pd.read_csv(output_directory / "scores.csv").query("dataset == 'external'").set_index(["metric", "method"])
    assert scores.loc["recall", methods[0]]["value"] > scores.loc["recall", methods[1]]["value"]
    first_dice, second_dice = (scores.loc["dice", method] for method in methods)
    assert first_dice["n"] == second_dice["n"] == 4
    difference = pd.read_csv(output_directory / "differences.csv").set_index("dataset").loc["external", "value"]
    assert difference == pytest.approx(first_dice["value"] - second_dice["value"], abs=1e-5)
    report = (output_directory / "comparison.md").read_text()
    for text in ("`external`, not trained on", "`textures`, held-out fold 0", f"{first_dice['value']:.3f} ("):
        assert text in report
    costs = pd.read_csv(output_directory / "costs.csv")
    assert costs[["image_size", "epochs"]].to_numpy().tolist() == [[32, 3], [32, 3]]
    assert (costs[["parameters", "ms_an_image"]] > 0).all(axis=None)

    assert main(["compare", *methods, *options, "max_epochs=4"]) == 1
    assert "'max_epochs': 3}, but this run has training=" in capfd.readouterr().err
    save_image(external / "masks/0.png", np.roll(make_box_mask(), 1))
    assert main(["compare", *methods, *options]) == 1
    assert "but this run has datasets=" in capfd.readouterr().err


def test_a_format_v1_comparison_is_reported_without_training(textures, tmp_path):
    shutil.copytree(FORMAT_V1_DIRECTORY, tmp_path, dirs_exist_ok=True)
    options = ["--data", str(textures), "--output", str(tmp_path), "--with", "image_size=32", "widths=[8,16]"]
    assert main(["compare", "skunet_segmentation", *options, "max_epochs=1"]) == 0
    assert not (tmp_path / "runs").exists()
    stored_scores = pd.read_csv(tmp_path / "scores/skunet_segmentation/fold0/per_image.csv")
    estimate = pd.read_csv(tmp_path / "scores.csv").set_index("metric").loc["pixel_auc"]
    assert (estimate["value"], estimate["n"]) == (pytest.approx(stored_scores["pixel_auc"].mean(), abs=1e-5), 2)


def test_a_format_v1_record_of_fine_tuning_is_accepted(textures, tmp_path):
    directory, (method,) = ComparisonDirectory(tmp_path, data=[textures]), parse_methods([f"{RESUNET}+finetune"])
    record = json.loads((FORMAT_V1_DIRECTORY / "scores/skunet_segmentation/fold0/record.json").read_text())
    rate = "$workflows.get_finetune_rate(@bundle_root)"
    record["terms"]["training"] = {"finetune": True, "max_epochs": 10, "learning_rate": rate, "batch_size": 8}
    del record["terms"]["weights"]  # the digest of the shipped weights, which differs between releases
    directory.get_scores_path(method, 0).mkdir(parents=True)
    (directory.get_scores_path(method, 0) / "record.json").write_text(json.dumps(record))
    assert directory.is_scored(method, 0)


@pytest.mark.integration
def test_shipped_weights_are_paired_with_their_fine_tuning_on_any_fold(trained_run, tmp_path, monkeypatch):
    monkeypatch.setattr(Method, "bundle_root", copy_bundle("skunet_segmentation", tmp_path, trained_run))
    phantoms = write_phantoms(tmp_path / "new_phantoms", count=20, seed=5)
    names, output_directory = (
        ["skunet_segmentation+shipped", "skunet_segmentation+finetune+max_epochs=1"],
        tmp_path / "a #2",
    )
    assert (
        main(["compare", *names, "--data", str(phantoms), "--folds", "1", "2", "--output", str(output_directory)]) == 0
    )
    shipped_scores, finetuned_scores = (
        pd.concat(map(pd.read_csv, sorted(output_directory.glob(f"scores/{name}/*/per_image.csv"))), ignore_index=True)
        for name in names
    )
    assert list(shipped_scores["name"]) == list(finetuned_scores["name"])
    assert shipped_scores["name"].nunique() == len(shipped_scores) == 8
    difference = pd.read_csv(output_directory / "differences.csv")["value"].item()
    assert difference == pytest.approx((shipped_scores["dice"] - finetuned_scores["dice"]).mean(), abs=1e-5)

    directory, methods = ComparisonDirectory(output_directory, data=[phantoms]), parse_methods(names)
    assert all(directory.is_scored(method, 1) and directory.get_run_path(method, 1).exists() for method in methods)
    upgraded_root = tmp_path / "upgraded"
    (upgraded_root / "models").mkdir(parents=True)
    (upgraded_root / "models/model.pt").write_bytes(b"newer weights")
    monkeypatch.setattr(Method, "bundle_root", upgraded_root)
    for method in methods:
        assert not directory.get_run_path(method, 1).exists()
        with raises_user_error("but this run has weights="):
            directory.is_scored(method, 1)
