import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sonolesion.engines import ZoomInferer, ZoomLoss, ZoomTrainingInferer
from sonolesion.engines.grids import compute_boxes
from sonolesion.engines.inferers.zoom_training import Teacher
from sonolesion.engines.losses.zoom import ZoomTargets
from tests.helpers import compute_dice, make_box_mask

MASKS = torch.from_numpy(np.stack([make_box_mask((120, 120), (10, 20, 50, 45))] * 2)).float()[:, None]


def segment_bright_pixels(images, with_organ=False):
    """A network for which every bright pixel is a malignant lesion."""
    return (images[:, :1] * 20 - 10).expand(-1, 3 + with_organ, -1, -1)


def compute_loss(masks=MASKS, sign=0.0, is_labeled=1.0, teacher=None):
    torch.manual_seed(0)
    inferer = ZoomTrainingInferer(image_size=60, zoom_size=40, teacher=teacher)
    output = inferer(MASKS, segment_bright_pixels, compute_boxes(MASKS))
    return float(
        ZoomLoss()(output, ZoomTargets(masks, *(torch.full((2,), value) for value in (sign, is_labeled, 0.0))))
    )


@given(st.integers(0, 170), st.integers(0, 170), st.integers(14, 30), st.integers(14, 30))
def test_the_second_pass_is_aligned_and_sharpens_the_mask(x, y, width, height):
    mask = make_box_mask((200, 200), (x, y, x + width, y + height)) & np.tri(200, k=x - y + 6, dtype=bool)
    image = torch.from_numpy(mask).float()[None, None]
    inferers = (ZoomInferer(image_size=50, zoom_size=56, max_windows=count) for count in (0, 1))
    one_pass, two_passes = (compute_dice(run(image, segment_bright_pixels)[0, 0].numpy() > 0, mask) for run in inferers)
    assert two_passes >= max(one_pass, 0.97)


def test_a_prompted_candidate_has_window_priority_over_a_larger_one():
    inputs, window_means = torch.zeros(1, 4, 200, 200), []
    inputs[0, 0, 20:100, 20:100], inputs[0, :2, 160:180, 160:180] = 1, 1

    def record_input(images, with_organ=False):
        window_means.append(float(images[:, 1].mean()))
        return segment_bright_pixels(images, with_organ)

    ZoomInferer(image_size=50, zoom_size=56, max_windows=1)(inputs, record_input)
    assert window_means[1] == pytest.approx(20**2 / 56**2, rel=0.05)


def test_the_loss_is_lowest_for_the_true_mask_and_diagnosis():
    assert compute_loss() < compute_loss(sign=1.0) < compute_loss(sign=-1.0)
    assert compute_loss() + 1 < compute_loss(MASKS.flip(-1))


def test_an_unlabeled_image_has_no_mask_or_diagnosis_loss():
    assert compute_loss(MASKS.flip(-1), sign=-1.0, is_labeled=0.0) == pytest.approx(compute_loss(is_labeled=0.0))


def test_a_teacher_that_agrees_with_the_network_lowers_the_loss_of_a_wrong_label():
    teacher = Teacher(segment_bright_pixels, 80, 56)
    assert compute_loss(MASKS.flip(-1), teacher=teacher) < 0.6 * compute_loss(MASKS.flip(-1))


@pytest.mark.parametrize(("gray_levels", "expected_pass_count"), [((1, 1), 1), ((0, 0), 1), ((0.3, 0.5), 3)])
def test_frames_share_a_first_pass_unless_it_is_uncertain(gray_levels, expected_pass_count):
    inputs, first_pass_counts = np.zeros((3, 1, 128, 128), np.float32), []
    inputs[..., 40:90, 40:90] = np.linspace(*gray_levels, 50)

    def count_first_passes(images, with_organ=False):
        first_pass_counts.append(len(images) * with_organ)
        return segment_bright_pixels(torch.from_numpy(images), with_organ)

    ZoomInferer(image_size=64, zoom_size=56)(inputs, count_first_passes, key_indices=[1, 1, 1])
    assert sum(first_pass_counts) == expected_pass_count
