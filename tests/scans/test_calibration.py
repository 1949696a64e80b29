import cv2
import numpy as np
import pytest
from pydicom import uid

from sonolesion import read_scan
from sonolesion.errors import SonolesionError
from sonolesion.scans.regions import parse_spacing
from tests.helpers import make_dicom, make_region, make_texture, save_dicom
from tests.scans.builders import CINE, IMAGE, make_item, write_and_read, write_nifti

IMAGE_BOX, LEFT_BOX, RIGHT_BOX = (0, 0, 128, 96), (0, 0, 64, 96), (64, 0, 128, 96)


@pytest.mark.parametrize(
    ("items", "expected_spacing", "expected_regions"),
    [
        ([make_region(IMAGE_BOX, (0.01, 0.02))], (0.1, 0.2), [(IMAGE_BOX, (0.1, 0.2))]),
        ([make_region(IMAGE_BOX, (0.01, -0.02))], (0.1, 0.2), [(IMAGE_BOX, (0.1, 0.2))]),
        ([make_region((0, 0, 129, 97))], (0.1, 0.1), [(IMAGE_BOX, (0.1, 0.1))]),
        ([make_region((0, 0, 128, 140))], None, [(IMAGE_BOX, None)]),
        ([make_region(LEFT_BOX), make_region((0, 90, 200, 150), spatial_format=4)], None, [(IMAGE_BOX, None)]),
        ([make_region(IMAGE_BOX, (0, 0))], None, [(IMAGE_BOX, None)]),
        ([make_region(IMAGE_BOX, units=0)], None, [(IMAGE_BOX, None)]),
        (
            [make_region(RIGHT_BOX, (0.5, 0.5), spatial_format=4, data_type=10), make_region(LEFT_BOX)],
            (0.1, 0.1),
            [(LEFT_BOX, (0.1, 0.1))],
        ),
        (
            [make_region(RIGHT_BOX, (0.5, 0.5), spatial_format=2), make_region(LEFT_BOX)],
            (0.1, 0.1),
            [(LEFT_BOX, (0.1, 0.1))],
        ),
        (
            [make_region(LEFT_BOX, units=0), make_region(RIGHT_BOX)],
            (0.1, 0.1),
            [(LEFT_BOX, None), (RIGHT_BOX, (0.1, 0.1))],
        ),
        (
            [make_region(LEFT_BOX), make_region(RIGHT_BOX, (0.02, 0.02))],
            (0.1, 0.1),
            [(LEFT_BOX, (0.1, 0.1)), (RIGHT_BOX, (0.2, 0.2))],
        ),
        ([make_region((20, 20, 60, 60), data_type=2), make_region(IMAGE_BOX)], (0.1, 0.1), [(IMAGE_BOX, (0.1, 0.1))]),
        (
            [make_region((20, 20, 60, 60), (0.01001, 0.01)), make_region(IMAGE_BOX)],
            (0.1, 0.1),
            [(IMAGE_BOX, (0.1, 0.1))],
        ),
        ([make_region((20, 20, 60, 60), data_type=2)], (0.1, 0.1), [(IMAGE_BOX, (0.1, 0.1))]),
        (
            [make_region(LEFT_BOX), make_region(RIGHT_BOX, data_type=2)],
            (0.1, 0.1),
            [(LEFT_BOX, (0.1, 0.1)), (RIGHT_BOX, (0.1, 0.1))],
        ),
    ],
    ids=[
        "non-square",
        "inverted",
        "overshoot of 1",
        "overshoot of 44",
        "ECG outside, tissue not at edge",
        "zero",
        "no unit",
        "ECG first",
        "M-mode first",
        "uncalibrated first",
        "split screen",
        "Doppler box",
        "nested",
        "Doppler box only",
        "Doppler pane",
    ],
)
def test_calibration(tmp_path, items, expected_spacing, expected_regions):
    scan = write_and_read(tmp_path, make_dicom(IMAGE, SequenceOfUltrasoundRegions=items))
    assert scan.spacing_mm == expected_spacing
    assert [(region.box, region.spacing_mm) for region in scan.regions] == expected_regions


ECG_OUTSIDE = make_region((0, 290, 700, 500), spatial_format=4, data_type=10)


def test_ecg_outside_the_image_keeps_calibration_of_tissue_that_ends_at_the_edges(tmp_path):
    scan = write_and_read(
        tmp_path, make_dicom(IMAGE, SequenceOfUltrasoundRegions=[make_region(IMAGE_BOX), ECG_OUTSIDE])
    )
    assert (scan.spacing_mm, scan.calibration_note) == ((0.1, 0.1), None)


@pytest.mark.parametrize(("scale", "expected_spacing"), [(1, (0.1, 0.1)), (0.9, None)])
def test_ecg_outside_the_image_keeps_calibration_only_if_the_tissue_is_where_declared(
    tmp_path, scale, expected_spacing
):
    screen = cv2.resize(np.pad(make_texture(0, (200, 260)), 70), None, fx=scale, fy=scale)
    items = [make_region((70, 70, 330, 270)), ECG_OUTSIDE]
    scan = write_and_read(tmp_path, make_dicom(screen, SequenceOfUltrasoundRegions=items))
    assert scan.spacing_mm == scan.regions[0].spacing_mm == expected_spacing
    assert expected_spacing or "resized" in scan.calibration_note


@pytest.mark.parametrize(
    ("delta_cm", "expected"), [((0.01, 0.01), False), ((-0.01, 0.01), False), ((0.01, -0.01), True)]
)
@pytest.mark.parametrize("box", [IMAGE_BOX, (0, 0, 128, 140)], ids=["calibrated", "cropped"])
def test_skin_side_follows_the_sign_of_physical_delta_y(tmp_path, delta_cm, box, expected):
    scan = write_and_read(tmp_path, make_dicom(IMAGE, SequenceOfUltrasoundRegions=[make_region(box, delta_cm)]))
    assert scan.regions[0].skin_at_bottom is expected


def make_measures_group(spacing_mm):
    return make_item(PixelMeasuresSequence=[make_item(PixelSpacing=list(spacing_mm[::-1]))])


def write_calibrated_scan(directory, source, spacing_mm, image=IMAGE):
    if source == "NIfTI":
        return write_nifti(directory / "a.nii", image.T, spacing_mm)
    dataset = make_dicom(image, SOPClassUID=uid.EnhancedUSVolumeStorage)
    if source == "region":
        dataset.SequenceOfUltrasoundRegions = [make_region((0, 0, *image.shape[::-1]), np.divide(spacing_mm, 10))]
    else:
        setattr(dataset, source, [make_measures_group(spacing_mm)])
    return save_dicom(directory / "a.dcm", dataset)


@pytest.mark.parametrize(
    "source", ["region", "SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence", "NIfTI"]
)
def test_only_plausible_spacing_is_used(tmp_path, source):
    scan = read_scan(write_calibrated_scan(tmp_path, source, (0.125, 0.25)))
    assert (scan.regions[0].spacing_mm, scan.calibration_note) == ((0.125, 0.25), None)
    wide_image = make_texture(0, (96, 800))
    for spacing_mm, image in [((25, 25), IMAGE), ((0.1, 10), IMAGE), ((1e-4, 1e-4), IMAGE), ((0.9, 0.9), wide_image)]:
        scan = read_scan(write_calibrated_scan(tmp_path, source, spacing_mm, image))
        assert scan.spacing_mm is scan.regions[0].spacing_mm is None
        assert "implausible" in scan.calibration_note


@pytest.mark.parametrize(
    ("attributes", "expected_note"),
    [
        ({"PixelSpacing": [0.1, 0.1]}, "converter's default"),
        ({"SharedFunctionalGroupsSequence": [make_measures_group((0.1, 0.1))]}, "converter's default"),
        (
            {
                "SOPClassUID": uid.EnhancedUSVolumeStorage,
                "PerFrameFunctionalGroupsSequence": [make_measures_group((size, size)) for size in (0.1, 0.1, 0.2)],
            },
            "differs between frames",
        ),
    ],
)
def test_untrusted_pixel_spacing_is_discarded_with_a_note(tmp_path, attributes, expected_note):
    scan = write_and_read(tmp_path, make_dicom(CINE, **attributes))
    assert scan.spacing_mm is None
    assert expected_note in scan.calibration_note


@pytest.mark.parametrize(
    ("zooms", "unit", "expected_spacing"),
    [
        ((125, 250), "micron", (0.125, 0.25)),
        ((1, 1), "mm", None),
        ((25.4 / 96, 25.4 / 96), "mm", None),
        ((0.5, 0.5), None, None),
    ],
)
def test_nifti_spacing_requires_a_unit_and_a_non_default_value(tmp_path, zooms, unit, expected_spacing):
    scan = read_scan(write_nifti(tmp_path / "a.nii", IMAGE.T, zooms, unit))
    assert scan.spacing_mm == expected_spacing
    assert (scan.calibration_note is None) == (expected_spacing is not None)


@pytest.mark.parametrize(("value", "expected"), [(None, None), (0.08, (0.08, 0.08)), ("0.1,0.2", (0.1, 0.2))])
def test_parse_spacing(value, expected):
    assert parse_spacing(value) == expected


@pytest.mark.parametrize("value", [0, "nan", "a", (1, 1, 1), 80, 0.00008])
def test_parse_spacing_rejects_malformed_and_implausible_values(value):
    with pytest.raises(SonolesionError, match="spacing_mm is"):
        parse_spacing(value)
