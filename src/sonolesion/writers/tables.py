"""The tables of an inference run: of the files' lesions, the files, the exams, and the exams' lesions."""

from collections.abc import Sequence
from typing import NamedTuple

from ..findings.descriptors.lexicon import DESCRIPTOR_NAMES
from ..findings.lesion_table import LESION_COLUMNS, Row, build_lesion_rows
from ..findings.schema import ExamJson, ExamLesionJson
from .entries import Entry

# Users' scripts index these columns by position, so new columns are only appended.
SCAN_COLUMNS = (
    *("source", "status", "error", "side", "frames", "rows", "columns", "spacing_x_mm", "spacing_y_mm"),
    *("calibration_note", "lesion_count", "is_breast", "malignancy", "risk_category", "malignancy_withheld", "notes"),
    *("exam", "dropped_lesion_count"),
)
EXAM_COLUMNS = (
    *("exam", "patient_number", "study_number", "side", "first_source", "image_count", "lesion_count", "is_breast"),
    *("malignancy", "risk_category", "longest_diameter_mm"),
)
EXAM_LESION_COLUMNS = (
    *("exam", "exam_lesion", "patient_number", "side", "source", "frame", "view_count", "frame_count", "joined_by"),
    *("confidence", "malignancy", "risk_category", "longest_diameter_mm", "perpendicular_diameter_mm", "area_mm2"),
    *("depth_mm", "taller_than_wide", "longest_diameter_px", "perpendicular_diameter_px", "area_px"),
    *DESCRIPTOR_NAMES,
)


class Table(NamedTuple):
    """Each of ``rows`` has a value, or None, for each of ``columns``. Its other keys are ignored."""

    columns: Sequence[str]
    rows: Sequence[Row]


def build_tables(entries: Sequence[Entry], exams: Sequence[ExamJson]) -> dict[str, Table]:
    """Return the tables by name."""
    lesion_rows = [row for entry in entries for row in build_lesion_rows(entry, entry["source"])]
    exam_lesion_rows = [_build_exam_lesion_row(exam, lesion) for exam in exams for lesion in exam["lesions"]]
    return {
        "findings": Table(LESION_COLUMNS, lesion_rows),
        "scans": Table(SCAN_COLUMNS, list(map(_build_scan_row, entries))),
        "exams": Table(EXAM_COLUMNS, list(map(_build_exam_row, exams))),
        "exam_lesions": Table(EXAM_LESION_COLUMNS, exam_lesion_rows),
    }


def _build_scan_row(entry: Entry) -> Row:
    """``lesion_count`` is None, not 0, if the file was not read."""
    spacing_x_mm, spacing_y_mm = entry["spacing_mm"] or (None, None)
    return {
        **entry,
        "spacing_x_mm": spacing_x_mm,
        "spacing_y_mm": spacing_y_mm,
        "lesion_count": len({lesion["id"] for lesion in entry["lesions"]}) if entry["status"] == "ok" else None,
        "notes": ". ".join(entry["notes"]) or None,
    }


def _build_exam_row(exam: ExamJson) -> Row:
    diameters = (lesion["longest_diameter_mm"] for lesion in exam["lesions"])
    return {
        **exam,
        "exam": exam["id"],
        "patient_number": exam["patient"],
        "study_number": exam["study"],
        "first_source": exam["sources"][0],
        "image_count": len(exam["sources"]),
        "lesion_count": len(exam["lesions"]),
        "longest_diameter_mm": max(filter(None, diameters), default=None),
    }


def _build_exam_lesion_row(exam: ExamJson, lesion: ExamLesionJson) -> Row:
    identity = {"exam": exam["id"], "exam_lesion": lesion["id"], "patient_number": exam["patient"]}
    return {**lesion, **lesion["descriptors"], **lesion["key_view"], **identity, "side": exam["side"]}
