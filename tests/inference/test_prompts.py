"""Prompts through ``Predictor``, with the default model's shipped weights."""

import numpy as np
import pytest

from sonolesion import Predictor
from sonolesion.datasets.phantoms import Mass, simulate_phantom
from tests.helpers import compute_dice, make_dicom, raises_user_error, save_dicom, save_image

LEFT = simulate_phantom(np.random.default_rng(0), Mass((10, 12), (5, 3)))
RIGHT = simulate_phantom(np.random.default_rng(0), Mass((29, 12), (5, 3)))
IS_LEFT_HALF = np.arange(LEFT.mask.shape[1]) < LEFT.mask.shape[1] // 2
TWO_LESIONS = np.where(IS_LEFT_HALF, LEFT.image, RIGHT.image)


def find_center(mask):
    return tuple(np.argwhere(mask).mean(axis=0)[::-1])


@pytest.fixture(scope="module")
def predictor():
    return Predictor()


@pytest.fixture(scope="module")
def scan_path(tmp_path_factory):
    return save_image(tmp_path_factory.mktemp("prompts") / "scan.png", TWO_LESIONS)


def test_a_click_or_a_box_selects_one_of_two_lesions(predictor, scan_path):
    assert compute_dice(predictor(scan_path, positive_points=[find_center(LEFT.mask)]).mask[0], LEFT.mask) > 0.9
    rows, columns = np.nonzero(RIGHT.mask)
    box = columns.min() - 3, rows.min() - 3, columns.max() + 3, rows.max() + 3
    assert compute_dice(predictor(scan_path, box=box).mask[0], RIGHT.mask) > 0.9


def test_clicks_hold_even_where_the_network_disagrees(predictor, scan_path):
    (x, y), corner = map(int, find_center(LEFT.mask)), (0, len(TWO_LESIONS) - 1)
    mask = predictor(scan_path, positive_points=[corner], negative_points=[(x, y)]).mask[0]
    assert (mask[corner[::-1]], mask[y, x]) == (True, False)


def test_a_cine_needs_the_frame_and_its_other_frames_stay_automatic(predictor, tmp_path):
    path, points = save_dicom(tmp_path / "cine.dcm", make_dicom(np.stack([TWO_LESIONS] * 2))), [find_center(LEFT.mask)]
    with raises_user_error("need a frame index from 0 to 1"):
        predictor(path, positive_points=points)
    mask = predictor(path, positive_points=points, frame=1).mask
    assert np.array_equal(mask[0], predictor(path).mask[0])
    assert (mask[1] & LEFT.mask).any()
    assert not (mask[1] & RIGHT.mask).any()


def test_a_bundle_without_prompts_refuses_them(scan_path):
    with raises_user_error("skunet_segmentation takes no points or box"):
        Predictor("skunet_segmentation")(scan_path, box=(0, 0, 9, 9))
