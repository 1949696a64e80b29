"""The weights that ship with the papers' bundles."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from sonolesion.bundles import DEFAULT_BUNDLE, get_bundle_path, list_bundle_names
from sonolesion.cli import main
from sonolesion.datasets.index import index_dataset
from sonolesion.datasets.layouts import find_dataset
from sonolesion.datasets.splits import Split, create_split
from tests.helpers import DETECTOR, REPOSITORY, read_findings, run_bundle

MODELS = get_bundle_path("skunet_segmentation") / "models"
RESULTS_DIRECTORY = REPOSITORY / "benchmarks/paper_weights"
PAPER_BUNDLES = [name for name in list_bundle_names() if name != DEFAULT_BUNDLE]
WEIGHTS_PATHS = [get_bundle_path(name) / "models/model.pt" for name in list_bundle_names()]


def test_shipped_weights_are_in_half_precision_and_within_the_size_limit():
    for path in WEIGHTS_PATHS:
        state = torch.load(path, weights_only=True)
        assert {tensor.dtype for tensor in state.values() if tensor.ndim > 1} == {torch.float16}, path
    assert sum(path.stat().st_size for path in WEIGHTS_PATHS) < 130e6


@pytest.mark.integration
@pytest.mark.parametrize("bundle", PAPER_BUNDLES)
def test_predict_finds_a_phantom_lesion_without_a_download(bundle, phantoms, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    scan_path = phantoms / "images/phantom_000.dcm"
    assert main(["predict", str(scan_path), "--output", str(tmp_path / "output"), "--bundle", bundle]) == 0
    rows, columns = np.nonzero(Image.open(phantoms / "masks/phantom_000.png"))
    lesion = read_findings(tmp_path / "output")[scan_path.name]["lesions"][0]
    assert lesion["box"] == pytest.approx([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], abs=12)


@pytest.mark.integration
@pytest.mark.parametrize("bundle", PAPER_BUNDLES)
def test_shipped_weights_reproduce_their_published_scores(bundle, real_data, tmp_path):
    run_bundle("evaluation", bundle, dataset_dir=real_data / "busi", output_dir=tmp_path)
    scores = pd.read_csv(tmp_path / "per_image.csv")
    published = pd.read_csv(RESULTS_DIRECTORY / bundle / "shipped.csv").query("dataset == 'busi'")
    assert list(scores["name"]) == list(published["name"])
    assert (scores["found_lesions"] == published["found_lesions"].to_numpy()).mean() > 0.98
    column = "malignancy" if bundle == DETECTOR else "dice"
    assert scores[column].mean() == pytest.approx(published[column].mean(), abs=0.002)


def test_shipped_weights_measure_phantoms(phantoms, tmp_path):
    run_bundle("inference", dataset_dir=phantoms / "images", output_dir=tmp_path)
    entries = read_findings(tmp_path)
    for row in pd.read_csv(phantoms / "manifest.csv").dropna().itertuples():
        lesion = entries[row.image.removeprefix("images/")]["lesions"][0]
        assert lesion["longest_diameter_mm"] == pytest.approx(row.longest_diameter_mm, rel=0.15)


@pytest.mark.integration
def test_a_new_split_of_busi_equals_the_shipped_splits(real_data):
    """Otherwise a method trained today could not be compared with the shipped weights."""
    expected = create_split([index_dataset(find_dataset(real_data / "busi"))])
    for path in WEIGHTS_PATHS:
        split = Split.load(path.with_name("split.json"))
        assert [entry for entry in split.images if entry.dataset == "busi"] == expected.images, path
        assert (split.fold, split.seed, split.grouped) == (expected.fold, expected.seed, expected.grouped), path


@pytest.mark.integration
def test_inference_on_busi_segments_the_scans_and_skips_the_masks(real_data, tmp_path):
    directory = real_data / "busi/Dataset_BUSI_with_GT/malignant"
    run_bundle("inference", dataset_dir=directory, output_dir=tmp_path, threshold=0)
    entries = read_findings(tmp_path)
    assert all(entry["status"] == ("skipped" if "_mask" in name else "ok") for name, entry in entries.items())
    assert sum(bool(entry["lesions"]) for entry in entries.values()) > 200


def test_fine_tuning_leaves_the_shipped_weights_unchanged(phantoms, tmp_path):
    original_bytes = (MODELS / "model.pt").read_bytes()
    overlays = [REPOSITORY / "configs/finetune.yaml"]
    run_bundle("training", overlays=overlays, dataset_dir=phantoms, output_dir=tmp_path, max_epochs=1)
    assert json.loads((tmp_path / "training.json").read_text())["best"]["validation"] > 0.8
    assert json.loads((tmp_path / "settings.json").read_text())["settings"]["image_size"] == 128
    assert (MODELS / "model.pt").read_bytes() == original_bytes


def test_the_voting_overlay_gives_a_larger_mask_with_or_than_with_and(phantoms, tmp_path):
    areas = []
    for fusion in ("and", "or"):
        settings = {"dataset_dir": phantoms / "images/phantom_000.dcm", "output_dir": tmp_path, "fusion": fusion}
        run_bundle("inference", overlays=[REPOSITORY / "configs/scale_voting.yaml"], **settings)
        areas.append(sum(lesion["area_mm2"] for lesion in read_findings(tmp_path)["phantom_000.dcm"]["lesions"]))
    assert 0 < areas[0] < areas[1]
