"""The report of a comparison: Markdown, CSV files and a precision-recall plot."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from ..files import write_atomically
from ..writers.spreadsheet import write_csv
from .comparison import MethodResult, build_difference_table, build_score_table
from .intervals import Estimate
from .markdown import format_code_span, format_table
from .precision_recall import plot_precision_recall

# Each maps a key to its column title and format specification.
_METRIC_COLUMNS = {
    "dice": ("Dice", ".3f"),
    "hd95": ("HD95 (px)", ".1f"),
    "lesion_f1_by_iou": ("Lesion F1", ".3f"),
    "ap50": ("AP50", ".3f"),
    "map50": ("mAP50", ".3f"),
    "normals_flagged": ("Normals flagged", ".3f"),
}
_COST_COLUMNS = {
    "parameters": ("Parameters", ",.0f"),
    "ms_an_image": ("ms per image", ".0f"),
    "image_size": ("Image size", ".0f"),
    "epochs": ("Epochs", ".0f"),
    "minutes": ("Training minutes", ".0f"),
    "processor_minutes": ("CPU minutes", ".0f"),
}


def write_report(
    output_directory: Path, results: Sequence[MethodResult], *, trained_on: Sequence[str], folds: Sequence[int]
) -> Path:
    """Write ``comparison.md``, its three CSV files and its plot, and return the path of ``comparison.md``.

    Args:
        trained_on: the names of the training datasets. Any other dataset in ``results`` is external.
        folds: the held-out folds of the training datasets.
    """
    scores = build_score_table(results)
    datasets = list(scores["dataset"].unique())
    differences = build_difference_table(results, datasets)
    costs = pd.DataFrame({"method": result.method, **result.costs} for result in results)
    for name, table in {"scores": scores, "differences": differences, "costs": costs}.items():
        write_csv(output_directory / f"{name}.csv", table)
    with write_atomically(output_directory / "precision_recall.png") as temporary_path:
        plot_precision_recall(results, datasets).savefig(temporary_path, format="png", dpi=100)

    blocks = ["# Comparison", "Parentheses hold 95% bootstrap intervals over patients. `scores.csv` has every metric."]
    for dataset in datasets:
        role = f"held-out fold {', '.join(map(str, folds))}" if dataset in trained_on else "not trained on"
        blocks += [f"## {format_code_span(dataset)}, {role}", _format_scores(scores[scores["dataset"] == dataset])]
        if len(dataset_differences := differences[differences["dataset"] == dataset]):
            blocks.append(_format_differences(dataset_differences))
    blocks += [
        "## Cost",
        _format_costs(results),
        "The time per image covers preprocessing and the network, at batch size 1 on the CPU.",
        "![Precision against recall](precision_recall.png)",
    ]
    report_path = output_directory / "comparison.md"
    with write_atomically(report_path) as temporary_path:
        temporary_path.write_text("\n\n".join(blocks) + "\n", encoding="utf-8")
    return report_path


def _parse_estimate(row: Any) -> Estimate:
    """Return the estimate in a row of ``scores.csv`` or ``differences.csv``."""
    low, high = (None if pd.isna(bound) else bound for bound in (row.low, row.high))
    return Estimate(row.value, low, high, row.n)


def _format_scores(scores: pd.DataFrame) -> str:
    columns = {metric: column for metric, column in _METRIC_COLUMNS.items() if (scores["metric"] == metric).any()}
    rows = []
    for method, method_scores in scores.groupby("method", sort=False):
        estimates = {row.metric: _parse_estimate(row) for row in method_scores.itertuples()}
        counts = [str(estimates[metric].n) if metric in estimates else "0" for metric in ("ap50", "normals_flagged")]
        cells = [
            format(estimates[metric], spec) if metric in estimates else "" for metric, (_, spec) in columns.items()
        ]
        rows.append([format_code_span(method), *counts, *cells])
    return format_table(["Method", "Lesion images", "Normal images", *(title for title, _ in columns.values())], rows)


def _format_differences(differences: pd.DataFrame) -> str:
    rows = [
        [
            *map(format_code_span, (row.first, row.second)),
            _METRIC_COLUMNS[row.metric][0],
            f"{_parse_estimate(row):+.3f}",
        ]
        for row in differences.itertuples()
    ]
    return format_table(["First", "Second", "Metric", "First minus second, paired"], rows)


def _format_costs(results: Sequence[MethodResult]) -> str:
    rows = [
        [
            format_code_span(result.method),
            *(format(result.costs[key], spec) for key, (_, spec) in _COST_COLUMNS.items()),
        ]
        for result in results
    ]
    return format_table(["Method", *(title for title, _ in _COST_COLUMNS.values())], rows)
