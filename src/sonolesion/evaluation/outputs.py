"""The files of an evaluation."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from ..bundle.checkpoint import Checkpoint
from ..datasets.cases import Level
from ..errors import BadFileError
from ..files import read_json, remove_files, write_atomically, write_json
from ..writers.spreadsheet import write_csv
from .case_grid import GridCell, plot_case_grid
from .curves import has_curves, plot_calibration, plot_roc
from .dataset_scores import DatasetScores
from .page import write_page

FORMAT_VERSION = 1
PAGE_NAME = "evaluation.html"
_SUMMARY_NAME = "summary.json"


def write_outputs(
    directory: Path,
    datasets: Sequence[DatasetScores],
    weights: Checkpoint,
    grid_cells: Sequence[GridCell],
    errors: Sequence[BadFileError],
) -> None:
    """Write the tables, the plots, the page and ``summary.json``. Delete the files that only an earlier run wrote."""
    tables, figures = _build_tables(datasets), _build_figures(datasets, grid_cells)
    file_names = [*tables, *figures, PAGE_NAME]
    with suppress(BadFileError):
        earlier_names = read_json(directory / _SUMMARY_NAME, version=FORMAT_VERSION).get("files", [])
        remove_files(directory, set(earlier_names) - set(file_names))
    for name, table in tables.items():
        write_csv(directory / name, table)
    for name, figure in figures.items():
        with write_atomically(directory / name) as temporary_path:
            figure.savefig(temporary_path, format="png", dpi=110)
    write_page(directory / PAGE_NAME, datasets, weights.model_info, errors)
    summary = {
        "model": weights.settings,
        "fold": weights.split.fold,
        "datasets": {dataset.name: dataset.serialize_subsets() for dataset in datasets},
        "diagnosis": {dataset.name: dataset.serialize_levels() for dataset in datasets},
        "images": {dataset.name: asdict(dataset.counts) for dataset in datasets},
        "join": {dataset.name: asdict(dataset.join) for dataset in datasets if dataset.join},
        "not_scored": [str(error) for error in errors],
        "files": file_names,
    }
    write_json(directory / _SUMMARY_NAME, summary, version=FORMAT_VERSION)


def _build_tables(datasets: Sequence[DatasetScores]) -> dict[str, pd.DataFrame]:
    images = pd.concat(map(_select_image_rows, datasets))
    tables = {
        "per_image.csv": images[sorted(images.columns, key="detections".__eq__)],
        "scores.csv": pd.DataFrame(row for dataset in datasets for row in dataset.iterate_score_rows()),
    }
    for level in list(Level)[1:]:
        if level_tables := [dataset.levels[level].table for dataset in datasets if level in dataset.levels]:
            tables[f"per_{level}.csv"] = pd.concat(level_tables)
    return tables


def _select_image_rows(dataset: DatasetScores) -> pd.DataFrame:
    if dataset.has_masks:
        return dataset.scored_images
    return dataset.images if dataset.level is Level.IMAGE else dataset.images.assign(diagnosis=None)


def _build_figures(datasets: Sequence[DatasetScores], grid_cells: Sequence[GridCell]) -> dict[str, Figure]:
    figures = {}
    if any(dataset.has_masks for dataset in datasets):
        figures["overlays.png"] = plot_case_grid(grid_cells)
    if rated_datasets := list(filter(has_curves, datasets)):
        figures |= {"roc.png": plot_roc(rated_datasets), "calibration.png": plot_calibration(rated_datasets)}
    return figures
