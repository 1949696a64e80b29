"""Split the stored pixel values of a mask into one segment per label."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import distance_transform_edt

from ..errors import BadFileError
from .mask_labels import Segment

_MAX_LABEL_INDEX = 32  # integers up to this value are label indices, never the intensities of a soft edge
_MAX_COLOR_COUNT = 16
_MIN_LABEL_AREA = 16  # pixels of uniform color that establish a label in a soft mask
_MIN_SOFT_EDGE_AREA = 4  # fewer intermediate pixels than this are faintly painted parts of the lesion
_MAX_GRAY_FRACTION = 0.05

# Fractions of the peak intensity.
_NOISE_LEVEL = 1 / 8
_UNIFORM_RANGE = 1 / 16
_COLOR_TOLERANCE = 0.3
_ROUNDING = 0.01  # as between 254 and 255


def get_page_values(page: Image.Image) -> NDArray[Any]:
    """Return the label values of a raster page as ``(rows, columns, channels)``, with alpha premultiplied."""
    if len(page.getbands()) == 1 and page.mode != "P":
        return np.atleast_3d(np.asarray(page))
    rgba = np.asarray(page.convert("RGBA"))
    color = premultiply_alpha(rgba)
    if page.mode == "P" and color.shape[-1] == 3:
        indices, is_painted = np.asarray(page), _compute_intensity(color) > 0
        is_label_map = np.array_equal(is_painted, indices > 0) and indices.max() <= _MAX_COLOR_COUNT
        is_label_map &= np.unique(rgba[is_painted, 3]).size == 1  # otherwise the indices are the levels of a soft edge
        if is_painted.all() or not is_painted.any() or (is_label_map and not _is_gray(color)):
            return np.atleast_3d(indices)
    return color


def premultiply_alpha(samples: NDArray[Any]) -> NDArray[Any]:
    """Return the colors of RGB or RGBA ``samples`` on a black background, or the alpha channel if they are black."""
    color, alpha = samples[..., :3], samples[..., 3:]
    if alpha.size and (alpha.min() < alpha.max() or (not alpha.any() and color.min() == color.max())):
        color = color * (alpha / np.float32(max(alpha.max(), 1)))
        return color if color.any() else alpha
    return color


def split_into_segments(values: NDArray[Any], path: Path) -> list[Segment]:
    """Return a segment for each label in ``values``, which is ``(rows, columns, channels)`` with background 0.

    Edges that are soft from anti-aliasing, resizing or JPEG compression are cut at half of the label's intensity.

    Raises:
        BadFileError: ``values`` is an image, not a mask. ``path`` is the file to name.
    """
    values = values[..., :1] if _is_gray(values) else values
    intensity = _compute_intensity(values)
    foreground = intensity > 0
    if not foreground.any():
        return []
    is_probability = values.dtype.kind == "f" and values.shape[-1] == 1 and intensity.max() <= 1
    values = np.where(foreground[..., None], values, 0).astype(np.float32)
    if segments := _split_exact_labels(values, foreground):
        return segments
    if is_probability and intensity.max() <= 0.5:
        return []
    segments = _split_soft_labels(values, path)  # also validates a probability map
    return [Segment(intensity > 0.5, "1", tolerance=_COLOR_TOLERANCE)] if is_probability else segments


def _split_exact_labels(values: NDArray[np.float32], foreground: NDArray[np.bool_]) -> list[Segment]:
    """Return a segment per distinct value, or nothing if some values are the intermediate levels of a soft edge."""
    peak = float(values.max())
    is_index_map = peak <= _MAX_LABEL_INDEX and np.array_equal(values, values.round())
    unassigned = foreground.copy()
    segments: list[Segment] = []
    colors: list[NDArray[np.float32]] = []
    while unassigned.any():
        if len(segments) == (_MAX_LABEL_INDEX if is_index_map else _MAX_COLOR_COUNT):
            return []
        color = values[np.unravel_index(unassigned.argmax(), unassigned.shape)]
        mask = np.logical_and.reduce([values[..., channel] == level for channel, level in enumerate(color)])
        if not (is_index_map or color.max() == peak or _erode_mask(mask).any()):
            return []
        is_rounded = (np.abs(color - other).max() <= peak * _ROUNDING for other in colors)
        if not is_index_map and float(color.max()) > peak / 2 and any(is_rounded):
            return []
        colors.append(color)
        segments.append(Segment(mask, _format_color(color)))
        unassigned &= ~mask
    return sorted(segments, key=lambda segment: (len(segment.label), segment.label))


def _split_soft_labels(values: NDArray[np.float32], path: Path) -> list[Segment]:
    """Estimate the label colors from uniform areas, and assign each pixel to one of them or to the background."""
    intensity = _compute_intensity(values)
    peak = float(intensity.max())
    local_range = np.atleast_3d(cv2.morphologyEx(values, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8)))
    is_signal, is_bright = intensity > peak * _NOISE_LEVEL, intensity >= peak * 3 / 4
    is_uniform = is_signal & (_compute_intensity(local_range) <= peak * _UNIFORM_RANGE)
    gray_count = int(np.count_nonzero(is_signal & ~is_bright & ~is_uniform))
    if gray_count > 2 * np.count_nonzero(is_bright | is_uniform) and gray_count > _MAX_GRAY_FRACTION * intensity.size:
        raise BadFileError(path, "looks like an image, not a mask: most of its non-zero pixels are shades of gray")
    tolerance = peak * _COLOR_TOLERANCE
    colors = _cluster_colors(values[is_uniform], tolerance)
    if not colors or np.max(colors) < peak - tolerance:  # the brightest label is small or thin
        colors.append(values[np.unravel_index(intensity.argmax(), intensity.shape)])
    if len(colors) == 1:
        has_soft_edge = np.count_nonzero(is_signal & ~is_bright) >= _MIN_SOFT_EDGE_AREA
        mask = _threshold_soft_edge(intensity / float(colors[0].max())) if has_soft_edge else is_signal
        return [Segment(mask, _format_color(colors[0]), tolerance=tolerance)]
    palette = [np.zeros_like(colors[0]), *colors]
    labels = np.argmin([np.square(values - color).sum(axis=-1) for color in palette], axis=0)
    # The soft edge of one label passes through the colors of others, so edge pixels copy the nearest interior pixel.
    is_interior = np.logical_or.reduce([_erode_mask(labels == index) for index in range(len(palette))])
    labels = labels[tuple(distance_transform_edt(~is_interior, return_distances=False, return_indices=True))]
    return [
        Segment(labels == index, _format_color(color), tolerance=tolerance / 2) for index, color in enumerate(colors, 1)
    ]


def _threshold_soft_edge(coverage: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Return where ``coverage`` exceeds 0.5. Blur shrinks a convex shape, so a wide edge is sharpened first."""
    mask = coverage > 0.5
    # The levels from 0.3 to 0.7 of a Gaussian edge span one standard deviation.
    is_edge = np.abs(coverage - 0.5) < 0.2
    sigma = int(is_edge.sum()) / max(int((mask & ~_erode_mask(mask)).sum()), 1)
    if sigma < 1:
        return mask
    return np.where(is_edge, 2 * coverage - cv2.GaussianBlur(coverage, (0, 0), sigma) > 0.5, mask)


def _cluster_colors(pixels: NDArray[np.float32], tolerance: float) -> list[NDArray[np.float32]]:
    """Greedily cluster ``(count, channels)`` ``pixels``, brightest first, and return the large clusters' medians."""
    colors = []
    while len(pixels) >= _MIN_LABEL_AREA:
        is_member = np.abs(pixels - pixels[pixels.sum(axis=1).argmax()]).max(axis=1) <= tolerance
        if np.count_nonzero(is_member) >= _MIN_LABEL_AREA:
            colors.append(np.median(pixels[is_member], axis=0))
        pixels = pixels[~is_member]
    return colors


def _compute_intensity(values: NDArray[Any]) -> NDArray[Any]:
    """Return the largest channel. Luma would round a value of 1 to 0, and make blue nearly black."""
    return np.maximum.reduce([values[..., channel] for channel in range(values.shape[-1])])


def _is_gray(values: NDArray[Any]) -> bool:
    return all(np.array_equal(values[..., 0], values[..., channel]) for channel in range(1, values.shape[-1]))


def _erode_mask(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    return cv2.erode(mask.astype(np.uint8), np.ones((3, 3), np.uint8)) > 0


def _format_color(color: NDArray[np.float32]) -> str:
    if len(color) == 3:
        levels = color / 257 if color.max() > 255 else color  # 16 bits per channel
        return "#" + levels.round().clip(0, 255).astype(np.uint8).tobytes().hex()
    return f"{color[0]:.0f}" if color[0] >= 1 else f"{color[0]:.2g}"
