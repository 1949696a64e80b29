"""Rendering of findings on the tissue of a frame."""

import math
from collections.abc import Iterable
from functools import reduce

import cv2
import numpy as np
from numpy.typing import NDArray

from ..findings.lesions import FrameFindings, Lesion
from ..scans.grayscale import GrayscaleImage, Mask
from ..scans.regions import Box
from ..scans.scan import Scan
from .style import RISK_COLORS, Color, format_lesion_label

_TRUTH_COLOR = (0, 190, 255)
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def compute_display_box(scan: Scan, lesions: Iterable[Lesion]) -> Box:
    """Return the crop for an image of ``scan``: its ``display_box``, extended to contain ``lesions``."""
    return reduce(Box.union, (lesion.box for lesion in lesions), scan.display_box)


def crop_to_tissue(pixels: GrayscaleImage, scan: Scan, box: Box, lesions: Iterable[Lesion]) -> GrayscaleImage:
    """Return ``pixels`` within ``box``, black outside ``scan.display_mask``, where scanners burn in patient data.

    The tissue of ``lesions`` is not hidden, unless most of a lesion is: that may be a false positive on a banner.
    """
    default_mask, within_lesion_mask = scan.display_masks
    is_visible = default_mask.copy()
    for lesion in lesions:
        if 2 * lesion.count_overlap(default_mask) > lesion.pixel_count:
            slices = lesion.box.slices
            is_visible[slices] |= within_lesion_mask[slices] & (True if lesion.mask is None else lesion.mask)
    return pixels[box.slices] * is_visible[box.slices]


def draw_overlay(findings: FrameFindings, truth: Mask | None = None, *, scan: Scan) -> NDArray[np.uint8]:
    """Return an RGB image of the tissue with the labeled contour of each lesion, and the image's rating as a caption.

    Args:
        truth: a reference mask of the frame's shape, drawn in blue.
        scan: the frame's source.
    """
    box = compute_display_box(scan, findings.lesions)
    canvas = np.dstack([crop_to_tissue(findings.pixels, scan, box, findings.lesions)] * 3)
    thickness = max(round(math.sqrt(box.area) / 270), 1)
    # All text is drawn before the contours, so that its background covers none of them.
    assessment = findings.assessment
    if caption := ("not breast, not rated" if assessment.is_breast is False else assessment.risk_category):
        _draw_text(canvas, f"image: {caption}", (0, len(canvas)), RISK_COLORS[assessment.risk_category])
    for lesion in findings.lesions:
        position = lesion.box.x0 - box.x0, lesion.box.y0 - box.y0 - thickness
        _draw_text(canvas, format_lesion_label(lesion), position, RISK_COLORS[lesion.risk_category])
    if truth is not None:
        _draw_contours(canvas, truth, (-box.x0, -box.y0), _TRUTH_COLOR, thickness)
    for lesion in findings.lesions:
        x0, y0, x1, y1 = lesion.box.translate(-box.x0, -box.y0)
        mask = np.ones((y1 - y0, x1 - x0), bool) if lesion.mask is None else lesion.mask
        _draw_contours(canvas, mask, (x0, y0), RISK_COLORS[lesion.risk_category], thickness)
    return canvas


def _draw_contours(
    canvas: NDArray[np.uint8], mask: Mask, offset: tuple[int, int], color: Color, thickness: int
) -> None:
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=offset)
    cv2.drawContours(canvas, contours, -1, color, thickness)


def _draw_text(canvas: NDArray[np.uint8], text: str, bottom_left: tuple[int, int], color: Color) -> None:
    """Draw ``text`` on a black rectangle whose corner is ``bottom_left``, shifted to lie within ``canvas``."""
    if not text:
        return
    row_count, column_count = canvas.shape[:2]
    scale = max(min(row_count, column_count) / 850, 0.35)
    (text_width, text_height), descent = cv2.getTextSize(text, _FONT, scale, 1)
    width, height = text_width + 4, text_height + descent + 2
    x0, y0 = max(min(bottom_left[0], column_count - width), 0), max(bottom_left[1] - height, 0)
    canvas[y0 : y0 + height, x0 : x0 + width] = 0
    cv2.putText(canvas, text, (x0 + 2, y0 + 1 + text_height), _FONT, scale, color, 1, cv2.LINE_AA)
