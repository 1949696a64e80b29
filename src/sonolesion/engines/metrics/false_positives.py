"""Validation at a threshold that limits the fraction of normal images with a finding."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..items import PipelineItem
from ..postprocessing.lesions import compute_mean_logit
from .validation import GatheredMetric

_THRESHOLD_MARGIN = 1e-4  # exceeds the rounding differences between devices


def compute_rejection_threshold(
    normal_scores: Iterable[tuple[str | None, float]], max_false_positive_rate: float
) -> float:
    """Return the lowest threshold that a new normal image reaches with probability ``max_false_positive_rate`` at most.

    A new image from the same distribution exceeds the ``k``-th highest of ``n`` scores with probability
    ``k / (n + 1)``. If ``n`` is too small for the rate, ``k`` is 1. The rate holds for each data set: in a pooled
    sample, the set with the hardest normal images would have nearly all the false positives.

    Args:
        normal_scores: the data set of each normal image and its highest candidate score, or ``-inf`` without one.
    """
    scores_by_dataset = defaultdict(list)
    for dataset, score in normal_scores:
        scores_by_dataset[dataset].append(score)
    thresholds = (
        sorted(scores)[-max(math.floor(max_false_positive_rate * (len(scores) + 1)), 1)]
        for scores in scores_by_dataset.values()
    )
    return max(thresholds, default=-math.inf) + _THRESHOLD_MARGIN


@dataclass
class CandidateTable:
    """The candidates of one validation image. Each array has one element per candidate."""

    dataset: str | None
    true_area: int
    areas: NDArray[np.int64]
    overlaps: NDArray[np.int64]
    mean_logits: NDArray[np.float64]

    def compute_dice(self, min_mean_logit: float) -> float:
        """Return the Dice of the candidates that reach ``min_mean_logit``; it is 1 if both masks are empty."""
        is_reported = self.mean_logits >= min_mean_logit
        total_area = self.true_area + self.areas[is_reported].sum()
        return float(2 * self.overlaps[is_reported].sum() / total_area) if total_area else 1.0


class ThresholdedDice(GatheredMetric[CandidateTable]):
    """Mean Dice over lesion and normal images, at the ``min_mean_logit`` that gives ``max_false_positive_rate``."""

    def __init__(self, *, max_false_positive_rate: float) -> None:
        self.max_false_positive_rate = max_false_positive_rate
        super().__init__()

    def build_row(self, item: PipelineItem) -> CandidateTable:
        truth, candidates = item["truth"][0].numpy(), item["lesions"]
        return CandidateTable(
            dataset=item.get("dataset"),
            true_area=int(truth.sum()),
            areas=np.array([candidate.pixel_count for candidate in candidates], int),
            overlaps=np.array([candidate.count_overlap(truth) for candidate in candidates], int),
            mean_logits=np.array([compute_mean_logit(candidate, item["probability"]) for candidate in candidates]),
        )

    def compute_threshold(self, rows: list[CandidateTable]) -> float:
        normal_scores = [
            (row.dataset, float(row.mean_logits.max(initial=-math.inf))) for row in rows if not row.true_area
        ]
        return compute_rejection_threshold(normal_scores, self.max_false_positive_rate)

    def compute_score(self, rows: list[CandidateTable]) -> float:
        threshold = self.compute_threshold(rows)
        return float(np.mean([row.compute_dice(threshold) for row in rows]))
