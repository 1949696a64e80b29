"""The tables of ``docs/exams.md``, from ``views.csv`` and ``exam_scaling.csv``."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from sonolesion.evaluation.intervals import Bootstrap
from sonolesion.evaluation.markdown import format_table
from sonolesion.evaluation.pixels import compute_auc
from sonolesion.findings.risk import combine_views

from . import RESULTS_DIRECTORY

_ONE_VIEW = "One view"


def _list_scores(cases: pd.DataFrame) -> dict[str, np.ndarray]:
    """Return ``(cases, scores)`` for each rule. An image that is not rated scores 0."""
    views = cases[["first_view", "second_view"]].fillna(0).to_numpy()
    return {
        _ONE_VIEW: views,
        "Mean of both views": np.array([[combine_views(pair)] for pair in views]),
        "Mean of their logits": expit(logit(views.clip(1e-6, 1 - 1e-6)).mean(axis=1, keepdims=True)),
        "Their maximum": views.max(axis=1, keepdims=True),
        "The exam's `malignancy`, with a `lesion` column": cases[["exam"]].fillna(0).to_numpy(),
    }


def _compute_auc(is_malignant: np.ndarray, scores: np.ndarray, rows: np.ndarray) -> float:
    scores, is_malignant = scores[rows], is_malignant[rows]
    return compute_auc(scores[is_malignant].ravel(), scores[~is_malignant].ravel())


def format_views_table() -> str:
    validation, test = (
        pd.read_csv(RESULTS_DIRECTORY / "views.csv").query(f"role == '{role}'") for role in ("validation", "test")
    )
    validation_labels, test_labels = ((cases["diagnosis"] == "malignant").to_numpy() for cases in (validation, test))
    validation_scores, bootstrap = _list_scores(validation), Bootstrap(test["case"])
    statistics = {name: partial(_compute_auc, test_labels, scores) for name, scores in _list_scores(test).items()}
    rows = []
    for name, statistic in statistics.items():
        gain = bootstrap.compute_estimate(lambda rows, auc=statistic: auc(rows) - statistics[_ONE_VIEW](rows))
        rows.append(
            [
                name,
                f"{_compute_auc(validation_labels, validation_scores[name], np.arange(len(validation))):.3f}",
                f"{np.square(validation_scores[name] - validation_labels[:, None]).mean():.4f}",
                f"{bootstrap.compute_estimate(statistic):.3f}",
                "" if name == _ONE_VIEW else f"{gain:+.3f}",
            ]
        )
    header = [
        "Rating",
        f"Validation AUC, {len(validation)} lesions",
        "Validation Brier score",
        f"Test AUC, {len(test)} lesions",
        "Test gain over one view",
    ]
    return format_table(header, rows)


def format_scaling_table() -> str:
    results = pd.read_csv(RESULTS_DIRECTORY / "exam_scaling.csv")
    rows = [
        [task, *(f"{row.count:,} in {row.cpu_seconds:.2f} s" for row in sizes.itertuples()), f"{sizes['ratio'].max()}"]
        for task, sizes in results.groupby("task", sort=False)
    ]
    return format_table(["Job", "Small", "Large", "Ratio"], rows)


TABLES = {"views": format_views_table, "exam_scaling": format_scaling_table}
