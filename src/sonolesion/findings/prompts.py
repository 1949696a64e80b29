"""The points and the box with which a user marks a lesion."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

from ..errors import SonolesionError
from ..scans.regions import Box, Region

type Point = tuple[int, int]


@dataclass(frozen=True)
class Prompts:
    """Prompts in source pixels. A point is ``(x, y)``.

    Attributes:
        positive_points: pixels that are lesion.
        negative_points: pixels that are not.
        box: around one lesion.
    """

    positive_points: tuple[Point, ...] = ()
    negative_points: tuple[Point, ...] = ()
    box: Box | None = None

    def __bool__(self) -> bool:
        return bool(self.positive_points or self.negative_points or self.box)

    @classmethod
    def parse(
        cls,
        shape: Sequence[int],
        positive_points: Iterable[Sequence[float]] | None = None,
        negative_points: Iterable[Sequence[float]] | None = None,
        box: Sequence[float] | None = None,
    ) -> Self:
        """Validate a user's prompts for an image of ``shape``, which is ``(rows, columns)``.

        A box may give its corners in either order, and is clipped to the image.

        Raises:
            SonolesionError: a prompt is malformed or is outside the image, or a point is both positive and negative.
        """
        image = Box(0, 0, shape[1], shape[0])
        positive = _parse_points("positive_points", positive_points, image)
        negative = _parse_points("negative_points", negative_points, image)
        if conflicts := set(positive) & set(negative):
            raise SonolesionError(f"the point {min(conflicts)} is in both positive_points and negative_points")
        return cls(positive, negative, None if box is None else _parse_box(box, image))

    def assign_to_regions(self, regions: Sequence[Region]) -> list[tuple[Region, Self]]:
        """Assign each prompt to the nearest region, and enlarge that region if a positive prompt is outside it."""

        def select_region(box: Box) -> int:
            return min(range(len(regions)), key=lambda i: (_measure_distance(box, regions[i].box), regions[i].box.area))

        assigned = []
        for index, region in enumerate(regions):
            positive, negative = (
                tuple(point for point in points if select_region(_to_pixel_box(point)) == index)
                for points in (self.positive_points, self.negative_points)
            )
            box = self.box if self.box and select_region(self.box) == index else None
            required = [
                *map(_to_pixel_box, positive),
                *([box] if box and not box.intersection(region.box).area else []),
            ]
            enlarged = replace(region, box=reduce(Box.union, required, region.box))
            assigned.append((enlarged, type(self)(positive, negative, box)))
        return assigned


def _to_pixel_box(point: Point) -> Box:
    return Box(*point, point[0] + 1, point[1] + 1)


def _measure_distance(prompt: Box, region: Box) -> float:
    """From the center of ``prompt`` to ``region``; zero inside it."""
    x, y = (prompt.x0 + prompt.x1) / 2, (prompt.y0 + prompt.y1) / 2
    return math.hypot(max(region.x0 - x, x - region.x1, 0), max(region.y0 - y, y - region.y1, 0))


def _parse_coordinates(name: str, values: Sequence[float], fields: Sequence[str]) -> list[int]:
    try:
        return [math.floor(value) for value, _ in zip(values, fields, strict=True)]
    except TypeError, ValueError, OverflowError:
        raise SonolesionError(f"{name} has {values!r}, expected ({', '.join(fields)}) in pixels") from None


def _parse_points(name: str, points: Iterable[Sequence[float]] | None, image: Box) -> tuple[Point, ...]:
    parsed = [_parse_coordinates(name, point, ("x", "y")) for point in (() if points is None else points)]
    for x, y in parsed:
        if not (0 <= x < image.x1 and 0 <= y < image.y1):
            raise SonolesionError(f"{name} has ({x}, {y}), outside the image of {image.x1} columns and {image.y1} rows")
    return tuple((x, y) for x, y in parsed)


def _parse_box(corners: Sequence[float], image: Box) -> Box:
    x0, y0, x1, y1 = _parse_coordinates("box", corners, Box._fields)
    box = Box(min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1)).intersection(image)
    if not box.area:
        raise SonolesionError(f"box ({x0}, {y0}, {x1}, {y1}) has no pixel of the {image.x1} by {image.y1} image")
    return box
