import cv2
import highdicom as hd
import nibabel
import nrrd
import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom.sr.codedict import codes
from scipy.ndimage import binary_dilation, binary_erosion, gaussian_filter

from sonolesion import read_scan
from sonolesion.errors import BadFileError, SonolesionError
from sonolesion.scans.mask_labels import parse_mask_labels
from sonolesion.scans.masks import MaskFile, read_mask, read_masks
from tests.helpers import make_box_mask, make_dicom, make_texture, save_dicom, save_image

BOX = make_box_mask()
SECOND_BOX = make_box_mask(box=(80, 60, 110, 90))
ELLIPSE = cv2.ellipse(np.zeros(BOX.shape, np.uint8), ((50, 45), (56, 36), 20), 1, -1) > 0


@pytest.fixture
def scan(tmp_path):
    return read_scan(save_image(tmp_path / "image.png", make_texture()))


def colorize_mask(foreground, background, mask=BOX):
    return np.where(mask[..., None], foreground, background).astype(np.uint8)


def read_selected_labels(path, scan, labels):
    return read_mask([MaskFile(path, parse_mask_labels(labels))], scan)


def assert_equal_within_one_pixel(actual, expected):
    structure = np.ones((3, 3))
    assert not (binary_erosion(expected, structure) & ~actual).any()
    assert not (actual & ~binary_dilation(expected, structure)).any()


@pytest.mark.parametrize(
    ("name", "pixels", "mode"),
    [
        ("a.png", BOX.astype(np.uint8), None),
        ("a.png", BOX.astype(np.uint16), None),
        ("a.tif", BOX.astype(np.float32), None),
        ("a.png", BOX, None),
        ("a.png", BOX, "1"),
        ("a.png", BOX, "P"),
        ("a.gif", BOX, None),
        ("a.jpg", BOX, None),
        ("a.png", colorize_mask((0, 0, 1), (0, 0, 0)), None),
        ("a.png", colorize_mask((255, 0, 0), (0, 0, 0)), None),
        ("a.png", colorize_mask((255, 255, 255, 255), (0, 0, 0, 255)), None),
        ("a.png", colorize_mask((255, 0, 0, 128), (255, 255, 255, 0)), None),
        ("a.png", colorize_mask((0, 0, 0, 255), (0, 0, 0, 0)), None),
    ],
)
def test_binary_mask_is_equal_in_every_encoding(tmp_path, scan, name, pixels, mode):
    assert np.array_equal(read_mask([save_image(tmp_path / name, pixels, mode)], scan), BOX)


@pytest.mark.parametrize("quality", [30, 75, 95, 100])
def test_jpeg_noise_is_not_foreground(tmp_path, scan, quality):
    Image.fromarray(BOX * np.uint8(255)).save(tmp_path / "a.jpg", quality=quality)
    assert np.array_equal(read_mask([tmp_path / "a.jpg"], scan), BOX)


@pytest.mark.parametrize("quality", [40, 75, 95])
@pytest.mark.parametrize("color", [(255, 0, 0), (0, 255, 0), (0, 0, 255), (128, 0, 0), (128, 128, 128)])
def test_colored_jpeg_has_one_label(tmp_path, scan, color, quality):
    Image.fromarray(colorize_mask(color, 0, ELLIPSE)).save(tmp_path / "a.jpg", quality=quality)
    assert_equal_within_one_pixel(read_mask([tmp_path / "a.jpg"], scan), ELLIPSE)


@pytest.mark.parametrize("sigma", [0.5, 2, 4])
@pytest.mark.parametrize("encoding", ["gray", "probability", "alpha", "black alpha", "gray alpha", "rgb"])
def test_soft_edge_is_cut_at_half_intensity(tmp_path, scan, encoding, sigma):
    probability = gaussian_filter(ELLIPSE.astype(np.float32), sigma)
    gray = np.rint(probability * 255).astype(np.uint8)
    zeros, full = np.zeros_like(gray), np.full_like(gray, 255)
    pixels = {
        "gray": gray,
        "probability": probability,
        "alpha": np.dstack([full, zeros, zeros, gray]),
        "black alpha": np.dstack([zeros, zeros, zeros, gray // 2]),
        "gray alpha": np.dstack([full, gray]),
        "rgb": np.dstack([zeros, gray, gray // 2]),
    }[encoding]
    path = save_image(tmp_path / ("a.tif" if encoding == "probability" else "a.png"), pixels)
    assert_equal_within_one_pixel(read_mask([path], scan), ELLIPSE)


def test_levels_from_downsampling_are_not_labels(tmp_path, scan):
    supersampled = cv2.ellipse(np.zeros((192, 256), np.uint8), ((100.5, 90.5), (112, 72), 20), 255, -1)
    pixels = cv2.resize(supersampled, (128, 96), interpolation=cv2.INTER_AREA)
    assert np.array_equal(read_mask([save_image(tmp_path / "a.png", pixels)], scan), pixels >= 128)


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
@pytest.mark.parametrize("color", [(255, 255, 255), (255, 0, 0), (0, 255, 0)])
@pytest.mark.parametrize(("thickness", "line_type"), [(1, cv2.LINE_8), (1, cv2.LINE_AA), (2, cv2.LINE_8)])
def test_contour_is_filled(tmp_path, scan, name, color, thickness, line_type):
    contours = cv2.findContours(ELLIPSE.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
    pixels = cv2.drawContours(np.zeros((*BOX.shape, 3), np.uint8), contours, -1, color, thickness, line_type)
    expected = cv2.drawContours(ELLIPSE.astype(np.uint8), contours, -1, 1, thickness) > 0
    assert_equal_within_one_pixel(read_mask([save_image(tmp_path / name, pixels)], scan), expected)


def test_contour_is_filled_beside_a_filled_lesion_or_across_a_small_gap(tmp_path, scan):
    contour = BOX & ~binary_erosion(BOX)
    assert np.array_equal(read_mask([save_image(tmp_path / "a.png", contour | SECOND_BOX)], scan), BOX | SECOND_BOX)
    contour[20, 40:43] = False
    assert_equal_within_one_pixel(read_mask([save_image(tmp_path / "a.png", contour)], scan), BOX)
    contour[20, 35:55] = False
    with pytest.raises(BadFileError, match="contour that is not closed"):
        read_mask([save_image(tmp_path / "a.png", contour)], scan)


def test_hole_in_a_thick_walled_lesion_is_kept(tmp_path, scan):
    mask = BOX & ~binary_erosion(BOX, iterations=8)
    assert np.array_equal(read_mask([save_image(tmp_path / "a.png", mask)], scan), mask)


@pytest.mark.parametrize(
    ("first", "second", "labels"),
    [
        (1, 2, ("1", "2")),
        (1, 255, ("1", "255")),
        (128, 255, ("128", "255")),
        ((0, 255, 0), (255, 0, 0), ("#00ff00", "#ff0000")),
    ],
)
def test_several_labels_require_a_selection(tmp_path, scan, first, second, labels):
    path = save_image(tmp_path / "a.png", (colorize_mask(first, 0) + colorize_mask(second, 0, SECOND_BOX)).squeeze())
    with pytest.raises(BadFileError, match=f"has the labels {labels[0]} and {labels[1]}: .*--mask_labels"):
        read_mask([path], scan)
    for selection, expected in [(labels[0], BOX), (labels[1].upper(), SECOND_BOX), ("all", BOX | SECOND_BOX)]:
        assert np.array_equal(read_selected_labels(path, scan, selection), expected)


@pytest.mark.parametrize(("first", "second", "label"), [(128, 255, 128), ((0, 255, 0), (255, 0, 0), "#00ff00")])
def test_labels_of_a_jpeg_are_not_merged(tmp_path, scan, first, second, label):
    path = save_image(tmp_path / "a.jpg", (colorize_mask(first, 0) + colorize_mask(second, 0, SECOND_BOX)).squeeze())
    with pytest.raises(BadFileError, match="has the labels"):
        read_mask([path], scan)
    assert_equal_within_one_pixel(read_selected_labels(path, scan, label), BOX)


def test_thin_label_around_a_small_label_value_is_not_a_soft_edge(tmp_path, scan):
    pixels = np.where(BOX, 1, binary_dilation(BOX) * 255).astype(np.uint8)
    assert np.array_equal(read_selected_labels(save_image(tmp_path / "a.png", pixels), scan, 1), BOX)


def test_labels_on_different_frames_require_a_selection(tmp_path):
    cine = read_scan(save_dicom(tmp_path / "cine.dcm", make_dicom(np.stack([make_texture(), make_texture(1)]))))
    path = save_dicom(tmp_path / "a.dcm", make_dicom(np.stack([BOX * np.uint8(1), BOX * np.uint8(2)])))
    with pytest.raises(BadFileError, match="has the labels 1 and 2"):
        list(read_masks([path], cine, [0, 1]))


@pytest.mark.parametrize("setting", ["2,1", [1, 2], (2, "1"), "[1, 2]"])
def test_label_setting_is_normalized(setting):
    assert parse_mask_labels(setting) == ("1", "2")


@pytest.mark.parametrize("setting", ["", [], True, 1.5, "1,,2"])
def test_invalid_label_setting_is_rejected(setting):
    with pytest.raises(SonolesionError, match="mask_labels is"):
        parse_mask_labels(setting)


def test_nifti_dicom_and_nrrd_masks(tmp_path, scan):
    nibabel.Nifti1Image(BOX.T.astype(np.float32), np.eye(4)).to_filename(tmp_path / "a.nii.gz")
    save_dicom(tmp_path / "a.dcm", make_dicom(BOX.astype(np.uint16), bits=16))
    nrrd.write(str(tmp_path / "a.nrrd"), BOX.T.astype(np.uint8))
    nrrd.write(str(tmp_path / "a.seg.nrrd"), BOX.T[..., None].astype(np.int16), {"kinds": ["domain"] * 3})
    cropped = np.ones((30, 30, 1), np.uint8)
    nrrd.write(str(tmp_path / "cropped.seg.nrrd"), cropped, {"Segmentation_ReferenceImageExtentOffset": "30 20 0"})
    for name in ("a.nii.gz", "a.dcm", "a.nrrd", "a.seg.nrrd", "cropped.seg.nrrd"):
        assert np.array_equal(read_mask([tmp_path / name], scan), BOX)


@pytest.mark.parametrize("has_label_values", [True, False], ids=["shared label maps", "one layer per segment"])
def test_layered_nrrd_segments_are_selected_by_name_or_number(tmp_path, scan, has_label_values):
    header = {"kinds": ["list", "domain", "domain", "domain"], "Segment0_Name": "Tumor", "Segment1_Name": "gland"}
    if has_label_values:
        header |= {"Segment0_Layer": "0", "Segment1_Layer": "1", "Segment0_LabelValue": "1", "Segment1_LabelValue": "1"}
    nrrd.write(str(path := tmp_path / "a.seg.nrrd"), np.stack([BOX.T, ELLIPSE.T])[..., None].astype(np.uint8), header)
    with pytest.raises(BadFileError, match=r"has the labels 1 \(Tumor\) and 2 \(gland\)"):
        read_mask([path], scan)
    for selection, expected in [("tumor", BOX), (2, ELLIPSE), ("all", BOX | ELLIPSE)]:
        assert np.array_equal(read_selected_labels(path, scan, selection), expected)


@pytest.mark.parametrize("segmentation_type", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_seg_segments_are_merged_unless_selected(tmp_path, phantoms, segmentation_type):
    cine = read_scan(phantoms / "images/phantom_000.dcm")
    first, second = (make_box_mask(cine.shape[1:], box) for box in [(30, 20, 60, 50), (80, 60, 110, 90)])
    descriptions = [
        hd.seg.SegmentDescription(number, name, codes.SCT.Tissue, codes.SCT.Mass, "MANUAL")
        for number, name in enumerate(["mass", "cyst"], 1)
    ]
    pixels = np.dstack([first, second])[None].astype(np.uint8)
    identifiers = hd.UID(), 1, hd.UID(), 1, "test", "test", "1", "1"
    segmentation = hd.seg.Segmentation(
        [pydicom.dcmread(cine.path)], pixels, segmentation_type, descriptions, *identifiers
    )
    segmentation.save_as(path := tmp_path / "a.dcm")
    for selection, expected in [(None, first | second), (1, first), ("cyst", second)]:
        assert np.array_equal(read_selected_labels(path, cine, selection), expected)


def test_several_mask_files_are_merged(tmp_path, scan):
    paths = save_image(tmp_path / "a.png", BOX), save_image(tmp_path / "b.png", SECOND_BOX.astype(np.uint8))
    assert np.array_equal(read_mask(paths, scan), BOX | SECOND_BOX)


def test_mask_of_another_size_is_rejected(tmp_path, scan):
    nrrd.write(str(tmp_path / "a.nrrd"), BOX.astype(np.uint8))
    for path in (save_image(tmp_path / "a.png", BOX.T), tmp_path / "a.nrrd"):
        with pytest.raises(BadFileError, match=r"is 96x128, but its image image\.png is 128x96"):
            read_mask([path], scan)


def test_image_is_rejected_as_a_mask(tmp_path, scan):
    overlay = np.where((BOX & ~binary_erosion(BOX))[..., None], (255, 0, 0), make_texture()[..., None] // 2)
    for path in (scan.path, save_image(tmp_path / "overlay.png", overlay.astype(np.uint8))):
        with pytest.raises(BadFileError, match="looks like an image"):
            read_mask([path], scan)


@pytest.mark.parametrize("background", [(255, 255, 255), (0, 0, 0)])
def test_palette_mask_is_read_by_its_indices(tmp_path, scan, background):
    image = Image.fromarray(BOX + SECOND_BOX * np.uint8(2))
    image.putpalette([*background, 200, 0, 0, 0, 200, 0])
    image.save(tmp_path / "a.png")
    assert np.array_equal(read_selected_labels(tmp_path / "a.png", scan, 1), BOX)


@pytest.mark.parametrize("pixels", [~BOX, colorize_mask((253, 231, 36), (68, 1, 84))], ids=["inverted", "viridis"])
def test_mask_without_a_black_background_is_rejected(tmp_path, scan, pixels):
    with pytest.raises(BadFileError, match="no black background"):
        read_mask([save_image(tmp_path / "a.png", pixels)], scan)


def test_fully_transparent_image_is_an_empty_mask(tmp_path, scan):
    assert not read_mask([save_image(tmp_path / "a.png", colorize_mask(*[(255, 255, 255, 0)] * 2))], scan).any()


@pytest.mark.parametrize("frame_count", [1, 3])
@pytest.mark.parametrize(
    "orientation", [[[0, -1], [1, -1], [2, 1]], [[1, 1], [0, -1], [2, -1]], [[2, 1], [0, 1], [1, -1]]]
)
def test_nifti_mask_is_reoriented_to_its_scan(tmp_path, frame_count, orientation):
    affine = np.diag([-0.2, -0.1, 1, 1])
    masks = np.stack([np.roll(BOX, 5 * frame).T for frame in range(frame_count)], axis=-1).astype(np.uint8)
    nibabel.Nifti1Image(masks * 90 + 10, affine).to_filename(tmp_path / "scan.nii")
    nibabel.Nifti1Image(masks, affine).as_reoriented(np.array(orientation)).to_filename(tmp_path / "reoriented.nii")
    nibabel.Nifti1Image(masks, np.diag([0.2, 0.1, 1, 1])).to_filename(tmp_path / "unrelated_affine.nii")
    for name in ("reoriented.nii", "unrelated_affine.nii"):
        assert np.array_equal(read_mask([tmp_path / name], read_scan(tmp_path / "scan.nii")), BOX)


@pytest.mark.parametrize(("axes", "thickness"), [((56, 36), 3), ((56, 36), 5), ((14, 11), 2), ((14, 11), 3)])
def test_thick_contour_is_filled(tmp_path, scan, thickness, axes):
    lesion = cv2.ellipse(np.zeros(BOX.shape, np.uint8), ((50, 45), axes, 20), 255, -1)
    lesion[43:47, 50:100] = 255  # a spicule, along which the stroke overlaps itself
    contours = cv2.findContours(lesion, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
    pixels = cv2.drawContours(np.zeros_like(lesion), contours, -1, 255, thickness)
    assert np.array_equal(read_mask([save_image(tmp_path / "a.png", pixels)], scan), (lesion | pixels) > 0)


def test_thin_label_beside_another_label_is_not_a_contour(tmp_path, scan):
    rim = binary_dilation(BOX, iterations=2) & ~BOX
    assert np.array_equal(read_selected_labels(save_image(tmp_path / "a.png", BOX + rim * np.uint8(2)), scan, 2), rim)
    rim[:30] = False
    path = save_image(tmp_path / "a.png", BOX + rim * np.uint8(2))
    assert np.array_equal(read_selected_labels(path, scan, "all"), BOX | rim)


@pytest.mark.parametrize("color", [(1, 1, 1), (0, 0, 255), (0, 65535, 0), (0, 0, 0, 1), (1, 1, 1, 65535)])
def test_16_bit_color_png_keeps_its_low_byte(tmp_path, scan, color):
    cv2.imwrite(tmp_path / "a.png", BOX[..., None] * np.array(color, np.uint16))
    assert np.array_equal(read_mask([tmp_path / "a.png"], scan), BOX)


def test_rounding_error_is_not_a_second_label(tmp_path, scan):
    pixels = BOX * np.uint8(254) + binary_erosion(BOX, iterations=5)
    assert np.array_equal(read_mask([save_image(tmp_path / "a.png", pixels)], scan), BOX)


@pytest.mark.parametrize("peak", [0.1, 0.7, 1])
def test_probabilities_are_cut_at_one_half(tmp_path, scan, peak):
    probability = gaussian_filter(ELLIPSE.astype(np.float32), 2) * np.float32(peak)
    assert np.array_equal(read_mask([save_image(tmp_path / "a.tif", probability)], scan), probability > 0.5)


def test_soft_alpha_in_a_palette_is_one_label(tmp_path, scan):
    image = Image.fromarray(np.rint(gaussian_filter(ELLIPSE * 7.0, 1.5)).astype(np.uint8))
    image.putpalette([255, 0, 0] * 8)
    image.save(tmp_path / "a.png", transparency=bytes(range(0, 256, 36)))
    assert_equal_within_one_pixel(read_mask([tmp_path / "a.png"], scan), ELLIPSE)


def test_blur_does_not_shrink_a_small_lesion(tmp_path, scan):
    lesion = cv2.circle(np.zeros(BOX.shape, np.uint8), (50, 45), 6, 255, -1)
    mask = read_mask([save_image(tmp_path / "a.png", cv2.GaussianBlur(lesion, (0, 0), 2))], scan)
    assert mask.sum() == pytest.approx(np.count_nonzero(lesion), rel=0.04)
    assert_equal_within_one_pixel(mask, lesion > 0)
