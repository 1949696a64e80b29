"""Read CSV and xlsx tables as spreadsheet programs save them."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import zip_longest
from pathlib import Path, PurePath

from ..errors import BadFileError, wrap_file_errors

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")

_DELIMITERS = ",;\t|"
_END_OF_FILE = "\N{END OF TEXT}"  # appended as a last line, which ends up inside a cell whose quote is not closed
_ERROR_CODES = ("#NULL!", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#N/A")
_MAX_LISTED_COUNT = 20
_MISSING_VALUES = ("na", "n/a", "nan", "null")
_READ_FAILURE = "cannot be read as an xlsx workbook or as CSV in UTF-8"

Columns = Mapping[str, Sequence[str]]
"""Maps the name of each column to the headings that it may have in a file."""


class NoHeaderError(BadFileError):
    """A readable table that lacks the required columns."""


@dataclass(frozen=True)
class Row:
    """A table row. ``row[column]`` is the cell's text, or "" if the table lacks that column.

    Attributes:
        number: the row number that a spreadsheet program shows.
        attributes: the text of every cell, including those of unknown columns, by its heading in the file.
    """

    path: Path
    number: int
    cells: dict[str, str]
    attributes: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")

    def build_error(self, cause: str) -> BadFileError:
        return BadFileError(self.path, f"row {self.number}: {cause}")

    def parse_identifier(self, column: str) -> str | None:
        """Return the cell as :func:`normalize_identifier` does."""
        return normalize_identifier(self[column])

    def parse_positive_number(self, column: str, unit: str = "") -> float | None:
        """Return a number that is written with a decimal point or a decimal comma, and optionally with ``unit``."""
        text = _normalize_cell(self[column]).replace(",", ".")
        if not text:
            return None
        match = re.fullmatch(rf"(\+?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d\d?)?) ?(?:{unit})?", text)
        if not match or float(match[1]) == 0:
            raise self.build_error(f"{column} is {self[column]!r}, not a positive number")
        return float(match[1])

    def parse_choice(self, column: str, choices: Sequence[str]) -> str | None:
        text = _normalize_cell(self[column])
        if text and text not in choices:
            raise self.build_error(f"{column} is {self[column]!r}, not one of {', '.join(choices)}")
        return text or None

    def select_columns(self, columns: Columns) -> Row:
        """Return this row with ``cells`` taken from ``attributes``: for each column, the first heading that it has."""
        headings = {name: find_heading(self.attributes, candidates) for name, candidates in columns.items()}
        return replace(self, cells={name: self.attributes[heading] for name, heading in headings.items() if heading})


def normalize_identifier(text: str) -> str | None:
    """Return an id without spreadsheet formatting: ``01007``, ``1007.0``, ``1,007`` and ``1.007E+03`` are equal."""
    text = _normalize_cell(text)
    if re.fullmatch(r"\d{1,3}([,. ']\d{3})+", text):
        text = re.sub(r"\D", "", text)
    elif re.fullmatch(r"\d(\.\d+)?e\+\d\d", text):
        text = f"{float(text):.0f}"
    return (re.sub(r"[.,]0+$", "", text).lstrip("0") or "0") if text else None


def _normalize_cell(text: str) -> str:
    """Return ``text`` in compatibility form and lower case, or "" for a missing value such as ``NA``."""
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return "" if text in _MISSING_VALUES else text


@dataclass
class _Grid:
    """The cells of a worksheet, or of a text file under one delimiter.

    Attributes:
        error: why some rows of a text file could not be parsed. It matters only if this grid has the header.
        unevaluated_cells: the coordinates, by ``(row, column)`` index, of formulas that have no stored value.
    """

    rows: list[list[str]]
    title: str = ""
    error: str = ""
    unevaluated_cells: dict[tuple[int, int], str] = field(default_factory=dict)


def read_table(path: Path, required: Columns, optional: Columns | None = None) -> list[Row]:
    """Return the rows below the first row that has a heading for each ``required`` column.

    Headings match regardless of case, spaces and punctuation. Rows above the header and empty rows are skipped.

    Raises:
        NoHeaderError: no row has the required headings.
        BadFileError: a row or a value would be lost, as with an unclosed quote or rows on several worksheets.
    """
    columns = {**required, **(optional or {})}
    names = {_normalize_heading(heading): name for name, headings in columns.items() for heading in headings}
    tables: dict[str, list[Row]] = {}
    other_grids = []
    with wrap_file_errors(path, _READ_FAILURE):
        for grid in _read_grids(path):
            for header_index, cells in enumerate(grid.rows):
                column_names = [names.get(_normalize_heading(cell)) for cell in cells]
                if set(required) <= set(column_names):
                    tables[grid.title] = list(_parse_rows(path, grid, header_index, column_names))
                    break
            else:
                other_grids.append(grid)
            if tables and not grid.title:  # the other grids of a text file are the same rows
                return tables[grid.title]
    if not tables:
        expected = " and ".join(repr(headings[0]) for headings in required.values())
        raise NoHeaderError(path, f"has no header row with the columns {expected}")
    rows = [row for table in tables.values() for row in table]
    titles = [title for title, table in tables.items() if table]
    titles += [grid.title for grid in other_grids if _is_continuation(grid, rows)]
    if len(titles) > 1:
        raise BadFileError(
            path, f"has rows on the sheets {format_list(titles)}: move them to one, or delete the others"
        )
    return rows


def find_header(path: Path, headings: Sequence[str], *, min_cell_count: int = 1) -> list[str] | None:
    """Return the non-empty cells of the first row that has one of ``headings``, or None if there is no such row.

    Rows with fewer than ``min_cell_count`` non-empty cells, such as a title, are skipped.
    """
    with wrap_file_errors(path, _READ_FAILURE):
        rows = (list(filter(None, row)) for grid in _read_grids(path) for row in grid.rows)
        return next((row for row in rows if len(row) >= min_cell_count and find_heading(row, headings)), None)


def find_heading(header: Iterable[str], candidates: Sequence[str]) -> str | None:
    """Return the first of ``candidates`` that ``header`` has, as ``header`` spells it."""
    return next(iter(list_headings(header, candidates)), None)


def list_headings(header: Iterable[str], candidates: Sequence[str]) -> list[str]:
    """Return the cells of ``header`` that are among ``candidates``, in the order of ``candidates``."""
    spellings = {_normalize_heading(heading): heading for heading in header}
    return [spellings[key] for key in dict.fromkeys(map(_normalize_heading, candidates)) if key in spellings]


def format_list(items: Iterable[object]) -> str:
    """Join ``items`` for an error message, abbreviating a long list."""
    texts = [str(item) for item in items]
    omitted_count = len(texts) - _MAX_LISTED_COUNT
    return ", ".join(texts[:_MAX_LISTED_COUNT]) + (f" and {omitted_count} more" if omitted_count > 0 else "")


def get_natural_sort_key(text: str) -> list[str]:
    """Return a key that sorts the numbers in ``text`` by magnitude."""
    return [part.zfill(64) if part.isdigit() else part for part in re.split(r"([0-9]+)", text)]


@lru_cache(maxsize=1024)
def _normalize_heading(heading: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", heading).lower())


def _read_grids(path: Path) -> Iterator[_Grid]:
    return _read_worksheets(path) if path.suffix.lower() == ".xlsx" else _read_delimited_text(path)


def _read_worksheets(path: Path) -> Iterator[_Grid]:
    """Yield every worksheet, including hidden ones."""
    import openpyxl  # slow to import, and most commands read no workbook

    content = path.read_bytes()
    value_workbook, formula_workbook = (
        openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=data_only) for data_only in (True, False)
    )
    for value_sheet, formula_sheet in zip(value_workbook.worksheets, formula_workbook.worksheets, strict=True):
        for sheet in (value_sheet, formula_sheet):
            sheet.reset_dimensions()  # one distant formatted cell would otherwise widen every row
        grid = _Grid([], repr(value_sheet.title) + " (hidden)" * (value_sheet.sheet_state != "visible"))
        for row_index, (cells, formulas) in enumerate(zip(value_sheet.rows, formula_sheet.rows, strict=True)):
            grid.rows.append(["" if cell.value is None else str(cell.value).strip() for cell in cells])
            for column_index, (cell, formula) in enumerate(zip(cells, formulas, strict=True)):
                # A formula that evaluated to "" is stored with a string type.
                if formula.data_type == "f" and cell.value is None and cell.data_type == "n":
                    grid.unevaluated_cells[row_index, column_index] = formula.coordinate
        width = max(map(len, filter(any, grid.rows)), default=0)
        grid.rows = [row + [""] * (width - len(row)) if any(row) else [] for row in grid.rows]
        yield grid


def _read_delimited_text(path: Path) -> Iterator[_Grid]:
    """Yield the text as parsed with each delimiter."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    for delimiter in _DELIMITERS:
        reader = csv.reader(io.StringIO(f"{text}\n{_END_OF_FILE}"), delimiter=delimiter, skipinitialspace=True)
        grid, line_number = _Grid([]), 1
        try:
            for cells in reader:
                if cells == [_END_OF_FILE]:
                    break
                grid.rows.append([cell.partition("\n")[0] if _END_OF_FILE in cell else cell.strip() for cell in cells])
                if any(_has_unclosed_quote(cell, delimiter, len(cells)) for cell in cells):
                    grid.error = grid.error or f"line {line_number}: a quote is not closed: close it or remove it"
                line_number = reader.line_num + 1
        except csv.Error as error:
            grid.error = f"line {line_number}: {error}: check for a quote that is not closed"
        yield grid


def _has_unclosed_quote(cell: str, delimiter: str, cell_count: int) -> bool:
    """Return whether a quoted cell extends to the end of the file, or over a line that has the form of a row."""
    if "\n" not in cell:
        return False
    file_name_cell = rf"\w\.[a-zA-Z]{{3,4}} *[{delimiter}]|[{delimiter}]\S+\.[a-zA-Z]{{3,4}}$"
    lines = cell.split("\n")
    return _END_OF_FILE in cell or any(
        line.count(delimiter) == cell_count - 1 > 1 or re.search(file_name_cell, line) for line in lines
    )


def _is_continuation(grid: _Grid, rows: list[Row]) -> bool:
    """Return whether a worksheet without a header begins with a file name like those in ``rows``."""
    suffixes = {PurePath(text).suffix for row in rows for text in row.cells.values()}
    first_row = next(filter(any, grid.rows), [])
    return any(suffix[1:].isalpha() and cell.endswith(suffix) for suffix in suffixes for cell in first_row)


def _parse_rows(path: Path, grid: _Grid, header_index: int, column_names: list[str | None]) -> Iterator[Row]:
    header = grid.rows[header_index]
    if "\0" in "".join(header):
        raise BadFileError(path, "is UTF-16: save it as CSV in UTF-8")
    if grid.error:
        raise BadFileError(path, grid.error)
    for name in filter(None, column_names):
        headings = [repr(heading) for heading, other in zip(header, column_names, strict=True) if other == name]
        if len(headings) > 1:
            raise BadFileError(path, f"the columns {' and '.join(headings)} both give the {name}: keep one")
    used_columns = {index for index, name in enumerate(column_names) if name}
    coordinates = [
        coordinate
        for (row_index, column_index), coordinate in grid.unevaluated_cells.items()
        if row_index > header_index and column_index in used_columns
    ]
    if coordinates:
        hint = "open and save the workbook in a spreadsheet program, or enter the values"
        raise BadFileError(path, f"the formulas in the cells {format_list(coordinates)} have no stored value: {hint}")
    for number, cells in enumerate(grid.rows[header_index + 1 :], header_index + 2):
        if not any(cells) or cells == header:
            continue
        named_cells, attributes = (
            {name: cell or "" for name, cell in zip_longest(names, cells) if name} for names in (column_names, header)
        )
        row = Row(path, number, named_cells, attributes)
        if any(cells[len(header) :]):
            raise row.build_error("has more cells than the header: put quotes around a value that holds the delimiter")
        for name, text in row.cells.items():
            if "\N{REPLACEMENT CHARACTER}" in text:
                raise row.build_error("is not UTF-8: save the table as CSV in UTF-8")
            if text in _ERROR_CODES:
                raise row.build_error(f"{name} is the spreadsheet error {text}")
        yield row
