import gzip
import hashlib
import json
import os
import shutil
import zipfile

import numpy as np
import pandas as pd
import pytest
import tifffile
import torch
from PIL import Image
from pydicom import uid

from sonolesion import read_scan
from sonolesion.bundle.checkpoint import save_state_dict
from sonolesion.datasets.phantoms import Mass, simulate_phantom
from sonolesion.writers.index import INDEX_NAMES
from tests.helpers import (
    build_bundle_command,
    compute_dice,
    make_box_mask,
    make_dicom,
    make_region,
    raises_user_error,
    read_findings,
    read_output_mask,
    run_bundle,
    run_process,
    save_dicom,
    save_image,
)

MASS = Mass((14, 12), (6, 4))
PHANTOM = simulate_phantom(np.random.default_rng(1), MASS)


def run_inference(trained_run, scans, output, **settings):
    run_bundle(
        "inference", dataset_dir=scans, output_dir=output, **{"checkpoint": trained_run / "model.pt", **settings}
    )
    return read_findings(output)


def test_lesions_are_segmented_and_measured_in_the_source(trained_run, phantoms, tmp_path):
    entries = run_inference(trained_run, phantoms, tmp_path)
    for row in pd.read_csv(phantoms / "manifest.csv").dropna().itertuples():
        entry = entries[row.image.removeprefix("images/")]
        mask = read_output_mask(tmp_path, entry)
        assert compute_dice(mask, np.asarray(Image.open(phantoms / row.mask)) > 0) > 0.75
        largest = max(entry["lesions"], key=lambda lesion: lesion["area_mm2"])
        assert largest["longest_diameter_mm"] == pytest.approx(row.longest_diameter_mm, rel=0.25)
        area = sum(lesion["area_mm2"] for lesion in entry["lesions"])
        assert area == pytest.approx(mask.sum() * np.prod(entry["spacing_mm"]), rel=1e-4)
        assert Image.open(tmp_path / entry["overlay"]).width == entry["regions"][0]["box"][2] - 110
    assert entries["phantom_000.png"]["error"] == "is a mask, not a scan"


def test_an_image_has_the_same_mask_in_any_container(trained_run, tmp_path):
    screen = np.pad(PHANTOM.image, ((60, 30), (90, 50)))
    save_image(tmp_path / "in/plain.png", PHANTOM.image)
    save_image(tmp_path / "in/color.png", PHANTOM.image, "RGBA")
    save_dicom(tmp_path / "in/undeclared", make_dicom(screen))
    save_dicom(
        tmp_path / "in/declared", make_dicom(screen, SequenceOfUltrasoundRegions=[make_region((90, 60, 490, 380))])
    )
    entries = run_inference(trained_run, tmp_path / "in", tmp_path / "out")
    masks = {name: read_output_mask(tmp_path / "out", entry) for name, entry in entries.items()}
    assert masks["plain.png"].any()
    assert np.array_equal(masks["plain.png"], masks["color.png"])
    for name in ("declared", "undeclared"):
        assert np.array_equal(masks[name], np.pad(masks["plain.png"], ((60, 30), (90, 50))))
    assert entries["undeclared"]["lesions"][0]["area_mm2"] is None


def test_each_side_of_a_split_screen_has_its_own_scale(trained_run, tmp_path):
    regions = [make_region((0, 0, 400, 320)), make_region((400, 0, 800, 320), (0.02, 0.02))]
    save_dicom(tmp_path / "a.dcm", make_dicom(np.tile(PHANTOM.image, 2), SequenceOfUltrasoundRegions=regions))
    lesions = run_inference(trained_run, tmp_path / "a.dcm", tmp_path / "out", batch_size=1)["a.dcm"]["lesions"]
    left, right = (max(lesion["area_mm2"] for lesion in lesions if (lesion["box"][0] < 400) == side) for side in (1, 0))
    assert right == pytest.approx(4 * left, rel=1e-3)


def test_a_cine_has_a_mask_for_each_frame(trained_run, tmp_path):
    frames = np.stack([np.roll(PHANTOM.image, 30 * step, axis=1) for step in range(5)])
    save_dicom(tmp_path / "a.dcm", make_dicom(frames))
    entry = run_inference(trained_run, tmp_path / "a.dcm", tmp_path / "out", batch_size=2)["a.dcm"]
    masks = tifffile.imread(tmp_path / "out" / entry["mask"]) > 0
    assert masks.shape == frames.shape
    assert all(compute_dice(mask, np.roll(PHANTOM.mask, 30 * step, axis=1)) > 0.75 for step, mask in enumerate(masks))
    assert {lesion["frame"] for lesion in entry["lesions"]} == set(range(5))


def test_masks_of_real_dicom_have_the_source_shape(trained_run, real_data, tmp_path):
    entries = run_inference(trained_run, real_data / "dicom/scans", tmp_path)
    assert len(entries) == 15
    for entry in entries.values():
        assert read_scan(tmp_path / entry["mask"]).shape == read_scan(entry["source"]).shape


def test_a_batch_continues_after_bad_files_and_exits_with_status_1(trained_run, tmp_path):
    scans = tmp_path / "scans"
    for name in ("a/scan.png", "b/scan.png", "b/SCAN.png", "é =1.png", f"{'long' * 62}.png"):
        save_image(scans / name, PHANTOM.image)
    save_image(scans / "a/scan_mask.png", make_box_mask())
    (scans / "empty.dcm").touch()
    (scans / "notes.txt").write_text("hello")
    (scans / "loop").symlink_to(scans)
    (scans / "dangling.dcm").symlink_to(scans / "missing")
    os.mkfifo(scans / "pipe")
    save_dicom(scans / "ct.dcm", make_dicom(PHANTOM.image, Modality="CT", SOPClassUID=uid.CTImageStorage))
    truncated = save_dicom(
        scans / "truncated.dcm", make_dicom(np.stack([PHANTOM.image] * 3), PatientName="Simulated^Secret")
    )
    truncated.write_bytes(truncated.read_bytes()[:-9000])
    original_contents = {path: path.read_bytes() for path in scans.glob("*.*") if path.is_file()}

    result = run_process(
        build_bundle_command("inference", dataset_dir="scans", output_dir="2027_01_04", checkpoint=trained_run),
        cwd=tmp_path,
    )

    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    assert "Secret" not in result.stdout + result.stderr
    assert "scans/empty.dcm: is empty" in result.stderr.splitlines()
    assert result.stderr.splitlines()[-1].startswith("error: 3 of 12 files failed")
    entries = read_findings(tmp_path / "2027_01_04")
    by_status = {
        status: {name for name, entry in entries.items() if entry["status"] == status}
        for status in ("failed", "skipped")
    }
    assert by_status == {
        "failed": {"empty.dcm", "truncated.dcm", "dangling.dcm"},
        "skipped": {"notes.txt", "ct.dcm", "pipe", "scan_mask.png"},
    }
    assert len({str(path).casefold() for path in (tmp_path / "2027_01_04").rglob("*.mask.*")}) == 5
    assert all(path.read_bytes() == content for path, content in original_contents.items())


def test_a_cine_with_a_corrupt_frame_leaves_no_outputs(trained_run, tmp_path):
    cine = make_dicom(np.stack([PHANTOM.image[:60, :80]] * 20))
    cine.compress(uid.RLELossless, generate_instance_uid=False)
    data = bytearray(cine.PixelData)
    start = [index for index in range(len(data)) if data[index : index + 4] == b"\xfe\xff\0\xe0"][18]
    data[start + 8] = 9  # frame 18 declares nine segments
    cine.PixelData = bytes(data)
    save_dicom(tmp_path / "a.dcm", cine)
    with raises_user_error("1 of 1 files"):
        run_inference(trained_run, tmp_path / "a.dcm", tmp_path / "out")
    assert {path.name for path in (tmp_path / "out").glob("[!.]*")} == {*INDEX_NAMES, "report.html"}
    assert read_findings(tmp_path / "out")["a.dcm"]["lesions"] == []


@pytest.mark.parametrize(
    ("name", "header", "expected_text"),
    [
        ("scans.zip", None, "scans.zip: is a .zip archive: extract it"),
        ("scans.TAR.GZ", None, "is a .gz archive: extract it"),
        ("notes.txt", None, "notes.txt: is not an image; give ultrasound DICOM or image files"),
        ("sweep.dcm", {"Modality": "UNKNOWN", "SOPClassUID": uid.SecondaryCaptureImageStorage}, "modality UNKNOWN; if"),
        ("capture.dcm", {"Modality": "OT", "SOPClassUID": uid.SecondaryCaptureImageStorage}, "--include-secondary"),
    ],
)
def test_a_run_that_reads_no_scan_fails_with_the_cause_and_the_remedy(
    trained_run, tmp_path, name, header, expected_text
):
    if header:
        save_dicom(tmp_path / name, make_dicom(PHANTOM.image, **header))
    else:
        zipfile.ZipFile(tmp_path / name, "w").close()
    with raises_user_error(expected_text):
        run_inference(trained_run, tmp_path / name, tmp_path / "out")
    assert read_findings(tmp_path / "out")[name]["status"] == "skipped"


def test_include_secondary_captures_reads_them(trained_run, tmp_path):
    capture = make_dicom(PHANTOM.image, Modality="OT", SOPClassUID=uid.SecondaryCaptureImageStorage)
    path = save_dicom(tmp_path / "a.dcm", capture)
    entry = run_inference(trained_run, path, tmp_path / "out", include_secondary_captures=True)["a.dcm"]
    assert compute_dice(read_output_mask(tmp_path / "out", entry), PHANTOM.mask) > 0.75


def test_the_input_directory_is_refused_as_the_output_directory(trained_run, tmp_path):
    with raises_user_error("is both an input and the output directory"):
        run_inference(trained_run, tmp_path, tmp_path)


def test_an_extreme_shape_fails_only_its_own_file(trained_run, tmp_path):
    for name, shape in {"wide.png": (1, 200_000), "tall.png": (200_000, 1)}.items():
        save_image(tmp_path / "in" / name, np.full(shape, 99, np.uint8))
    save_image(tmp_path / "in/a.png", PHANTOM.image)
    with raises_user_error("2 of 3 files failed"):
        run_inference(trained_run, tmp_path / "in", tmp_path / "out", formats="png,nifti,seg,sr,html")
    entries = read_findings(tmp_path / "out")
    assert entries.pop("a.png")["nifti"] == "a.png.mask.nii.gz"
    assert ["limit" in entry["error"] for entry in entries.values()] == [True, True]


def read_decompressed(path):
    """Return the content of ``path``, with gzip and ZIP containers and PNG text chunks decompressed."""
    if path.suffix == ".gz":
        return gzip.decompress(path.read_bytes())
    if path.suffix == ".xlsx":
        with zipfile.ZipFile(path) as archive:
            return b"".join(map(archive.read, archive.namelist()))
    return path.read_bytes() + (str(Image.open(path).text).encode() if path.suffix == ".png" else b"")


def test_only_seg_and_sr_identify_the_patient_and_the_outputs_identify_the_weights(trained_run, tmp_path):
    identifiers = {
        "PatientName": "Simulated^Secret",
        "PatientID": "SECRET-7",
        "PatientBirthDate": "19500304",
        "AccessionNumber": "ACCESSION-9",
        "ReferringPhysicianName": "Simulated^Physician",
        **{f"{level}InstanceUID": uid.generate_uid() for level in ("Study", "Series", "SOP")},
    }
    save_dicom(tmp_path / "a.dcm", make_dicom(PHANTOM.image, **identifiers))
    run_inference(trained_run, tmp_path / "a.dcm", tmp_path / "out", formats="png,nifti,seg,sr,html")
    contents = {path.name: read_decompressed(path) for path in (tmp_path / "out").rglob("*.*") if path.is_file()}
    assert len(contents) == 14

    def find_files(text):
        return {name for name, content in contents.items() if text.lower().encode() in content.lower()}

    dicom_names = {"a.dcm.seg.dcm", "a.dcm.sr.dcm"}
    for text in ("Secret", *identifiers.values()):
        assert find_files(text) == dicom_names
    digest = hashlib.sha256((trained_run / "model.pt").read_bytes()).hexdigest()
    assert find_files(digest) == {"findings.json", "findings.xlsx", "report.html", *dicom_names}
    assert json.loads(contents["findings.json"])["model"]["bundle"] == "skunet_segmentation"


def test_half_precision_weights_saved_on_a_gpu_give_the_same_mask(trained_run, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:0")
        save_state_dict(torch.load(trained_run / "model.pt"), tmp_path / "gpu.pt", half=True)
    assert b"cuda:0" in (tmp_path / "gpu.pt").read_bytes()
    scan = save_image(tmp_path / "a.png", PHANTOM.image)
    masks = [
        read_output_mask(tmp_path / "out", run_inference(trained_run, scan, tmp_path / "out", checkpoint=path)["a.png"])
        for path in (trained_run / "model.pt", tmp_path / "gpu.pt")
    ]
    assert compute_dice(*masks) > 0.99


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda state: {"model": state}, "not a model.pt written by sonolesion"),
        (lambda state: {name: value for name, value in state.items() if name != "head.bias"}, "head.bias"),
        (lambda state: {**state, "head.bias": torch.zeros(2)}, "head.bias"),
        (lambda state: {**state, "format_version": torch.tensor(99)}, "format version 99"),
        (lambda state: {**state, "code": shutil.which}, "not safe to load"),
    ],
)
def test_incompatible_weights_are_refused(trained_run, phantoms, tmp_path, change, cause):
    torch.save(change(torch.load(trained_run / "model.pt")), tmp_path / "model.pt")
    with raises_user_error(cause):
        run_inference(tmp_path, phantoms, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_missing_weights_are_refused(phantoms, tmp_path):
    with raises_user_error("model.pt: does not exist"):
        run_inference(tmp_path, phantoms, tmp_path / "out")


def test_scans_within_the_output_directory_are_read_and_earlier_outputs_are_not(trained_run, tmp_path):
    save_image(tmp_path / "out/a.png", PHANTOM.image)
    for _ in range(2):
        assert list(run_inference(trained_run, tmp_path, tmp_path / "out")) == ["a.png"]


def test_an_output_that_cannot_be_written_fails_only_its_own_file(trained_run, tmp_path):
    for name in ("a.png", "b.png"):
        save_image(tmp_path / "in" / name, PHANTOM.image)
    (tmp_path / "out/a.png.mask.png").mkdir(parents=True)
    with raises_user_error("1 of 2 files failed"):
        run_inference(trained_run, tmp_path / "in", tmp_path / "out")
    assert [entry["status"] for entry in read_findings(tmp_path / "out").values()] == ["failed", "ok"]
    assert not (tmp_path / "out/a.png.overlay.png").exists()


def test_a_lesion_in_a_zoom_window_is_reported_once_at_that_windows_scale(trained_run, tmp_path):
    regions = [make_region((0, 0, 400, 320)), make_region((30, 30, 260, 220), (0.005, 0.005))]
    save_dicom(tmp_path / "a.dcm", make_dicom(PHANTOM.image, SequenceOfUltrasoundRegions=regions))
    lesions = run_inference(trained_run, tmp_path / "a.dcm", tmp_path / "out")["a.dcm"]["lesions"]
    (lesion,) = (lesion for lesion in lesions if lesion["box"][0] < 140 < lesion["box"][2])
    assert lesion["longest_diameter_mm"] == pytest.approx(MASS.longest_diameter_mm / 2, rel=0.25)
