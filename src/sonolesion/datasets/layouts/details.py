"""The optional columns of a table: diagnosis, patient and pixel spacing."""

from collections.abc import Sequence
from dataclasses import replace

from ...scans.regions import describe_implausible_spacing
from ..cases import DIAGNOSES, Case, select_most_severe
from ..diagnoses.terms import parse_diagnosis
from ..tables import Row

IMAGE_HEADINGS = ("image", "images", "image_path", "image_file", "image_filename")
DETAIL_COLUMNS = {
    "diagnosis": ("diagnosis", "class", "classification", "pathology"),
    "patient": ("patient", "patient_id", "patient_no", "patient_number", "pid", "subject", "subject_id"),
    "spacing_mm": ("spacing_mm",),
    "spacing_x_mm": ("spacing_x_mm",),
    "spacing_y_mm": ("spacing_y_mm",),
}


def apply_details(case: Case, row: Row) -> Case:
    """Return ``case`` with the diagnosis, patient and spacing of ``row``.

    If an image has several rows, they must agree on patient and spacing, and its most severe diagnosis applies.
    """
    x, y, isotropic = (row.parse_positive_number(f"spacing{axis}_mm", "mm") for axis in ("_x", "_y", ""))
    x, y = x or isotropic, y or isotropic
    if (x is None) != (y is None):
        raise row.build_error("gives the spacing along only one axis")
    patient, spacing_mm = row.parse_identifier("patient"), (x, y) if x and y else None
    if spacing_mm and (cause := describe_implausible_spacing(spacing_mm)):
        raise row.build_error(cause)
    if any(
        current_value and table_value and current_value != table_value
        for current_value, table_value in ((case.patient, patient), (case.spacing_mm, spacing_mm))
    ):
        raise row.build_error(f"{row['image']} is listed again with another patient or spacing")
    if (diagnosis := parse_diagnosis(row["diagnosis"])) not in DIAGNOSES:
        diagnosis = row.parse_choice("diagnosis", DIAGNOSES)  # None for a missing value; raises for any other
    diagnosis = select_most_severe([case.diagnosis, diagnosis])
    return replace(
        case,
        diagnosis=diagnosis,
        patient=patient or case.patient,
        spacing_mm=spacing_mm or case.spacing_mm,
        row=case.row if case.row and diagnosis == case.diagnosis else row,
    )


def validate_patient_column(rows: Sequence[Row]) -> None:
    """Reject a partly empty patient column, as merged cells leave it: a patient's images would be split up."""
    anonymous_rows = [row for row in rows if not row.parse_identifier("patient")]
    if 0 < len(anonymous_rows) < len(rows):
        raise anonymous_rows[0].build_error("names no patient, though other rows do")
