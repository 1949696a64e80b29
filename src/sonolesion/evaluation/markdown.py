"""Markdown formatting."""

import re
from collections.abc import Iterable, Sequence


def format_code_span(text: str) -> str:
    """Return ``text`` as a code span. Characters that could end the span or a table cell become spaces."""
    return "`" + re.sub(r"[`|\s]", " ", text) + "`"


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a table without a trailing newline. Cells are inserted as Markdown, unescaped."""
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows))
