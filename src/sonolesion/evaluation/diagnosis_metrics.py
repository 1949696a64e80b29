"""Sensitivity, specificity, predictive values and AUC of ratings against diagnoses.

A table has one row for each image, lesion, exam or patient. A row without a rating is an error at every operating
point: a false negative if it is malignant, and otherwise a false positive.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import beta

from ..findings.risk import RiskCategory
from .intervals import Bootstrap, Estimate, Weights
from .results import RATED

FINDING_POINT, MALIGNANT_POINT = "finding", "malignant"
"""The operating points besides the risk categories: any reported lesion, and a malignancy above 0.5."""

PROPORTIONS = ("sensitivity", "specificity", "ppv", "npv")

_MIN_BOOTSTRAP_GROUP_COUNT = 10

type Flags = NDArray[np.bool_]


@dataclass
class OperatingPointScores:
    """The confusion matrix at one operating point. A proportion is None if its denominator is 0."""

    true_positives: int
    false_negatives: int
    false_positives: int
    true_negatives: int
    sensitivity: Estimate | None
    specificity: Estimate | None
    ppv: Estimate | None
    npv: Estimate | None


@dataclass
class DiagnosisScores:
    """The scores of one table. ``brier`` is over its rated rows, and all else over every row."""

    count: int
    malignant_count: int
    unrated_count: int
    auc: Estimate | None
    brier: Estimate | None
    operating_points: dict[str, OperatingPointScores]


def list_operating_points(table: pd.DataFrame) -> list[str]:
    """Return the operating points of the model that rated ``table``. The first is its default."""
    if table["risk_category"].notna().any() or (table["is_breast"] == 0).any():
        return [*(category.value for category in list(RiskCategory)[1:]), FINDING_POINT]
    return [MALIGNANT_POINT, FINDING_POINT] if table["malignancy"].notna().any() else [FINDING_POINT]


def get_malignant_flags(table: pd.DataFrame) -> Flags:
    return np.asarray(table["diagnosis"] == "malignant")


def compute_positive_flags(table: pd.DataFrame, operating_point: str) -> Flags:
    """Return whether each row is positive. A risk category as ``operating_point`` includes the higher ones."""
    if operating_point == FINDING_POINT:
        is_positive = table["found_lesions"] > 0
    elif operating_point == MALIGNANT_POINT:
        is_positive = table["malignancy"] > 0.5
    else:
        categories = [category.value for category in RiskCategory]
        is_positive = table["risk_category"].isin(categories[categories.index(operating_point) :])
    return np.where(table["status"] == RATED, is_positive, ~get_malignant_flags(table))


def compute_ranking_scores(table: pd.DataFrame) -> NDArray[np.float64]:
    """Return each malignancy, or 0 without one. An unrated cancer ranks lowest, and another unrated row highest."""
    unrated_scores = np.where(get_malignant_flags(table), -1, 2)
    return np.where(table["status"] == RATED, np.nan_to_num(np.asarray(table["malignancy"], float)), unrated_scores)


def score_diagnoses(table: pd.DataFrame, operating_points: list[str]) -> DiagnosisScores:
    """Return the scores of ``table``, with 95% intervals from resamples of its ``group`` column."""
    is_malignant, is_rated = get_malignant_flags(table), np.asarray(table["status"] == RATED)
    flags = {point: compute_positive_flags(table, point) for point in operating_points}
    # Each of these metrics is the mean of a value over a population of rows.
    means: dict[str, tuple[NDArray[np.generic], Flags]] = {}
    for point, is_positive in flags.items():
        populations = is_malignant, ~is_malignant, is_positive, ~is_positive
        for metric, population in zip(PROPORTIONS, populations, strict=True):
            means[f"{point} {metric}"] = is_positive == is_malignant, population
    has_malignancy, scores = operating_points != [FINDING_POINT], compute_ranking_scores(table)
    if has_malignancy:
        means["brier"] = np.square(scores - is_malignant), is_rated
    numerators = np.column_stack([np.where(population, values, 0.0) for values, population in means.values()])
    denominators = np.column_stack([population for _, population in means.values()]).astype(float)

    def compute_statistics(weights: Weights) -> dict[str, NDArray[np.float64]]:
        with np.errstate(invalid="ignore"):  # 0 / 0 is the NaN of an undefined metric
            statistics = dict(zip(means, ((weights @ numerators) / (weights @ denominators)).T, strict=True))
            return statistics | (
                {"auc": _compute_weighted_auc(scores, is_malignant, weights)} if has_malignancy else {}
            )

    bootstrap = Bootstrap(table["group"])
    estimates = bootstrap.compute_weighted_estimates(compute_statistics)

    def get_estimate(name: str, *populations: Flags) -> Estimate | None:
        if (estimate := estimates.get(name)) is None:
            return None
        group_count = min(len(np.unique(bootstrap.group_indices[population])) for population in populations)
        estimate = replace(estimate, n=int(np.sum(populations)))
        return estimate if name == "brier" else _correct_interval(estimate, group_count)

    def score_operating_point(point: str, is_positive: Flags) -> OperatingPointScores:
        tn, fp, fn, tp = np.bincount(2 * is_malignant + is_positive, minlength=4).tolist()
        names = (f"{point} {metric}" for metric in PROPORTIONS)
        return OperatingPointScores(tp, fn, fp, tn, *(get_estimate(name, means[name][1]) for name in names))

    return DiagnosisScores(
        count=len(table),
        malignant_count=int(is_malignant.sum()),
        unrated_count=int(np.sum(~is_rated)),
        auc=get_estimate("auc", is_malignant, ~is_malignant),
        brier=get_estimate("brier", is_rated),
        operating_points={point: score_operating_point(point, is_positive) for point, is_positive in flags.items()},
    )


def _compute_weighted_auc(scores: NDArray[np.float64], is_positive: Flags, weights: Weights) -> NDArray[np.float64]:
    """Return the area under the ROC curve of each resample, with ties counted as 0.5."""
    order = np.argsort(scores[~is_positive])
    negative_scores, positive_weights = scores[~is_positive][order], weights[:, is_positive]
    cumulative_weights = np.pad(weights[:, ~is_positive][:, order].cumsum(axis=1), ((0, 0), (1, 0)))
    below, not_above = (
        cumulative_weights[:, negative_scores.searchsorted(scores[is_positive], side)] for side in ("left", "right")
    )
    pair_counts = positive_weights.sum(axis=1) * cumulative_weights[:, -1]
    return (positive_weights * (below + not_above)).sum(axis=1) / (2 * pair_counts)


def _correct_interval(estimate: Estimate, group_count: int) -> Estimate:
    """Use the Clopper-Pearson interval over ``group_count`` patients where the bootstrap's is too narrow.

    That is the case for few patients, and for a value of 0 or 1. For an AUC, ``group_count`` is the smaller class's.
    """
    if group_count >= _MIN_BOOTSTRAP_GROUP_COUNT and estimate.low != estimate.high:
        return estimate
    successes, failures = estimate.value * group_count, (1 - estimate.value) * group_count
    low = float(beta.ppf(0.025, successes, failures + 1)) if successes else 0.0
    return replace(estimate, low=low, high=float(beta.ppf(0.975, successes + 1, failures)) if failures else 1.0)
