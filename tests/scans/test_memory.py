import copy

import numpy as np
import pydicom
import pytest
import torch
from monai.data import MetaTensor
from PIL import ExifTags, Image
from pydicom import uid

from sonolesion import read_scan
from sonolesion.scans.readers.memory import convert_to_scan
from tests.helpers import make_dicom, make_region, raises_user_error, save_dicom
from tests.scans.builders import CINE, IMAGE, RGB_IMAGE, RGB_LUMA, make_encoded_dicom, make_mpeg_dicom

SMOOTH_CINE = np.stack([IMAGE] * 3)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (IMAGE, IMAGE[None]),
        (CINE, CINE),
        (IMAGE[..., None], IMAGE[None]),
        (np.asfortranarray(CINE)[:, ::-1], CINE[:, ::-1]),
        (np.stack([CINE] * 4, axis=-1), CINE),
        (RGB_IMAGE, RGB_LUMA[None]),
        (IMAGE / 255, IMAGE[None]),
        (IMAGE.astype(np.float16), IMAGE[None]),
        (IMAGE.astype(np.int64), IMAGE[None]),
        (IMAGE.astype(">u2") * 257, IMAGE[None]),
        (torch.from_numpy(CINE), CINE),
        (torch.from_numpy(IMAGE[None] / 255).requires_grad_(), IMAGE[None]),
        (torch.from_numpy(IMAGE).bfloat16(), IMAGE[None]),
        (MetaTensor(torch.from_numpy(CINE)), CINE),
        (Image.fromarray(IMAGE), IMAGE[None]),
        (Image.fromarray(RGB_IMAGE), RGB_LUMA[None]),
        (Image.fromarray(IMAGE).convert("P"), IMAGE[None]),
    ],
)
def test_an_array_a_tensor_or_an_image_has_its_gray_levels(source, expected):
    scan = convert_to_scan(source)
    assert (scan.shape, scan.spacing_mm, scan.pixels.dtype) == (expected.shape, None, np.uint8)
    np.testing.assert_allclose(scan.pixels, expected, atol=0.6)


def test_a_scan_does_not_change_when_the_callers_buffer_is_reused():
    buffer = CINE.copy()
    scan = convert_to_scan(buffer)
    buffer[:] = 0
    assert np.array_equal(scan.pixels, CINE)


@pytest.mark.parametrize("name", ["rotated.jpg", "cine.gif", "cine.tiff"])
def test_an_open_image_equals_its_file(tmp_path, name):
    first, *others = map(Image.fromarray, CINE)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    first.save(tmp_path / name, **({"exif": exif} if "rotated" in name else {"append_images": others}))
    with Image.open(tmp_path / name) as image:
        assert np.array_equal(convert_to_scan(image).pixels, read_scan(tmp_path / name).pixels)
        assert image.tell() == 0


@pytest.mark.parametrize(
    "dataset",
    [
        make_dicom(255 - IMAGE, "MONOCHROME1"),
        make_encoded_dicom(CINE, uid.RLELossless),
        make_encoded_dicom(CINE, uid.DeflatedExplicitVRLittleEndian),
        make_mpeg_dicom(SMOOTH_CINE),
    ],
    ids=["inverted", "RLE", "deflated", "MPEG"],
)
def test_a_data_set_equals_its_file_and_is_not_modified(tmp_path, dataset):
    dataset.update({"SequenceOfUltrasoundRegions": [make_region((0, 0, 128, 96))], "Laterality": "R"})
    path = save_dicom(tmp_path / "a.dcm", copy.deepcopy(dataset))
    expected = read_scan(path)
    for source in (dataset, pydicom.dcmread(path), pydicom.dcmread(path, defer_size=16)):
        original = copy.deepcopy(source)
        scan = convert_to_scan(source)
        assert np.array_equal(scan.pixels, expected.pixels)
        assert (scan.spacing_mm, scan.exam.side) == (pytest.approx((0.1, 0.1)), "right")
        assert (source, source.file_meta) == (original, original.file_meta)


def test_a_data_set_without_file_meta_information_is_read():
    dataset = make_dicom(IMAGE)
    del dataset.file_meta
    assert np.array_equal(convert_to_scan(dataset).pixels[0], IMAGE)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ([[1, 2]], "scan has the type list"),
        (np.zeros(9), "scan has the shape (9,)"),
        (np.zeros((2, 3, 64, 64)), "scan has the shape (2, 3, 64, 64)"),
        (np.zeros((0, 64)), "contains no pixels"),
        (np.zeros((64, 64), bool), "scan has the data type bool"),
        (make_dicom(IMAGE, Modality="CT", SOPClassUID=uid.CTImageStorage), "modality CT"),
        (make_dicom(IMAGE, Rows=None), "has no Rows or Columns"),
    ],
)
def test_an_invalid_source_is_refused_with_the_cause(source, cause):
    with raises_user_error(cause):
        convert_to_scan(source)


def test_a_data_set_that_was_read_without_its_pixels_is_refused(tmp_path):
    header = pydicom.dcmread(save_dicom(tmp_path / "a.dcm", make_dicom(IMAGE)), stop_before_pixels=True)
    with raises_user_error("has no PixelData"):
        convert_to_scan(header)
