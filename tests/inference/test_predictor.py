"""``sonolesion predict`` and ``Predictor``, with the default model's shipped weights."""

import json
import shutil
import socket
import sys

import numpy as np
import pandas as pd
import pydicom
import pytest
import torch
from pydicom import uid

from sonolesion import Predictor, SonolesionError, read_scan
from sonolesion.bundles import DEFAULT_BUNDLE, get_bundle_path
from sonolesion.cli import main
from sonolesion.datasets.layouts import find_dataset
from sonolesion.datasets.phantoms import Mass, Phantom, simulate_phantom, write_dicom
from sonolesion.datasets.splits import Split
from tests.helpers import (
    REPOSITORY,
    compute_dice,
    make_dicom,
    raises_user_error,
    read_findings,
    read_output_mask,
    run_bundle,
    run_process,
    save_dicom,
    save_image,
)

MODELS = get_bundle_path(DEFAULT_BUNDLE) / "models"
MASS = Mass((18, 12), (7, 4), tilt=0.2)
IMAGE = simulate_phantom(np.random.default_rng(0), MASS).image


@pytest.fixture(scope="module")
def predictor():
    return Predictor()


@pytest.mark.parametrize("spacing", [(0.1, 0.1), (0.05, 0.05), (0.07, 0.12)])
def test_phantom_measurements_are_accurate_at_any_pixel_size(predictor, tmp_path, spacing):
    write_dicom(tmp_path / "a.dcm", simulate_phantom(np.random.default_rng(0), MASS, spacing_mm=spacing))
    (lesion,) = predictor(tmp_path / "a.dcm").lesions
    measured = lesion.longest_diameter_mm, lesion.perpendicular_diameter_mm, lesion.depth_mm
    assert measured == pytest.approx((14, 8, 12 - np.hypot(7 * np.sin(0.2), 4 * np.cos(0.2))), abs=0.6)
    assert lesion.area_mm2 == pytest.approx(MASS.area_mm2, rel=0.08)
    assert not lesion.taller_than_wide
    write_dicom(tmp_path / "b.dcm", simulate_phantom(np.random.default_rng(0), MASS, spacing_mm=(0.08, 0.08)))
    assert lesion.area_mm2 == pytest.approx(predictor(tmp_path / "b.dcm").lesions[0].area_mm2, rel=0.02)


def test_normal_phantoms_have_no_finding_and_malignant_ones_rank_highest(predictor, phantoms):
    ratings = {"benign": [], "malignant": [], "normal": []}
    for row in pd.read_csv(phantoms / "manifest.csv")[:10].itertuples():
        ratings[row.diagnosis] += [lesion.malignancy for lesion in predictor(phantoms / row.image).lesions]
    assert [len(values) for values in ratings.values()] == [4, 4, 0]
    assert max(ratings["benign"]) < min(ratings["malignant"])


def test_a_real_image_gives_the_same_mask_as_png_and_inside_a_scanner_screen(predictor, real_data, tmp_path):
    dice_scores = []
    for case in find_dataset(real_data / "breast").cases[:60:6]:
        image, png_mask = read_scan(case.image).pixels[0], predictor(case.image).mask[0]
        expected_mask = write_dicom(tmp_path / "a.dcm", Phantom(image, png_mask, (0.08, 0.08)))
        if png_mask.any():
            dice_scores.append(compute_dice(predictor(tmp_path / "a.dcm").mask[0], expected_mask))
    assert len(dice_scores) >= 8
    assert min(dice_scores) > 0.98


def test_every_interface_gives_the_same_findings_with_no_network(predictor, phantoms, tmp_path, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", None)
    scan = phantoms / "images/phantom_002.dcm"
    assert main(["predict", str(scan), "--output", str(tmp_path / "a")]) == 0
    run_bundle("inference", DEFAULT_BUNDLE, dataset_dir=scan, output_dir=tmp_path / "b")
    first, second, findings = read_findings(tmp_path / "a"), read_findings(tmp_path / "b"), predictor(scan)
    assert first == second
    assert first[scan.name]["lesions"] == findings.to_json()["lesions"] != []
    assert np.array_equal(read_output_mask(tmp_path / "a", first[scan.name]), findings.mask[0])
    assert (tmp_path / "a/report.html").is_file()


def test_options_reach_the_findings_and_names_stay_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_image(tmp_path / "=1+1.png", IMAGE)
    save_dicom(tmp_path / "@cine", make_dicom(np.stack([np.roll(IMAGE, 9 * step, axis=1) for step in range(3)])))
    arguments = ["predict", "=1+1.png", "@cine", "--output", "$out", "--formats", "nifti"]
    assert main([*arguments, "--spacing-mm", "0.1,0.2"]) == 0
    table = pd.read_csv("$out/findings.csv")
    assert table[["source", "id", "frames_seen"]].to_numpy().tolist() == [["'=1+1.png", 1, 1], ["'@cine", 1, 3]]
    assert table["area_mm2"].tolist() == pytest.approx([2 * MASS.area_mm2] * 2, rel=0.1)
    assert {path.suffix for path in (tmp_path / "$out").glob("[!.]*")} == {".gz", ".json", ".csv", ".xlsx"}
    assert main([*arguments, "--threshold", "1"]) == 0
    assert pd.read_csv("$out/findings.csv").empty
    assert not read_scan("$out/@cine.mask.nii.gz").pixels.any()


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        (["--formats", "png,pdf"], "'pdf' is not a format"),
        (["--threshold", "50"], "--threshold is 50.0, but must be less than or equal to 1"),
        (["--spacing-mm", "0"], "must be millimeters above zero"),
        (["--bundle", "other"], "there is no bundle 'other'"),
        (["--checkpoint", "gone.pt"], "gone.pt: does not exist"),
    ],
)
def test_a_bad_option_is_one_line_and_writes_nothing(phantoms, tmp_path, capsys, option, cause):
    assert main(["predict", str(phantoms), "--output", str(tmp_path / "out"), *option]) == 1
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_predictor_raises_a_user_error_and_remains_usable(predictor, tmp_path):
    truncated_path = save_dicom(tmp_path / "a.dcm", make_dicom(IMAGE))
    truncated_path.write_bytes(truncated_path.read_bytes()[:-999])
    with pytest.raises(SonolesionError, match=r"a\.dcm: its pixels cannot be decoded"):
        predictor(truncated_path)
    assert len(predictor(save_image(tmp_path / "a.png", IMAGE)).lesions) == 1
    with raises_user_error("treshold is not a setting"):
        Predictor(treshold=0.2)


@pytest.mark.integration
def test_a_mixed_archive_is_processed_within_memory_and_time_limits(tmp_path):
    archive = tmp_path / "archive"
    for name in ("a/IM0001", "b/IM0001", "b/im0001.DCM", "病院/é"):
        save_dicom(archive / name, make_dicom(IMAGE))
    save_image(archive / "findings.json/a.PNG", IMAGE)
    save_dicom(archive / "wide.dcm", make_dicom(IMAGE, Rows=65535, Columns=65535))
    save_dicom(archive / "long.dcm", make_dicom(IMAGE, NumberOfFrames=10**9))
    report = make_dicom(IMAGE, Modality="SR", SOPClassUID=uid.ComprehensiveSRStorage)
    save_dicom(archive / "report.dcm", report)
    (archive / "disc").mkdir()
    shutil.copy(pydicom.data.get_testdata_file("DICOMDIR", download=False), archive / "disc/DICOMDIR")
    (archive / "a/loop").symlink_to(archive)
    limited_command = ["timeout", 300, "prlimit", f"--data={4 * 2**30}", sys.executable, "-m", "sonolesion"]
    result = run_process(
        [*limited_command, "predict", archive, "--output", tmp_path / "out", "--formats", "png,nifti,seg,sr,html"]
    )
    assert result.stderr.splitlines()[-1].startswith("error: 2 of 9 files failed")
    entries = json.loads((tmp_path / "out/findings.json").read_text())["images"]
    assert sorted(entry["status"] for entry in entries) == ["failed"] * 2 + ["ok"] * 5 + ["skipped"] * 2
    assert all("past the limit" in entry["error"] for entry in entries if entry["status"] == "failed")
    assert len({entry["mask"].casefold() for entry in entries if entry["mask"]}) == 5


def test_the_default_model_fine_tunes_on_segmentations_of_three_patients(predictor, phantoms, tmp_path):
    (tmp_path / "data/images").mkdir(parents=True)
    for index in range(6):
        shutil.copy(phantoms / f"images/phantom_00{index}.dcm", tmp_path / "data/images")
    predictor.predict(tmp_path / "data/images", tmp_path / "data/masks", formats="seg")
    original_bytes, paths = (
        (MODELS / "model.pt").read_bytes(),
        {"dataset_dir": tmp_path / "data", "output_dir": tmp_path / "run"},
    )
    run_bundle(
        "training", DEFAULT_BUNDLE, [REPOSITORY / "configs/finetune.yaml"], max_epochs=1, hold_out=False, **paths
    )
    assert json.loads((tmp_path / "run/training.json").read_text())["best"]["validation"] > 0.9
    assert (
        sorted(entry.role for entry in Split.load(tmp_path / "run/split.json").images)
        == ["train"] * 4 + ["validation"] * 2
    )
    assert (MODELS / "model.pt").read_bytes() == original_bytes


def test_the_weights_are_small_and_their_split_holds_fold_0_out():
    assert (MODELS / "model.pt").stat().st_size < 50e6
    assert torch.load(MODELS / "model.pt")["confidence_fit"].dtype == torch.float32
    split = Split.load(MODELS / "split.json")
    assert {entry.role for entry in split.images + split.inherited if entry.fold == 0} <= {"test", "left out"}
    skunet = Split.load(get_bundle_path("skunet_segmentation") / "models/split.json")
    actual, expected = ([entry for entry in part.images if entry.dataset == "busi"] for part in (split, skunet))
    assert actual == expected
