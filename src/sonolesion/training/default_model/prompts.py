"""Simulated prompts: clicks and boxes sampled from a ground-truth mask."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ...engines.grids import (
    BatchBoxes,
    draw_boxes,
    draw_gaussians,
    resize_maps,
    sample_bernoulli,
    sample_grid,
    sample_uniform,
)

_POINT_PROBABILITY, _BOX_PROBABILITY = 0.18, 0.12
_CLICK_GRID_SIZE = 98
_CORRECTION_PROBABILITIES = (1.0, 0.6, 0.3)  # of a first, second and third click


def sample_prompts(masks: Tensor, boxes: BatchBoxes) -> Tensor:
    """Return ``(N, 3, S, S)``: a positive point on some lesions, an inexact box around others, and otherwise zeros."""
    size, choice = masks.shape[-1], sample_uniform(masks, 0, 1)
    x, y, has_point = _sample_interior_points(resize_maps(masks, _CLICK_GRID_SIZE))
    points = draw_gaussians(x, y, size) * (has_point & (choice < _POINT_PROBABILITY))
    width, height, offset_scale = boxes.x1 - boxes.x0, boxes.y1 - boxes.y0, sample_uniform(masks, 0.3, 1.3)
    edge_offsets = [
        offset_scale * side * sample_uniform(masks, -0.07, 0.15) for side in (-width, -height, width, height)
    ]
    inexact_boxes = BatchBoxes(*(edge + offset for edge, offset in zip(boxes, edge_offsets, strict=True)))
    box_maps = draw_boxes(inexact_boxes, size) & (boxes.is_valid & (choice > 1 - _BOX_PROBABILITY))
    return torch.cat([points, torch.zeros_like(points), box_maps], dim=1)


def add_corrective_points(prompts: Tensor, masks: Tensor, logits: Tensor) -> Tensor:
    """Add up to three clicks in the errors of ``logits``: positive on missed lesion, negative on a false positive."""
    errors = resize_maps(masks, _CLICK_GRID_SIZE).round() - (resize_maps(logits, _CLICK_GRID_SIZE) > 0).float()
    for probability in _CORRECTION_PROBABILITIES:
        x, y, has_point = _sample_interior_points(errors.abs())
        points = draw_gaussians(x, y, prompts.shape[-1]) * (has_point & sample_bernoulli(masks, probability))
        is_positive = sample_grid(errors, x, y) > 0
        channel_weights = torch.cat([is_positive, ~is_positive, torch.zeros_like(is_positive)], dim=1)
        prompts = torch.maximum(prompts, points * channel_weights)
    return prompts


def _sample_interior_points(masks: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Sample a point per mask, weighted toward its interior. Return x, y, and whether the mask has any pixel."""
    size = masks.shape[-1]
    weights = (F.avg_pool2d(masks, 5, 1, 2) ** 6 * (masks > 0.5)).flatten(1)
    indices = (weights / torch.empty_like(weights).exponential_().clamp(min=1e-9)).argmax(dim=1).view(-1, 1, 1, 1)
    x, y = ((position * 2 + 1) / size - 1 for position in (indices % size, indices // size))
    return x, y, weights.amax(dim=1).view(-1, 1, 1, 1) > 0
