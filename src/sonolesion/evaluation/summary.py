"""Aggregation of per-image scores into metrics with confidence intervals."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..datasets.cases import CLASSES
from ..engines.metrics.detection_table import ANY_CLASS, Detections, RowIndices, build_map_statistic, compute_nanmean
from ..findings.risk import RiskCategory
from .intervals import Bootstrap, Estimate, Statistic
from .pixels import compute_auc
from .results import FAILED

type Column = NDArray[np.float64]
"""One value per image. NaN excludes the image from the metric."""

METRIC_TITLES = {
    "dice": "Dice",
    "map50": "mAP50",
    "malignancy_auc": "malignancy AUC",
    "cancers_above_low": "cancers rated above low",
    "benign_rated_low": "benign lesions rated low",
    "cancers_without_finding": "cancers with no finding",
    "normals_flagged": "normal images with a finding",
}
"""The main metrics, as the log names them."""

_DIAGNOSIS_METRICS = (
    "malignancy_auc",
    "cancers_above_low",
    "benign_rated_low",
    "normals_rated_low",
    "cancers_without_finding",
)
_RATING_COLUMNS = [
    "dataset",
    "name",
    "group",
    "diagnosis",
    "true_lesions",
    "found_lesions",
    "is_breast",
    "malignancy",
    "risk_category",
]
_AVERAGED_COLUMNS = (
    "dice",
    "jaccard",
    "f2",
    "precision",
    "recall",
    "specificity",
    "accuracy",
    "pixel_auc",
    "centroid_inside",
    "hd95",
    "boundary_distance",
)


def summarize_scores(scores: pd.DataFrame, metrics: Collection[str] | None = None) -> dict[str, Estimate]:
    """Return an estimate of each metric that is defined on ``scores``.

    Args:
        scores: rows of ``per_image.csv``. Metrics whose columns are absent are omitted.
        metrics: the names of the metrics to compute. The default is all of them.
    """

    def estimate(rows: pd.DataFrame, statistics: Mapping[str, Statistic]) -> dict[str, Estimate]:
        selected = {name: statistic for name, statistic in statistics.items() if metrics is None or name in metrics}
        return build_bootstrap(rows).compute_estimates(selected) if selected else {}

    lesion_rows = scores[scores["true_lesions"] > 0]
    estimates = estimate(lesion_rows, build_lesion_statistics(lesion_rows))
    for name, values in (_get_mean_columns(lesion_rows) | {"malignancy_auc": _get_labels(lesion_rows)}).items():
        if name in estimates:
            estimates[name] = replace(estimates[name], n=_count_images(lesion_rows[~np.isnan(values)]))
    for name, (population, outcome) in _get_rates(scores).items():
        estimates |= estimate(scores[population], {name: partial(_compute_mean, outcome[population].to_numpy(float))})
    return estimates


def summarize_with_failures(images: pd.DataFrame) -> dict[str, Estimate]:
    """Call :func:`summarize_scores` on a table in which rows may have no mask, or the ``status`` ``failed``.

    A failed file counts as an unrated image without a finding in the metrics against diagnoses, and enters no other.
    """
    has_lesion = images["diagnosis"].isin(CLASSES).astype(int)
    images = images.assign(true_lesions=images.get("true_lesions", has_lesion).fillna(has_lesion))
    is_failed = images["status"] == FAILED
    estimates = summarize_scores(images[~is_failed]) if not is_failed.all() else {}
    return estimates | (summarize_scores(images[_RATING_COLUMNS], _DIAGNOSIS_METRICS) if is_failed.any() else {})


def iterate_subsets(scores: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield ``"all"`` with every row, then each non-empty proper subset by diagnosis and by burned-in marks."""
    yield "all", scores
    selections = {class_name: scores["diagnosis"] == class_name for class_name in CLASSES}
    selections |= {"marked": scores["marked"] == 1, "unmarked": scores["marked"] == 0}
    for name, selection in selections.items():
        if selection.any() and not selection.all():
            yield name, scores[selection]


def build_bootstrap(scores: pd.DataFrame) -> Bootstrap:
    """Return a bootstrap that resamples the patient groups of ``scores``."""
    return Bootstrap(zip(scores["dataset"], scores["group"], strict=True), image_count=_count_images(scores))


def build_lesion_statistics(lesion_rows: pd.DataFrame) -> dict[str, Statistic]:
    """Return the statistic of each metric that is computed over the images with a true lesion."""

    def get_column(name: str) -> Column:
        return np.asarray(lesion_rows[name], float)

    statistics: dict[str, Statistic] = {
        name: partial(_compute_mean, values) for name, values in _get_mean_columns(lesion_rows).items()
    }
    if has_masks := "dice" in lesion_rows:
        dice = get_column("dice")
        statistics["median_dice"] = lambda rows: float(np.median(dice[rows]))
    if "malignancy" in lesion_rows and lesion_rows["malignancy"].notna().any():
        malignancy = np.nan_to_num(get_column("malignancy"))  # an unrated cancer ranks below every rated image
        statistics["malignancy_auc"] = partial(_compute_malignancy_auc, malignancy, _get_labels(lesion_rows))
    if "detections" not in lesion_rows:  # the images have no true masks
        return statistics
    true_counts, predicted_counts = get_column("true_lesions"), get_column("found_lesions")
    for criterion in ("iou", "centre"):
        matches = get_column(f"matched_by_{criterion}")
        statistics[f"lesion_precision_by_{criterion}"] = partial(_compute_ratio, matches, predicted_counts)
        statistics[f"lesion_recall_by_{criterion}"] = partial(_compute_ratio, matches, true_counts)
        statistics[f"lesion_f1_by_{criterion}"] = partial(_compute_ratio, 2 * matches, predicted_counts + true_counts)
    statistics["ap50"] = Detections(lesion_rows, ANY_CLASS).compute_average_precision
    if not has_masks and lesion_rows["diagnosis"].isin(CLASSES).all():
        statistics |= {f"ap50_{name}": Detections(lesion_rows, name).compute_average_precision for name in CLASSES}
        statistics["map50"] = build_map_statistic(lesion_rows)
    return statistics


def _get_rates(scores: pd.DataFrame) -> dict[str, tuple[pd.Series, pd.Series]]:
    """Return two boolean columns for each metric that is a proportion of images: its denominator and its outcome."""
    is_normal, has_finding = scores["true_lesions"] == 0, scores["found_lesions"] > 0
    is_benign, is_cancer = (~is_normal & (scores["diagnosis"] == name) for name in ("benign", "malignant"))
    rates = {"normals_flagged": (is_normal, has_finding), "cancers_without_finding": (is_cancer, ~has_finding)}
    if "risk_category" not in scores:  # release 0.4.0 wrote neither this column nor is_breast
        return rates
    is_rated, is_low = scores["risk_category"].notna(), scores["risk_category"] == RiskCategory.LOW.value
    is_other_organ = scores["is_breast"] == 0
    if (is_rated | is_other_organ).any():  # an unrated image is then a failure in all three rates
        rates["cancers_above_low"] = is_cancer, is_rated & ~is_low
        rates["benign_rated_low"] = is_benign, is_low
        rates["normals_rated_low"] = is_normal, is_low
    return rates | {"breast_called_other_organ": (scores["is_breast"].notna(), is_other_organ)}


def _get_mean_columns(lesion_rows: pd.DataFrame) -> dict[str, Column]:
    """Return the per-image values of each metric that is a mean over the images with a true lesion."""
    columns = {name: np.asarray(lesion_rows[name], float) for name in _AVERAGED_COLUMNS if name in lesion_rows}
    if "dice" in lesion_rows:
        columns["dice_above_half"] = np.where(columns["dice"] > 0.5, columns["dice"], np.nan)
    if "diameter_error_mm" in lesion_rows:
        errors = np.asarray(lesion_rows["diameter_error_mm"], float)
        columns |= {"diameter_bias_mm": errors, "diameter_error_mm": np.abs(errors)}
    if "malignancy" in lesion_rows:
        columns["malignancy_brier"] = np.square(np.asarray(lesion_rows["malignancy"], float) - _get_labels(lesion_rows))
    return columns | {"lesion_images_flagged": np.asarray(lesion_rows["found_lesions"] > 0, float)}


def _get_labels(lesion_rows: pd.DataFrame) -> Column:
    """Return 1 for malignant, 0 for benign and NaN for an unknown diagnosis."""
    return np.where(lesion_rows["diagnosis"].isin(CLASSES), lesion_rows["diagnosis"] == "malignant", np.nan)


def _count_images(scores: pd.DataFrame) -> int:
    """Count distinct images: an external image has one row per fold."""
    return len(scores.drop_duplicates(["dataset", "name"]))


def _compute_mean(values: Column, rows: RowIndices) -> float:
    return compute_nanmean(values[rows])


def _compute_malignancy_auc(malignancy: Column, labels: Column, rows: RowIndices) -> float:
    return compute_auc(malignancy[rows[labels[rows] == 1]], malignancy[rows[labels[rows] == 0]])


def _compute_ratio(numerators: Column, denominators: Column, rows: RowIndices) -> float:
    return float(numerators[rows].sum() / max(denominators[rows].sum(), 1))
