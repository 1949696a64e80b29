"""Segmentation and detection losses. The segmentation losses take logits."""

import torch
import torch.nn.functional as F
from monai.losses import DiceCELoss, DiceLoss
from torch import Tensor, nn

from ...errors import SonolesionError

_TOP_PIXEL_FRACTION = 0.002


def build_segmentation_loss(*, name: str) -> nn.Module:
    """Build the loss called ``name``: ``dice``, ``cross_entropy``, or their sum, ``both``."""
    losses = {"dice": DiceLoss(sigmoid=True), "cross_entropy": nn.BCEWithLogitsLoss(), "both": DiceCELoss(sigmoid=True)}
    if name not in losses:
        raise SonolesionError(f"loss_name is {name!r}, not one of {', '.join(losses)}")
    return losses[name]


class BoundaryGuidedLoss(nn.Module):
    """BGM-Net's loss: ``sum(phi(S, mask)) + boundary_weight * sum(phi(B, boundary))``.

    ``phi`` is binary cross-entropy plus half of the Dice loss. ``S`` ranges over the lesion maps and ``B`` over the
    boundary maps. All terms are computed in one batched call.

    Args:
        lesion_map_count: number of leading channels of the prediction that are lesion maps. The rest are boundary maps.
        boundary_weight: weight of each boundary term.
    """

    def __init__(self, *, lesion_map_count: int, boundary_weight: float = 0.1) -> None:
        super().__init__()
        self.lesion_map_count = lesion_map_count
        self.boundary_weight = boundary_weight
        self.dice_loss = DiceLoss(sigmoid=True, reduction="none")

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        """Compute the loss of ``logits`` against ``target``, whose two channels are the mask and its boundary."""
        mask, boundary = target.split(1, dim=1)
        boundary_map_count = logits.shape[1] - self.lesion_map_count
        targets = torch.cat([mask] * self.lesion_map_count + [boundary] * boundary_map_count, dim=1)
        logits = logits.float()
        cross_entropy = F.binary_cross_entropy_with_logits(logits, targets, reduction="none").mean(dim=(0, 2, 3))
        terms = cross_entropy + 0.5 * self.dice_loss(logits, targets).mean(dim=(0, 2, 3))
        return terms[: self.lesion_map_count].sum() + self.boundary_weight * terms[self.lesion_map_count :].sum()


class PresenceLoss(nn.Module):
    """Add an image-level term to a segmentation loss, so that images without a lesion contribute a gradient.

    On an empty mask the Dice loss is constant, and pixel-wise cross-entropy averages a small false positive away. The
    added term is the binary cross-entropy between the mean of the highest 0.2% of an image's logits and whether its
    mask is nonempty. It uses channel 0 of the prediction and of the target.

    Args:
        segmentation_loss: the pixel-level loss.
        weight: weight of the image-level term. With 0 the result equals ``segmentation_loss``.
    """

    def __init__(self, *, segmentation_loss: nn.Module, weight: float) -> None:
        super().__init__()
        self.segmentation_loss = segmentation_loss
        self.weight = weight

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        loss: Tensor = self.segmentation_loss(logits, target)
        if not self.weight:
            return loss
        pixel_logits = logits[:, 0].flatten(1).float()
        top_count = max(round(_TOP_PIXEL_FRACTION * pixel_logits.shape[1]), 1)
        image_logits = pixel_logits.topk(top_count, sorted=False).values.mean(dim=1)
        has_lesion = target[:, 0].flatten(1).amax(dim=1).float()
        return loss + self.weight * F.binary_cross_entropy_with_logits(image_logits, has_lesion)


class SumOfLosses(nn.Module):
    """Sum the loss terms that a detector returns in training mode. ``target`` is unused."""

    def forward(self, losses: Tensor, target: Tensor) -> Tensor:
        return losses.sum()
