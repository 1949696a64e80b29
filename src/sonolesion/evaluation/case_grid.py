"""A grid of the overlays with the highest and the lowest scores."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

_COLUMN_COUNT = 6


class GridCell(NamedTuple):
    score: float
    caption: str
    overlay: NDArray[np.uint8]


def select_extreme_cells(cells: Iterable[GridCell]) -> list[GridCell]:
    """Return the six lowest and the six highest of ``cells``, in ascending order of score."""
    selected_cells = sorted(cells, key=lambda cell: (cell.score, cell.caption))
    del selected_cells[_COLUMN_COUNT:-_COLUMN_COUNT]
    return selected_cells


def plot_case_grid(cells: Iterable[GridCell]) -> Figure:
    """Plot the best of ``cells`` in the first row and the worst in the second, with the extremes on the left."""
    selected_cells = select_extreme_cells(cells)
    middle = len(selected_cells) // 2
    rows = {"Best": selected_cells[middle:][::-1], "Worst": selected_cells[:middle]}
    figure = Figure(figsize=(3 * _COLUMN_COUNT, 6.4), layout="constrained")
    figure.suptitle("Blue: the true mask. Other colors: predictions.")
    for row_axes, (title, row_cells) in zip(figure.subplots(2, _COLUMN_COUNT), rows.items(), strict=True):
        for axes in row_axes:
            axes.set(xticks=[], yticks=[], frame_on=False)
        row_axes[0].set_ylabel(title, fontsize=14)
        for axes, cell in zip(row_axes, row_cells, strict=False):
            axes.imshow(cell.overlay)
            axes.set_title(cell.caption, fontsize=10, parse_math=False)
    return figure
