"""The association of labels with scans and patients."""

import json
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from sonolesion import read_scan
from sonolesion.datasets.layouts import find_dataset
from sonolesion.findings.model_info import ModelInfo
from sonolesion.scans.masks import read_mask, read_masks
from tests.helpers import (
    REPOSITORY,
    make_box_mask,
    make_dicom,
    make_findings,
    make_texture,
    raises_user_error,
    save_dicom,
    save_image,
)

pytestmark = pytest.mark.integration
pytest.importorskip("monailabel", reason="run `sonolesion label --install`")

from sonolesion.serving.label.archives import DirectoryArchive  # noqa: E402
from sonolesion.serving.label.dataset import assign_patients  # noqa: E402
from sonolesion.serving.label.masks import write_result_mask, write_result_seg  # noqa: E402
from sonolesion.serving.label.store import ScanStore  # noqa: E402


@pytest.fixture
def scans(tmp_path):
    for seed, name in enumerate(("p/a.png", "p/b.png", "c.png")):
        save_image(tmp_path / "scans" / name, make_texture(seed))
    return tmp_path / "scans"


@pytest.fixture
def mask(tmp_path):
    return str(save_image(tmp_path / "mask.png", make_box_mask()))


def open_store(scans):
    return ScanStore(DirectoryArchive(scans), scans.with_name("workspace"))


def list_labeled_ids(store):
    return [item["id"] for item in store.datalist()]


def test_an_upload_is_addressable_by_its_original_id(scans, mask, tmp_path):
    store, upload = open_store(scans), str(save_image(tmp_path / "new.png", make_texture(7)))
    with raises_user_error("another scan has the id 'c'"):
        store.add_image("c", upload, {})
    assert store.add_image("c", str(scans / "c.png"), {}) == "c.png"
    assert store.add_image("my case", upload, {}) == "uploaded/my_case.png"
    store.save_label("my case", mask, "final", {})
    assert list_labeled_ids(open_store(scans)) == ["uploaded/my_case.png"]


def test_a_label_is_reassigned_when_its_scan_is_moved_or_renamed(scans, mask):
    store = open_store(scans)
    for image_id in ("p/a", "c"):
        store.save_label(image_id, mask, "final", {})
    save_image(scans / "other/a.png", make_texture(9))
    save_image(scans / "q/a.png", make_texture(0))
    (scans / "p/a.png").unlink()
    (scans / "c.png").rename(scans / "d.png")
    assert list_labeled_ids(store) == ["q/a.png", "d.png"]
    assert store.get_unlabeled_images() == ["other/a.png", "p/b.png"]


def test_a_label_is_excluded_while_its_scan_has_different_pixels(scans, mask):
    store = open_store(scans)
    store.save_label("c", mask, "final", {"diagnosis": "benign"})
    save_image(scans / "c.png", make_texture(9))
    assert (store.get_label_uri("c", "final"), list_labeled_ids(store)) == ("", [])
    assert store.status() == {"total": 3, "completed": 0, "label_tags": {}, "left_out": ["c.png"]}
    assert "c.png" in store.get_unlabeled_images()
    save_image(scans / "c.png", make_texture(2))
    assert [item["diagnosis"] for item in store.datalist()] == ["benign"]


def test_a_workspace_without_the_pixels_table_opens(scans, mask):
    store = open_store(scans)
    store.save_label("c", mask, "final", {})
    with closing(sqlite3.connect(store.database.path)) as connection:
        connection.executescript("DROP TABLE pixels")
    assert list_labeled_ids(open_store(scans)) == ["c.png"]


def test_a_correction_inherits_the_patient_and_a_consistent_diagnosis(scans, mask, tmp_path):
    store, details = open_store(scans), {"diagnosis": "malignant", "patient": "x"}
    store.save_label("c", mask, "final", details)
    store.save_label("c", mask, "final", {})
    assert details.items() <= store.get_label_info("c", "final").items()
    with raises_user_error("diagnosis is 'normal'; expected benign or malignant"):
        store.update_label_info("c", "final", {"diagnosis": "normal"})
    store.save_label("c", str(save_image(tmp_path / "empty.png", make_box_mask() & False)), "final", {})
    assert [(item["patient"], item.get("diagnosis")) for item in store.datalist()] == [("x", None)]
    first_submission = min(store.workspace.glob("submitted/c/final/*.json"))
    assert json.loads(first_submission.read_text()) == {"image": "c", "tag": "final", "params": details}


@pytest.mark.parametrize(("submitted_ids", "expected"), [(["x", None, None], [1, 1, 2]), (["x", "y", "y"], [1, 2, 2])])
def test_a_submitted_patient_applies_to_other_scans_with_the_same_dicom_id(tmp_path, mask, submitted_ids, expected):
    for seed, patient in enumerate("AAB"):
        save_dicom(tmp_path / f"scans/{seed}.dcm", make_dicom(make_texture(seed), PatientID=patient))
    store = open_store(tmp_path / "scans")
    for seed, patient in enumerate(submitted_ids):
        store.save_label(str(seed), mask, "final", {"patient": patient})
    assert [item["patient"] for item in assign_patients(store.datalist(), store.list_images())] == expected


def test_a_format_v1_workspace_opens_with_all_its_content(tmp_path):
    directory = shutil.copytree(REPOSITORY / "tests/fixtures/format_v1/label_store", tmp_path / "store")
    store = open_store(directory / "scans")
    assert store.status() == {"total": 4, "completed": 3, "label_tags": {"final": 3, "original": 1}}
    assert store.get_label_info("p/a", "original")["model"] == "skunet_segmentation"
    assert store.get_label("p/b", "final").read(4) == b"NRRD"
    assert store.get_image_info("my case")["note"] == "uploaded"
    assert store.get_image_info("c")["strategy"] == {"least_certain": {"ts": 5}}
    assert store.database.get_uncertainties("0" * 64) == {("c.png", "1 2"): 0.25}
    assert [(item["id"], item["diagnosis"], item.get("patient")) for item in store.datalist()] == [
        ("p/a.png", "malignant", "x"),
        ("p/b.png", "benign", None),
        ("uploaded/my_case.png", "normal", None),
    ]
    shutil.unpack_archive(store.get_dataset_archive(None), tmp_path / "exported")
    cases = find_dataset(tmp_path / "exported").cases
    # The label of p/b.png has two segments, of 12 x 14 and 6 x 6 pixels.
    assert [read_mask(case.masks, read_scan(case.image)).sum() for case in cases] == [168, 204, 0]


@pytest.mark.parametrize("frame_count", [1, 3])
@pytest.mark.parametrize("extension", [".nii.gz", ".nii", ".nrrd", ".seg.nrrd", ".dcm"])
def test_a_result_mask_is_exported_unchanged_after_submission(tmp_path, extension, frame_count):
    frames = np.stack([make_texture(seed) for seed in range(frame_count)])
    masks = np.stack([make_box_mask(box=(30, 20, 60 + 5 * index, 40)) for index in range(frame_count)])
    uids = {"StudyInstanceUID": "1.2.3", "SeriesInstanceUID": "1.2.4"}
    scan_path = save_dicom(tmp_path / "scans/a.dcm", make_dicom(frames if frame_count > 1 else frames[0], **uids))
    store, result_path = open_store(tmp_path / "scans"), tmp_path / f"result{extension}"
    if extension == ".dcm":
        write_result_seg(result_path, make_findings(scan_path, masks), ModelInfo("bundle", "1", "0" * 64))
    else:
        write_result_mask(result_path, masks, store.open_volume("a").geometry)
    store.save_label("a", str(result_path), "final", {})
    shutil.unpack_archive(store.get_dataset_archive(None), tmp_path / "exported")
    (case,) = find_dataset(tmp_path / "exported").cases
    assert np.array_equal(list(read_masks(case.masks, read_scan(case.image), range(frame_count))), masks)
