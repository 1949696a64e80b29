"""A lesion and its surroundings, resampled so that features depend on neither resolution nor display orientation."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from ...scans.grayscale import GrayscaleImage
from ...scans.regions import Box, Region
from ..lesions import Lesion

type FloatImage = NDArray[np.float32]

LESION_SIDE = 64
"""The geometric mean of the sides of the lesion's box, in patch pixels."""

_MARGIN, _POSTERIOR_MARGIN = 32, 64  # patch pixels around the box, and behind it


@dataclass(frozen=True)
class Patch:
    """Arrays with square pixels and the skin toward row 0. They end where the tissue region does.

    Attributes:
        image: gray levels from 0 to 1.
        soft_mask: the lesion's mask, blurred to remove the steps of the source's pixel grid.
        mask: ``soft_mask`` at half its maximum, as 0 and 1.
    """

    image: FloatImage
    soft_mask: FloatImage
    mask: NDArray[np.uint8]


def extract_patch(lesion: Lesion, pixels: GrayscaleImage, region: Region) -> Patch:
    """Return the patch of ``lesion``, which must have a mask, from the frame ``pixels``."""
    lesion_mask = lesion.mask
    assert lesion_mask is not None
    box, pixel_size = lesion.box, np.array(lesion.pixel_size)
    scale_x, scale_y = LESION_SIDE * pixel_size / math.sqrt(box.area * pixel_size.prod())
    top, bottom = (_POSTERIOR_MARGIN, _MARGIN) if region.skin_at_bottom else (_MARGIN, _POSTERIOR_MARGIN)
    left = round(_MARGIN / scale_x)
    window = Box(box.x0 - left, box.y0 - round(top / scale_y), box.x1 + left, box.y1 + round(bottom / scale_y))
    window = window.intersection(region.box.union(box))
    mask = np.zeros((window.height, window.width), np.uint8)
    mask[box.translate(-window.x0, -window.y0).slices] = lesion_mask
    size = max(round(window.width * scale_x), 1), max(round(window.height * scale_y), 1)
    interpolation = cv2.INTER_AREA if max(scale_x, scale_y) < 1 else cv2.INTER_LINEAR

    def resample_window(array: NDArray[np.uint8]) -> FloatImage:
        upright = array[::-1] if region.skin_at_bottom else array
        return np.asarray(cv2.resize(upright.astype(np.float32), size, interpolation=interpolation), np.float32)

    soft_mask = blur_image(resample_window(mask), 1)
    image = resample_window(pixels[window.slices])
    image /= 255
    return Patch(image, soft_mask, (soft_mask > soft_mask.max() / 2).astype(np.uint8))


def blur_image(image: FloatImage, sigma: float) -> FloatImage:
    return np.asarray(cv2.GaussianBlur(image, (0, 0), sigma), np.float32)
