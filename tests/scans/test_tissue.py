import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sonolesion import read_scan
from sonolesion.scans.masks import read_mask
from sonolesion.scans.regions import Box, compute_bounding_box
from sonolesion.scans.tissue import find_tissue, trim_to_tissue
from tests.helpers import make_texture


def make_screen(images, background=0):
    """Return a screen with a name banner, settings, a gray scale bar, and ``images`` keyed by ``(x, y)``."""
    screen = np.full((720, 1000), background, np.uint8)
    screen[:50] = 70
    cv2.putText(screen, "SIMULATED^PHANTOM  12/03/2020", (20, 34), cv2.FONT_HERSHEY_SIMPLEX, 0.9, 255, 2, cv2.LINE_AA)
    for line_index in range(12):
        cv2.putText(screen, "Gn 54 D3", (6, 100 + 20 * line_index), cv2.FONT_HERSHEY_SIMPLEX, 0.55, 220, 1, cv2.LINE_AA)
    screen[100:356, 970:990] = np.arange(256)[::-1, None]
    for (x, y), image in images.items():
        screen[y : y + image.shape[0], x : x + image.shape[1]] = image
    return screen


@given(
    st.integers(110, 300), st.integers(60, 200), st.integers(250, 640), st.integers(200, 500), st.sampled_from([0, 24])
)
def test_tissue_box_is_exact(x, y, width, height, background):
    screen = make_screen({(x, y): make_texture(x, (height, width))}, background)
    assert find_tissue(screen) == [(x, y, x + width, y + height)]


def test_split_screen_gives_two_boxes():
    screen = make_screen({(120, 80): make_texture(0, (400, 360)), (540, 80): make_texture(1, (400, 360))})
    assert find_tissue(screen) == [(120, 80, 480, 480), (540, 80, 900, 480)]


def test_anechoic_band_does_not_split_the_box():
    image = make_texture(0, (500, 500))
    image[150:300] = 0
    assert find_tissue(make_screen({(200, 100): image})) == [(200, 100, 700, 600)]


@pytest.mark.parametrize(
    "image", [make_texture(0, (400, 500)), np.zeros((400, 500), np.uint8), make_texture(0, (1, 500))]
)
def test_image_without_background_is_not_cropped(image):
    assert find_tissue(image) == [(0, 0, *image.shape[::-1])]


def test_oversized_header_region_is_trimmed():
    screen = make_screen({(200, 100): make_texture(0, (400, 500))})
    assert trim_to_tissue(screen, Box(0, 55, 1000, 720)) == (200, 100, 700, 500)


def test_a_real_make_screenout_regions_loses_its_text(real_data):
    (region,) = read_scan(real_data / "dicom/scans/ge_jpeg2000_lossless.dcm").regions
    assert region.box.y0 == pytest.approx(105, abs=6)
    assert region.box.y1 == pytest.approx(339, abs=6)


def test_real_images_keep_their_lesions_and_are_detected_in_a_screen(real_data):
    for path in sorted(real_data.glob("breast/*/case???_tumor.png"))[::6]:
        scan = read_scan(path.with_name(path.name.replace("_tumor", "")))
        box, mask = compute_bounding_box(scan.regions), read_mask((path,), scan)
        assert mask[box.slices].sum() == mask.sum(), path.name
        image = scan.pixels[0, :640, :840]
        expected_box = find_tissue(image)[0].translate(110, 70)
        (detected_box,) = find_tissue(make_screen({(110, 70): image}))
        assert detected_box.intersection(expected_box).area / detected_box.union(expected_box).area > 0.9, path.name


def test_acoustic_shadow_does_not_split_or_shrink_the_box():
    image = make_texture(0, (500, 600))
    image[30:, :150] = image[30:, 300:400] = 0
    assert find_tissue(make_screen({(200, 100): image})) == [(200, 100, 800, 600)]


def test_frame_grabber_noise_is_background():
    screen = make_screen({(200, 100): make_texture(0, (400, 500))}, 16)
    noisy_screen = np.rint(screen + np.random.default_rng(0).normal(0, 1.2, screen.shape)).clip(0, 255).astype(np.uint8)
    assert find_tissue(noisy_screen) == [pytest.approx((200, 100, 700, 500), abs=3)]


def test_smooth_tissue_is_detected_without_speckle():
    gradient = np.linspace(120, 40, 400).astype(np.uint8)[:, None].repeat(500, axis=1)
    assert find_tissue(make_screen({(200, 100): gradient})) == [(200, 100, 700, 500)]
