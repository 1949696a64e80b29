"""The index of an inference run: the JSON file and the tables that list all its inputs and exams."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from ..errors import BadFileError
from ..files import write_json
from ..findings.lesions import round_significant
from ..findings.model_info import ModelInfo
from ..findings.risk import RiskCategory, RiskScale
from ..findings.schema import ExamJson
from .entries import Entry
from .spreadsheet import write_table
from .tables import build_tables
from .workbook import is_generated_workbook, write_workbook

FORMAT_VERSION = 1
JSON_NAME, WORKBOOK_NAME = "findings.json", "findings.xlsx"
INDEX_NAMES = (JSON_NAME, WORKBOOK_NAME, *(f"{name}.csv" for name in build_tables([], [])))


def write_index(
    output_directory: Path,
    entries: Sequence[Entry],
    model: ModelInfo,
    exams: Sequence[ExamJson] = (),
    scale: RiskScale | None = None,
) -> None:
    """Write the files of ``INDEX_NAMES``. ``findings.json`` is last, so its presence implies the others."""
    tables = build_tables(entries, exams)
    for name, table in tables.items():
        write_table(output_directory / f"{name}.csv", table)
    write_workbook(output_directory / WORKBOOK_NAME, tables, description=str(model))
    thresholds = None
    if scale and any(scale.thresholds):
        thresholds = dict(zip(list(RiskCategory)[1:], map(round_significant, scale.thresholds), strict=True))
    content = {"bundle": model.bundle, "model": asdict(model), "risk_thresholds": thresholds}
    write_json(output_directory / JSON_NAME, content | {"images": entries, "exams": exams}, version=FORMAT_VERSION)


def remove_index(output_directory: Path) -> None:
    for name in INDEX_NAMES:
        (output_directory / name).unlink(missing_ok=True)


def check_index_paths(output_directory: Path) -> None:
    """Raise :class:`BadFileError` if the index would overwrite a user's file.

    ``scans.csv`` and ``exams.csv`` are common names for a manifest, and ``findings.xlsx`` for an annotated copy of
    ``findings.csv``.
    """
    user_paths = [
        path
        for name, table in build_tables([], []).items()
        if name != "findings"
        and (path := output_directory / f"{name}.csv").exists()
        and not _starts_with_columns(path, table.columns[:3])
    ]
    if (path := output_directory / WORKBOOK_NAME).exists() and not is_generated_workbook(path):
        user_paths.append(path)
    if user_paths:
        cause = "was not written by sonolesion and would be overwritten: move it, or use another output directory"
        raise BadFileError(user_paths[0], cause)


def _starts_with_columns(path: Path, columns: Sequence[str]) -> bool:
    with path.open("rb") as file:
        return file.readline().startswith(",".join(columns).encode())
