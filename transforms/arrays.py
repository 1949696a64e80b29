"""Array operations that import neither PyTorch nor MONAI. The transforms of the same purpose wrap them."""

import math
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

type Maps = NDArray[np.float32]

RESIZE_MODES = ("bicubic", "bilinear", "nearest")

SCALES = (0.9, 0.8, 0.7, 0.6, 0.5)
"""The zero-pad scales of Hoang et al. 2023."""


def to_array(value: Any) -> Maps:
    """Convert an array, or a tensor on any device, to a float32 array. The result may share its memory."""
    return np.asarray(value if isinstance(value, np.ndarray) else value.detach().float().cpu(), np.float32)


def resize_array(maps: Maps, size: int | Sequence[int], mode: str = "bilinear") -> Maps:
    """Resize ``(C, H, W)`` to ``size``, which is ``(rows, columns)`` or the side of a square.

    The filter's support scales with the downsampling factor, and the output stays within the input's value range.
    """
    rows, columns = (size, size) if isinstance(size, int) else size
    if mode.startswith("nearest"):
        return maps[:, _compute_nearest_indices(maps.shape[1], rows)][
            ..., _compute_nearest_indices(maps.shape[2], columns)
        ]
    resized = np.empty((len(maps), rows, columns), np.float32)
    for source, target in zip(maps, resized, strict=True):
        if mode == "bilinear" and rows >= source.shape[0] and columns >= source.shape[1]:
            cv2.resize(source, (columns, rows), target)  # the same values as Pillow's, several times faster
        else:
            target[:] = np.asarray(Image.fromarray(source).resize((columns, rows), Image.Resampling[mode.upper()]))
    return resized.clip(maps.min(), maps.max(), out=resized) if mode == "bicubic" else resized


def binarize_mask(mask: Maps) -> Maps:
    """Round a resized mask to 0 and 1. A pixel that is half covered is 1, whichever way its float32 sum was rounded."""
    return (mask > 0.5 - 1e-4).astype(np.float32)


def _compute_nearest_indices(source_length: int, target_length: int) -> NDArray[np.intp]:
    return (2 * np.arange(target_length) + 1) * source_length // (2 * target_length)


def compute_scaled_window(size: Sequence[int], scale: float) -> tuple[slice, ...]:
    if not 0 < scale <= 1:
        raise ValueError(f"scale must be above 0 and at most 1, got {scale}")
    scaled_size = [max(round(side * scale), 1) for side in size]
    return tuple(
        slice((side - scaled_side) // 2, (side + scaled_side) // 2)
        for side, scaled_side in zip(size, scaled_size, strict=True)
    )


def downscale_and_pad(maps: Maps, scale: float, mode: str = "bilinear") -> Maps:
    """Downscale ``(C, H, W)`` by ``scale`` about its center, and zero-pad it to ``(H, W)``."""
    rows, columns = compute_scaled_window(maps.shape[1:], scale)
    padded = np.zeros_like(maps)
    padded[:, rows, columns] = resize_array(maps, (rows.stop - rows.start, columns.stop - columns.start), mode)
    return padded


def crop_and_upscale(maps: Maps, scale: float, mode: str = "bilinear") -> Maps:
    """Invert :func:`downscale_and_pad`."""
    return resize_array(maps[:, *compute_scaled_window(maps.shape[1:], scale)], maps.shape[1:], mode)


def equalize_contrast(image: Maps, *, clip_limit: float, tiles: int, white: float) -> Maps:
    """Apply :class:`CLAHE` to ``(C, H, W)``."""
    levels = (image * (255 / white)).round()
    if levels.min() < 0 or levels.max() > 255:
        raise ValueError(f"values range from {image.min():g} to {image.max():g}, outside 0 to white={white:g}")
    equalizer = cv2.createCLAHE(clip_limit, (tiles, tiles))
    equalized = np.stack([equalizer.apply(channel) for channel in levels.astype(np.uint8)])
    return equalized.astype(np.float32) * np.float32(white / 255)


def diffuse_image(image: Any, *, iterations: int, threshold: float, strength: float, library: Any = np) -> Any:
    """Apply :class:`AnisotropicDiffusion` to an array, or to a tensor if ``library`` is ``torch``."""
    unit = threshold * math.sqrt(math.log(2))  # in this unit the conductance is 2 ** -(d * d)
    image = image / unit
    # The flux between two neighbors is antisymmetric, so it is computed once per pair.
    pairs = [(image[..., :-1, :], image[..., 1:, :]), (image[..., :-1], image[..., 1:])]
    for _ in range(iterations):
        for first, second, difference in [(first, second, second - first) for first, second in pairs]:
            flux = math.log2(strength / 4) - difference * difference
            library.exp2(library.clip(flux, min=-43, out=flux), out=flux)  # the limit avoids slow subnormal numbers
            flux *= difference
            first += flux
            second -= flux
    return image * unit
