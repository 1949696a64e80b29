"""A lesion as one acquisition shows it: a still, a cine or a sweep."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from ...scans.regions import Box
from ..lesions import Lesion
from ..risk import find_median_occurrence, is_probable, vote_is_breast
from ..schema import TrackedLesionJson, ViewJson
from ..tracking import Tracker
from .images import ExamImage
from .sweeps import Sweep


class Occurrence(NamedTuple):
    """A lesion in one file. ``lesion`` is an item of ``image.tracks``."""

    image: ExamImage
    lesion: TrackedLesionJson

    @property
    def confidence(self) -> float:
        return self.lesion["confidence"]

    @property
    def malignancy(self) -> float | None:
        return self.lesion["malignancy"]

    @property
    def measurement_rank(self) -> tuple[bool, float, float]:
        """A lesion is measured in its largest probable occurrence, and in a calibrated one if it has any."""
        lesion, box = self.lesion, Box(*self.lesion["box"])
        diameter_px = lesion["longest_diameter_px"] or max(box.width, box.height)
        return is_probable(self.confidence), lesion["longest_diameter_mm"] or 0, diameter_px

    def to_json(self) -> ViewJson:
        lesion = self.lesion
        return ViewJson(image=self.image.index, source=self.image.source, lesion=lesion["id"], frame=lesion["frame"])


@dataclass(eq=False)
class LesionView:
    """A lesion in one acquisition.

    Attributes:
        occurrences: one for a still or a cine, and one for each frame of a sweep that shows the lesion.
        is_rated: False in a sweep most of whose frames show another organ.
    """

    occurrences: list[Occurrence]
    is_rated: bool = True

    @property
    def largest_occurrence(self) -> Occurrence:
        return max(self.occurrences, key=lambda occurrence: occurrence.measurement_rank)

    @property
    def median_occurrence(self) -> Occurrence:
        return find_median_occurrence(self.occurrences, self.occurrences[0].image.scale)


def list_image_views(image: ExamImage) -> list[LesionView]:
    return [LesionView([Occurrence(image, lesion)]) for lesion in image.tracks]


def track_sweep(sweep: Sweep) -> list[LesionView]:
    """Return the lesions of ``sweep``, without flickers. A track ends where the manifest names another lesion."""
    labels: list[str | None] = []
    for image in sweep.images:  # a frame without a label keeps the previous one
        labels.append(image.manifest_row.lesion or (labels[-1] if labels else None))
    tracker = Tracker(lambda old, new: labels[old] in (None, labels[new]) and sweep.can_continue(old, new))
    tracks = defaultdict(list)
    for index, image in enumerate(sweep.images):
        shift = sweep.compute_shift(index)
        lesions = [Lesion(index, Box(*lesion["box"]).translate(*shift), 1) for lesion in image.tracks]
        for tracked_lesion, lesion in zip(tracker.assign_ids(index, lesions), image.tracks, strict=True):
            tracks[tracked_lesion.id].append(Occurrence(image, lesion))
    min_length, is_rated = sweep.compute_min_track_length(), is_breast_sweep(sweep) is not False
    return [LesionView(track, is_rated) for track in tracks.values() if len(track) >= min_length]


def is_breast_sweep(sweep: Sweep) -> bool | None:
    return vote_is_breast(image.findings["is_breast"] for image in sweep.images)
