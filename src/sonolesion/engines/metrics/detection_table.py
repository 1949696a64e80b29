"""The ``detections`` column of a per-image score table, and average precision over that table."""

import json
from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ...datasets.cases import CLASSES
from ...findings.lesions import Lesion
from ...scans.masks import Mask
from ...scans.regions import Box
from ...transforms import MaskToBoxes
from .detection import compute_average_precision, compute_precision_recall, match_boxes, match_by_iou

type RowIndices = NDArray[np.intp]
"""Indices into the rows of a table. An index may be repeated."""

ANY_CLASS = "any"
"""The class name under which detections are matched regardless of their predicted class."""


def find_true_boxes(true_mask: Mask) -> list[Box]:
    """Return the bounding box of each lesion in ``true_mask``."""
    return [Box(*corners) for corners in MaskToBoxes()(true_mask[None]).tolist()]


def match_detections(
    lesions: list[Lesion], true_boxes: list[Box], diagnosis: str | None
) -> dict[str, list[tuple[float, int]]]:
    """Return ``(confidence, matched)`` for each of ``lesions``, under ``"any"`` and under its predicted class.

    Under a class, a detection can match only if that class is the image's ``diagnosis``.
    """
    ranked_lesions = sorted(lesions, key=lambda lesion: -lesion.confidence)
    # A detector can predict one box once per class. Class-agnostic matching keeps only the most confident.
    distinct_lesions = [
        lesion
        for index, lesion in enumerate(ranked_lesions)
        if not any(
            previous.diagnosis != lesion.diagnosis and match_by_iou(lesion.box, previous.box)
            for previous in ranked_lesions[:index]
        )
    ]
    detections = {ANY_CLASS: _match_lesions(distinct_lesions, true_boxes)}
    for class_name in CLASSES:
        if class_lesions := [lesion for lesion in ranked_lesions if lesion.diagnosis == class_name]:
            detections[class_name] = _match_lesions(class_lesions, true_boxes if diagnosis == class_name else [])
    return detections


def _match_lesions(lesions: list[Lesion], true_boxes: list[Box]) -> list[tuple[float, int]]:
    matches = match_boxes([lesion.box for lesion in lesions], true_boxes)
    return [(round(lesion.confidence, 6), int(matched)) for lesion, matched in zip(lesions, matches, strict=True)]


def build_map_statistic(scores: pd.DataFrame) -> Callable[[RowIndices], float]:
    """Return a function from row indices of ``scores`` to mAP50, over the classes that have a true lesion."""
    classes = [Detections(scores, class_name) for class_name in CLASSES]
    return lambda rows: compute_nanmean(np.array([item.compute_average_precision(rows) for item in classes]))


class Detections:
    """The detections of one class in a per-image score table.

    Args:
        scores: has the columns ``detections``, ``true_lesions`` and ``diagnosis``, and optionally ``fold``.
        class_name: ``"any"``, ``"benign"`` or ``"malignant"``.
    """

    def __init__(self, scores: pd.DataFrame, class_name: str) -> None:
        row_detections = [json.loads(cell).get(class_name, []) for cell in scores["detections"]]
        self.row_indices = np.repeat(np.arange(len(scores)), [len(detections) for detections in row_detections])
        pairs = np.array([pair for detections in row_detections for pair in detections], float).reshape(-1, 2)
        self.confidence, self.matched = pairs[:, 0], pairs[:, 1] > 0
        has_class = (scores["diagnosis"] == class_name) | (class_name == ANY_CLASS)
        self.true_counts = np.asarray(scores["true_lesions"] * has_class, int)
        self.folds = np.asarray(scores.get("fold", np.zeros(len(scores))))

    def compute_average_precision(self, rows: RowIndices) -> float:
        """Return AP50 over ``rows``, averaged over folds: confidences of different models are not comparable."""
        folds = self.folds[rows]
        return compute_nanmean(np.array([self._compute_fold_ap(rows[folds == fold]) for fold in np.unique(folds)]))

    def _compute_fold_ap(self, rows: RowIndices) -> float:
        repeats = np.bincount(rows, minlength=len(self.true_counts))[self.row_indices]
        true_count = int(self.true_counts[rows].sum())
        return compute_average_precision(self.confidence.repeat(repeats), self.matched.repeat(repeats), true_count)

    def compute_curve(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return precision and recall over all rows, in descending order of confidence."""
        return compute_precision_recall(self.confidence, self.matched, int(self.true_counts.sum()))

    def find_best_threshold(self) -> float | None:
        """Return the confidence threshold that maximizes F1, or None if no detection has a match.

        The threshold is the midpoint between the lowest accepted and the highest rejected confidence.
        """
        if not self.matched.any():
            return None
        precision, recall = self.compute_curve()
        best_index = np.argmax(precision * recall / np.maximum(precision + recall, 1e-9))
        return float(np.append(np.unique(self.confidence)[::-1], 0)[best_index : best_index + 2].mean())


def compute_nanmean(values: NDArray[np.float64]) -> float:
    """Return ``np.nanmean(values)``, without its warning when every value is NaN."""
    defined_values = values[~np.isnan(values)]
    return float(defined_values.sum() / defined_values.size) if defined_values.size else np.nan
