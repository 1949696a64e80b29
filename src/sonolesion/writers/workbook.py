"""XLSX workbooks whose cells have explicit types, so that a spreadsheet never interprets text."""

import io
from collections.abc import Mapping
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from xlsxwriter import Workbook
from xlsxwriter.worksheet import Worksheet

from ..files import write_atomically
from .tables import Table

MAX_SHEET_ROWS = 1_048_575
"""The row limit of a worksheet, less the header."""

_AUTHOR = "sonolesion"


def write_workbook(path: Path, tables: Mapping[str, Table], *, description: str) -> None:
    """Write a worksheet for each of ``tables``, and ``description`` as the document's comments property.

    A table with more than ``MAX_SHEET_ROWS`` rows continues in the worksheets ``NAME 2``, ``NAME 3`` and so on.
    """
    content = io.BytesIO()  # XlsxWriter would wrap an OSError, such as ENOSPC, in an exception of its own
    with Workbook(content, {"in_memory": True}) as workbook:
        workbook.set_properties({"author": _AUTHOR, "comments": description})
        for name, table in tables.items():
            for part, start in enumerate(range(0, max(len(table.rows), 1), MAX_SHEET_ROWS), 1):
                sheet = workbook.add_worksheet(name if part == 1 else f"{name} {part}")
                _write_sheet(sheet, table._replace(rows=table.rows[start : start + MAX_SHEET_ROWS]))
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content.getbuffer())


def is_generated_workbook(path: Path) -> bool:
    """Return whether the author property of the workbook at ``path`` is that of :func:`write_workbook`."""
    try:
        with ZipFile(path) as archive:
            return f">{_AUTHOR}</dc:creator>".encode() in archive.read("docProps/core.xml")
    except BadZipFile, KeyError:
        return False


def _write_sheet(sheet: Worksheet, table: Table) -> None:
    sheet.add_write_handler(str, _write_text)
    sheet.write_row(0, 0, table.columns)
    for row_index, row in enumerate(table.rows, 1):
        sheet.write_row(row_index, 0, [_convert_cell(row[column]) for column in table.columns])
    sheet.freeze_panes(1, 0)
    sheet.autofit()


def _convert_cell(value: object) -> object:
    """XlsxWriter selects a handler by the exact type, so a ``StrEnum`` is converted to ``str``."""
    return str(value) if isinstance(value, str) else value


def _write_text(sheet: Worksheet, row_index: int, column_index: int, text: str, *_: object) -> int:
    """Write a string cell. XlsxWriter's default handler converts text to formulas and hyperlinks."""
    text = text.encode(errors="backslashreplace").decode()  # a file name that is not UTF-8 has lone surrogates
    if text.startswith("<r>"):  # write_string would store it unescaped, as rich text markup
        return sheet.write_rich_string(row_index, column_index, text[0], text[1], text[2:])
    return sheet.write_string(row_index, column_index, text)
