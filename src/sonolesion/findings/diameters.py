"""Diameters of a mask, measured on the contour through the midpoints of its pixels' outer edges."""

import cv2
import numpy as np
from numpy.typing import NDArray

from ..scans.grayscale import Mask
from ..scans.regions import Spacing

_EDGE_MIDPOINTS = np.array([[-0.5, 0], [0.5, 0], [0, -0.5], [0, 0.5]])


def find_contour(mask: Mask) -> NDArray[np.int32]:
    """Return the ``(x, y)`` of the pixels on the outer contour of a connected ``mask``, in traversal order."""
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    return np.asarray(max(contours, key=len), np.int32)[:, 0]


def measure_diameters(mask: Mask, spacing: Spacing) -> tuple[float, float]:
    """Return the maximum Feret diameter of ``mask`` and the longest extent perpendicular to it, in ``spacing`` units.

    For the second value, the contour points are grouped in one-pixel bins along the first diameter.
    """
    contour = find_contour(mask)
    hull = (cv2.convexHull(contour) + _EDGE_MIDPOINTS).reshape(-1, 2) * spacing
    hull_points = hull[:, 0] + 1j * hull[:, 1]
    distances = np.abs(hull_points[:, None] - hull_points)
    start_index, end_index = np.unravel_index(distances.argmax(), distances.shape)
    direction = (hull[end_index] - hull[start_index]) / distances.max()
    points = (contour[:, None] + _EDGE_MIDPOINTS).reshape(-1, 2) * spacing
    positions, offsets = (points - hull[start_index]) @ direction, points @ [-direction[1], direction[0]]
    bins = np.rint(positions.clip(0) / np.hypot(*(direction * spacing))).astype(int)
    max_offsets, min_offsets = np.full(bins.max() + 1, -np.inf), np.full(bins.max() + 1, np.inf)
    np.maximum.at(max_offsets, bins, offsets)
    np.minimum.at(min_offsets, bins, offsets)
    return float(distances.max()), float((max_offsets - min_offsets).max())
