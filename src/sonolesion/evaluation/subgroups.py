"""The subgroups that have their own scores: the values of a ``--by`` column, and ranges of lesion size."""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from ..datasets.cases import Case
from ..datasets.diagnoses.table import IDENTIFIER_HEADINGS
from ..datasets.header_fields import read_header_fields
from ..datasets.layouts.directory import normalize_name
from ..datasets.tables import find_heading, format_list, get_natural_sort_key
from ..errors import SonolesionError

COLUMN_PREFIX = "by_"
"""Precedes the name of a ``--by`` column in the output tables."""

SIZE_COLUMN = "lesion size"
MIXED, EMPTY, NO_SIZE = "(mixed)", "(empty)", "no size"

_HEADER_KEYWORDS = {"scanner": "ManufacturerModelName", "manufacturer": "Manufacturer", "site": "InstitutionName"}
_SIZE_HEADINGS = [
    f"{part}{name}" for name in ("size", "diameter") for part in ("", "lesion ", "longest ", "tumor ", "tumour ")
]
_PERSONAL_HEADINGS = [
    f"{prefix}{name}"
    for name in ("name", "full name", "first name", "last name", "surname", "dob", "birth date", "date of birth")
    for prefix in ("", "patient ", "patient's ")
]
_MILLIMETERS_PER_UNIT = {"mm": 1, "cm": 10}
_SIZE_EDGES = {"mm": (10, 20), "px": (100, 200)}  # in millimeters, the limits of the stages T1b and T1c
_MAX_SUBGROUP_COUNT = 50
_MAX_NUMBER_COUNT = 10  # a numeric column with more values is divided into quartiles


def assign_subgroups(cases: Sequence[Case], columns: Sequence[str]) -> dict[str, list[str]]:
    """Return, for each of ``columns``, the subgroup of each of ``cases``.

    Raises:
        SonolesionError: no case has a column, or it identifies patients, or it has too many values.
    """
    subgroups = {}
    for column in columns:
        if find_heading([column], [*IDENTIFIER_HEADINGS, *_PERSONAL_HEADINGS]):
            raise SonolesionError(f"--by is {column!r}, which identifies images or patients: see the output tables")
        values = [_read_value(case, column) for case in cases]
        if any(value is not None for value in values):
            subgroups[column] = _merge_values(column, [value or "" for value in values])
        elif not find_heading([column], _SIZE_HEADINGS):
            headings = dict.fromkeys(heading for case in cases if case.row for heading in case.row.attributes)
            raise SonolesionError(
                f"--by is {column!r}, but the data has no such column. Its columns are: "
                f"{format_list(headings) or 'none'}. DICOM headers may give: {', '.join(_HEADER_KEYWORDS)}"
            )
    return subgroups


def read_table_size(case: Case) -> float | None:
    """Return the largest number, in millimeters, in a size column whose heading has the unit, such as ``12 x 8``."""
    attributes = case.row.attributes if case.row else {}
    for unit, factor in _MILLIMETERS_PER_UNIT.items():
        if heading := find_heading(attributes, [f"{name} {unit}" for name in _SIZE_HEADINGS]):
            numbers = re.findall(r"\d*\.?\d+(?:e[-+]?\d+)?", normalize_name(attributes[heading]).replace(",", "."))
            return factor * max(map(float, numbers), default=0) or None
    return None


def iterate_subgroups(table: pd.DataFrame) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Yield the column, the value and the rows of each subgroup: those of ``--by`` first, then those by size."""
    for name in (name for name in table if name.startswith(COLUMN_PREFIX)):
        for value, rows in sorted(table.groupby(name), key=lambda item: _get_sort_key(item[0])):
            yield name.removeprefix(COLUMN_PREFIX), value, rows
    remaining_rows = table
    for unit, (low, high) in _SIZE_EDGES.items():
        sizes = np.asarray(remaining_rows[f"size_{unit}"], float)
        selections: Mapping[str, np.ndarray] = {
            f"up to {low} {unit}": sizes <= low,
            f"{low} to {high} {unit}": (low < sizes) & (sizes <= high),
            f"over {high} {unit}": high < sizes,
        }
        yield from ((SIZE_COLUMN, value, remaining_rows[flags]) for value, flags in selections.items() if flags.any())
        remaining_rows = remaining_rows[np.isnan(sizes)]
    if 0 < len(remaining_rows) < len(table):
        yield SIZE_COLUMN, NO_SIZE, remaining_rows


def _read_value(case: Case, column: str) -> str | None:
    if case.row and (heading := find_heading(case.row.attributes, [column])):
        return " ".join(case.row.attributes[heading].split())
    if keyword := _HEADER_KEYWORDS.get(column.lower()):
        return read_header_fields(case.image, [keyword]).get(keyword)
    return None


def _merge_values(column: str, values: list[str]) -> list[str]:
    """Merge the values that differ only in case, and replace many numbers by their quartiles."""
    spellings = {value.casefold(): value or EMPTY for value in reversed(values)}
    numbers = pd.to_numeric(pd.Series(values).str.replace(",", "."), errors="coerce")
    numbers = numbers.where(np.isfinite(numbers))
    if numbers.nunique() > _MAX_NUMBER_COUNT:
        quartiles = numbers.groupby(pd.qcut(numbers, 4, labels=False, duplicates="drop"))
        ranges = zip(quartiles.transform("min"), quartiles.transform("max"), strict=True)
        labels = [None if np.isnan(low) else f"{low:g} to {high:g}" for low, high in ranges]
    else:
        labels = [None] * len(values)
    merged_values = [label or spellings[value.casefold()] for label, value in zip(labels, values, strict=True)]
    if (count := len(set(merged_values))) > _MAX_SUBGROUP_COUNT:
        raise SonolesionError(f"--by is {column!r}, which has {count} values, but the limit is {_MAX_SUBGROUP_COUNT}")
    return merged_values


def _get_sort_key(value: str) -> tuple[bool, list[str]]:
    """Sort numbers by magnitude, and the placeholders last."""
    return value in (MIXED, EMPTY), get_natural_sort_key(value.lower())
