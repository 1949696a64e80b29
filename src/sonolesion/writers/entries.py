"""The items of ``images`` in ``findings.json``: one for each input file."""

from pathlib import Path
from typing import Literal, TypedDict

from ..findings.risk import RiskCategory
from ..findings.scans import ScanFindings
from ..findings.schema import ScanJson

type FileKey = Literal["mask", "overlay", "nifti", "seg", "sr"]
_FILE_KEYS: tuple[FileKey, ...] = ("mask", "overlay", "nifti", "seg", "sr")


class OutputFiles(TypedDict):
    """The paths of one scan's outputs, relative to the output directory. ``notes`` explains an omitted output."""

    mask: str | None
    overlay: str | None
    overlay_frame: int | None
    nifti: str | None
    seg: str | None
    sr: str | None
    notes: list[str]


class Entry(ScanJson, OutputFiles):
    source: str
    status: Literal["ok", "failed", "skipped"]
    error: str | None


def create_empty_output_files() -> OutputFiles:
    return OutputFiles(mask=None, overlay=None, overlay_frame=None, nifti=None, seg=None, sr=None, notes=[])


def list_output_files(files: OutputFiles) -> list[str]:
    return [path for key in _FILE_KEYS if (path := files[key])]


def create_entry(source: Path, findings: ScanFindings, files: OutputFiles) -> Entry:
    """Return the entry of a file that was read."""
    return {"source": str(source), "status": "ok", "error": None, **files, **findings.to_json()}


def create_error_entry(source: Path, status: Literal["failed", "skipped"], error: str) -> Entry:
    """Return the entry of a file that was not read. It has the same keys, with null or empty values."""
    return {
        "source": str(source),
        "status": status,
        "error": error,
        **create_empty_output_files(),
        "frames": None,
        "rows": None,
        "columns": None,
        "side": None,
        "spacing_mm": None,
        "calibration_note": None,
        "regions": [],
        "is_breast": None,
        "malignancy": None,
        "risk_category": None,
        "malignancy_withheld": None,
        "exam": None,
        "dropped_lesion_count": 0,
        "lesions": [],
    }


def has_risk_without_lesion(entry: Entry) -> bool:
    """Return whether the scan is rated above ``low`` although no lesion passed the confidence threshold."""
    return not entry["lesions"] and entry["risk_category"] not in (None, RiskCategory.LOW)
