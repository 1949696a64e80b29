"""Simulated, calibrated ultrasound with lesions of known size. For demos and tests only."""

import csv
from pathlib import Path

import numpy as np
from PIL import Image

from ...errors import BadFileError
from ...files import resolve_output_directory
from ..cases import DIAGNOSES
from .dicom import write_dicom
from .sweep import SolidMass, write_sweep
from .tissue import Mass, Phantom, simulate_phantom

__all__ = ["Mass", "Phantom", "SolidMass", "simulate_phantom", "write_dicom", "write_phantoms", "write_sweep"]

_DIAGNOSIS_CYCLE = (0, 1, 0, 1, 2)  # indices into DIAGNOSES: one patient in five is normal
_IMAGES_PER_PATIENT = 2


def write_phantoms(output_directory: str | Path, *, count: int = 40, seed: int = 0) -> Path:
    """Write ``images/``, ``masks/`` and a ``manifest.csv`` with the true sizes, into a new or empty directory."""
    root = resolve_output_directory(output_directory)
    if root.exists() and any(root.iterdir()):
        raise BadFileError(root, "is not empty: choose a new directory, so that nothing is overwritten")
    for name in ("images", "masks"):
        (root / name).mkdir(parents=True)
    with (root / "manifest.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["image", "mask", "patient", "diagnosis", "longest_diameter_mm", "area_mm2"])
        for index in range(count):
            generator = np.random.default_rng([seed, index])
            patient_index = index // _IMAGES_PER_PATIENT
            diagnosis = DIAGNOSES[_DIAGNOSIS_CYCLE[patient_index % len(_DIAGNOSIS_CYCLE)]]
            mass = None if diagnosis == "normal" else Mass.create_random(generator, malignant=diagnosis == "malignant")
            spacing = round(generator.uniform(0.08, 0.11), 4)
            phantom = simulate_phantom(generator, mass, spacing_mm=(spacing, spacing))
            image_name, mask_name = f"images/phantom_{index:03}.dcm", f"masks/phantom_{index:03}.png"
            patient_id = f"PHANTOM-{seed}-{patient_index:03}"
            mask = write_dicom(root / image_name, phantom, patient_id=patient_id)
            Image.fromarray(mask * np.uint8(255)).save(root / mask_name)
            sizes = [f"{mass.longest_diameter_mm:.3f}", f"{mass.area_mm2:.3f}"] if mass else ["", ""]
            writer.writerow([image_name, mask_name, patient_id, diagnosis, *sizes])
    return root
