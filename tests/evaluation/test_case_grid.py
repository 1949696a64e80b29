import numpy as np

from sonolesion.evaluation.case_grid import GridCell, plot_case_grid


def plot_scores(scores):
    """Return the caption and the pixel value of each cell, row by row."""
    cells = [GridCell(score, f"case {score}", np.full((4, 4, 3), score, np.uint8)) for score in scores]
    return [(axes.get_title(), axes.images[0].get_array().max()) for axes in plot_case_grid(cells).axes if axes.images]


def test_the_grid_shows_the_six_best_and_the_six_worst_overlays():
    expected_scores = [19, 18, 17, 16, 15, 14, 0, 1, 2, 3, 4, 5]
    scores = np.random.default_rng(0).permutation(20).tolist()
    assert plot_scores(scores) == [(f"case {score}", score) for score in expected_scores]


def test_a_small_grid_shows_each_overlay_once():
    assert [score for _, score in plot_scores([1, 3, 2])] == [3, 2, 1]
