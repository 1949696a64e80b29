"""Prompts on the network's grid: as input channels, and as constraints on its logits.

Training draws the same channels for whole batches on its device, with the functions of :mod:`.grids`.
"""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..findings.prompts import Point, Prompts
from ..scans.regions import Box, Region
from ..transforms.arrays import Maps, to_array

POINT_SIGMA = 0.04
"""The standard deviation of a point prompt's Gaussian, in coordinates from -1 to 1."""

_BOX_TOLERANCE = 0.1  # a lesion may exceed each edge of its box by this fraction of the box's side
_POINT_MARGIN = 1.5  # the minimum magnitude of the logit at a point
_BACKGROUND_LOGIT = np.float32(-20)


def _normalize_position(x: float, y: float, region: Region) -> tuple[float, float]:
    """Convert a source position, with a pixel's center at 0.5, to the upright tissue's coordinates from -1 to 1."""
    x0, y0, x1, y1 = region.box
    return (2 * x - x0 - x1) / (x1 - x0), (2 * y - y0 - y1) / (y0 - y1 if region.skin_at_bottom else y1 - y0)


def _compute_offsets(point: Point, region: Region, size: int) -> list[NDArray[np.float64]]:
    """Return the offset of each pixel center of the grid from ``point``, along x and along y."""
    return [_build_axis(size) - center for center in _normalize_position(point[0] + 0.5, point[1] + 0.5, region)]


def _build_axis(size: int) -> NDArray[np.float64]:
    return np.linspace(1 / size - 1, 1 - 1 / size, size)


def _draw_gaussian(point: Point, region: Region, size: int) -> Maps:
    exponents = (offsets**2 / (-2 * POINT_SIGMA**2) for offsets in _compute_offsets(point, region, size))
    along_x, along_y = (np.exp(exponent.clip(min=-20), dtype=np.float32) for exponent in exponents)
    return np.outer(along_y, along_x)


def _interpolate_at(values: Maps, point: Point, region: Region) -> float:
    """Return the bilinear interpolation of the square ``values`` at ``point``."""
    x_offsets, y_offsets = _compute_offsets(point, region, len(values))
    row = np.searchsorted(y_offsets, 0)
    rows = slice(max(row - 1, 0), row + 1)
    return float(np.interp(0, y_offsets[rows], [np.interp(0, x_offsets, line) for line in values[rows]]))


def _draw_box(box: Box, region: Region, size: int, tolerance: float = 0) -> NDArray[np.bool_]:
    """Return a boolean map ``(size, size)`` that has at least one pixel if ``box`` overlaps ``region``."""
    corners = _normalize_position(box.x0, box.y0, region), _normalize_position(box.x1, box.y1, region)
    inside_x, inside_y = (
        np.abs(_build_axis(size) - (start + stop) / 2) <= (0.5 + tolerance) * abs(stop - start) + 1 / size
        for start, stop in zip(*corners, strict=True)
    )
    return np.outer(inside_y, inside_x)


class AddPromptChannelsd:
    """Append :class:`LesionViT`'s three prompt channels to the square ``image``, if the item has ``prompts``."""

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        prompts: Prompts | None = data.get("prompts")
        if prompts is None:
            return dict(data)
        region, size = data["view"].region, data["image"].shape[-1]
        channels = np.zeros((3, size, size), np.float32)
        for channel, points in zip(channels, (prompts.positive_points, prompts.negative_points), strict=False):
            for point in points:
                np.maximum(channel, _draw_gaussian(point, region, size), out=channel)
        if prompts.box:
            channels[2] = _draw_box(prompts.box, region, size)
        return {**data, "image": np.concatenate([to_array(data["image"]), channels])}


def restrict_to_box(logits: Maps, prompts: Prompts, region: Region) -> Maps:
    """Suppress the logits ``(S, S)`` outside the box. A positive point outside it enlarges the box."""
    if prompts.box is None:
        return logits
    box = prompts.box
    for x, y in prompts.positive_points:
        box = box.union(Box(x, y, x + 1, y + 1))
    return np.where(_draw_box(box, region, len(logits), _BOX_TOLERANCE), logits, _BACKGROUND_LOGIT)


def enforce_points(logits: Maps, prompts: Prompts, region: Region) -> Maps:
    """Shift the logits ``(S, S)`` around each point that they contradict. Positive points are applied last."""
    for sign, points in ((-1, prompts.negative_points), (1, prompts.positive_points)):
        for point in points:
            gaussian = _draw_gaussian(point, region, len(logits))
            logit_deficit = max(_POINT_MARGIN - sign * _interpolate_at(logits, point, region), 0)
            logits = logits + sign * logit_deficit / max(_interpolate_at(gaussian, point, region), 0.1) * gaussian
    return logits
