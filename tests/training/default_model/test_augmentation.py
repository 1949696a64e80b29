import pytest
import torch

from sonolesion.engines.grids import compute_boxes, draw_boxes
from sonolesion.training.default_model.geometry import augment_geometry, transplant_columns
from sonolesion.training.default_model.intensity import augment_intensity, draw_annotations
from sonolesion.training.default_model.prompts import add_corrective_points, sample_prompts


@pytest.fixture
def masks():
    torch.manual_seed(0)
    masks = torch.zeros(200, 1, 64, 64)
    masks[..., 12:28, 34:52] = 1
    return masks


def test_geometry_moves_image_and_mask_together_and_makes_some_normal_images(masks):
    images, moved_masks, boxes = augment_geometry(0.5 * masks, masks, torch.zeros(200, 1, 1, 1))
    torch.testing.assert_close(2 * images, moved_masks)
    is_normal = moved_masks.amax((1, 2, 3)) == 0
    assert 0.07 < is_normal.float().mean() < 0.22
    assert not boxes.is_valid[is_normal].any()
    inside = draw_boxes(boxes, 64)
    assert ((moved_masks * inside).sum((1, 2, 3)) / inside.sum((1, 2, 3))).nanmedian() > 0.85


def test_a_transplant_keeps_the_lesion_and_replaces_distant_columns(masks):
    masks[100:] = 0
    images = torch.rand_like(masks)
    result, result_masks = transplant_columns(images, masks, compute_boxes(masks), torch.ones(200, 1, 1, 1, dtype=bool))
    assert torch.equal(result_masks, masks)
    assert torch.equal(result * masks, images * masks)
    assert 5 < (result != images)[:100].any(dim=(1, 2, 3)).sum() < 30


def test_intensity_keeps_the_range_and_a_dark_lesion_dark(masks):
    images = 0.5 - 0.4 * masks + 0.05 * torch.rand_like(masks)
    result = draw_annotations(augment_intensity(images), compute_boxes(masks), torch.zeros(1, 1, 64, 64))
    assert 0 <= result.min() <= result.max() <= 1
    assert (result[..., 16:24, 38:48].mean((1, 2, 3)) < result[..., 16:24, 18:28].mean((1, 2, 3))).all()
    assert augment_intensity(torch.zeros_like(masks)).isfinite().all()


def test_points_lie_on_the_lesion_and_boxes_cover_it(masks):
    prompts = sample_prompts(masks, compute_boxes(masks))
    has_point, has_box = prompts[:, 0].amax((1, 2)) > 0.5, prompts[:, 2].amax((1, 2)) > 0
    assert min(has_point.sum(), has_box.sum()) > 10
    assert masks[has_point].flatten(1).gather(1, prompts[has_point, 0].flatten(1).argmax(1, keepdim=True)).all()
    assert (prompts[has_box, 2] * masks[has_box, 0]).sum((1, 2)).min() > 0.7 * masks[0].sum()
    assert not sample_prompts(0 * masks, compute_boxes(0 * masks)).any()


def test_corrective_points_have_the_sign_of_the_error(masks):
    false_positive = masks.flip(-1)
    prompts = add_corrective_points(torch.zeros(200, 3, 64, 64), masks, false_positive - 0.5) > 0.8
    assert prompts[:, :2].any(dim=(0, 2, 3)).all()
    assert (prompts[:, :1] * masks).sum() > 0.95 * prompts[:, 0].sum()
    assert (prompts[:, 1:2] * false_positive).sum() > 0.95 * prompts[:, 1].sum()
