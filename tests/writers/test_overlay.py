import cv2
import numpy as np
import pytest
from PIL import Image

from sonolesion.findings.risk import Assessment, RiskCategory
from sonolesion.scans.regions import Box
from sonolesion.writers.images import write_overlay
from sonolesion.writers.overlay import crop_to_tissue
from sonolesion.writers.report import write_previews
from sonolesion.writers.style import RISK_COLORS, format_lesion_label
from tests.findings.builders import build_findings
from tests.helpers import make_box_mask, make_dicom, make_region, make_texture, save_dicom, save_image
from tests.scans.test_redaction import TISSUES, draw_screen

SHAPE = (240, 320)
MASK = make_box_mask(SHAPE, (100, 80, 180, 140))


def render_overlay(findings):
    write_overlay(path := findings.scan.path.with_name("overlay.png"), findings)
    return np.asarray(Image.open(path)).astype(int)


def has_green(image):
    return bool((image[..., 1] > image[..., [0, 2]].max(axis=-1)).any())


def has_color(image):
    return bool(np.ptp(image, axis=-1).any())


@pytest.fixture
def scan_path(tmp_path):
    return save_image(tmp_path / "a.png", make_texture(0, SHAPE))


@pytest.mark.parametrize("has_masks", [True, False])
@pytest.mark.parametrize("category", [*RiskCategory, None])
def test_only_a_low_lesion_is_green_and_every_rating_is_also_text(scan_path, category, has_masks):
    findings = build_findings(scan_path, [MASK], category=category, has_masks=has_masks)
    overlay = render_overlay(findings)
    assert tuple(overlay[80, 140]) == RISK_COLORS[category]
    assert has_green(overlay) == (category == "low")
    expected_label = f"1 {category}" if category else "1" if has_masks else "1 benign"
    assert format_lesion_label(findings.lesions[0]) == expected_label
    assert has_color(overlay[60:78, 100:112])
    assert has_color(overlay[60:78, 116:180]) == (expected_label != "1")


@pytest.mark.parametrize("category", [*RiskCategory, None])
def test_an_image_without_lesions_has_its_category_as_a_caption(scan_path, category):
    findings = build_findings(scan_path, [np.zeros(SHAPE, bool)], assessments=[Assessment(True, 0.4, category)])
    overlay = render_overlay(findings)
    assert has_color(overlay[-20:]) == (category is not None)
    assert has_green(overlay) == (category == "low")


def test_the_screen_outside_and_between_regions_is_not_displayed(tmp_path):
    pixels = make_texture(0, (96, 128))
    regions = [make_region((10, 10, 70, 60)), make_region((80, 10, 120, 60))]
    path = save_dicom(tmp_path / "a.dcm", make_dicom(pixels, SequenceOfUltrasoundRegions=regions))
    expected = pixels[10:60, 10:120].copy()
    expected[:, 60:70] = 0
    assert np.array_equal(render_overlay(build_findings(path, [np.zeros((96, 128), bool)]))[..., 0], expected)


@pytest.mark.parametrize("tissue_level", [0, 90], ids=["no tissue", "tissue without speckle"])
def test_a_name_banner_is_in_no_image_when_no_tissue_is_found(tmp_path, tissue_level):
    screen = np.zeros((480, 640), np.uint8)
    screen[80:440, 120:520] = tissue_level
    cv2.putText(screen, "SIMULATED, PATIENT 1950-01-01", (20, 30), cv2.FONT_HERSHEY_SIMPLEX, 0.7, 255, 2)
    findings = build_findings(save_image(tmp_path / "a.png", screen), [np.zeros(screen.shape, bool)])
    thumbnail = cv2.imread(tmp_path / write_previews(findings, tmp_path, "a.png")["images"][0])
    assert render_overlay(findings).max() == tissue_level
    assert thumbnail.max() <= tissue_level + 20  # JPEG ringing


def test_a_lesion_is_displayed_where_its_calipers_resemble_text(tmp_path):
    pixels, mask = make_texture(0, (480, 640)), make_box_mask((480, 640), (200, 30, 400, 170))
    pixels[mask] = 20
    pixels[58:64, 240:330:5] = 255
    findings = build_findings(save_image(tmp_path / "a.png", pixels), [mask])
    assert not findings.scan.display_mask[mask].all()
    interior = np.s_[40:160, 210:390]
    assert np.array_equal(render_overlay(findings)[..., 0][interior], pixels[interior])
    thumbnail = cv2.imread(tmp_path / write_previews(findings, tmp_path, "a.png")["images"][0])
    assert thumbnail[50:57, 210:290].max() > 150


@pytest.mark.parametrize("tissue_name", ["speckle", "uniform", "absent"])
@pytest.mark.parametrize("box", [(0, 0, 480, 360), (0, 0, 300, 44), (0, 0, 400, 300)])
def test_a_false_positive_on_a_banner_does_not_reveal_it(tmp_path, tissue_name, box):
    screen, text = draw_screen(TISSUES[tissue_name], banner=60)
    findings = build_findings(save_image(tmp_path / "a.png", screen), [make_box_mask(screen.shape, box)])
    assert not crop_to_tissue(screen, findings.scan, Box(0, 0, 480, 360), findings.lesions)[text].any()
