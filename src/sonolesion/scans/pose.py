"""The position and orientation of an image in the patient coordinate system (PS3.3 C.7.6.2)."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

type Vector = tuple[float, ...]

_ORTHONORMAL_TOLERANCE = 0.01


@dataclass(frozen=True)
class Pose:
    """An image plane, in millimeters.

    Attributes:
        origin: the center of the first pixel.
        x_direction: the unit vector along a row.
        y_direction: the unit vector along a column.
    """

    origin: Vector
    x_direction: Vector
    y_direction: Vector

    @property
    def axes(self) -> NDArray[np.float64]:
        """The rows of this matrix are ``x_direction``, ``y_direction`` and the plane's normal."""
        return np.array([self.x_direction, self.y_direction, np.cross(self.x_direction, self.y_direction)])

    def locate_point(self, x_mm: float, y_mm: float) -> NDArray[np.float64]:
        """Return the patient coordinates of a point of the image."""
        return np.add(self.origin, np.array([x_mm, y_mm]) @ np.array([self.x_direction, self.y_direction]))

    def compute_offset(self, other: Pose) -> NDArray[np.float64]:
        """Return the origin of ``other`` in this plane's ``axes``."""
        return self.axes @ np.subtract(other.origin, self.origin)

    def compute_angle(self, other: Pose) -> float:
        """Return the larger of the angles between the x directions and between the y directions, in degrees."""
        cosine = min(np.dot(self.x_direction, other.x_direction), np.dot(self.y_direction, other.y_direction))
        return float(np.degrees(np.arccos(np.clip(cosine, -1, 1))))


def read_pose(header: Dataset) -> Pose | None:
    """Return the pose from ``ImagePositionPatient`` and ``ImageOrientationPatient``, or None unless both are valid."""
    with suppress(Exception):  # pydicom parses elements lazily, and a malformed one can raise any exception type
        origin = np.array(header.ImagePositionPatient, float).reshape(3)
        directions = np.array(header.ImageOrientationPatient, float).reshape(2, 3)
        if np.isfinite(origin).all() and np.allclose(directions @ directions.T, np.eye(2), atol=_ORTHONORMAL_TOLERANCE):
            directions /= np.linalg.norm(directions, axis=1, keepdims=True)
            return Pose(*(tuple(vector.tolist()) for vector in (origin, *directions)))
    return None
