"""Box matching and average precision."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from ...scans.regions import Box

type MatchCriterion = Callable[[Box, Box], float]
"""Maps a predicted box and a true box to a match score: 0 for no match, and higher for a better match."""

_MIN_IOU = 0.5
_RECALL_THRESHOLDS = np.linspace(0, 1, 101)


def match_by_iou(predicted_box: Box, true_box: Box) -> float:
    """Return the intersection over union (IoU) of the boxes if it is at least 0.5, and otherwise 0."""
    iou = predicted_box.iou(true_box)
    return iou if iou >= _MIN_IOU else 0


def match_by_center(predicted_box: Box, true_box: Box) -> float:
    """Return the IoU of the boxes if the center of ``predicted_box`` is inside ``true_box``, and otherwise 0."""
    center_x, center_y = (predicted_box.x0 + predicted_box.x1) / 2, (predicted_box.y0 + predicted_box.y1) / 2
    is_inside = true_box.x0 <= center_x <= true_box.x1 and true_box.y0 <= center_y <= true_box.y1
    return predicted_box.iou(true_box) if is_inside else 0


def match_boxes(
    predicted_boxes: Sequence[Box], true_boxes: Sequence[Box], criterion: MatchCriterion = match_by_iou
) -> list[bool]:
    """Match boxes greedily and one to one, and return whether each predicted box has a match.

    ``predicted_boxes`` must be sorted by descending confidence.
    """
    unmatched_boxes = list(true_boxes)
    matched = []
    for box in predicted_boxes:
        match_scores = [criterion(box, true_box) for true_box in unmatched_boxes]
        matched.append(any(match_scores))
        if matched[-1]:
            del unmatched_boxes[int(np.argmax(match_scores))]
    return matched


def compute_precision_recall(
    confidence: NDArray[np.float64], matched: NDArray[np.bool_], true_count: int
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return precision and recall at each distinct ``confidence``, in descending order of confidence.

    ``true_count`` is the number of true lesions, so a lesion without a match is a false negative.
    """
    order = np.argsort(-confidence, kind="stable")
    true_positives = np.cumsum(matched[order])
    last_tie_indices = np.flatnonzero(np.diff(confidence[order], append=-np.inf))
    return true_positives[last_tie_indices] / (last_tie_indices + 1), true_positives[last_tie_indices] / true_count


def compute_average_precision(confidence: NDArray[np.float64], matched: NDArray[np.bool_], true_count: int) -> float:
    """Return COCO average precision: the mean interpolated precision at 101 recalls. NaN if ``true_count`` is 0."""
    if not true_count:
        return float("nan")
    precision, recall = compute_precision_recall(confidence, matched, true_count)
    interpolated_precision = np.append(np.maximum.accumulate(precision[::-1])[::-1], 0)
    return float(interpolated_precision[np.searchsorted(recall, _RECALL_THRESHOLDS)].mean())
