"""The data sets of an evaluation: those with masks, and tables of diagnoses."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..datasets.cases import CLASSES, Case, LabeledDataset, Level
from ..datasets.diagnoses.join import JoinOptions, join_diagnoses
from ..datasets.diagnoses.table import find_diagnosis_header
from ..datasets.exam_manifest import (
    GROUPING_COLUMNS,
    ManifestRow,
    match_images,
    merge_rows,
    parse_label,
    parse_side,
    read_exam_manifest,
    read_manifest_rows,
)
from ..datasets.layouts import NoDatasetError, find_dataset, read_datasets
from ..datasets.layouts.directory import DatasetDirectory
from ..datasets.tables import TABLE_SUFFIXES, NoHeaderError, Row, format_list
from ..errors import BadFileError
from ..files import Paths, resolve_paths
from ..scans.mask_labels import LabelSetting


def find_evaluation_datasets(
    paths: Paths, *, diagnoses: Path | None, mask_labels: LabelSetting, options: JoinOptions
) -> list[LabeledDataset]:
    """Return the data set at each of ``paths`` or, if ``diagnoses`` is given, that table's join to all of them."""
    if diagnoses:
        (table,) = resolve_paths(diagnoses)
        datasets = [join_diagnoses(table, resolve_paths(paths), options)]
    else:
        datasets = read_datasets(paths, partial(_read_dataset, mask_labels=mask_labels, options=options))
    images = [case.image for dataset in datasets for case in dataset.cases]
    if options.manifest and not any(dataset.join for dataset in datasets):  # a join has validated it against all files
        read_exam_manifest(options.manifest, images)
    manifest_rows = match_images(read_manifest_rows(options.manifest), images) if options.manifest else {}
    manifest = {image: merge_rows(rows) for image, rows in manifest_rows.items()}
    for dataset in datasets:
        cases = (_apply_grouping(case, dataset.level, manifest.get(case.image)) for case in dataset.cases)
        dataset.cases = [_add_attributes(case, manifest_rows.get(case.image, [])) for case in cases]
    return datasets


def _read_dataset(path: Path, *, mask_labels: LabelSetting, options: JoinOptions) -> LabeledDataset:
    """Return the data set with masks at ``path`` if there is one, and otherwise its table of diagnoses."""
    try:
        dataset = find_dataset(path, mask_labels=mask_labels)
    except (NoHeaderError, NoDatasetError) as error:
        if table := _find_diagnosis_table(path, options):
            return join_diagnoses(table, [], options)
        hint = (
            "To score scans without masks, add --diagnoses TABLE"
            if path.is_dir()
            else "Nor has it a 'diagnosis' column"
        )
        raise BadFileError(error.path, f"{error.cause}. {hint}") from None
    if not any(case.masks for case in dataset.cases) and any(case.diagnosis in CLASSES for case in dataset.cases):
        dataset.has_masks = False
    return dataset


def _find_diagnosis_table(path: Path, options: JoinOptions) -> Path | None:
    candidates = DatasetDirectory(path).list_top_level_files(TABLE_SUFFIXES) if path.is_dir() else [path]
    tables = [table for table in candidates if find_diagnosis_header(table, options.diagnosis_column)]
    if len(tables) > 1:
        names = format_list(table.name for table in tables)
        raise BadFileError(path, f"holds several tables of diagnoses ({names}): give one as --diagnoses")
    return next(iter(tables), None)


def _add_attributes(case: Case, rows: list[Row]) -> Case:
    """Add the columns of the manifest's ``rows`` that the case's own row lacks, for subgroups."""
    if not rows:
        return case
    own_row = case.row or rows[0]
    return replace(case, row=replace(own_row, attributes={**rows[0].attributes, **own_row.attributes}))


def _apply_grouping(case: Case, level: Level, manifest_row: ManifestRow | None) -> Case:
    """Set ``manifest_row`` from the manifest, and else from the case's own table row if that describes one image."""
    values: dict[str, str | None] = {}
    if case.row and level is Level.IMAGE:
        row = case.row.select_columns(GROUPING_COLUMNS)
        values = {column: parse_label(row, column) for column in GROUPING_COLUMNS} | {"side": None}
        with suppress(BadFileError):  # a column of that name may hold something else
            values["side"] = parse_side(row)
    values |= {name: value for name, value in vars(manifest_row or ManifestRow()).items() if value}
    patient = values["patient"] = case.patient or values.get("patient")
    return replace(case, patient=patient, manifest_row=ManifestRow(**values))
