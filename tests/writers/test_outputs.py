import time

import cv2
import nibabel
import numpy as np
import pytest
from PIL import Image
from pydicom import uid

from sonolesion import read_scan
from sonolesion.scans.masks import read_masks
from sonolesion.scans.scan import MAX_ASPECT_RATIO, MAX_SIDE
from sonolesion.writers.entries import list_output_files
from sonolesion.writers.outputs import FORMATS, write_outputs
from sonolesion.writers.report import write_previews
from tests.findings.builders import CINE_MASKS, EMPTY_MASK, FIRST_MASK, MODEL, SHAPE, build_findings, write_source
from tests.helpers import make_dicom, make_texture, save_dicom, save_image


def write_all_formats(path, masks):
    findings = build_findings(path, masks)
    return findings, write_outputs(findings, path.parent, path.name, frozenset(FORMATS), MODEL)


def assert_masks_equal(directory, files, findings, masks):
    for key in ("mask", "nifti", "seg"):
        assert np.array_equal(list(read_masks((directory / files[key],), findings.scan, range(len(masks)))), masks)


@pytest.mark.parametrize("masks", [[FIRST_MASK], [EMPTY_MASK], CINE_MASKS, [EMPTY_MASK] * 2])
def test_masks_round_trip_in_every_format(tmp_path, masks):
    findings, files = write_all_formats(write_source(tmp_path, len(masks)), masks)
    assert_masks_equal(tmp_path, files, findings, masks)
    assert nibabel.load(tmp_path / files["nifti"]).header.get_zooms()[:2] == pytest.approx((0.1, 0.2))
    assert read_scan(tmp_path / files["nifti"]).spacing_mm == pytest.approx((0.1, 0.2))


def test_nifti_has_no_unit_without_a_calibration_and_copies_a_source_affine(tmp_path):
    _, files = write_all_formats(save_image(tmp_path / "a.png", make_texture(0, SHAPE)), [FIRST_MASK])
    assert nibabel.load(tmp_path / files["nifti"]).header.get_xyzt_units()[0] == "unknown"
    affine = np.array([[0.1, 0, 0, 5], [0, -0.2, 0, 7], [0, 0, 1, 9], [0, 0, 0, 1]])
    nibabel.Nifti1Image(make_texture(0, SHAPE).T[..., None], affine).to_filename(tmp_path / "b.nii")
    _, files = write_all_formats(tmp_path / "b.nii", [FIRST_MASK])
    mask = nibabel.load(tmp_path / files["nifti"])
    assert np.allclose(mask.affine, affine)
    assert np.array_equal(mask.dataobj, FIRST_MASK.T[..., None])


@pytest.mark.parametrize(
    "shape",
    [(MAX_SIDE // MAX_ASPECT_RATIO, MAX_SIDE), (MAX_SIDE, MAX_SIDE // MAX_ASPECT_RATIO), (1, 64), (64, 1), (1, 2)],
    ids=str,
)
def test_every_writer_handles_the_most_extreme_accepted_shapes(tmp_path, shape):
    pixels = np.random.default_rng(0).integers(20, 200, shape, np.uint8)
    uids = {"StudyInstanceUID": uid.generate_uid(), "SeriesInstanceUID": uid.generate_uid()}
    path = save_dicom(tmp_path / "a.dcm", make_dicom(pixels, **uids))
    mask = np.ones(shape, bool)
    landscape_view = mask if shape[0] < shape[1] else mask.T
    landscape_view[: len(landscape_view) // 64, ::2] = False  # a serrated edge, with more vertices than an SR can store
    landscape_view[:, : max(shape) // 2] = False
    findings = build_findings(path, [mask], spacing_mm=(0.1, 0.1))
    assert findings.scan.display_mask.shape == shape

    start = time.thread_time()
    files = write_outputs(findings, tmp_path, path.name, frozenset(FORMATS), MODEL)
    preview = write_previews(findings, tmp_path, path.name)
    assert time.thread_time() - start < 5

    assert (len(list_output_files(files)), files["notes"]) == (5, [])
    assert_masks_equal(tmp_path, files, findings, [mask])
    assert Image.open(tmp_path / files["overlay"]).size == shape[::-1]
    assert max(cv2.imread(tmp_path / preview["images"][0]).shape[:2]) == min(max(shape), 560)
    assert preview["view_box"] == [0, 0, *shape[::-1]]
    assert len(findings.lesions[0].polygon) * 8 < 2**16


def test_a_failed_writer_leaves_no_other_output_of_the_scan(tmp_path):
    path = write_source(tmp_path)
    (tmp_path / "a.dcm.mask.nii.gz").mkdir()
    with pytest.raises(IsADirectoryError):
        write_all_formats(path, [FIRST_MASK])
    assert sorted(file.name for file in tmp_path.iterdir()) == ["a.dcm", "a.dcm.mask.nii.gz"]
