"""Color space detection. Archives that transcode images often leave the previous color space in the header.

Ultrasound is mostly gray. A gray pixel has three equal samples in RGB, and both chroma samples at 128 in YCbCr.
"""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from .grayscale import GrayscaleImage, convert_to_luma

_NEUTRAL_CHROMA = 128
_TOLERANCE = 3  # gray levels of compression noise
_MIN_GRAY_FRACTION = 0.2  # of the pixels, to override the declared color space
_MIN_EVIDENCE_RATIO = 10
_SAMPLES_PER_AXIS = 64


def convert_to_grayscale(samples: NDArray[np.uint8], *, declared_ybr: bool = False) -> GrayscaleImage:
    """Return the luma of ``(rows, columns, channels)`` samples with one or three channels."""
    if samples.shape[-1] == 1 or detect_ybr(samples, declared_ybr=declared_ybr):
        return np.array(samples[..., 0], order="C")
    return convert_to_luma(samples)


def convert_ybr_to_rgb(ybr: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Convert full-range YCbCr to RGB."""
    return np.asarray(cv2.cvtColor(np.ascontiguousarray(ybr[..., [0, 2, 1]]), cv2.COLOR_YCrCb2RGB), np.uint8)


def subsample_image(image: NDArray[Any]) -> NDArray[Any]:
    """Return a view of ``image`` on a grid that is dense enough for color statistics."""
    return image[:: max(len(image) // _SAMPLES_PER_AXIS, 1), :: max(image.shape[1] // _SAMPLES_PER_AXIS, 1)]


def classify_gray_pixels(samples: NDArray[np.uint8]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return which pixels of ``(..., 3)`` samples are gray if read as RGB, and which if read as YCbCr."""
    first, second, third = np.moveaxis(samples.astype(np.int16), -1, 0)
    is_rgb_gray = np.maximum(abs(first - second), abs(third - second)) <= _TOLERANCE
    is_ybr_gray = np.maximum(abs(second - _NEUTRAL_CHROMA), abs(third - _NEUTRAL_CHROMA)) <= _TOLERANCE
    return is_rgb_gray, is_ybr_gray


def detect_ybr(samples: NDArray[np.uint8], *, declared_ybr: bool) -> bool:
    """Return whether ``(rows, columns, 3)`` samples are YCbCr: ``declared_ybr``, unless the samples contradict it."""
    is_rgb_gray, is_ybr_gray = classify_gray_pixels(subsample_image(samples))
    rgb_evidence, ybr_evidence = np.mean(is_rgb_gray & ~is_ybr_gray), np.mean(is_ybr_gray & ~is_rgb_gray)
    declared_evidence, alternative_evidence = (
        (ybr_evidence, rgb_evidence) if declared_ybr else (rgb_evidence, ybr_evidence)
    )
    return declared_ybr != bool(alternative_evidence > max(_MIN_GRAY_FRACTION, _MIN_EVIDENCE_RATIO * declared_evidence))
