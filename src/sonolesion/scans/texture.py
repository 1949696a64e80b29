"""Pixel masks that separate tissue from the scanner's user interface.

Speckle varies between adjacent pixels in both directions over a large area. Background and banners are flat, a gray
scale bar varies in one direction only, and text and scale marks are thin strokes on a flat background.
"""

from functools import cached_property
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from .grayscale import GrayscaleImage

BinaryImage = NDArray[np.bool_]

TEXT_CONTRAST = 96
"""Gray levels within 3x3 pixels that bright text reaches and speckle rarely does."""

COMPRESSION_NOISE = 2
"""Gray levels of noise that lossy compression leaves on a flat background."""

_CAPTURE_NOISE = 4  # gray levels on either side of a frame grabber's black level
_MIN_THICKNESS = 0.05  # of the image's longer side: tissue is thicker, two lines of text are not
_MIN_SPECKLE_FRACTION = 0.45  # of the pixels in a neighborhood
_MIN_STROKE_CONTRAST = 24  # gray levels between text and its local background
_MIN_FLAT_FRACTION = 0.4  # of the pixels around text
_MIN_EDGE_FRACTION = 0.2  # of the pixels in a line of text
_MIN_TEXT_FRACTION = 0.02  # of a panel's pixels
_MIN_BACKGROUND_FRACTION = 0.8  # of a text block's or a blank banner's pixels
_MAX_PANEL_FRACTION = 0.25  # of the image's pixels
_MIN_BAR_ASPECT_RATIO = 3
_MIN_STEP = 8  # gray levels between a banner and adjacent tissue
_MIN_MEDIAN_SIZE, _MAX_MEDIAN_SIZE = 9, 127
_STROKE_FILTERS = (cv2.MORPH_TOPHAT, cv2.MORPH_BLACKHAT)  # for bright and for dark strokes
_MAX_BLACK_LEVEL = 48
_MAX_DARK_BACKGROUND, _MIN_LIGHT_BACKGROUND = 80, 240
_MIN_SPECKLE_COVERAGE = 0.15  # of the image's pixels: less speckle may be only compression artifacts


def compute_local_range(image: GrayscaleImage, rows: int, columns: int) -> NDArray[np.uint8]:
    """Return the maximum minus the minimum in a window of ``rows`` by ``columns`` around each pixel."""
    return np.asarray(cv2.morphologyEx(image, cv2.MORPH_GRADIENT, np.ones((rows, columns), np.uint8)), np.uint8)


def dilate_mask(mask: BinaryImage, size: int) -> BinaryImage:
    """Dilate ``mask`` with a square of ``size`` pixels."""
    # Unlike cv2.dilate, the cost of a box filter does not grow with its size.
    return cv2.boxFilter(mask.view(np.uint8), cv2.CV_32S, (size, size), normalize=False) > 0


class TextureMasks:
    """The lazily computed masks of one image.

    Attributes:
        image: the input, with frame grabber noise on its background set to 0.
        thickness: the minimum extent of tissue, an odd number of pixels.
    """

    def __init__(self, image: GrayscaleImage) -> None:
        self._source = image
        self.image = _remove_capture_noise(image)
        self.thickness = int(max(image.shape) * _MIN_THICKNESS) | 1
        self._median_size = min(max(self.thickness, _MIN_MEDIAN_SIZE), _MAX_MEDIAN_SIZE)

    @cached_property
    def flat(self) -> BinaryImage:
        """The pixels that equal their local background, up to noise."""
        return self._residual <= _CAPTURE_NOISE

    @cached_property
    def text(self) -> BinaryImage:
        """Thin strokes on a flat background: text, scale marks and icons."""
        has_flat_background = _is_dense(self.flat, self.thickness, self.thickness, _MIN_FLAT_FRACTION)
        # Compression artifacts fill the gaps in dense text, but it remains much brighter than its dark background.
        has_flat_background |= (self._residual >= TEXT_CONTRAST) & (self._median <= _MAX_BLACK_LEVEL)
        kernel = np.ones((self._median_size, self._median_size), np.uint8)
        is_thin = np.logical_or.reduce(  # excludes the corners of large areas, which the median filter rounds
            [cv2.morphologyEx(self._source, operation, kernel) >= _MIN_STROKE_CONTRAST for operation in _STROKE_FILTERS]
        )
        return (self._residual >= _MIN_STROKE_CONTRAST) & has_flat_background & is_thin

    @cached_property
    def text_lines(self) -> BinaryImage:
        """The surroundings of dense text."""
        is_dense = _is_dense(self._lateral_edges, self.thickness // 2 | 1, 2 * self.thickness + 1, _MIN_EDGE_FRACTION)
        return dilate_mask(is_dense & self.text, self.thickness)

    @cached_property
    def speckle(self) -> BinaryImage:
        """The thick areas of speckle that are not panels."""
        size = 2 * (max(self.image.shape) // 400) + 3
        has_variation = (compute_local_range(self.image, 1, size) > 0) & (compute_local_range(self.image, size, 1) > 0)
        has_variation &= (self.image > COMPRESSION_NOISE) & (compute_local_range(self.image, 3, 3) < TEXT_CONTRAST)
        window_size = self.thickness // 2 | 1
        speckle = self.remove_thin_areas(_is_dense(has_variation, window_size, window_size, _MIN_SPECKLE_FRACTION))
        return self._remove_panels(speckle)

    @cached_property
    def has_speckle(self) -> bool:
        """Whether ``speckle`` represents the tissue, rather than a small part of a smooth ``foreground``."""
        coverage = self.speckle.mean()
        return bool(coverage > 0 and (coverage > _MIN_SPECKLE_COVERAGE or 2 * coverage > self.foreground.mean()))

    @cached_property
    def has_noisy_background(self) -> bool:
        """Whether two borders or more are background whose noise is indistinguishable from speckle."""
        borders = zip(_get_borders(self.speckle), _get_borders(self._median), strict=True)
        noise_fractions = [np.mean(is_speckle & self._is_background(levels)) for is_speckle, levels in borders]
        return bool(np.count_nonzero(np.greater(noise_fractions, 0.5)) >= 2)

    @cached_property
    def foreground(self) -> BinaryImage:
        """The thick areas that differ from the background and are not panels. They need not have speckle."""
        foreground = ~self._is_background(self._median) & (self._median > _CAPTURE_NOISE)
        is_step = compute_local_range(self._median, 3, 3) >= _MIN_STEP
        return dilate_mask(self._remove_panels(self.remove_thin_areas(foreground & ~is_step)), 3) & foreground

    def remove_thin_areas(self, mask: BinaryImage) -> BinaryImage:
        """Return the parts of ``mask`` that are at least ``thickness`` high and wide."""
        return dilate_mask(~dilate_mask(~mask, self.thickness), self.thickness)

    @cached_property
    def _lateral_edges(self) -> BinaryImage:
        """Letters have high contrast along a row, whereas the beam width blurs tissue in that direction."""
        return compute_local_range(self._source, 1, 3) >= 2 * _MIN_STROKE_CONTRAST

    @cached_property
    def _median(self) -> GrayscaleImage:
        return np.asarray(cv2.medianBlur(self._source, self._median_size), np.uint8)

    @cached_property
    def _residual(self) -> NDArray[np.uint8]:
        return np.asarray(cv2.absdiff(self._source, self._median), np.uint8)

    @cached_property
    def _background_level(self) -> int:
        """The most frequent level on the border, if it is dark or nearly white, and otherwise 0."""
        level = int(np.bincount(np.concatenate(_get_borders(self._median))).argmax())
        return level if level <= _MAX_DARK_BACKGROUND or level >= _MIN_LIGHT_BACKGROUND else 0

    def _is_background(self, levels: GrayscaleImage) -> BinaryImage:
        return np.abs(levels.astype(np.int16) - self._background_level) <= _CAPTURE_NOISE

    def _remove_panels(self, mask: BinaryImage) -> BinaryImage:
        """Remove the components that are banners or menus: flat bars that contain text, and blocks of text lines."""
        count, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
        _, top_rows, widths, heights, areas = stats.T
        is_candidate = areas < _MAX_PANEL_FRACTION * mask.size
        if not is_candidate[1:].any():
            return mask
        text_fractions, flat_fractions, edge_fractions, background_fractions = (
            np.bincount(labels[feature].astype(np.intp), minlength=count) / np.maximum(areas, 1)
            for feature in (self.text, self.flat, self._lateral_edges, self._is_background(self._median))
        )
        short_sides, long_sides = np.minimum(widths, heights), np.maximum(widths, heights)
        is_bar = (long_sides >= _MIN_BAR_ASPECT_RATIO * short_sides) & (short_sides < 4 * self.thickness)
        is_text_block = (edge_fractions > _MIN_EDGE_FRACTION) | (background_fractions > _MIN_BACKGROUND_FRACTION)
        is_panel = is_text_block | (is_bar & (flat_fractions > _MIN_FLAT_FRACTION))
        is_panel &= text_fractions > _MIN_TEXT_FRACTION
        is_panel |= is_bar & (top_rows == 0) & (flat_fractions > _MIN_BACKGROUND_FRACTION)  # a banner's blank part
        return mask & ~(is_candidate & is_panel)[labels]


def _is_dense(mask: BinaryImage, rows: int, columns: int, min_fraction: float) -> BinaryImage:
    return cv2.blur(mask * np.uint8(255), (columns, rows)) > 255 * min_fraction


def _get_borders(image: NDArray[Any]) -> list[NDArray[Any]]:
    return [image[0], image[-1], image[:, 0], image[:, -1]]


def _remove_capture_noise(image: GrayscaleImage) -> GrayscaleImage:
    """Set areas with only frame grabber noise to 0, if at least three borders show such noise."""
    borders = _get_borders(image)
    level = np.median(np.concatenate(borders))
    is_noisy = [
        np.mean(np.abs(border - level) <= _CAPTURE_NOISE) > 0.8 and np.mean(border != level) > 0.3 for border in borders
    ]
    if sum(is_noisy) < 3:
        return image
    is_flat = (compute_local_range(image, 3, 3) <= 2 * _CAPTURE_NOISE).view(np.uint8)
    return image * (cv2.medianBlur(is_flat, 5) == 0)
