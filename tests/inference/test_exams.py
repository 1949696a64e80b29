"""Exams through ``sonolesion predict``."""

import json
import shutil

import numpy as np
import pandas as pd
import pydicom
import pytest
import torch
from PIL import Image

from sonolesion import Predictor, read_scan
from sonolesion.cli import main
from sonolesion.datasets.phantoms import Mass, SolidMass, simulate_phantom, write_sweep
from tests.helpers import raises_user_error, save_image
from tests.scans.builders import encode_video
from tests.training.test_distributed import run_torchrun

MASS = Mass((14, 12), (6, 4))


@pytest.fixture(scope="module")
def predictor(trained_run):
    return Predictor(checkpoint=trained_run)


@pytest.fixture(scope="module")
def short_sweep(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sweep")
    return write_sweep(directory, [SolidMass(MASS, 2, 9)], frame_count=8, spacing_mm=0.2, has_positions=False)


def read_exams(output_directory):
    return json.loads((output_directory / "findings.json").read_text())["exams"]


def list_main_frame_counts(output_directory):
    """Return for each exam the frame count of its longest track. The small test model also has false positives."""
    return [max(lesion["frame_count"] for lesion in exam["lesions"]) for exam in read_exams(output_directory)]


@pytest.mark.integration
@pytest.mark.parametrize(
    ("masses", "has_positions"),
    [
        ([SolidMass(MASS, 15, 8)], False),
        ([SolidMass(MASS, 7, 5), SolidMass(Mass((16, 13), (5, 5), malignant=True), 23, 5)], True),
    ],
    ids=["one lesion", "two lesions"],
)
def test_a_sweep_of_62_files_gives_one_exam_with_each_lesion_once(tmp_path, masses, has_positions):
    write_sweep(tmp_path / "in", masses, spacing_mm=0.15, has_positions=has_positions)
    assert main(["predict", str(tmp_path / "in"), "--output", str(tmp_path / "out"), "--formats", ""]) == 0
    (exam,) = read_exams(tmp_path / "out")
    assert exam["sweeps"] == [list(range(62))]
    diameters = [lesion["longest_diameter_mm"] for lesion in exam["lesions"]]
    assert diameters == pytest.approx([mass.section.longest_diameter_mm for mass in masses], abs=1.5)
    assert exam["malignancy"] == max(lesion["malignancy"] for lesion in exam["lesions"])
    assert None not in [exam["risk_category"], *(lesion["risk_category"] for lesion in exam["lesions"])]
    assert len(pd.read_csv(tmp_path / "out/exam_lesions.csv")) == len(masses)


def test_a_rerun_with_added_files_gives_the_exams_of_a_single_run(predictor, short_sweep, tmp_path, caplog):
    (tmp_path / "in").mkdir()
    for paths in (short_sweep[:6], short_sweep[6:], []):
        for path in paths:
            shutil.copy(path, tmp_path / "in")
        with caplog.at_level("INFO", "sonolesion"):
            predictor.predict(tmp_path / "in", tmp_path / "resumed", formats="")
        assert list_main_frame_counts(tmp_path / "resumed") == [len(list((tmp_path / "in").iterdir()))]
    assert "8 of the scans were finished by an earlier run." in caplog.messages
    predictor.predict(tmp_path / "in", tmp_path / "single", formats="")
    for name in ("exams.csv", "exam_lesions.csv", "findings.csv"):
        pd.testing.assert_frame_equal(*(pd.read_csv(tmp_path / run / name) for run in ("resumed", "single")), rtol=1e-3)


@pytest.mark.integration
def test_two_processes_give_the_exams_of_one(predictor, trained_run, short_sweep, tmp_path):
    manifest = tmp_path / "manifest.csv"
    pd.DataFrame({"image": short_sweep, "side": ["L"] * 6 + ["R"] * 2}).to_csv(manifest, index=False)
    predictor.predict(short_sweep[0].parent, tmp_path / "single", manifest=manifest)
    options = ["--output", tmp_path / "distributed", "--checkpoint", trained_run, "--manifest", manifest]
    run_torchrun([None, "-m", "sonolesion", "predict", short_sweep[0].parent, *options])
    assert list_main_frame_counts(tmp_path / "distributed") == [6, 1]  # two stills are no sweep
    tables = (pd.read_csv(tmp_path / run / "exam_lesions.csv") for run in ("single", "distributed"))
    pd.testing.assert_frame_equal(*tables, rtol=1e-3)


def test_a_manifest_regroups_cached_results_and_its_identifiers_are_in_no_output(trained_run, tmp_path, capsys):
    for seed in range(3):
        image = simulate_phantom(np.random.default_rng(seed), MASS, spacing_mm=(0.2, 0.2)).image
        save_image(tmp_path / f"in/{seed}.png", image)
    rows = ["image,patient,study,side,lesion", *(f"{index}.png,SECRET-P,SECRET-S,L,SECRET-L" for index in (0, 2, 9))]
    (tmp_path / "manifest.csv").write_text("\n".join(rows))
    output = tmp_path / "out"
    command = ["predict", str(tmp_path / "in"), "--output", str(output), "--checkpoint", str(trained_run)]
    separate_exams = [(None, [0]), (None, [1]), (None, [2])]
    for options, expected in [
        ([], separate_exams),
        (["--manifest", str(tmp_path / "manifest.csv")], [("left", [0, 2]), (None, [1])]),
        ([], separate_exams),
    ]:
        assert main(command + options) == 0
        assert [(exam["side"], exam["images"]) for exam in read_exams(output)] == expected
        assert pd.read_csv(output / "scans.csv")["side"].count() == 2 * bool(options)
        assert list_main_frame_counts(output) == [len(indices) for _, indices in expected]
        assert not [path for path in output.rglob("*.*") if path.is_file() and b"secret-" in path.read_bytes().lower()]
    log = "".join(capsys.readouterr())
    assert log.count("3 of the scans were finished by an earlier run") == 2
    assert "secret-" not in log.lower()


def test_an_invalid_manifest_is_refused_before_any_output_is_written(predictor, short_sweep, tmp_path):
    with raises_user_error("missing.csv: does not exist"):
        predictor.predict(short_sweep, tmp_path / "out", manifest=tmp_path / "missing.csv")
    assert not (tmp_path / "out").exists()


def test_a_video_gives_one_track_and_a_mask_for_each_frame(predictor, short_sweep, tmp_path):
    frames = [read_scan(path).pixels[0, 70:230, 110:310] for path in short_sweep]
    (tmp_path / "clip.mp4").write_bytes(encode_video(frames))
    predictor.predict(tmp_path / "clip.mp4", tmp_path / "out")
    assert list_main_frame_counts(tmp_path / "out") == [8]
    assert read_scan(tmp_path / "out/clip.mp4.mask.tiff").pixels[:, 60, 70].tolist() == [255] * 8


def test_objects_in_memory_give_the_findings_of_their_file(predictor, short_sweep, tmp_path):
    expected = predictor(short_sweep[0]).to_dataframe().drop(columns="source")
    pd.testing.assert_frame_equal(
        predictor(pydicom.dcmread(short_sweep[0])).to_dataframe().drop(columns="source"), expected
    )
    pixels = read_scan(short_sweep[0]).pixels[0]
    expected = predictor(save_image(tmp_path / "a.png", pixels), spacing_mm=0.2).to_dataframe().drop(columns="source")
    assert expected["area_mm2"].max() == pytest.approx(MASS.area_mm2, rel=0.3)
    for source in (pixels, pixels[None] / 255, torch.from_numpy(pixels), Image.fromarray(pixels).convert("RGB")):
        pd.testing.assert_frame_equal(predictor(source, spacing_mm=0.2).to_dataframe().drop(columns="source"), expected)
