"""Simulate a sweep: parallel sections through ellipsoidal masses, as one DICOM series of single frames."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pydicom import uid

from .dicom import write_dicom
from .tissue import Mass, simulate_phantom


@dataclass(frozen=True)
class SolidMass:
    """An ellipsoid whose largest section, ``section``, lies ``center_mm`` along the sweep."""

    section: Mass
    center_mm: float
    radius_mm: float

    def compute_section(self, position_mm: float) -> Mass | None:
        """Return the section at ``position_mm`` along the sweep, or None if that plane misses the mass."""
        squared_scale = 1 - ((position_mm - self.center_mm) / self.radius_mm) ** 2
        if squared_scale <= 0:
            return None
        width, height = (radius * math.sqrt(squared_scale) for radius in self.section.radii)
        return replace(self.section, radii=(width, height))


def write_sweep(
    directory: Path,
    masses: Sequence[SolidMass],
    *,
    frame_count: int = 62,
    step_mm: float = 0.5,
    spacing_mm: float = 0.1,
    has_positions: bool = True,
    seed: int = 0,
) -> list[Path]:
    """Write one file for each frame into ``directory``, and return their paths in order.

    Args:
        has_positions: whether the headers have ``ImagePositionPatient`` and ``ImageOrientationPatient``.
        seed: seeds the tissue, which is independent in each frame, and determines the patient.
    """
    directory.mkdir(parents=True, exist_ok=True)
    patient_id, generator = f"SWEEP-{seed}", np.random.default_rng(seed)
    paths = [directory / f"frame_{index:03}.dcm" for index in range(frame_count)]
    for index, path in enumerate(paths):
        sections = [section for mass in masses if (section := mass.compute_section(index * step_mm))]
        position = {
            "FrameOfReferenceUID": uid.generate_uid(entropy_srcs=[patient_id, "frame of reference"]),
            "ImagePositionPatient": [0, 0, round(index * step_mm, 4)],
            "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
        }
        attributes = {"InstanceNumber": index + 1, **(position if has_positions else {})}
        phantom = simulate_phantom(generator, sections, spacing_mm=(spacing_mm, spacing_mm))
        write_dicom(path, phantom, patient_id=patient_id, attributes=attributes)
    return paths
