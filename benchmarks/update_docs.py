"""Regenerate the tables in the docs from the results in ``benchmarks/``: ``python benchmarks/update_docs.py``.

A generated block is the text between the lines ``<!-- NAME -->`` and ``<!-- /NAME -->``. ``NAME`` is a key of
``TABLES`` in a module of ``benchmarks/tables/``, or ``weights`` or ``stages`` in a model card.
"""

import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from tables import attention, comparison, default_model, descriptors, exams, label_server, paper_weights, speed, weights

REPOSITORY = Path(__file__).parents[1]
_TABLE_MODULES = attention, comparison, default_model, descriptors, exams, label_server, paper_weights, speed
TABLES = {name: function for module in _TABLE_MODULES for name, function in module.TABLES.items()}
_CARD_TABLES = {"weights": weights.format_weights_table, "stages": paper_weights.format_stages_table}

_MARKER = re.compile(r"^<!-- /?\w+ -->$", re.MULTILINE)
_BLOCK = re.compile(r"^<!-- (\w+) -->\n.*?^<!-- /\1 -->$", re.MULTILINE | re.DOTALL)


def list_pages() -> list[Path]:
    """Return the top-level pages, the manual and the model cards."""
    return sorted(page for pattern in ("*.md", "docs/*.md", "bundles/*/docs/*.md") for page in REPOSITORY.glob(pattern))


def render_page(page: Path, tables: Mapping[str, Callable[[], str]] = TABLES) -> str:
    """Return the text of ``page`` with each generated block replaced by the current output of its table function.

    Raises:
        ValueError: a marker is unpaired, or a block's name is not a key of ``tables``.
    """
    tables = {**tables, **{name: partial(function, page) for name, function in _CARD_TABLES.items()}}
    text = page.read_text(encoding="utf-8")
    if len(_MARKER.findall(text)) != 2 * len(_BLOCK.findall(text)):
        raise ValueError(f"{page} has an unpaired marker; expected <!-- NAME --> followed by <!-- /NAME -->")

    def render_block(match: re.Match[str]) -> str:
        name = match[1]
        if name not in tables:
            raise ValueError(f"{page} has the block {name!r}; expected one of {', '.join(tables)}")
        return f"<!-- {name} -->\n{tables[name]()}\n<!-- /{name} -->"

    return _BLOCK.sub(render_block, text)


def main() -> None:
    for page in list_pages():
        if (text := render_page(page)) != page.read_text(encoding="utf-8"):
            page.write_text(text, encoding="utf-8")
            print(f"Updated {page.relative_to(REPOSITORY)}")


if __name__ == "__main__":
    main()
