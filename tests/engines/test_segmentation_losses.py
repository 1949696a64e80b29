import math

import pytest
import torch
from monai.losses import DiceCELoss

from sonolesion.engines.losses.segmentation import BoundaryGuidedLoss, PresenceLoss, build_segmentation_loss


def test_boundary_guided_loss_matches_the_analytic_value():
    """At probability 0.5, cross-entropy is ln 2, and the Dice loss is 1/3 on the mask and 2/3 on the boundary."""
    target = torch.tensor([[1.0, 1, 1, 1], [1, 0, 0, 0]]).view(1, 2, 2, 2)
    loss = BoundaryGuidedLoss(lesion_map_count=3)(torch.zeros(1, 5, 2, 2), target)
    assert loss.item() == pytest.approx(3 * (math.log(2) + 1 / 6) + 2 * 0.1 * (math.log(2) + 1 / 3), abs=1e-4)


@pytest.mark.parametrize(("lesion_map_count", "boundary_map_count"), [(3, 4), (1, 4), (3, 0)])
def test_boundary_guided_loss_equals_the_sum_of_its_terms(lesion_map_count, boundary_map_count):
    torch.manual_seed(0)
    logits, target = 3 * torch.randn(2, lesion_map_count + boundary_map_count, 9, 7), torch.rand(2, 2, 9, 7).round()
    phi, maps = DiceCELoss(sigmoid=True, lambda_dice=0.5), logits.split(1, dim=1)
    expected = sum(phi(lesion_map, target[:, :1]) for lesion_map in maps[:lesion_map_count])
    expected += 0.1 * sum(phi(boundary_map, target[:, 1:]) for boundary_map in maps[lesion_map_count:])
    torch.testing.assert_close(BoundaryGuidedLoss(lesion_map_count=lesion_map_count)(logits, target), expected)


@pytest.mark.parametrize(("weight", "expected_gradient"), [(0, 0), (0.2, 0.2)])
def test_a_false_positive_on_an_empty_mask_has_a_gradient_only_from_the_presence_term(weight, expected_gradient):
    logits = torch.full((1, 1, 50, 50), -10.0)
    logits[..., 10:15, 10:15] = 10
    loss = PresenceLoss(segmentation_loss=build_segmentation_loss(name="dice"), weight=weight)
    (gradient,) = torch.autograd.grad(loss(logits.requires_grad_(), torch.zeros_like(logits)), logits)
    assert gradient[..., 10:15, 10:15].sum().item() == pytest.approx(expected_gradient, abs=1e-4)


def test_the_presence_term_penalizes_a_missed_lesion():
    logits, mask = torch.full((1, 1, 50, 50), -10.0), torch.eye(50)[None, None]
    dice_loss = build_segmentation_loss(name="dice")
    loss = PresenceLoss(segmentation_loss=dice_loss, weight=0.5)(logits, mask)
    assert (loss - dice_loss(logits, mask)).item() == pytest.approx(5, abs=1e-3)


@pytest.mark.parametrize("name", ["dice", "cross_entropy", "both", "boundary"])
def test_losses_have_no_host_synchronization(name):
    """Meta tensors have no values, so ``item()``, ``nonzero()`` and boolean indexing raise on them."""
    is_boundary = name == "boundary"
    base_loss = BoundaryGuidedLoss(lesion_map_count=3) if is_boundary else build_segmentation_loss(name=name)
    logits = torch.empty(2, 7 if is_boundary else 1, 8, 8, device="meta", requires_grad=True)
    target = torch.empty(2, 2 if is_boundary else 1, 8, 8, device="meta")
    PresenceLoss(segmentation_loss=base_loss, weight=1)(logits, target).backward()
    assert logits.grad.shape == logits.shape
