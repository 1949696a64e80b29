"""Every bundle, through ``monai.bundle``."""

import json
import shutil

import monai.bundle
import numpy as np
import pandas as pd
import pytest
import torch
from monai.bundle import ConfigWorkflow
from PIL import Image
from scipy.stats import spearmanr

from sonolesion import Predictor, read_scan
from sonolesion.bundle.config import load_bundle_config
from sonolesion.bundles import DEFAULT_BUNDLE, get_bundle_path, list_bundle_names
from sonolesion.datasets.phantoms import write_phantoms
from sonolesion.datasets.splits import Split
from sonolesion.scans.views import View
from tests.helpers import (
    DETECTOR,
    QUICK_DETECTOR,
    REPOSITORY,
    SETTINGS,
    copy_bundle,
    get_config_path,
    raises_user_error,
    read_findings,
    run_bundle,
)


@pytest.fixture(scope="module", params=list_bundle_names())
def bundle_run(request, phantoms, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    run_bundle("training", request.param, dataset_dir=phantoms, output_dir=directory, **SETTINGS[request.param])
    return request.param, directory


def test_every_bundle_converges_on_the_phantoms(bundle_run, phantoms, tmp_path):
    bundle, directory = bundle_run
    run_bundle("evaluation", bundle, dataset_dir=phantoms, output_dir=tmp_path, checkpoint=directory / "model.pt")
    metrics = json.loads((tmp_path / "summary.json").read_text())["datasets"]["phantoms"]["all"]
    assert metrics["ap50" if bundle == DETECTOR else "dice"]["value"] > 0.6
    assert ("map50" in metrics) == (bundle == DETECTOR)


def test_every_bundle_fine_tunes_at_half_its_default_rate(bundle_run, phantoms, tmp_path):
    bundle, directory = bundle_run
    paths = {"dataset_dir": phantoms, "output_dir": tmp_path, "checkpoint": directory}
    run_bundle("training", bundle, [REPOSITORY / "configs/finetune.yaml"], max_epochs=1, **paths)
    rate = json.loads((tmp_path / "settings.json").read_text())["settings"]["learning_rate"]
    assert rate == load_bundle_config(get_bundle_path(bundle), "train")["learning_rate"] / 2


def test_every_bundle_infers_on_real_dicom(bundle_run, real_data, tmp_path):
    bundle, directory = bundle_run
    run_bundle("inference", bundle, dataset_dir=real_data / "dicom/scans", output_dir=tmp_path, checkpoint=directory)
    entries = read_findings(tmp_path).values()
    assert [entry["status"] for entry in entries] == ["ok"] * 15
    for entry in entries:
        if bundle == DETECTOR:
            assert entry["mask"] is None
        else:
            assert read_scan(tmp_path / entry["mask"]).shape == read_scan(entry["source"]).shape
        for lesion in entry["lesions"]:
            x0, y0, x1, y1 = lesion["box"]
            assert 0 <= x0 < x1 <= entry["columns"]
            assert 0 <= y0 < y1 <= entry["rows"]
            is_rated = bundle in (DETECTOR, DEFAULT_BUNDLE) and entry["is_breast"] is not False
            assert (lesion["malignancy"] is not None) == is_rated


def test_every_bundle_follows_monais_conventions(bundle_run, real_data):
    bundle, directory = bundle_run
    for job, workflow_type in {"training": "train", "inference": "infer"}.items():
        workflow = ConfigWorkflow(get_config_path(job, bundle), workflow_type=workflow_type, checkpoint=str(directory))
        workflow.initialize()
        assert workflow.check_properties() == []
        assert workflow.parser["run"] == workflow.parser[job]
    schema = real_data / "monai_meta_schema_20240725.json"
    metadata = str(get_bundle_path(bundle) / "configs/metadata.json")
    monai.bundle.verify_metadata(metadata, filepath=str(schema))
    if bundle != DETECTOR:
        monai.bundle.verify_net_in_out(
            "network_def", metadata, get_config_path("inference", bundle), checkpoint=str(directory)
        )
    assert (get_bundle_path(bundle) / "docs/README.md").is_file()


@pytest.mark.parametrize("bundle", list_bundle_names())
def test_the_bfloat16_loss_is_close_to_the_float32_loss(bundle, phantoms, tmp_path, monkeypatch):
    monkeypatch.setattr("sonolesion.engines.precision.has_bfloat16", lambda: True)
    losses = []
    for amp in (False, True):
        settings = {**SETTINGS[bundle], "max_epochs": 1, "amp": amp, "device": "cpu"}
        run_bundle("training", bundle, dataset_dir=phantoms, output_dir=tmp_path / str(amp), **settings)
        losses.append(json.loads((tmp_path / str(amp) / "training.json").read_text())["best"]["loss"])
    assert 0 < abs(losses[1] / losses[0] - 1) < 0.1


def test_a_bundle_without_weights_reports_the_training_command(phantoms, tmp_path):
    root = copy_bundle("r2attunet_segmentation", tmp_path)
    with raises_user_error("ships no weights. Train it with"):
        run_bundle("inference", root.name, bundle_root=root, dataset_dir=phantoms, output_dir=tmp_path / "output")
    assert not (tmp_path / "output").exists()


def test_the_weights_of_another_bundle_are_refused(phantoms, trained_run, tmp_path):
    with raises_user_error("was trained as skunet_segmentation"):
        run_bundle(
            "inference", "r2attunet_segmentation", dataset_dir=phantoms, output_dir=tmp_path, checkpoint=trained_run
        )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("enhancement", ["none", "clahe"])
def test_the_detectors_ablations_train_no_segmenter_and_keep_their_preprocessing(enhancement, phantoms, tmp_path):
    settings = {**QUICK_DETECTOR, "enhancement": enhancement}
    run_bundle("training", DETECTOR, dataset_dir=phantoms, output_dir=tmp_path, **settings)
    assert set().union(*group_roles_by("group", tmp_path).values()) == {"train", "validation", "test"}
    gray = {"image": np.full((64, 64), 51, np.uint8), "view": View.from_shape((64, 64))}
    preprocessed = Predictor(checkpoint=tmp_path).pipeline.preprocessing(gray)["image"]
    assert np.allclose(preprocessed, 0.2) == (enhancement == "none")


def test_an_invalid_choice_lists_the_valid_choices(phantoms, tmp_path):
    with raises_user_error("--enhancement is 'sharp', but must be 'none', 'clahe' or 'sbe'"):
        run_bundle("training", DETECTOR, dataset_dir=phantoms, output_dir=tmp_path, enhancement="sharp")


def test_the_detector_needs_diagnoses(phantoms, tmp_path):
    data = shutil.copytree(phantoms, tmp_path / "data", ignore=shutil.ignore_patterns("*.csv"))
    with raises_user_error("needs a diagnosis"):
        run_bundle("training", DETECTOR, dataset_dir=data, output_dir=tmp_path / "run", **QUICK_DETECTOR)


def group_roles_by(key, directory):
    role_sets = {}
    for entry in Split.load(directory / "split.json").images:
        role_sets.setdefault(getattr(entry, key), set()).add(entry.role)
    return role_sets


def test_with_one_dataset_the_segmenter_trains_on_disjoint_patients(phantoms, trained_run, tmp_path):
    run_bundle("training", DETECTOR, dataset_dir=phantoms, output_dir=tmp_path, **QUICK_DETECTOR)
    roles = group_roles_by("group", tmp_path)
    assert all(len(role_set) == 1 for role_set in roles.values())
    assert set().union(*roles.values()) == {"segmenter train", "segmenter validation", "train", "validation", "test"}
    for group, role_set in group_roles_by("group", trained_run).items():
        assert role_set == {"train"} or roles[group] == role_set
    detector_state, segmenter_state = (
        torch.load(directory / "model.pt") for directory in (tmp_path, tmp_path / "segmenter")
    )
    assert all(torch.equal(detector_state[f"segmenter.{name}"], value) for name, value in segmenter_state.items())

    (tmp_path / "training.json").unlink()  # as if killed between the stages
    modification_time = (tmp_path / "segmenter/model.pt").stat().st_mtime_ns
    run_bundle("training", DETECTOR, dataset_dir=phantoms, output_dir=tmp_path, **QUICK_DETECTOR)
    assert (tmp_path / "segmenter/model.pt").stat().st_mtime_ns == modification_time


def test_the_segmenter_dataset_excludes_duplicates_of_detector_images(phantoms, trained_run, tmp_path):
    second = write_phantoms(tmp_path / "second", count=30, seed=0)  # the first 20 duplicate `phantoms`
    settings = {"dataset_dir": phantoms, "checkpoint": None, **QUICK_DETECTOR}
    extra = write_phantoms(tmp_path / "extra", count=10, seed=3)
    run_bundle("training", DETECTOR, output_dir=tmp_path, segmenter_dataset_dir=[str(second), str(extra)], **settings)
    for role_set in group_roles_by("digest", tmp_path).values():
        assert not (
            role_set & {"train", "validation", "test"} and role_set & {"segmenter train", "segmenter validation"}
        )
    assert Split.load(tmp_path / "split.json").images[:20] == Split.load(trained_run / "split.json").images
    run_bundle("evaluation", DETECTOR, dataset_dir=phantoms, output_dir=tmp_path / "scores", checkpoint=tmp_path)
    assert len(pd.read_csv(tmp_path / "scores/per_image.csv")) == 4


def test_the_attention_overlay_reports_each_blocks_mean_and_correlation(trained_run, tmp_path):
    overlay = get_bundle_path("skunet_segmentation") / "configs/attention.yaml"
    data = write_phantoms(tmp_path / "data", count=10, seed=4)
    run_bundle("evaluation", overlays=[overlay], dataset_dir=data, output_dir=tmp_path, checkpoint=trained_run)
    table = pd.read_csv(tmp_path / "attention.csv", index_col="block")
    assert (len(table), set(table["n"])) == (10, {8})

    # Recompute every row, one image at a time.
    predictor = Predictor(checkpoint=trained_run, runtime="pytorch")
    attention, areas = {name: [] for name in table.index}, []
    for name, means in attention.items():
        module = predictor.pipeline.network.get_submodule(name).attention
        module.register_forward_hook(lambda module, inputs, output, means=means: means.append(output.mean().item()))
    for path in sorted(data.glob("images/*.dcm")):
        mask = np.asarray(Image.open(data / f"masks/{path.stem}.png")) > 0
        if mask.any():
            areas.append(mask[predictor(path).regions[0].box.slices].mean())
    for name, means in attention.items():
        assert table["mean_attention"][name] == pytest.approx(np.mean(means), abs=1e-4)
        assert table["spearman_with_area"][name] == pytest.approx(spearmanr(means, areas).statistic, abs=1e-4)
