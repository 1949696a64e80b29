"""The rating of an exam and of its lesions."""

from collections.abc import Iterable, Sequence
from statistics import median_high
from typing import NamedTuple

from ..risk import RiskScale, combine_views, get_risk
from ..tracking import compute_min_track_length
from .images import ExamImage
from .sweeps import Sweep
from .views import LesionView, Occurrence, is_breast_sweep

_ROUNDING_TOLERANCE = 1e-4  # relative; findings have six significant digits


class LesionRating(NamedTuple):
    confidence: float
    malignancy: float | None
    risk_category: str | None


def rate_lesion(views: Sequence[LesionView], scale: RiskScale) -> LesionRating:
    """Rate each view by its median frame, and combine the views. One confident view suffices to show a lesion."""
    medians = [(view, view.median_occurrence) for view in views]
    confidence = max(median.confidence for _, median in medians)
    rated = [(median, value) for view, median in medians if view.is_rated and (value := median.malignancy) is not None]
    if not rated:
        return LesionRating(confidence, None, None)
    malignancy = combine_views([value for _, value in rated])
    if len(views) == 1:  # keep the category that was assigned before rounding
        return LesionRating(confidence, malignancy, rated[0][0].lesion["risk_category"])
    return LesionRating(confidence, malignancy, scale.categorize(scale.compute_risk(confidence, malignancy)))


def compute_exam_risk(
    ratings: Iterable[LesionRating], images: Iterable[ExamImage], sweeps: Iterable[Sweep], scale: RiskScale
) -> float | None:
    """Return the highest risk of the exam's lesions and of its unlisted candidates, or None if nothing is rated.

    Args:
        images: the exam's images that belong to none of ``sweeps``.
    """
    risks = [get_risk(rating, scale) for rating in ratings]
    risks += map(_get_unlisted_risk, images)
    risks += map(_compute_unlisted_sweep_risk, sweeps)
    return max((risk for risk in risks if risk is not None), default=None)


def _get_unlisted_risk(image: ExamImage) -> float | None:
    """Return the image's malignancy if it comes from a candidate below the confidence threshold, and otherwise 0."""
    if (malignancy := image.findings["malignancy"]) is None:
        return None
    listed_risk = max((get_risk(Occurrence(image, lesion), image.scale) or 0 for lesion in image.tracks), default=0)
    return malignancy if malignancy > listed_risk * (1 + _ROUNDING_TOLERANCE) else 0.0


def _compute_unlisted_sweep_risk(sweep: Sweep) -> float | None:
    """Return the highest running median of the frames' unlisted risks. A flicker fills less than half its window."""
    risks = [risk for image in sweep.images if (risk := _get_unlisted_risk(image)) is not None]
    if not risks or is_breast_sweep(sweep) is False:
        return None
    window = min(2 * compute_min_track_length(len(sweep.images)) - 1, len(risks))
    return max(median_high(risks[start : start + window]) for start in range(len(risks) - window + 1))
