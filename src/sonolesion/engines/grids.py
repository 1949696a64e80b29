"""Batched geometry on square maps ``(N, C, S, S)``, in coordinates from -1 to 1, with no host synchronization.

A value for each image has the shape ``(N, 1, 1, 1)``, so that it broadcasts over the maps.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .prompt_maps import POINT_SIGMA


class BatchBoxes(NamedTuple):
    """One box for each image. The box of an empty mask has ``x0 > x1``."""

    x0: Tensor
    y0: Tensor
    x1: Tensor
    y1: Tensor

    @property
    def is_valid(self) -> Tensor:
        return self.x0 <= self.x1


def resize_maps(maps: Tensor, size: int | tuple[int, ...]) -> Tensor:
    """Resize bilinearly, with antialiasing when the width shrinks below ``size``."""
    smallest_side = size if isinstance(size, int) else min(size)
    return F.interpolate(maps, size, mode="bilinear", antialias=maps.shape[-1] > smallest_side)


def build_coordinates(size: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the pixel centers along x, of shape ``(1, 1, 1, size)``, and along y, of shape ``(1, 1, size, 1)``."""
    axis = torch.linspace(1 / size - 1, 1 - 1 / size, size, device=device)
    return axis.view(1, 1, 1, size), axis.view(1, 1, size, 1)


def compute_boxes(masks: Tensor) -> BatchBoxes:
    """Return the box around all values above 0.5 in each mask."""
    axis = build_coordinates(masks.shape[-1], masks.device)[0]
    is_occupied = torch.cat([masks.amax(2, keepdim=True), masks.amax(3, keepdim=True).mT], dim=1) > 0.5
    starts = torch.where(is_occupied, axis, 1).amin(3, keepdim=True)
    stops = torch.where(is_occupied, axis, -1).amax(3, keepdim=True)
    return BatchBoxes(*starts.split(1, dim=1), *stops.split(1, dim=1))


def sample_grid(maps: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Interpolate ``maps`` at ``x`` and ``y``, which broadcast to ``(N, 1, H, W)``. Borders are reflected."""
    grid = torch.stack(torch.broadcast_tensors(x, y), dim=-1)[:, 0]
    return F.grid_sample(maps, grid, padding_mode="reflection", align_corners=False)


def sample_uniform(batch: Tensor, low: float, high: float, probability: float = 1.0) -> Tensor:
    """Sample a value for each image of ``batch``: uniform with ``probability``, and otherwise zero."""
    values = torch.empty(len(batch), 1, 1, 1, device=batch.device).uniform_(low, high)
    return values if probability == 1 else values * sample_bernoulli(batch, probability)


def sample_bernoulli(batch: Tensor, probability: float) -> Tensor:
    """Sample a boolean for each image of ``batch``."""
    return torch.empty(len(batch), 1, 1, 1, dtype=torch.bool, device=batch.device).bernoulli_(probability)


def draw_gaussians(x: Tensor, y: Tensor, size: int, sigma: float = POINT_SIGMA) -> Tensor:
    """Return a Gaussian of height 1 at each point. The default ``sigma`` is that of a point prompt."""
    grid_x, grid_y = build_coordinates(size, x.device)
    along_x, along_y = ((offset.square() / (-2 * sigma**2)).clamp(min=-20).exp() for offset in (grid_x - x, grid_y - y))
    return along_x * along_y


def draw_boxes(boxes: BatchBoxes, size: int) -> Tensor:
    """Return a boolean map that is true inside each box."""
    x, y = build_coordinates(size, boxes.x0.device)
    return ((x >= boxes.x0) & (x <= boxes.x1)) & ((y >= boxes.y0) & (y <= boxes.y1))
