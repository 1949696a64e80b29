import json
import logging
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from sonolesion import Predictor, read_scan
from sonolesion.bundles import get_bundle_path
from sonolesion.datasets.phantoms import write_phantoms
from sonolesion.datasets.splits import Split
from sonolesion.evaluation import scoring_job
from sonolesion.evaluation.run import EvaluationRun
from tests.helpers import (
    compute_dice,
    make_box_mask,
    make_dicom,
    raises_user_error,
    read_findings,
    read_output_mask,
    run_bundle,
    save_dicom,
    save_image,
)


def run_evaluation(run_directory, data, output_directory, **settings):
    checkpoint = run_directory / "model.pt"
    run_bundle("evaluation", dataset_dir=data, output_dir=output_directory, checkpoint=checkpoint, **settings)
    return pd.read_csv(output_directory / "per_image.csv")


def list_names(run_directory, role):
    return [entry.name for entry in Split.load(run_directory / "split.json").images if entry.role == role]


@pytest.fixture(scope="module")
def new_phantoms(tmp_path_factory):
    """Ten phantoms that no model was trained on, in a directory with the same name as the training set."""
    return write_phantoms(tmp_path_factory.mktemp("new") / "phantoms", count=10, seed=5)


def read_phantom(directory, index):
    """Return the pixels and the mask of a phantom."""
    mask = np.asarray(Image.open(directory / f"masks/phantom_{index:03}.png")) > 0
    return read_scan(next(directory.glob(f"images/phantom_{index:03}.*"))).pixels[0], mask


def test_the_stored_split_selects_the_images_and_a_new_dataset_is_scored_in_full(
    trained_run, phantoms, new_phantoms, tmp_path
):
    moved_phantoms = shutil.copytree(phantoms, tmp_path / "moved")
    scores = run_evaluation(trained_run, [str(moved_phantoms), str(new_phantoms)], tmp_path / "output", fold=0)
    assert list(scores[scores["dataset"] == "moved"]["name"]) == list_names(trained_run, "test")
    estimates = json.loads((tmp_path / "output/summary.json").read_text())["datasets"]["phantoms"]["all"]
    dice = estimates["dice"]
    assert (dice["n"], estimates["normals_flagged"]["n"]) == (8, 2)
    assert 0.75 < dice["low"] < dice["value"] < dice["high"]
    assert dice["value"] == pytest.approx(scores[scores["dataset"] == "phantoms"]["dice"].mean(), abs=1e-5)
    red, _, blue = np.asarray(Image.open(tmp_path / "output/overlays.png").convert("RGB"), int).transpose(2, 0, 1)
    has_contour = [
        [cell.any() for cell in np.array_split(row, 6, axis=1)] for row in np.array_split(blue - red > 80, 2)
    ]
    assert np.sum(has_contour) == min((scores["true_lesions"] > 0).sum(), 12)


def test_scores_match_the_masks_that_inference_writes(trained_run, phantoms, tmp_path):
    scores = run_evaluation(trained_run, phantoms, tmp_path / "scores").dropna(subset="dice")
    run_bundle("inference", dataset_dir=phantoms / "images", output_dir=tmp_path / "masks", checkpoint=trained_run)
    entries = read_findings(tmp_path / "masks")
    assert len(scores) > 0
    for row in scores.itertuples():
        predicted_mask = read_output_mask(tmp_path / "masks", entries[Path(row.name).name])
        true_mask = np.asarray(Image.open(phantoms / "masks" / f"{Path(row.name).stem}.png")) > 0
        assert row.dice == pytest.approx(compute_dice(predicted_mask, true_mask), abs=1e-3)


def test_a_cine_and_its_mask_are_opened_once_and_stay_aligned(trained_run, new_phantoms, tmp_path, monkeypatch):
    frame_pairs = [read_phantom(new_phantoms, index % 8) for index in range(10)]  # a different lesion in each frame
    frames, masks = (np.stack([plane[:400, :530] for plane in planes]) for planes in zip(*frame_pairs, strict=True))
    masks[[0, 4]] = False  # frames without an annotation are not scored
    cine_path = save_dicom(tmp_path / "data/images/cine.dcm", make_dicom(frames))
    save_dicom(tmp_path / "data/masks/cine.dcm", make_dicom(masks.astype(np.uint8)))
    readers = {name: Mock(wraps=getattr(scoring_job, name)) for name in ("read_scan", "read_masks")}
    for name, reader in readers.items():
        monkeypatch.setattr(scoring_job, name, reader)
    overlays = [get_bundle_path("skunet_segmentation") / "configs/attention.yaml"]
    scores = run_evaluation(trained_run, tmp_path / "data", tmp_path / "output", overlays=overlays, batch_size=3)
    assert [reader.call_count for reader in readers.values()] == [1, 1]
    frame_indices, predicted_masks = [1, 2, 3, 5, 6, 7, 8, 9], Predictor(checkpoint=trained_run)(cine_path).mask
    assert [int(name.rpartition("#")[2]) for name in scores["name"]] == frame_indices
    expected_dice = [compute_dice(predicted_masks[index], masks[index]) for index in frame_indices]
    assert scores["dice"].tolist() == pytest.approx(expected_dice, abs=1e-3)
    misaligned_dice = [compute_dice(predicted_masks[index], masks[index - 1]) for index in frame_indices]
    assert (scores["dice"] > np.add(misaligned_dice, 0.01)).all()
    assert set(pd.read_csv(tmp_path / "output/attention.csv")["n"]) == {8}


def test_copies_of_training_images_are_excluded_and_counted(trained_run, phantoms, new_phantoms, tmp_path, caplog):
    first_index, second_index = (int(Path(name).stem[-3:]) for name in list_names(trained_run, "train")[:2])
    images = {
        "compressed.jpg": read_phantom(phantoms, first_index),
        "mirrored.png": [plane[:, ::-1] for plane in read_phantom(phantoms, second_index)],
        "new.png": read_phantom(new_phantoms, 0),
    }
    for name, (pixels, mask) in images.items():
        save_image(tmp_path / "data/images" / name, pixels)
        save_image(tmp_path / "data/masks" / f"{Path(name).stem}.png", mask)
    with caplog.at_level(logging.INFO, "sonolesion"):
        EvaluationRun(
            dataset_dir=tmp_path / "data",
            output_dir=tmp_path,
            weights=Predictor(checkpoint=trained_run).pipeline.weights,
        )
    assert {"data: scoring 1 of 3 images", "data: excluded 2 as copies of training images"} <= set(caplog.messages)


def test_mask_labels_default_to_those_of_the_training_run(trained_run, new_phantoms, tmp_path):
    pixels, mask = read_phantom(new_phantoms, 0)
    save_image(tmp_path / "data/images/a.png", pixels)
    save_image(tmp_path / "data/masks/a.png", np.where(mask, 2, make_box_mask(mask.shape)).astype(np.uint8))
    run_directory = shutil.copytree(trained_run, tmp_path / "run")
    content = json.loads((run_directory / "settings.json").read_text())
    content["settings"]["mask_labels"] = 2
    (run_directory / "settings.json").write_text(json.dumps(content))
    assert run_evaluation(run_directory, tmp_path / "data", tmp_path / "default")["dice"].item() > 0.7
    assert run_evaluation(run_directory, tmp_path / "data", tmp_path / "explicit", mask_labels=1)["dice"].item() < 0.1


def test_a_training_fold_is_rejected(trained_run, phantoms, tmp_path):
    with raises_user_error("fold is 1, but only fold 0 is held out"):
        run_evaluation(trained_run, phantoms, tmp_path, fold=1)


def test_weights_without_their_split_are_not_scored(trained_run, phantoms, tmp_path):
    shutil.copy(trained_run / "model.pt", tmp_path)
    with raises_user_error("split.json: is missing"):
        run_evaluation(tmp_path, phantoms, tmp_path / "output")


def test_scoring_continues_after_files_that_fail_before_and_during_the_run(trained_run, tmp_path):
    data = write_phantoms(tmp_path / "data", count=3, seed=6)
    (data / "masks/phantom_001.png").unlink()
    predictor = Predictor(checkpoint=trained_run)
    run = EvaluationRun(dataset_dir=data, output_dir=tmp_path / "output", weights=predictor.pipeline.weights)
    (data / "masks/phantom_000.png").write_bytes(b"corrupt")
    predictor.runner.run(run)
    with raises_user_error("2 of the files could not be scored"):
        run.finish()
    assert [Path(name).stem for name in pd.read_csv(tmp_path / "output/per_image.csv")["name"]] == ["phantom_002"]
    first_error, second_error = json.loads((tmp_path / "output/summary.json").read_text())["not_scored"]
    assert "phantom_001.png" in first_error
    assert "phantom_000.png" in second_error
