"""The pixels of a frame that an output may show. Scanners burn patient identifiers in around the tissue.

A tissue region is a rectangle, so it can contain text: beside a sector, or anywhere if no tissue was detected.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from .grayscale import GrayscaleImage
from .regions import Box
from .texture import BinaryImage, TextureMasks, dilate_mask

_MIN_TEXT_PIXELS = 12
_BANNER_THICKNESS_RATIO = 3  # times TextureMasks.thickness
_MIN_HULL_FRACTION = 0.15  # of a region: a smaller hull is unlikely to contain all of its tissue
_MIN_BACKGROUND_FRACTION = 0.8  # of the pixels outside the tissue, to hide all of them
_BOUNDARY_MARGIN = 5  # pixels: the boundary of the tissue resembles a stroke


class DisplayMasks(NamedTuple):
    """The pixels that an output may show.

    Attributes:
        default: the tissue regions, without the text outside the tissue and the lines of text near the frame's edges.
        within_lesion: also the text on the tissue, which calipers resemble, and background that is far from any text.
    """

    default: BinaryImage
    within_lesion: BinaryImage


def compute_display_masks(image: GrayscaleImage, boxes: Sequence[Box]) -> DisplayMasks:
    """Return the display masks of ``image``, whose tissue regions are ``boxes``."""
    masks = TextureMasks(image)
    tissue = masks.speckle if masks.has_speckle and not masks.has_noisy_background else masks.foreground
    # Compression artifacts around text resemble speckle, and join a banner to the tissue that it touches.
    tissue = masks.remove_thin_areas(tissue & ~masks.text_lines)
    is_near_text = dilate_mask(masks.text, 2 * masks.thickness + 1)
    region_mask, lesion_mask = np.zeros((2, *image.shape), bool)
    for box in boxes:
        hull = _compute_convex_hull(tissue[box.slices])
        region_mask[box.slices] |= _compute_region_mask(masks, hull, box)
        lesion_mask[box.slices] |= hull | ~is_near_text[box.slices]
    # The hull still covers a banner if the noise or artifacts on both sides of its text are classified as tissue.
    margin = _BANNER_THICKNESS_RATIO * masks.thickness
    peripheral_text = masks.text_lines.copy()
    peripheral_text[margin:-margin, margin:-margin] = False
    default_mask = region_mask & ~peripheral_text
    return DisplayMasks(default_mask, default_mask | lesion_mask)


def _compute_region_mask(masks: TextureMasks, hull: BinaryImage, box: Box) -> BinaryImage:
    """Hide nothing if there is no text outside ``hull``; all of the outside if that is background; else the text."""
    is_outside = ~dilate_mask(hull, _BOUNDARY_MARGIN)
    text = masks.text[box.slices] & is_outside
    if np.count_nonzero(text) < _MIN_TEXT_PIXELS:
        return np.ones_like(hull)
    is_background = (
        not masks.has_noisy_background and masks.flat[box.slices][is_outside].mean() > _MIN_BACKGROUND_FRACTION
    )
    if is_background and hull.mean() > _MIN_HULL_FRACTION:
        return hull
    return hull | ~dilate_mask(text, 2 * masks.thickness + 1)


def _compute_convex_hull(mask: BinaryImage) -> BinaryImage:
    hull = np.zeros(mask.shape, np.uint8)
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if contours:
        cv2.fillConvexPoly(hull, cv2.convexHull(np.concatenate(contours)), 1)
    return hull > 0
