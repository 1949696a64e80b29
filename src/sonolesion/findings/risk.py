"""Risk categories, and the rating of an image, of a lesion's track and of a lesion's views."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import accumulate
from statistics import fmean
from typing import Any, Protocol

import numpy as np


class RiskCategory(StrEnum):
    """In ascending order. A network's weights hold the malignancy at which each category starts."""

    LOW = "low"
    INTERMEDIATE = "intermediate"
    SUSPICIOUS = "suspicious"
    HIGH = "high"


@dataclass(frozen=True)
class RiskScale:
    """A model's operating points. The default, for a model that has none, neither discounts nor categorizes.

    Attributes:
        confidence_threshold: the confidence from which a candidate counts as a lesion.
        thresholds: the risk at which each category above ``low`` starts. Empty or all zero if they were not fitted.
    """

    confidence_threshold: float = 0.0
    thresholds: Sequence[float] = ()

    def compute_risk(self, confidence: Any, malignancy: Any) -> Any:
        """Return ``malignancy * min(confidence / confidence_threshold, 1) ** 2``, for floats or arrays."""
        if not self.confidence_threshold:
            return malignancy
        return malignancy * np.minimum(confidence / self.confidence_threshold, 1) ** 2

    def categorize(self, risk: float) -> RiskCategory | None:
        if not any(self.thresholds):
            return None
        return list(RiskCategory)[sum(bool(risk >= threshold) for threshold in self.thresholds)]

    def is_significant(self, confidence: float, malignancy: float | None) -> bool:
        """Return whether a candidate is reported by default: it is confident, or its risk is above ``low``."""
        if confidence >= self.confidence_threshold:
            return True
        category = None if malignancy is None else self.categorize(self.compute_risk(confidence, malignancy))
        return category not in (None, RiskCategory.LOW)


@dataclass(frozen=True)
class Assessment:
    """The result for a whole image, which no confidence threshold changes. A value that is not known is None.

    Attributes:
        is_breast: whether the pixels show breast tissue. If False, ``malignancy`` and ``risk_category`` are None.
        malignancy: the probability that the image shows a cancer: the highest risk of all its candidates.
        risk_category: the category of ``malignancy``.
        scale: the model's operating points, with which several frames or views are rated together.
    """

    is_breast: bool | None = None
    malignancy: float | None = None
    risk_category: RiskCategory | None = None
    scale: RiskScale = field(default=RiskScale(), compare=False, repr=False)


class Scored(Protocol):
    """A finding's scores. ``malignancy`` is conditional on the finding being a lesion."""

    @property
    def confidence(self) -> float: ...
    @property
    def malignancy(self) -> float | None: ...


def get_risk(finding: Scored, scale: RiskScale) -> float | None:
    return None if finding.malignancy is None else float(scale.compute_risk(finding.confidence, finding.malignancy))


def is_probable(confidence: float) -> bool:
    """Return whether a finding is more likely a lesion than not. Only then is its contour preferred for measuring."""
    return confidence >= 0.5


def merge_assessments(assessments: Sequence[Assessment]) -> Assessment:
    """Return the assessment with the highest malignancy. An image is breast if any of its regions is."""
    return max(assessments, key=lambda item: (item.is_breast is not False, item.malignancy or 0))


def vote_is_breast(votes: Iterable[bool | None]) -> bool | None:
    """Return the majority of the frames' ``votes``, or None without any. A tie gives True, so that it is rated."""
    known_votes = [vote for vote in votes if vote is not None]
    return 2 * sum(known_votes) >= len(known_votes) if known_votes else None


def find_median_occurrence[T: Scored](track: Sequence[T], scale: RiskScale) -> T:
    """Return the occurrence that rates ``track``: the upper median by risk, weighted by confidence.

    Frames at a lesion's edge, in which the model is unsure that it sees one, therefore count less. Occurrences without
    a malignancy are excluded; if none has one, the median is by confidence.
    """
    rated = [occurrence for occurrence in track if occurrence.malignancy is not None] or track
    ranked = sorted(rated, key=lambda occurrence: (get_risk(occurrence, scale) or 0, occurrence.confidence))[::-1]
    cumulative_weights = list(accumulate(occurrence.confidence for occurrence in ranked))
    half_weight = cumulative_weights[-1] * (0.5 - 1e-9)  # the margin absorbs rounding errors in a tie
    return next(item for item, weight in zip(ranked, cumulative_weights, strict=True) if weight >= half_weight)


def combine_views(malignancies: Sequence[float]) -> float:
    """Return the malignancy of a lesion from those of its views: their mean. ``docs/exams.md`` has the evidence."""
    return fmean(malignancies)
