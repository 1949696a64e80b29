"""Read a table of diagnoses: find its diagnosis column, and convert that column's terms to classes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ...errors import BadFileError
from ..exam_manifest import GROUPING_COLUMNS, IMAGE_COLUMN
from ..tables import NoHeaderError, Row, find_header, find_heading, format_list, list_headings, read_table
from .terms import MALIGNANT, UNKNOWN, DiagnosisMap, normalize_term, parse_diagnosis

PATIENT_HEADINGS = (*GROUPING_COLUMNS["patient"], "case", "case_id")
STUDY_HEADINGS = (*GROUPING_COLUMNS["study"], "exam", "exam_id")
IDENTIFIER_HEADINGS = (*IMAGE_COLUMN["image"], *STUDY_HEADINGS, *PATIENT_HEADINGS, *GROUPING_COLUMNS["lesion"], "id")

_FLAG_HEADINGS = ("malignant", "is_malignant", "malignancy", "cancer", "is_cancer")
_DIAGNOSIS_HEADINGS = (
    *("diagnosis", "final_diagnosis", "pathology", "pathology_result", "pathology_diagnosis", "path_result"),
    *("final_pathology", "pathologic_diagnosis", "pathological_diagnosis", "histology_result"),
    *("biopsy_result", "histology", "histopathology", "classification", "class", "label", "ground_truth", "truth"),
    *("benign_malignant", "outcome", "result", "dx", *_FLAG_HEADINGS),
)
_MAX_QUOTED_LENGTH = 40  # a longer value is free text, which may name the patient


def find_diagnosis_header(path: Path, column: str | None = None) -> list[str] | None:
    """Return the headings of the table at ``path``, or None if it has no diagnosis column."""
    return find_header(path, [column] if column else _DIAGNOSIS_HEADINGS, min_cell_count=2)


def read_diagnosis_table(path: Path, column: str | None, diagnosis_map: DiagnosisMap) -> list[Row]:
    """Return the rows. Each has the cell ``diagnosis``, one of ``DIAGNOSES`` or ``UNKNOWN``, and its ``attributes``.

    Args:
        column: the heading of the diagnosis column. By default it is the known heading whose terms are all known.

    Raises:
        BadFileError: there is no such column, a term is not known, or two such columns contradict each other.
    """
    if (header := find_diagnosis_header(path, column)) is None:
        expected = repr(column) if column else "'diagnosis' or 'pathology', or give its heading as --diagnosis-column"
        raise NoHeaderError(path, f"has no diagnosis column: expected a header row with {expected}")
    headings = list_headings(header, [column] if column else _DIAGNOSIS_HEADINGS)
    used_headings = headings + list_headings(header, [*IDENTIFIER_HEADINGS, *GROUPING_COLUMNS["side"]])
    # A title row may have one of the headings, but not all of them.
    rows = read_table(path, {heading: [heading] for heading in [*used_headings, *header[:2]]})
    columns = {heading: _parse_column(rows, heading, diagnosis_map) for heading in headings}
    filled_columns = {heading: values for heading, values in columns.items() if set(values) - {UNKNOWN}}
    if not filled_columns:
        raise BadFileError(path, f"has no diagnosis in its column {headings[0]!r}")
    heading = min(filled_columns, key=lambda name: filled_columns[name].count(None))
    _validate_terms(rows, heading, filled_columns[heading])
    _validate_agreement(rows, {name: values for name, values in filled_columns.items() if None not in values})
    heading = min(
        (name for name, values in filled_columns.items() if None not in values),
        key=lambda name: filled_columns[name].count(UNKNOWN),
    )
    return [replace(row, cells={"diagnosis": str(value)}) for row, value in zip(rows, columns[heading], strict=True)]


def _parse_column(rows: Sequence[Row], heading: str, diagnosis_map: DiagnosisMap) -> list[str | None]:
    is_flag = find_heading([heading], _FLAG_HEADINGS) is not None
    diagnoses = {
        text: diagnosis_map.get(normalize_term(text)) or parse_diagnosis(text, is_flag=is_flag)
        for text in {row[heading] for row in rows}
    }
    return [diagnoses[row[heading]] for row in rows]


def _validate_terms(rows: Sequence[Row], heading: str, diagnoses: Sequence[str | None]) -> None:
    first_rows: dict[str, Row] = {}
    for row in (row for row, diagnosis in zip(rows, diagnoses, strict=True) if diagnosis is None):
        first_rows.setdefault(normalize_term(row[heading]), row)
    if first_rows:
        values = format_list(
            f"{repr(row[heading]) if len(row[heading]) <= _MAX_QUOTED_LENGTH else 'the text'} in row {row.number}"
            for row in first_rows.values()
        )
        raise BadFileError(
            rows[0].path,
            f"the class of these values of {heading!r} is not certain: {values}. Assign each with --diagnosis-map "
            "VALUE=CLASS, where CLASS is malignant, benign, normal or unknown, or give another --diagnosis-column",
        )


def _validate_agreement(rows: Sequence[Row], columns: Mapping[str, Sequence[str | None]]) -> None:
    for row, *diagnoses in zip(rows, *columns.values(), strict=True):
        if len({diagnosis == MALIGNANT for diagnosis in diagnoses if diagnosis != UNKNOWN}) > 1:
            headings = " and ".join(map(repr, columns))
            raise row.build_error(f"the columns {headings} disagree: give the reference as --diagnosis-column")
