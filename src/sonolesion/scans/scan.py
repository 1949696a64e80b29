"""The format-independent interface to an ultrasound still or cine."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from ..errors import BadFileError, wrap_file_errors
from .calibration import Calibration
from .exam import ExamMetadata
from .grayscale import GrayscaleImage
from .redaction import DisplayMasks, compute_display_masks
from .regions import Box, Region, Spacing, compute_bounding_box, resolve_occlusions
from .tissue import find_tissue, trim_to_tissue

MAX_PIXELS = 50_000_000
"""The maximum pixel count of a frame. A 4K screen has 8.3 million."""

MAX_SIDE = 16_384
"""The maximum row or column count of a frame."""

MAX_ASPECT_RATIO = 64
"""The maximum ratio of a frame's longer side to its shorter side."""

MAX_FRAMES = 20_000
"""The maximum frame count of a cine: 11 minutes at 30 frames per second."""

_PROJECTION_FRAME_COUNT = 5


def validate_shape(path: Path, shape: tuple[int, int, int]) -> None:
    """Raise :class:`BadFileError` if ``shape``, as ``(frames, rows, columns)``, is empty or exceeds a limit."""
    frame_count, rows, columns = shape
    if min(shape) < 1:
        raise BadFileError(path, f"contains no pixels ({frame_count} frames of {columns}x{rows})")
    if rows * columns > MAX_PIXELS:
        raise BadFileError(path, f"is {columns}x{rows}, past the limit of {MAX_PIXELS:,} pixels per frame")
    if max(rows, columns) > MAX_SIDE:
        raise BadFileError(path, f"is {columns}x{rows}, past the limit of {MAX_SIDE:,} pixels per side")
    if frame_count > MAX_FRAMES:
        raise BadFileError(path, f"has {frame_count:,} frames, past the limit of {MAX_FRAMES:,}")


class Scan(ABC):
    """The result of :func:`sonolesion.read_scan`. The header is read eagerly and the pixels lazily.

    Attributes:
        path: the source file.
        shape: ``(frames, rows, columns)``. Depth is the row axis.
        patient: the header's patient id, if any. It groups the images of a split and is never written to an output.
        exam: the side, body part and study.
    """

    exam = ExamMetadata()

    def __init__(
        self,
        path: Path,
        shape: tuple[int, int, int],
        *,
        calibration: Calibration | None = None,
        patient: str | None = None,
    ) -> None:
        validate_shape(path, shape)
        self.path = path
        self.shape = shape
        self.patient = patient
        self._header_calibration = calibration or Calibration()

    @abstractmethod
    def _decode_frames(self, indices: Sequence[int]) -> Iterator[GrayscaleImage]:
        """Yield the frames at ``indices``, which must be ascending."""

    def frames(self, indices: Sequence[int] | None = None) -> Iterator[GrayscaleImage]:
        """Yield all frames, or those at the ascending ``indices``, as ``(rows, columns)`` grayscale images."""
        indices = range(self.shape[0]) if indices is None else indices
        if self.shape[0] == 1:  # cached, because tissue detection and inference both read it
            return (self.pixels[index] for index in indices)
        return self._iter_validated_frames(indices)

    def _iter_validated_frames(self, indices: Sequence[int]) -> Iterator[GrayscaleImage]:
        _, rows, columns = self.shape
        # Checked before decoding, not on opening: a NIfTI mask may have a single row until it is reoriented.
        if max(rows, columns) > MAX_ASPECT_RATIO * min(rows, columns):
            raise BadFileError(self.path, f"is {columns}x{rows}, past the aspect ratio limit of {MAX_ASPECT_RATIO}:1")
        with wrap_file_errors(self.path, "its pixels cannot be decoded"):
            decoded_frames = self._decode_frames(indices)
            for index in indices:
                frame = next(decoded_frames, None)
                if frame is None:
                    raise BadFileError(self.path, f"is truncated: frame {index + 1} of {self.shape[0]} is missing")
                if frame.shape != self.shape[1:]:
                    raise BadFileError(
                        self.path, f"frame {index + 1} has shape {frame.shape}, but the header gives {self.shape[1:]}"
                    )
                yield frame

    @cached_property
    def pixels(self) -> GrayscaleImage:
        """All frames as ``(frames, rows, columns)``, in display values (ITU-R 601 luma) from 0 to 255."""
        return np.stack(list(self._iter_validated_frames(range(self.shape[0]))))

    @property
    def spacing_mm(self) -> Spacing | None:
        """The ``(x, y)`` spacing of the first calibrated tissue region, or None without a valid calibration."""
        spacings = (region.spacing_mm for region in self._calibration.regions if region.spacing_mm)
        return next(spacings, self._calibration.spacing_mm)

    @property
    def calibration_note(self) -> str | None:
        """Why a spacing in the header was discarded, or None if none was."""
        return self._calibration.note

    @cached_property
    def regions(self) -> tuple[Region, ...]:
        """The tissue regions: one, or one for each side of a split screen.

        The header's regions are trimmed to the tissue in them. Without any, regions are detected from the pixels.
        """
        header_regions = self._calibration.regions
        if all(region.is_color_flow for region in header_regions):
            return resolve_occlusions([self._build_detected_region(box) for box in find_tissue(self._projection)])
        return resolve_occlusions(
            [replace(region, box=trim_to_tissue(self._projection, region.box)) for region in header_regions]
        )

    @cached_property
    def display_masks(self) -> DisplayMasks:
        return compute_display_masks(self._projection, [region.box for region in self.regions])

    @property
    def display_mask(self) -> NDArray[np.bool_]:
        """The ``(rows, columns)`` pixels that an output may show: ``regions`` without the text around the tissue."""
        return self.display_masks.default

    @cached_property
    def display_box(self) -> Box:
        """The bounding box of ``display_mask``, or of ``regions`` if that mask is empty."""
        x, y, width, height = cv2.boundingRect(self.display_mask.view(np.uint8))
        return Box(x, y, x + width, y + height) if width else compute_bounding_box(self.regions)

    @cached_property
    def _projection(self) -> GrayscaleImage:
        """The maximum over evenly spaced frames, because the probe may be off the skin in any single frame."""
        indices = np.unique(np.linspace(0, self.shape[0] - 1, _PROJECTION_FRAME_COUNT).astype(int)).tolist()
        return reduce(np.maximum, self.frames(indices))

    @cached_property
    def _calibration(self) -> Calibration:
        if self._header_calibration.needs_verification:
            return self._header_calibration.verify_regions(reduce(Box.union, find_tissue(self._projection)))
        return self._header_calibration

    def _build_detected_region(self, box: Box) -> Region:
        """A detected region takes the spacing of the color flow regions that overlap it, if they agree."""
        calibration = self._calibration
        spacings = {region.spacing_mm for region in calibration.regions if region.box.intersection(box).area}
        spacing_mm = spacings.pop() if len(spacings) == 1 else calibration.spacing_mm
        return Region(box, spacing_mm, skin_at_bottom=calibration.skin_at_bottom)
