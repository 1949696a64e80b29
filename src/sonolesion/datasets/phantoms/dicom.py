"""Write a phantom as scanner-style DICOM: a screen with text and a depth scale, and a calibrated region."""

import hashlib
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from pydicom import Dataset, uid

from ...scans.grayscale import GrayscaleImage
from ...scans.masks import Mask
from .tissue import Phantom

_TOP, _BOTTOM, _LEFT, _RIGHT = 70, 40, 110, 60  # margins around the tissue, in pixels
_MARGINS = ((_TOP, _BOTTOM), (_LEFT, _RIGHT))
_EMPTY_TYPE_2_KEYWORDS = (
    *("PatientBirthDate", "PatientSex", "StudyDate", "StudyTime", "StudyID", "AccessionNumber"),
    *("ReferringPhysicianName", "PatientOrientation", "SeriesNumber", "InstanceNumber", "Laterality"),
)


def write_dicom(
    path: Path, phantom: Phantom, *, patient_id: str = "PHANTOM", attributes: dict[str, Any] | None = None
) -> Mask:
    """Write ``phantom`` to ``path``, and return its mask at the size of the whole screen.

    ``attributes``, by DICOM keyword, override the header.
    """
    screen = _render_screen(phantom, patient_id)
    dataset = Dataset()
    for keyword in _EMPTY_TYPE_2_KEYWORDS:
        setattr(dataset, keyword, None)
    dataset.SOPClassUID = uid.UltrasoundImageStorage
    dataset.SOPInstanceUID = uid.generate_uid(entropy_srcs=[patient_id, hashlib.sha256(screen.tobytes()).hexdigest()])
    dataset.StudyInstanceUID = uid.generate_uid(entropy_srcs=[patient_id, "study"])
    dataset.SeriesInstanceUID = uid.generate_uid(entropy_srcs=[patient_id, "series"])
    dataset.Modality = "US"
    dataset.Manufacturer = "sonolesion"
    dataset.ImageType = ["DERIVED", "SECONDARY"]
    dataset.PatientName = "Simulated^Phantom"
    dataset.PatientID = patient_id
    dataset.BodyPartExamined = "BREAST"
    dataset.SequenceOfUltrasoundRegions = [_build_region(phantom)]
    dataset.set_pixel_data(screen, "MONOCHROME2", 8, generate_instance_uid=False)
    for keyword, value in (attributes or {}).items():
        setattr(dataset, keyword, value)
    dataset.save_as(path, enforce_file_format=True)
    return np.pad(phantom.mask, _MARGINS)


def _render_screen(phantom: Phantom, title: str) -> GrayscaleImage:
    screen = np.pad(phantom.image, _MARGINS)
    screen[:36] = 50
    lines = [(f"SIMULATED  {title}", 24), ("L12-5", 90), ("Gain 50", 112), ("DR 50", 134)]
    for text, baseline in lines:
        cv2.putText(screen, text, (10, baseline), cv2.FONT_HERSHEY_SIMPLEX, 0.5, 230, 1, cv2.LINE_AA)
    tick_rows = _TOP + np.arange(0, phantom.image.shape[0], 5 / phantom.spacing_mm[1]).astype(int)
    screen[tick_rows, -_RIGHT + 12 : -_RIGHT + 22] = 230
    return screen


def _build_region(phantom: Phantom) -> Dataset:
    rows, columns = phantom.image.shape
    region = Dataset()
    region.RegionSpatialFormat = region.RegionDataType = 1
    region.RegionFlags = 0
    region.RegionLocationMinX0, region.RegionLocationMaxX1 = _LEFT, _LEFT + columns - 1
    region.RegionLocationMinY0, region.RegionLocationMaxY1 = _TOP, _TOP + rows - 1
    region.PhysicalUnitsXDirection = region.PhysicalUnitsYDirection = 3
    region.PhysicalDeltaX, region.PhysicalDeltaY = (size / 10 for size in phantom.spacing_mm)
    return region
