"""ROC and calibration plots, with one panel for each data set and one curve for each level."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.calibration import calibration_curve
from sklearn.metrics import roc_curve

from ..datasets.cases import Level
from .dataset_scores import DatasetScores, LevelScores
from .diagnosis_metrics import compute_ranking_scores, get_malignant_flags
from .results import RATED

# From Okabe and Ito's palette, which readers with any color vision deficiency can tell apart.
_STYLES: dict[Level, dict[str, Any]] = {
    Level.IMAGE: {"color": "#0072b2", "linestyle": "-"},
    Level.LESION: {"color": "#009e73", "linestyle": "-."},
    Level.EXAM: {"color": "#cc79a7", "linestyle": ":"},
    Level.PATIENT: {"color": "#d55e00", "linestyle": "--"},
}
_MAX_BIN_COUNT = 10
_MIN_BIN_SIZE = 30


def has_curves(dataset: DatasetScores) -> bool:
    """Return whether the model gives a malignancy, and ``dataset`` has both classes."""
    return any(scores.overall.auc and scores.overall.brier for scores in dataset.levels.values())


def plot_roc(datasets: Sequence[DatasetScores]) -> Figure:
    return _plot_panels(datasets, _draw_roc, "ROC", ("1 - specificity", "Sensitivity"), "lower right")


def plot_calibration(datasets: Sequence[DatasetScores]) -> Figure:
    labels = "Mean predicted malignancy", "Proportion malignant"
    return _plot_panels(datasets, _draw_calibration, "calibration", labels, "upper left")


def _plot_panels(
    datasets: Sequence[DatasetScores],
    draw_level: Callable[[Axes, Level, LevelScores], None],
    title: str,
    labels: tuple[str, str],
    legend_location: str,
) -> Figure:
    figure = Figure(figsize=(5 * len(datasets), 5), layout="constrained")
    for axes, dataset in zip(figure.subplots(1, len(datasets), squeeze=False)[0], datasets, strict=True):
        axes.plot([0, 1], [0, 1], color="0.7", linewidth=1)
        for level, scores in dataset.levels.items():
            if scores.overall.auc and scores.overall.brier:
                draw_level(axes, level, scores)
        axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), xlabel=labels[0], ylabel=labels[1], aspect="equal")
        axes.set_title(f"{dataset.name}: {title}", parse_math=False)
        axes.grid(alpha=0.25)
        axes.legend(loc=legend_location, fontsize=9)
    return figure


def _draw_roc(axes: Axes, level: Level, scores: LevelScores) -> None:
    """Draw the curve and its operating points, which are named on the first curve only."""
    is_first = not axes.get_legend_handles_labels()[0]
    false_positive_rates, sensitivities, _ = roc_curve(
        get_malignant_flags(scores.table), compute_ranking_scores(scores.table)
    )
    axes.plot(false_positive_rates, sensitivities, label=f"{level}: AUC {scores.overall.auc:.3f}", **_STYLES[level])
    names_by_point: dict[tuple[float, float], list[str]] = {}
    for name, point in list(scores.overall.operating_points.items())[:-1]:  # the last is no threshold of malignancy
        if point.specificity and point.sensitivity:
            names_by_point.setdefault((1 - point.specificity.value, point.sensitivity.value), []).append(name)
    for (x, y), names in names_by_point.items():
        axes.plot(x, y, "o", color=_STYLES[level]["color"], markeredgecolor="white", markersize=8, zorder=3)
        if is_first:
            offset, alignment = (-8, "right") if x > 0.7 else (8, "left")
            axes.annotate("\n".join(names), (x, y), (offset, -6), textcoords="offset points", ha=alignment, va="top")


def _draw_calibration(axes: Axes, level: Level, scores: LevelScores) -> None:
    """Draw the rated rows in bins of equal size."""
    rated_rows = scores.table[scores.table["status"] == RATED]
    bin_count = int(np.clip(len(rated_rows) // _MIN_BIN_SIZE, 2, _MAX_BIN_COUNT))
    observed, predicted = calibration_curve(
        get_malignant_flags(rated_rows),
        compute_ranking_scores(rated_rows),
        n_bins=bin_count,
        strategy="quantile",
        pos_label=True,
    )
    label = f"{level}: Brier {scores.overall.brier:.3f}, n = {len(rated_rows)}"
    axes.plot(predicted, observed, marker="o", label=label, **_STYLES[level])
