"""Detect, segment and measure breast lesions in ultrasound. Research software, not a medical device."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import scans as scans  # imports GDCM safely, which must happen before pydicom is imported

if TYPE_CHECKING:
    from .errors import SonolesionError
    from .findings.lesions import Lesion
    from .findings.scans import ScanFindings
    from .inference.predictor import Predictor
    from .scans.monai_reader import ScanReader
    from .scans.readers import read_scan
    from .scans.scan import Scan

__version__ = "0.5.0"

__all__ = ["Lesion", "Predictor", "Scan", "ScanFindings", "ScanReader", "SonolesionError", "read_scan"]

_MODULE_BY_NAME = {
    "Lesion": ".findings.lesions",
    "Predictor": ".inference.predictor",
    "Scan": ".scans.scan",
    "ScanFindings": ".findings.scans",
    "ScanReader": ".scans.monai_reader",
    "SonolesionError": ".errors",
    "read_scan": ".scans.readers",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that reading a scan or showing the help does not import PyTorch."""
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULE_BY_NAME[name], __name__), name)
