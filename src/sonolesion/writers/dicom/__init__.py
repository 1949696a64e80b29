"""DICOM Segmentations and structured reports: the only outputs that contain the patient's identity."""

from .seg import build_segmentation
from .source import SourceImage, find_missing_uids
from .sr import build_structured_report

__all__ = ["SourceImage", "build_segmentation", "build_structured_report", "find_missing_uids"]
