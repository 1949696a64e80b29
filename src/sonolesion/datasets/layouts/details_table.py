"""Tables beside ``images/`` that give the diagnoses, patients or spacings of its images."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from pathlib import Path

from ...errors import BadFileError
from ..cases import DIAGNOSES, Case, LabeledDataset
from ..tables import TABLE_SUFFIXES, NoHeaderError, Row, find_header, format_list, read_table
from .details import DETAIL_COLUMNS, IMAGE_HEADINGS, apply_details, validate_patient_column
from .directory import DatasetDirectory, normalize_name
from .keys import remove_channel_suffix, remove_extension

_IMAGE_COLUMN = {"image": (*IMAGE_HEADINGS, "image_name", "image_id", "file", "filename", "file_path", "path")}
_OPTIONAL_COLUMNS = {**DETAIL_COLUMNS, "label": ("label",)}

_IndicesBySuffix = dict[tuple[str, ...], list[int]]


def apply_details_tables(directory: DatasetDirectory, dataset: LabeledDataset, cases: list[Case]) -> list[Case]:
    """Return ``cases`` with the details from the tables in ``directory``. Notes and problems go to ``dataset``.

    Raises:
        BadFileError: some rows match no image while some images have no row, so the names are probably misspelled.
    """
    indices_by_suffix = _index_path_suffixes(cases)
    tables = dict(_read_details_tables(directory, indices_by_suffix, dataset.notes))
    if not tables:
        return cases
    rows_by_case: dict[int, list[Row]] = defaultdict(list)
    unmatched_rows: dict[Path, list[Row]] = defaultdict(list)
    for row in (row for rows in tables.values() for row in rows):
        indices = _find_case_indices(row, indices_by_suffix)
        if len({remove_extension(normalize_name(cases[index].name)) for index in indices}) > 1:
            raise row.build_error(f"{row['image']} could be any of {len(indices)} images: give its directory too")
        for index in indices:
            rows_by_case[index].append(row)
        if not indices:
            unmatched_rows[row.path].append(row)
    unlisted = [case for index, case in enumerate(cases) if index not in rows_by_case and not case.image.is_symlink()]
    unlisted_names = format_list(case.name for case in unlisted)
    for path, rows in unmatched_rows.items():
        cause = "no image matches " + format_list(f"row {row.number} ({row['image']})" for row in rows)
        if unlisted:
            raise BadFileError(path, f"{cause}, and no row matches {unlisted_names}: correct the names")
        dataset.notes.append(f"{path.name}: {cause}")
    table_names = format_list(path.name for path in tables)
    if unlisted:
        dataset.notes.append(f"{table_names}: no row matches {unlisted_names}")
    cases = [_apply_rows(case, rows_by_case[index]) for index, case in enumerate(cases)]
    if not any(case.patient for case in cases):
        return cases
    cause = f"has no patient in {table_names}, so it could leak between folds: add a row for it"
    anonymous = [case for case in cases if not case.patient and (case.masks or not case.image.is_symlink())]
    dataset.problems += [BadFileError(case.image, cause) for case in anonymous]
    return [case for case in cases if case.patient]


def _apply_rows(case: Case, rows: list[Row]) -> Case:
    """Apply ``rows`` to ``case``. Their diagnosis overrides the one that its directory name gave."""
    detailed = reduce(apply_details, rows, replace(case, diagnosis=None))
    return replace(detailed, diagnosis=detailed.diagnosis or case.diagnosis)


def _read_details_tables(
    directory: DatasetDirectory, indices_by_suffix: _IndicesBySuffix, notes: list[str]
) -> Iterator[tuple[Path, list[Row]]]:
    for path in directory.list_top_level_files(TABLE_SUFFIXES):
        try:
            rows = read_table(path, _IMAGE_COLUMN, _OPTIONAL_COLUMNS)
        except NoHeaderError:
            rows = _read_rows_by_content(path, indices_by_suffix, notes)
        if all(row["label"].lower() in ("", *DIAGNOSES) for row in rows):
            rows = [replace(row, cells={"diagnosis": row["label"], **row.cells}) for row in rows]
        if any(row[column] for row in rows for column in DETAIL_COLUMNS):
            validate_patient_column(rows)
            yield path, rows


def _read_rows_by_content(path: Path, indices_by_suffix: _IndicesBySuffix, notes: list[str]) -> list[Row]:
    """Read a table whose image column has an unknown heading: the column in which most values name an image."""
    for column, headings in DETAIL_COLUMNS.items():
        if (header := find_header(path, headings)) is None:
            continue
        numeric_headings = []
        for heading in header:
            with suppress(BadFileError):
                rows = read_table(path, {"image": [heading]})
                names = [row["image"] for row in rows if _find_case_indices(row, indices_by_suffix)]
                if 2 * sum(not name.isdecimal() for name in names) > len(rows):
                    break
                if 2 * len(set(names)) > len(rows) and heading.lower() not in headings:
                    numeric_headings.append(heading)
        else:
            if numeric_headings:  # bare numbers could be row numbers that equal the images' names by chance
                raise BadFileError(
                    path,
                    f"has a {column} column but no 'image' column: rename the column {numeric_headings[0]!r} to "
                    "'image' if it names the images, or else move the table out of the data set",
                )
            notes.append(f"the {column} column of {path.name} is not used: the table has no 'image' column")
            return []
        return read_table(path, {"image": [heading]}, _OPTIONAL_COLUMNS)
    return []


def _index_path_suffixes(cases: list[Case]) -> _IndicesBySuffix:
    """Map each trailing part of a case's path, without the extension, to the indices of the cases that have it."""
    indices_by_suffix = defaultdict(list)
    for index, case in enumerate(cases):
        *parents, stem = remove_extension(normalize_name(case.name)).split("/")
        for name in {stem, remove_channel_suffix(stem, parents)}:
            for start in range(len(parents) + 1):
                indices_by_suffix[(*parents[start:], name)].append(index)
    return indices_by_suffix


def _find_case_indices(row: Row, indices_by_suffix: _IndicesBySuffix) -> list[int]:
    """Match a row by a trailing part of an image's path, or by a longer path that includes ``images/``."""
    parts = tuple(remove_extension(normalize_name(row["image"])).replace("\\", "/").removeprefix("./").split("/"))
    suffixes = (parts[start:] for start in range(len(parts)) if start == 0 or "images" in parts[start:])
    return next((indices_by_suffix[suffix] for suffix in suffixes if suffix in indices_by_suffix), [])
