"""The rating of a whole scan from its frames. No confidence threshold changes it."""

from collections import defaultdict
from dataclasses import replace
from statistics import median_high

from .lesions import FrameFindings, Lesion
from .risk import Assessment, find_median_occurrence, get_risk, vote_is_breast
from .tracking import Tracker, compute_min_track_length


class CineRater:
    """Tracks the candidates that are significant on the model's own scale, whether or not they are reported."""

    def __init__(self) -> None:
        self._assessments: list[Assessment] = []
        self._tracker = Tracker()
        self._tracks: dict[int, list[Lesion]] = defaultdict(list)

    @property
    def frame_count(self) -> int:
        return len(self._assessments)

    def add_frame(self, frame: FrameFindings) -> None:
        self._assessments.append(frame.assessment)
        candidates = [
            Lesion(frame.index, candidate.box, candidate.confidence, candidate.malignancy)
            for candidate in frame.lesions + frame.rejected
            if frame.assessment.scale.confidence_threshold
            and frame.assessment.scale.is_significant(candidate.confidence, candidate.malignancy)
        ]
        for candidate in self._tracker.assign_ids(frame.index, candidates):
            self._tracks[candidate.id].append(candidate)

    def compute_assessment(self, prompted_frame: int | None = None) -> tuple[Assessment, int]:
        """Return the assessment of the scan, and the index of the frame that determines it.

        The malignancy is the risk of the riskiest track that is no flicker or, without any, the median of the frames.
        A track that includes ``prompted_frame`` is never a flicker.
        """
        is_breast = vote_is_breast(assessment.is_breast for assessment in self._assessments)
        rated = [
            (item.malignancy, index) for index, item in enumerate(self._assessments) if item.malignancy is not None
        ]
        if is_breast is False or not rated:
            return Assessment(is_breast), 0
        _, median_index = median_high(rated)
        median = replace(self._assessments[median_index], is_breast=is_breast)
        occurrences = [
            find_median_occurrence(track, median.scale)
            for track in self._tracks.values()
            if is_persistent(track, self.frame_count, prompted_frame)
        ]
        if self.frame_count == 1 or not occurrences:
            return median, median_index
        risk, frame_index = max((get_risk(item, median.scale) or 0, item.frame) for item in occurrences)
        return replace(median, malignancy=risk, risk_category=median.scale.categorize(risk)), frame_index


def is_persistent(track: list[Lesion], frame_count: int, prompted_frame: int | None) -> bool:
    """Return whether ``track`` is no flicker in a cine of ``frame_count`` frames."""
    return len(track) >= compute_min_track_length(frame_count) or any(item.frame == prompted_frame for item in track)
