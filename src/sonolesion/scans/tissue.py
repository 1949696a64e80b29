"""Detection of the tissue regions in a scanner's screen, from the pixels."""

from functools import reduce

import cv2
import numpy as np

from .grayscale import GrayscaleImage
from .regions import Box
from .texture import COMPRESSION_NOISE, TEXT_CONTRAST, BinaryImage, TextureMasks, compute_local_range

_MIN_AREA_RATIO = 0.4  # of the largest region: admits the second half of a split screen, but not a thumbnail
_MIN_ECHO_FRACTION = 0.04  # of a row or column: under an acoustic shadow, only the skin has echoes
_MIN_SCREEN_SIZE = 160  # pixels: a smaller image is not cropped
_MIN_TRIMMED_FRACTION = 0.15  # of a header's region


def find_tissue(image: GrayscaleImage) -> list[Box]:
    """Return the tissue boxes from left to right, or the entire image if it is all tissue or none is detected."""
    return _detect_boxes(image, keep_small_areas=False)


def trim_to_tissue(image: GrayscaleImage, region: Box) -> Box:
    """Shrink a header's ``region``, which often includes margins and text, to all the tissue in it.

    ``region`` is returned unchanged if almost none of it has echoes.
    """
    tissue_box = reduce(Box.union, _detect_boxes(image[region.slices], keep_small_areas=True))
    tissue_box = tissue_box.translate(region.x0, region.y0)
    return tissue_box if tissue_box.area >= _MIN_TRIMMED_FRACTION * region.area else region


def _detect_boxes(image: GrayscaleImage, *, keep_small_areas: bool) -> list[Box]:
    rows, columns = image.shape
    image_box = Box(0, 0, columns, rows)
    if max(rows, columns) < _MIN_SCREEN_SIZE or min(rows, columns) == 1:
        return [image_box]
    masks = TextureMasks(image)
    tissue = masks.speckle if masks.has_speckle else masks.foreground
    boxes = _merge_stacked_boxes(_find_component_boxes(tissue | masks.speckle if keep_small_areas else tissue))
    if not boxes:
        return [image_box]
    if masks.has_speckle:
        if not _has_flat_background(masks.image, boxes):
            return [image_box]
        boxes = _merge_stacked_boxes([_refine_box(masks.image, box) for box in boxes])
    return sorted(box for box in boxes if keep_small_areas or box.area >= _MIN_AREA_RATIO * boxes[0].area)


def _find_component_boxes(mask: BinaryImage) -> list[Box]:
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return [Box(x, y, x + width, y + height) for x, y, width, height in map(cv2.boundingRect, contours)]


def _merge_stacked_boxes(boxes: list[Box]) -> list[Box]:
    """Merge boxes that share most of their columns, as anechoic tissue splits them. Sorted by descending area."""
    merged_boxes: list[Box] = []
    for box in sorted(boxes, key=lambda box: -box.area):
        for index, merged_box in enumerate(merged_boxes):
            if 2 * box.intersection(merged_box).width > box.width:
                merged_boxes[index] = merged_box.union(box)
                break
        else:
            merged_boxes.append(box)
    return sorted(merged_boxes, key=lambda box: -box.area)


def _has_flat_background(image: GrayscaleImage, boxes: list[Box]) -> bool:
    """Return whether the area outside ``boxes`` is screen background, not the dark tissue of a cropped image."""
    is_outside = np.ones(image.shape, bool)
    for box in boxes:
        is_outside[box.slices] = False
    if not is_outside.any():
        return False
    return float(np.mean(compute_local_range(image, 3, 3)[is_outside] <= COMPRESSION_NOISE)) > 0.5


def _refine_box(image: GrayscaleImage, box: Box) -> Box:
    """Move each side of ``box`` to the boundary of the tissue, including dim tissue."""
    x0, y0, x1, y1 = box
    y0, y1 = _find_row_extent(image[:, x0:x1], y0, y1)
    x0, x1 = _find_row_extent(image[y0:y1].T, x0, x1)
    return Box(x0, y0, x1, y1)


def _find_row_extent(image: GrayscaleImage, start: int, stop: int) -> tuple[int, int]:
    """Return the range of consecutive rows with echoes that extends the rows from ``start`` to ``stop``."""
    differences = np.abs(np.diff(image.astype(np.int16), axis=1))
    is_echo = (differences > 0) & (differences < TEXT_CONTRAST // 2) & (image[:, 1:] > 1)
    has_echoes = np.mean(is_echo, axis=1) > _MIN_ECHO_FRACTION
    echo_rows = start + np.flatnonzero(has_echoes[start:stop])
    if not echo_rows.size:
        return start, stop
    empty_rows = np.flatnonzero(~has_echoes)
    previous_empty_row = int(empty_rows[empty_rows < echo_rows[0]].max(initial=-1))
    return previous_empty_row + 1, int(empty_rows[empty_rows > echo_rows[-1]].min(initial=len(image)))
