"""Segmentation metrics of one image. Each function requires a ``true_mask`` that is not empty."""

import math

import numpy as np
from monai.metrics.utils import get_edge_surface_distance
from numpy.typing import NDArray

from ..scans.masks import Mask


def compute_overlap_metrics(predicted_mask: Mask, true_mask: Mask) -> dict[str, float]:
    """Return Dice (F1), Jaccard, F2, precision, recall (sensitivity), specificity and accuracy over pixels.

    An empty ``predicted_mask`` has a precision of 0, not NaN, so that a missed lesion cannot raise a mean.
    """
    tp = int(np.count_nonzero(predicted_mask & true_mask))
    fp = int(np.count_nonzero(predicted_mask)) - tp
    fn = int(np.count_nonzero(true_mask)) - tp
    tn = true_mask.size - tp - fp - fn
    return {
        "dice": 2 * tp / (2 * tp + fp + fn),
        "jaccard": tp / (tp + fp + fn),
        "f2": 5 * tp / (5 * tp + fp + 4 * fn),
        "precision": tp / max(tp + fp, 1),
        "recall": tp / (tp + fn),
        "specificity": tn / (tn + fp) if tn + fp else math.nan,
        "accuracy": (tp + tn) / true_mask.size,
    }


def compute_boundary_metrics(predicted_mask: Mask, true_mask: Mask) -> dict[str, float]:
    """Return HD95 and the average symmetric surface distance, in pixels.

    Both are the length of the image diagonal if ``predicted_mask`` is empty.
    """
    if not predicted_mask.any():
        return dict.fromkeys(("hd95", "boundary_distance"), math.hypot(*true_mask.shape))
    _, distances, _ = get_edge_surface_distance(predicted_mask, true_mask, symmetric=True)  # type: ignore[arg-type]
    directed_distances = [np.asarray(values) for values in distances]
    return {
        "hd95": max(float(np.percentile(values, 95)) for values in directed_distances),
        "boundary_distance": float(np.concatenate(directed_distances).mean()),
    }


def is_centroid_inside(predicted_mask: Mask, true_mask: Mask) -> bool:
    """Return whether the centroid of ``predicted_mask`` is in ``true_mask``: the detection criterion of Byra et al."""
    if not predicted_mask.any():
        return False
    row, column = np.rint(np.argwhere(predicted_mask).mean(axis=0)).astype(int)
    return bool(true_mask[row, column])


def compute_auc(positive_scores: NDArray[np.floating], negative_scores: NDArray[np.floating]) -> float:
    """Return the area under the ROC curve, with ties counted as 0.5. NaN if either array is empty.

    It equals scikit-learn's ``roc_auc_score``, which is too slow for every pixel or every bootstrap resample.
    """
    if not positive_scores.size or not negative_scores.size:
        return math.nan
    positives, negatives = np.sort(positive_scores), np.sort(negative_scores)
    doubled_ranks = np.searchsorted(negatives, positives, "left") + np.searchsorted(negatives, positives, "right")
    return float(doubled_ranks.mean() / 2 / negatives.size)
