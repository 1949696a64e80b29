"""Recognize a mask among the scans of a directory."""

import re

import numpy as np

from ..errors import NotUltrasoundError
from .readers import DicomScan
from .scan import Scan

_MASK_NAME_PATTERN = re.compile(r"(^|[-_. ])(masks?|labels?|seg|gt|tumor|other)(\d+|[-_. ]|$)", re.IGNORECASE)
_MAX_MASK_LEVELS = 8


def reject_mask_file(scan: Scan) -> None:
    """Raise :class:`NotUltrasoundError` if ``scan`` has the name or directory of a mask, and as few gray levels."""
    if not isinstance(scan, DicomScan) and any(_MASK_NAME_PATTERN.search(part) for part in scan.path.parts[-2:]):
        level_count = np.count_nonzero(np.bincount(next(scan.frames([0])).ravel()))
        if level_count <= _MAX_MASK_LEVELS:
            raise NotUltrasoundError(scan.path, "is a mask, not a scan")
