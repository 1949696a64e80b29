"""Lesions and their measurements."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import overload

import cv2
import numpy as np
from numpy.typing import NDArray

from ..scans.grayscale import GrayscaleImage, Mask
from ..scans.regions import Box, Region, Spacing
from .descriptors.lexicon import Descriptors
from .diameters import find_contour, measure_diameters
from .risk import Assessment, RiskCategory
from .schema import LesionJson

_POLYGON_TOLERANCE = 0.7  # pixels
_MAX_POLYGON_VERTICES = 8000  # DICOM's GraphicData has a 16-bit length, and a vertex takes 8 bytes


@dataclass(frozen=True)
class Lesion:
    """One finding in one frame. A value that is not known is None.

    Attributes:
        frame: the frame index.
        box: the bounding box, in source pixels.
        confidence: the score, from 0 to 1, that the finding is a lesion.
        malignancy: the score, from 0 to 1, that the lesion is malignant.
        mask: the lesion's mask, cropped to ``box``. None from a detector.
        spacing_mm: the pixel size of the tissue region that contains the lesion.
        tissue_top: the first row of that region.
        pixel_aspect: the pixel height divided by the pixel width. Used only if ``spacing_mm`` is None.
        id: the track id within the scan, from 1. It is constant across the frames of a cine.
        risk_category: the category of ``malignancy``. None from a model that has no category thresholds.
        bottom_skin_row: the row after the region's last one, if the image has the skin at the bottom.
        descriptors: the BI-RADS descriptors. In a cine, those of the lesion's largest frame.
    """

    frame: int
    box: Box
    confidence: float
    malignancy: float | None = None
    mask: Mask | None = field(default=None, repr=False, compare=False)
    spacing_mm: Spacing | None = None
    tissue_top: int = 0
    pixel_aspect: float = 1.0
    id: int = 0
    risk_category: RiskCategory | None = None
    bottom_skin_row: int | None = None
    descriptors: Descriptors = field(default_factory=Descriptors)

    @property
    def diagnosis(self) -> str | None:
        """The class with the higher score: ``benign`` or ``malignant``. It is not a risk category."""
        return None if self.malignancy is None else "malignant" if self.malignancy > 0.5 else "benign"

    @property
    def pixel_count(self) -> int:
        return self.box.area if self.mask is None else int(np.count_nonzero(self.mask))

    @property
    def area_mm2(self) -> float | None:
        if self.mask is None or self.spacing_mm is None:
            return None
        return self.pixel_count * self.spacing_mm[0] * self.spacing_mm[1]

    @cached_property
    def _diameters(self) -> tuple[float, float] | tuple[None, None]:
        longest, perpendicular = self._pixel_diameters
        if self.spacing_mm is None or longest is None or perpendicular is None:
            return None, None
        pixel_width, pixel_height = self.spacing_mm
        if pixel_width != pixel_height and (mask := self.mask) is not None:
            return measure_diameters(mask, self.spacing_mm)
        return longest * pixel_width, perpendicular * pixel_width

    @property
    def longest_diameter_mm(self) -> float | None:
        return self._diameters[0]

    @property
    def perpendicular_diameter_mm(self) -> float | None:
        return self._diameters[1]

    @cached_property
    def _pixel_diameters(self) -> tuple[float, float] | tuple[None, None]:
        return (None, None) if (mask := self.mask) is None else measure_diameters(mask, (1, 1))

    @property
    def longest_diameter_px(self) -> float | None:
        return self._pixel_diameters[0]

    @property
    def perpendicular_diameter_px(self) -> float | None:
        return self._pixel_diameters[1]

    @property
    def pixel_size(self) -> Spacing:
        """The ``(x, y)`` size of a pixel: ``spacing_mm``, or else relative to the pixel width."""
        return self.spacing_mm or (1, self.pixel_aspect)

    @property
    def depth_mm(self) -> float | None:
        """The distance from the skin edge of the tissue region to the nearest edge of the lesion."""
        if self.spacing_mm is None:
            return None
        if self.bottom_skin_row is not None:
            return (self.bottom_skin_row - self.box.y1) * self.spacing_mm[1]
        return (self.box.y0 - self.tissue_top) * self.spacing_mm[1]

    @property
    def taller_than_wide(self) -> bool:
        pixel_width, pixel_height = self.pixel_size
        return (self.box.y1 - self.box.y0) * pixel_height > (self.box.x1 - self.box.x0) * pixel_width

    @property
    def polygon(self) -> NDArray[np.float64]:
        """The ``(x, y)`` vertices of the outer contour, or of the box without a mask. Pixel centers are at 0.5."""
        x0, y0, x1, y1 = self.box
        if self.mask is not None and len(vertices := _simplify_contour(find_contour(self.mask))) >= 3:
            return vertices + np.array([x0 + 0.5, y0 + 0.5])
        return np.array([[x0, y0], [x1, y0], [x1, y1], [x0, y1]], float)

    def is_true_positive(self, truth: Mask) -> bool:
        """Return whether ``truth`` covers at least 25% of the lesion. Confidence is calibrated to this event."""
        return 4 * self.count_overlap(truth) >= self.pixel_count

    def count_overlap(self, mask: Mask) -> int:
        """Return the number of the lesion's pixels that are set in ``mask``, which has the frame's shape."""
        return int(np.count_nonzero(mask[self.box.slices] & (True if self.mask is None else self.mask)))

    def to_json(self) -> LesionJson:
        return LesionJson(
            id=self.id,
            frame=self.frame,
            box=list(self.box),
            confidence=round_significant(self.confidence),
            malignancy=round_significant(self.malignancy),
            risk_category=self.risk_category,
            longest_diameter_mm=round_significant(self.longest_diameter_mm),
            perpendicular_diameter_mm=round_significant(self.perpendicular_diameter_mm),
            area_mm2=round_significant(self.area_mm2),
            depth_mm=round_significant(self.depth_mm),
            taller_than_wide=self.taller_than_wide,
            longest_diameter_px=round_significant(self.longest_diameter_px),
            perpendicular_diameter_px=round_significant(self.perpendicular_diameter_px),
            area_px=None if self.mask is None else self.pixel_count,
            descriptors=self.descriptors.to_json(),
        )


@dataclass
class FrameFindings:
    """The result of a bundle's pipeline for one frame.

    Attributes:
        lesions: the reported lesions, by descending confidence.
        rejected: the candidates below the confidence threshold, for precision-recall curves.
        probability: the lesion probability of each pixel. None from a detector, and ``mask`` is then None too.
        assessment: the rating of the whole frame.
    """

    index: int
    pixels: GrayscaleImage
    regions: Sequence[Region]
    lesions: list[Lesion]
    rejected: list[Lesion] = field(default_factory=list)
    probability: NDArray[np.float32] | None = None
    assessment: Assessment = field(default_factory=Assessment)

    @cached_property
    def mask(self) -> Mask | None:
        return None if self.probability is None else rasterize_lesions(self.lesions, self.pixels.shape)


def find_components(mask: Mask) -> list[tuple[Box, Mask]]:
    """Return the bounding box and the cropped mask of each 8-connected component of ``mask``."""
    pixels = np.ascontiguousarray(mask).view(np.uint8)
    left, top, width, height = cv2.boundingRect(pixels)  # labeling only this box takes a fraction of the time
    if not width:
        return []
    _, labels, stats, _ = cv2.connectedComponentsWithStats(pixels[top : top + height, left : left + width])
    boxes = [Box(x, y, x + columns, y + rows) for x, y, columns, rows, _ in stats[1:].tolist()]
    return [(box.translate(left, top), labels[box.slices] == label) for label, box in enumerate(boxes, 1)]


def rasterize_lesions(lesions: list[Lesion], shape: tuple[int, ...]) -> Mask:
    """Return the union of the masks of ``lesions`` in an array of ``shape``."""
    mask: NDArray[np.bool_] = np.zeros(shape, bool)
    for lesion in lesions:
        if lesion.mask is not None:
            mask[lesion.box.slices] |= lesion.mask
    return mask


@overload
def round_significant(value: float) -> float: ...
@overload
def round_significant(value: None) -> None: ...
def round_significant(value: float | None) -> float | None:
    """Round ``value`` to the six significant digits of every output format."""
    return None if value is None else float(f"{value:.6g}")


def _simplify_contour(contour: NDArray[np.int32]) -> NDArray[np.int32]:
    """Apply the Douglas-Peucker algorithm. Its worst case is quadratic, so a very long contour is subsampled first."""
    samples = np.ascontiguousarray(contour[:: math.ceil(len(contour) / _MAX_POLYGON_VERTICES)])
    return np.asarray(cv2.approxPolyDP(samples, _POLYGON_TOLERANCE, True), np.int32).reshape(-1, 2)
