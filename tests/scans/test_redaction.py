import cv2
import numpy as np
import pytest

from sonolesion import read_scan
from sonolesion.scans.regions import Box
from tests.helpers import make_box_mask, make_dicom, make_region, make_texture, save_image
from tests.scans.builders import IMAGE, write_and_read

TISSUE_BOX = Box(80, 80, 400, 340)
SHAPE = TISSUE_BOX.height, TISSUE_BOX.width
TISSUES = {
    "speckle": make_texture(0, SHAPE),
    "gradient": np.linspace(120, 40, SHAPE[0])[:, None],
    "fading": np.linspace(120, 0, SHAPE[0])[:, None],
    "uniform": 90,
    "blurred": cv2.GaussianBlur(make_texture(0, SHAPE), (0, 0), 9),
    "absent": None,
}


def draw_screen(tissue, *, background=0, banner=0, text_level=255, banner_rows=44):
    """Return a screen with a name banner and settings beside ``tissue``, and the mask of that text."""
    screen, text = np.full((360, 480), background, np.uint8), np.zeros((360, 480), np.uint8)
    screen[:banner_rows] = banner
    if tissue is not None:
        screen[TISSUE_BOX.slices] = tissue
    cv2.putText(text, "TEST^PATIENT ID 0000", (8, 32), cv2.FONT_HERSHEY_SIMPLEX, 0.7, 255, 2, cv2.LINE_AA)
    for row in range(100, 210, 14):
        cv2.putText(text, "Gn 54 D3", (3, row), cv2.FONT_HERSHEY_SIMPLEX, 0.4, 255, 1, cv2.LINE_AA)
    return np.rint(screen + text / 255 * (text_level - screen.astype(int))).astype(np.uint8), text > 64


@pytest.mark.parametrize("tissue_name", TISSUES)
@pytest.mark.parametrize(
    "style",
    [
        {},
        {"banner": 60},
        {"banner": 60, "banner_rows": 80},
        {"banner": 200, "text_level": 0, "background": 40},
        {"text_level": 70},
    ],
    ids=["black", "gray banner", "adjacent banner", "dark text", "dim text"],
)
@pytest.mark.parametrize("degradation", ["none", "jpeg", "noise", "thumbnail"])
def test_text_is_hidden_and_tissue_is_displayed(tmp_path, tissue_name, style, degradation):
    screen, text = draw_screen(TISSUES[tissue_name], **style)
    tissue_center = make_box_mask(screen.shape, (130, 120, 350, 280))
    if degradation == "noise":
        screen = (
            np.rint(screen + 12.0 + np.random.default_rng(0).normal(0, 2.5, screen.shape)).clip(0, 255).astype(np.uint8)
        )
    if degradation == "thumbnail":
        text[44:] = False  # the settings shrink to 3 pixels and are illegible; the name is not
        screen, text, tissue_center = (
            cv2.resize(array.astype(dtype), (156, 117), interpolation=cv2.INTER_AREA)
            for array, dtype in [(screen, np.uint8), (text, float), (tissue_center, float)]
        )
    scan = read_scan(save_image(tmp_path / ("a.jpg" if degradation == "jpeg" else "a.png"), screen))
    assert not scan.display_mask[text > 0.3].any()
    assert tissue_name == "absent" or scan.display_mask[tissue_center > 0].all()


def test_text_beside_a_sector_is_hidden_within_a_header_region(tmp_path):
    screen, text = draw_screen(None)
    sector = cv2.ellipse(np.zeros_like(screen), (280, 50), (290, 290), 0, 55, 125, 1, -1) > 0
    screen[sector] = make_texture(0, screen.shape)[sector]
    scan = write_and_read(tmp_path, make_dicom(screen, SequenceOfUltrasoundRegions=[make_region((0, 0, 480, 360))]))
    assert not scan.display_mask[text].any()
    assert scan.display_mask[sector].mean() > 0.95


@pytest.mark.parametrize(
    "image",
    [
        IMAGE,
        make_texture(0, (400, 500)),
        np.zeros((300, 400), np.uint8),
        np.random.default_rng(0).integers(256, size=(200, 200), dtype=np.uint8),
    ],
    ids=["small", "large", "blank", "noise"],
)
def test_image_without_text_is_displayed_entirely(tmp_path, image):
    scan = read_scan(save_image(tmp_path / "a.png", image))
    assert scan.display_mask.all()
    assert scan.display_box == (0, 0, *image.shape[::-1])


def test_real_cine_menu_bar_and_side_text_are_hidden(real_data):
    scan = read_scan(real_data / "dicom/scans/sonosite_jpeg_cine_resized.dcm")
    assert scan.display_box.intersection(Box(60, 16, 285, 215)) == scan.display_box
    assert scan.display_mask[60:190, 130:210].all()
