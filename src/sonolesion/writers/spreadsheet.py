"""CSV files that are safe against formula injection."""

import csv
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..files import write_atomically
from .tables import Table

if TYPE_CHECKING:
    import pandas as pd

# A spreadsheet may be configured to split on semicolons or tabs, so a cell can also start after those characters.
_FORMULA_START = re.compile(r'^(?= *[\t\r])|(?:^|(?<=[;\t\r\n]))(?=[ "]*[-=+@])')


def write_table(path: Path, table: Table) -> None:
    """Write ``table`` atomically in UTF-8, with six significant digits and :func:`escape_formula` for each cell."""
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(table.columns)
        writer.writerows([_format_cell(row[column]) for column in table.columns] for row in table.rows)


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Call :func:`write_table` for a pandas table."""
    rows: list[Any] = table.astype(object).where(table.notna(), None).to_dict("records")
    write_table(path, Table(list(table.columns), rows))


def _format_cell(value: Any) -> Any:
    return f"{value:.6g}" if isinstance(value, float) else escape_formula(value)


def escape_formula(cell: Any) -> Any:
    """Insert an apostrophe before text that a spreadsheet would evaluate, such as the file name ``=1+1.png``."""
    return _FORMULA_START.sub("'", cell) if isinstance(cell, str) else cell
