"""FCOS's losses (Tian et al. 2019) for a whole batch, without host synchronization or data-dependent shapes.

The values equal torchvision's, whose implementation loops over the images and synchronizes with the host for each.
"""

from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import sigmoid_focal_loss

_CENTER_SAMPLING_RADIUS = 1.5  # in strides


def _assign_targets(anchors: Tensor, level_sizes: Sequence[int], boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Match each anchor to the smallest box that contains it near its center and fits its pyramid level.

    Returns:
        The class of each anchor, ``(N, A)``, with -1 for background; and its distances to the left, top, right and
        bottom of its box in strides, ``(N, A, 4)``, with 1 for background.
    """
    points = ((anchors[:, :2] + anchors[:, 2:]) / 2)[None, :, None]
    strides = (anchors[:, 2] - anchors[:, 0])[None, :, None]
    top_left, bottom_right, classes = boxes[:, None, :, :2], boxes[:, None, :, 2:4], boxes[:, :, 4]
    distances = torch.cat([points - top_left, bottom_right - points], dim=-1) / strides[..., None]
    min_distance, max_distance = distances.aminmax(dim=-1)
    indices = torch.arange(len(anchors), device=anchors.device)[None, :, None]
    matches = (
        (classes[:, None] >= 0)
        & ((points - (top_left + bottom_right) / 2).abs().amax(dim=-1) < _CENTER_SAMPLING_RADIUS * strides)
        & (min_distance > 0)
        & ((max_distance > 4) | (indices < level_sizes[0]))
        & ((max_distance < 8) | (indices >= len(anchors) - level_sizes[-1]))
    )
    width, height = (bottom_right - top_left).unbind(dim=-1)
    area, box_index = torch.where(matches, width * height, torch.inf).min(dim=-1)
    is_foreground = area.isfinite()
    target_distances = distances.take_along_dim(box_index[..., None, None], dim=2)[:, :, 0]
    return (
        torch.where(is_foreground, classes.gather(1, box_index), -1),
        torch.where(is_foreground[..., None], target_distances, 1),
    )


def _compute_area(distances: Tensor) -> Tensor:
    left, top, right, bottom = distances.unbind(dim=-1)
    return (left + right) * (top + bottom)


def compute_fcos_losses(
    head_outputs: Mapping[str, Tensor], anchors: Tensor, level_sizes: Sequence[int], boxes: Tensor
) -> Tensor:
    """Return the focal, generalized IoU and centerness losses, each divided by the number of foreground anchors.

    Args:
        head_outputs: the output of torchvision's ``FCOSHead``.
        anchors: ``(A, 4)``, one square per location, whose side is the level's stride.
        level_sizes: number of anchors at each pyramid level.
        boxes: ``(N, B, 5)``, rows of ``x0, y0, x1, y1, class`` in pixels. Rows with class -1 are padding.
    """
    class_logits, distances = head_outputs["cls_logits"].float(), head_outputs["bbox_regression"].float()
    classes, target_distances = _assign_targets(anchors.float(), level_sizes, boxes)
    is_foreground = classes >= 0
    one_hot = classes[..., None] == torch.arange(class_logits.shape[-1], device=classes.device)
    focal_loss = sigmoid_focal_loss(class_logits, one_hot.float(), reduction="sum")

    intersection = _compute_area(torch.minimum(distances, target_distances))
    union = _compute_area(distances) + _compute_area(target_distances) - intersection
    enclosing_area = _compute_area(torch.maximum(distances, target_distances))
    giou_loss = 2 - intersection / union - union / enclosing_area

    min_distances, max_distances = target_distances.unflatten(-1, (2, 2)).aminmax(dim=-2)
    horizontal_ratio, vertical_ratio = (min_distances / max_distances).unbind(dim=-1)
    centerness_loss = F.binary_cross_entropy_with_logits(
        head_outputs["bbox_ctrness"][..., 0].float(), (horizontal_ratio * vertical_ratio).sqrt(), reduction="none"
    )
    losses = torch.stack([focal_loss, (giou_loss * is_foreground).sum(), (centerness_loss * is_foreground).sum()])
    return losses / is_foreground.sum().clamp(min=1)
