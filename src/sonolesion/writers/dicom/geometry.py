"""The patient-space geometry of a SEG, which viewers require although ultrasound images rarely have one."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from ...scans.calibration import get_functional_group, read_dicom_calibration

_AXIAL_ORIENTATION = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0)
_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Geometry:
    """The placement that viewers give the source, so that the SEG covers the same pixels. No measurement uses it.

    Attributes:
        pixel_spacing: the distance between rows, and between columns.
        orientation: the direction cosines of the first row and the first column.
        origin: the position of the first pixel of the first frame.
        frame_offset: the signed distance between successive frames, along the normal of ``orientation``.
        frame_of_reference_uid: the source's, if the placement is the source's own.
    """

    pixel_spacing: tuple[float, float]
    orientation: NDArray[np.float64]
    origin: NDArray[np.float64]
    frame_offset: float = 1.0
    frame_of_reference_uid: str | None = None

    def compute_position(self, frame_index: int) -> NDArray[np.float64]:
        return self.origin + frame_index * self.frame_offset * _compute_normal(self.orientation)


def read_geometry(header: Dataset) -> Geometry:
    """Return the geometry in ``header``, with unit spacing, zero position and axial orientation where it has none."""
    spacing = _read_pixel_spacing(header)
    orientation = _read_vector(header, "PlaneOrientationSequence", "ImageOrientationPatient", 6)
    origin, next_position = (
        _read_vector(header, "PlanePositionSequence", "ImagePositionPatient", 3, frame_index) for frame_index in (0, 1)
    )
    if orientation is None or not np.allclose((axes := orientation.reshape(2, 3)) @ axes.T, np.eye(2), atol=_TOLERANCE):
        return Geometry(spacing, np.array(_AXIAL_ORIENTATION), np.zeros(3))
    if origin is None:
        return Geometry(spacing, orientation, np.zeros(3))
    offset = 0.0 if next_position is None else float((next_position - origin) @ _compute_normal(orientation))
    frame_offset = offset if abs(offset) > _TOLERANCE else 1.0
    return Geometry(spacing, orientation, origin, frame_offset, header.get("FrameOfReferenceUID") or None)


def _read_pixel_spacing(header: Dataset) -> tuple[float, float]:
    """Follow 3D Slicer's DICOM module, which uses the region calibration only if the image has exactly one region."""
    if len(header.get("SequenceOfUltrasoundRegions") or []) == 1:
        for region in read_dicom_calibration(header).regions:
            if region.spacing_mm:
                return region.spacing_mm[1], region.spacing_mm[0]
    spacing = _read_vector(header, "PixelMeasuresSequence", "PixelSpacing", 2)
    return (spacing[0], spacing[1]) if spacing is not None and (spacing > 0).all() else (1.0, 1.0)


def _read_vector(
    header: Dataset, group_keyword: str, keyword: str, length: int, frame_index: int = 0
) -> NDArray[np.float64] | None:
    """Return ``keyword`` from a frame's functional group or the top level. None if it is missing or malformed."""
    with suppress(TypeError, ValueError):
        vector = np.array((get_functional_group(header, group_keyword, frame_index) or header).get(keyword), float)
        if vector.shape == (length,) and np.isfinite(vector).all():
            return vector
    return None


def _compute_normal(orientation: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.cross(orientation[:3], orientation[3:])
