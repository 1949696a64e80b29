"""The precision-recall plot of a comparison."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from ..datasets.cases import CLASSES
from ..engines.metrics.detection_table import ANY_CLASS, Detections
from .comparison import MethodResult

_COLOR_COUNT = 10
_LINE_STYLES = ("-", "--", ":", "-.")


def plot_precision_recall(results: Sequence[MethodResult], datasets: Sequence[str]) -> Figure:
    """Plot one row of axes per dataset: all lesions, then each class if ``results`` includes a detector."""
    class_names = [ANY_CLASS] if all(result.has_masks for result in results) else [ANY_CLASS, *CLASSES]
    size = max(4.5 * len(class_names), 7), 4 * len(datasets) + 0.25 * len(results)
    figure = Figure(figsize=size, layout="constrained")
    legend_lines = {}
    grid = figure.subplots(len(datasets), len(class_names), squeeze=False)
    for row_axes, dataset in zip(grid, datasets, strict=True):
        for axes, class_name in zip(row_axes, class_names, strict=True):
            for index, result in enumerate(results):
                detections = Detections(result.select_lesion_rows(dataset), class_name)
                if not detections.true_counts.any() or (class_name != ANY_CLASS and result.has_masks):
                    continue
                precision, recall = detections.compute_curve()
                (legend_lines[result.method.replace("$", r"\$")],) = axes.step(
                    np.r_[0 * recall[:1], recall],  # extend the first point to a recall of 0
                    np.r_[precision[:1], precision],
                    where="pre",
                    color=f"C{index % _COLOR_COUNT}",
                    linestyle=_LINE_STYLES[index // _COLOR_COUNT % len(_LINE_STYLES)],
                )
            axes.set(xlim=(0, 1), ylim=(0, 1.02), xlabel="Recall", ylabel="Precision")
            lesion_class = "all" if class_name == ANY_CLASS else class_name
            axes.set_title(f"{dataset}: {lesion_class} lesions, IoU 0.5", parse_math=False)
            axes.grid(alpha=0.3)
    figure.legend(list(legend_lines.values()), list(legend_lines), loc="outside lower left", fontsize=8, frameon=False)
    return figure
