"""Fill masks that were saved as contours."""

from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import binary_fill_holes, find_objects

from ..errors import BadFileError

_MIN_STROKE_RADIUS = 3  # half the width, in pixels, up to which a stroke is thin in an image of any size
_STROKE_RADIUS_FRACTION = 0.006  # the same as a fraction of the image's longer side
_MIN_INTERIOR_RATIO = 5  # a wider stroke is a contour if the radius that it encloses is this many times its own
_RADIUS_TOLERANCE = 0.5  # pixels: rasterization widens a diagonal stroke
_GAP_RADIUS = 3  # gaps of up to about twice this many pixels are bridged


def fill_contours(mask: NDArray[np.bool_], path: Path) -> NDArray[np.bool_]:
    """Return ``mask`` with its contours filled. A hole within a thick ring is preserved.

    Raises:
        BadFileError: ``mask`` consists of thin strokes, and one is an open contour. ``path`` is the file to name.
    """
    max_stroke_radius = max(_MIN_STROKE_RADIUS, _STROKE_RADIUS_FRACTION * max(mask.shape))
    x, y, width, height = cv2.boundingRect(mask.astype(np.uint8))
    if not width:
        return mask
    filled = mask.copy()
    crop = filled[y : y + height, x : x + width]
    has_only_strokes = _compute_inradius(crop) <= max_stroke_radius
    _fill_closed_contours(crop, max_stroke_radius)
    if has_only_strokes:
        _fill_interrupted_contours(crop, max_stroke_radius, path)
    return filled


def _fill_closed_contours(mask: NDArray[np.bool_], max_stroke_radius: float) -> None:
    for slices, component in _find_components(mask):
        interior = binary_fill_holes(component) & ~component
        if interior.any():
            stroke_radius, interior_radius = _compute_inradius(component), _compute_inradius(interior)
            is_thin = _compute_mean_radius(component) <= max_stroke_radius + _RADIUS_TOLERANCE
            if is_thin or stroke_radius <= interior_radius / _MIN_INTERIOR_RATIO:
                mask[slices] |= interior


def _fill_interrupted_contours(mask: NDArray[np.bool_], max_stroke_radius: float, path: Path) -> None:
    """Fill, in place, contours that are dashed or have small gaps."""
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * _GAP_RADIUS + 1,) * 2)
    margin = _GAP_RADIUS + 1
    dilated = cv2.dilate(np.pad(mask, margin).astype(np.uint8), kernel)
    closed = cv2.erode(binary_fill_holes(dilated).astype(np.uint8), kernel) > 0
    if np.count_nonzero(binary_fill_holes(dilated)) > np.count_nonzero(dilated):
        mask |= closed[margin:-margin, margin:-margin]
    for _, component in _find_components(mask):
        hull = np.zeros(component.shape, np.uint8)
        cv2.fillConvexPoly(hull, cv2.convexHull(np.argwhere(component)[:, ::-1].astype(np.int32)), 1)
        if _compute_inradius(component) <= max_stroke_radius < _compute_inradius(hull > 0) / 2:
            raise BadFileError(path, "has a contour that is not closed: close it, or save the filled mask")


def _find_components(mask: NDArray[np.bool_]) -> list[tuple[tuple[slice, ...], NDArray[np.bool_]]]:
    """Return the bounding slices and the cropped mask of each 8-connected component."""
    labels = cv2.connectedComponents(mask.astype(np.uint8))[1]
    return [(slices, labels[slices] == label) for label, slices in enumerate(find_objects(labels), 1)]


def _compute_inradius(mask: NDArray[np.bool_]) -> float:
    """Return the largest distance from a pixel of ``mask`` to the background."""
    return float(cv2.distanceTransform(np.pad(mask, 1).astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE).max())


def _compute_mean_radius(mask: NDArray[np.bool_]) -> float:
    """Return half of a stroke's mean width. Unlike the inradius, it is insensitive to spots where a stroke overlaps."""
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    return np.count_nonzero(mask) / sum(cv2.arcLength(contour, True) for contour in contours)
