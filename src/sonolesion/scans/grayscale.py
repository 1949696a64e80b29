"""Conversion of stored samples to 8-bit display values."""

from collections.abc import Iterable
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

GrayscaleImage = NDArray[np.uint8]
Mask = NDArray[np.bool_]
DisplayRange = tuple[float, float]
"""The sample values that are displayed as black and as white."""

_WHITE_LEVELS = tuple(2**bit_depth - 1 for bit_depth in (8, 10, 12, 14, 16))
_MIN_SATURATION_RATIO = 16  # of a saturated sample to all others, for it not to determine the bit depth
_FLOAT_OVERSHOOT = 0.1  # fraction of the range by which interpolation or filtering may exceed it
_MIN_FLOAT_RANGE_USE = 1 / 16  # floats that use less of a standard range have an arbitrary scale


def convert_to_luma(rgb: NDArray[np.uint8]) -> GrayscaleImage:
    """Return the ITU-R 601 luma of a ``(rows, columns, 3)`` image. Equal channels map to their common value."""
    return np.asarray(cv2.cvtColor(np.ascontiguousarray(rgb), cv2.COLOR_RGB2GRAY), np.uint8)


def scale_to_uint8(samples: NDArray[Any], black: float, white: float) -> GrayscaleImage:
    """Map ``black`` to 0 and ``white`` to 255, clipping values outside that range. NaN maps to 0."""
    if samples.dtype == np.uint8 and (black, white) == (0, 255):
        return samples
    scaled = (samples.astype(np.promote_types(samples.dtype, np.float32)) - black) * (255 / (white - black))
    return np.rint(np.nan_to_num(scaled).clip(0, 255)).astype(np.uint8)


def infer_display_range(frames: Iterable[NDArray[Any]], *, inverted: bool = False) -> DisplayRange:
    """Infer the display range of ``frames`` from their samples, for a file without a window.

    White is the maximum of the smallest standard bit depth that holds the data, so 8-bit or 12-bit data in a 16-bit
    container keeps its brightness. Floats may also span 0 to 1. Any other data is scaled to its own extrema.

    Args:
        frames: all frames of the scan, so that they share one range.
        inverted: whether the minimum sample value is white.
    """
    minimum, maximum, is_float = _compute_extrema(frames)
    low, high = _select_standard_range(minimum, maximum, is_float) or (minimum, maximum)
    if not inverted:
        return low, high
    if not is_float and low == 0:  # data of a lower bit depth may have been subtracted from the container's maximum
        low = high - next((level for level in _WHITE_LEVELS if high - minimum <= level), high)
    return high, low


def _compute_extrema(frames: Iterable[NDArray[Any]]) -> tuple[float, float, bool]:
    """Return the finite minimum and maximum of ``frames``, and whether their samples are floats."""
    extrema, is_float = [], False
    for frame in frames:
        is_float = frame.dtype.kind == "f"
        samples = frame[np.isfinite(frame)] if is_float else frame
        if samples.size:
            extrema += [float(samples.min()), _compute_unsaturated_maximum(samples)]
    return min(extrema, default=0), max(extrema, default=0), is_float


def _compute_unsaturated_maximum(samples: NDArray[Any]) -> float:
    """Return the maximum of ``samples``, without text or padding that saturates a bit depth far above the data's."""
    maximum = float(samples.max())
    if maximum not in _WHITE_LEVELS[1:]:
        return maximum
    unsaturated_maximum = float(samples.max(where=samples < maximum, initial=0))
    return unsaturated_maximum if 0 < _MIN_SATURATION_RATIO * unsaturated_maximum <= maximum else maximum


def _select_standard_range(minimum: float, maximum: float, is_float: bool) -> DisplayRange | None:
    for white in (1, *_WHITE_LEVELS) if is_float else _WHITE_LEVELS:
        tolerance = _FLOAT_OVERSHOOT * white if is_float and white <= 255 else 0
        if -tolerance <= minimum and maximum <= white + tolerance:
            has_arbitrary_scale = is_float and minimum < maximum < _MIN_FLOAT_RANGE_USE * white
            return None if has_arbitrary_scale else (0, white)
    return None if minimum < maximum else (minimum, minimum + 1)
