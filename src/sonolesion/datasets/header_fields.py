"""The DICOM attributes that join a file to a table's row, or that assign it to a subgroup."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pydicom

from ..errors import BadFileError, wrap_file_errors
from ..scans.dicom_warnings import suppress_value_warnings
from ..scans.readers import DicomScan, read_scan


def read_header_fields(path: Path, keywords: Sequence[str]) -> dict[str, str]:
    """Return the text of each of ``keywords`` that the file has. Its pixel data may be damaged."""
    with suppress(BadFileError), wrap_file_errors(path, "has no DICOM header"), suppress_value_warnings():
        header = _read_header(path)
        return {keyword: text for keyword in keywords if (text := str(header.get(keyword) or "").strip())}
    return {}


def _read_header(path: Path) -> pydicom.Dataset:
    try:
        scan = read_scan(path, include_secondary_captures=True)
    except BadFileError:
        return pydicom.dcmread(path, stop_before_pixels=True) if path.is_file() else pydicom.Dataset()
    return scan.header if isinstance(scan, DicomScan) else pydicom.Dataset()
