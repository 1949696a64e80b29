"""Boxes, tissue regions and pixel spacing."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

from ..errors import SonolesionError

Spacing = tuple[float, float]

MIN_SPACING_MM, MAX_SPACING_MM = 0.005, 2.0
"""The range of plausible pixel spacings. Clinical images are between about 0.02 and 0.5 mm."""

MAX_FIELD_OF_VIEW_MM = 600
"""The largest plausible side of a tissue region. A 90 degree sector that is 40 cm deep is 566 mm wide."""


class Box(NamedTuple):
    """``[x0, y0, x1, y1)`` in pixels."""

    x0: int
    y0: int
    x1: int
    y1: int

    @property
    def slices(self) -> tuple[slice, slice]:
        """The index of the box in a ``(rows, columns)`` array."""
        return slice(self.y0, self.y1), slice(self.x0, self.x1)

    @property
    def width(self) -> int:
        return max(self.x1 - self.x0, 0)

    @property
    def height(self) -> int:
        return max(self.y1 - self.y0, 0)

    @property
    def area(self) -> int:
        return self.width * self.height

    def intersection(self, other: Box) -> Box:
        return Box(max(self.x0, other.x0), max(self.y0, other.y0), min(self.x1, other.x1), min(self.y1, other.y1))

    def union(self, other: Box) -> Box:
        return Box(min(self.x0, other.x0), min(self.y0, other.y0), max(self.x1, other.x1), max(self.y1, other.y1))

    def iou(self, other: Box) -> float:
        intersection_area = self.intersection(other).area
        return intersection_area / (self.area + other.area - intersection_area)

    def translate(self, x: int, y: int) -> Box:
        return Box(self.x0 + x, self.y0 + y, self.x1 + x, self.y1 + y)


@dataclass(frozen=True)
class Region:
    """A part of the frame that shows tissue.

    Attributes:
        box: its position in the frame.
        spacing_mm: its ``(x, y)`` pixel spacing, or None if it is not calibrated.
        occluded_boxes: where smaller regions, such as a zoom window, occlude it. Findings there belong to those.
        is_color_flow: whether the header declares it as color flow, which may cover only part of the tissue.
        skin_at_bottom: whether depth increases toward row 0 (negative ``PhysicalDeltaY``).
    """

    box: Box
    spacing_mm: Spacing | None = None
    occluded_boxes: tuple[Box, ...] = ()
    is_color_flow: bool = False
    skin_at_bottom: bool = False


def compute_bounding_box(regions: Iterable[Region]) -> Box:
    """Return the smallest box that contains all ``regions``."""
    return reduce(Box.union, (region.box for region in regions))


def resolve_occlusions(regions: Sequence[Region]) -> tuple[Region, ...]:
    """Set ``occluded_boxes`` so that each pixel belongs to one region: the smaller of two occludes the larger."""
    z_order = sorted(regions, key=lambda region: region.box.area)
    resolved_regions = []
    for region in regions:
        overlaps = (occluder.box.intersection(region.box) for occluder in z_order[: z_order.index(region)])
        resolved_regions.append(replace(region, occluded_boxes=tuple(box for box in overlaps if box.area)))
    return tuple(resolved_regions)


def describe_implausible_spacing(spacing_mm: Spacing, box: Box | None = None) -> str | None:
    """Return why ``spacing_mm`` cannot be that of an ultrasound image (of extent ``box``), or None if it can."""
    x, y = spacing_mm
    subject = f"a pixel spacing of {x:.4g} x {y:.4g} mm is implausible"
    if not all(MIN_SPACING_MM <= value <= MAX_SPACING_MM for value in spacing_mm):
        return f"{subject}: expected {MIN_SPACING_MM:g} to {MAX_SPACING_MM:g} mm"
    if box is not None and (extent_mm := max(box.width * x, box.height * y)) > MAX_FIELD_OF_VIEW_MM:
        return f"{subject}: the field of view would be {extent_mm:.0f} mm, expected at most {MAX_FIELD_OF_VIEW_MM} mm"
    return None


def parse_spacing(value: Any) -> Spacing | None:
    """Parse a user's pixel spacing: None, one number, a pair or the string ``x,y``.

    Raises:
        SonolesionError: ``value`` is malformed or implausible.
    """
    if value is None:
        return None
    try:
        sizes = [float(size) for size in (value if isinstance(value, list | tuple) else str(value).split(","))]
    except ValueError, TypeError:
        sizes = []
    if len(sizes) not in (1, 2) or not all(0 < size < math.inf for size in sizes):
        raise SonolesionError(f"spacing_mm is {value!r}, but must be millimeters above zero, such as 0.08 or 0.08,0.1")
    if reason := describe_implausible_spacing((sizes[0], sizes[-1])):
        raise SonolesionError(f"spacing_mm is {value!r}, but {reason}")
    return sizes[0], sizes[-1]
