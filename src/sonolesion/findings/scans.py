"""The findings of one still or cine."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..scans.grayscale import Mask
from ..scans.regions import Region, Spacing
from ..scans.scan import Scan
from .cine_rating import CineRater, is_persistent
from .descriptors.classifier import describe_lesion
from .descriptors.lexicon import Descriptors
from .lesion_table import LESION_COLUMNS, build_lesion_rows
from .lesions import FrameFindings, Lesion, rasterize_lesions, round_significant
from .packed_lesion import PackedLesion
from .risk import Assessment, RiskCategory, RiskScale, find_median_occurrence, is_probable
from .schema import RegionJson, ScanJson, TrackedLesionJson
from .tracking import Tracker

if TYPE_CHECKING:
    import pandas as pd

_MIN_GROWTH_TO_DESCRIBE = 1.05  # describing a lesion is slow, so a track is described again only when it has grown


class ScanFindings:
    """The result of a :class:`sonolesion.Predictor`. It is accumulated frame by frame, and stores no pixels.

    Args:
        spacing_mm: the ``(x, y)`` pixel size for regions that the file does not calibrate.

    Attributes:
        scan: the source.
        regions: its tissue regions, each with the pixel size at which its lesions are measured.
        has_masks: False for a detector, which outputs only boxes.
        uncertainty: the maximum of ``1 - |2 * confidence - 1|`` over all candidates. It ranks scans for labeling.
        prompted_frame: the index of the frame that has prompts. Its lesions are never dropped as flickers.
        scale: the model's operating points.
    """

    def __init__(self, scan: Scan, spacing_mm: Spacing | None = None) -> None:
        self.scan = scan
        self.regions: Sequence[Region] = [
            replace(region, spacing_mm=region.spacing_mm or spacing_mm) for region in scan.regions
        ]
        self.has_masks = True
        self.uncertainty = 0.0
        self.prompted_frame: int | None = None
        self.scale = RiskScale()
        self._occurrences: list[Lesion] = []
        self._descriptions: dict[int, _Description] = {}
        self._tracker = Tracker()
        self._rater = CineRater()

    def add_frame(self, frame: FrameFindings) -> None:
        """Append the result of the next frame."""
        for lesion in map(self._apply_geometry, self._tracker.assign_ids(frame.index, frame.lesions)):
            description = self._descriptions.get(lesion.id)
            if description is None or _rank_for_measurement(lesion) > description.rank_to_exceed:
                descriptors = describe_lesion(lesion, frame.pixels, frame.regions)
                self._descriptions[lesion.id] = _Description(
                    _rank_for_measurement(lesion, _MIN_GROWTH_TO_DESCRIBE), descriptors
                )
            self._occurrences.append(lesion if self.scan.shape[0] == 1 else PackedLesion.from_lesion(lesion))
        self._rater.add_frame(frame)
        if frame.assessment.scale.confidence_threshold:
            self.scale = frame.assessment.scale
        self.has_masks = frame.probability is not None
        uncertainties = (1 - abs(2 * lesion.confidence - 1) for lesion in frame.lesions + frame.rejected)
        self.uncertainty = max([self.uncertainty, *uncertainties])
        for name in ("_rating", "lesions", "tracks", "_median_occurrences"):  # the cached properties
            vars(self).pop(name, None)

    def _apply_geometry(self, lesion: Lesion) -> Lesion:
        """Return ``lesion`` with the scan's pixel aspect ratio and the orientation of its region."""
        skin_rows = (
            region.box.y1
            for region in self.regions
            if region.skin_at_bottom and region.box.y0 == lesion.tissue_top and region.box.intersection(lesion.box).area
        )
        return replace(lesion, pixel_aspect=self.scan.exam.pixel_aspect or 1.0, bottom_skin_row=next(skin_rows, None))

    @property
    def is_complete(self) -> bool:
        """Whether every frame of the scan has been added."""
        return self._rater.frame_count == self.scan.shape[0]

    @cached_property
    def _rating(self) -> tuple[Assessment, int]:
        return self._rater.compute_assessment(self.prompted_frame)

    @property
    def assessment(self) -> Assessment:
        """The rating of the whole scan. A header that names another body part overrides the pixels."""
        if self.scan.exam.other_body_part:
            return Assessment(is_breast=False)
        return self._rating[0]

    @property
    def is_breast(self) -> bool | None:
        """False for another organ. None if the header names no other body part and the model does not classify it."""
        return self.assessment.is_breast

    @property
    def malignancy(self) -> float | None:
        """The probability that the scan shows a cancer. It does not depend on the confidence threshold."""
        return self.assessment.malignancy

    @property
    def risk_category(self) -> RiskCategory | None:
        return self.assessment.risk_category

    @property
    def malignancy_withheld(self) -> str | None:
        """The reason why neither the scan nor its lesions are rated, if ``is_breast`` is False."""
        if body_part := self.scan.exam.other_body_part:
            return f"the header gives the body part as {body_part}, not the breast"
        return "the model classifies the image as another organ, not the breast" if self.is_breast is False else None

    @cached_property
    def lesions(self) -> list[Lesion]:
        """One item for each lesion in each frame, by frame index and then by descending confidence.

        Each has the scores of its own frame, and the descriptors of its largest frame. Flickers are excluded.
        """
        tracks = _group_by_id(self._occurrences).items()
        track_ids = [key for key, track in tracks if is_persistent(track, self.scan.shape[0], self.prompted_frame)]
        lesion_ids = {track_id: lesion_id for lesion_id, track_id in enumerate(track_ids, 1)}
        lesions = [
            replace(lesion, id=lesion_ids[lesion.id], descriptors=self._descriptions[lesion.id].descriptors)
            for lesion in self._occurrences
            if lesion.id in lesion_ids
        ]
        if self.is_breast is False:
            return [replace(item, malignancy=None, risk_category=None, descriptors=Descriptors()) for item in lesions]
        return lesions

    @property
    def dropped_lesion_count(self) -> int:
        """The number of flickers: tracks that are too short to be listed in a cine of this length."""
        return len(self._descriptions) - len(self.tracks)

    @property
    def spacing_mm(self) -> Spacing | None:
        """The pixel size of the first calibrated region."""
        return self.scan.spacing_mm or next((region.spacing_mm for region in self.regions if region.spacing_mm), None)

    @property
    def lesions_by_frame(self) -> list[list[Lesion]]:
        frames: list[list[Lesion]] = [[] for _ in range(self.scan.shape[0])]
        for lesion in self.lesions:
            frames[lesion.frame].append(lesion)
        return frames

    @cached_property
    def tracks(self) -> dict[int, list[Lesion]]:
        """The occurrences of each lesion, by id."""
        return _group_by_id(self.lesions)

    @cached_property
    def _median_occurrences(self) -> dict[int, Lesion]:
        return {lesion_id: find_median_occurrence(track, self.scale) for lesion_id, track in self.tracks.items()}

    def apply_track_rating(self, lesion: Lesion) -> Lesion:
        """Return ``lesion``, an item of ``lesions``, with the scores of its whole track instead of its frame's."""
        if (median := self._median_occurrences[lesion.id]) is lesion:
            return lesion
        return replace(
            lesion, confidence=median.confidence, malignancy=median.malignancy, risk_category=median.risk_category
        )

    @property
    def largest_occurrences(self) -> dict[int, Lesion]:
        """One result for each lesion, by id: its largest probable occurrence, with the scores of its track."""
        return {
            lesion_id: self.apply_track_rating(max(track, key=_rank_for_measurement))
            for lesion_id, track in self.tracks.items()
        }

    @property
    def key_frame(self) -> int:
        """The index of the frame with the most lesion pixels or, without lesions, of the frame that rates the scan."""
        if not self.lesions:
            return self._rating[1]
        frames = self.lesions_by_frame
        return max(range(len(frames)), key=lambda index: _count_pixels(frames[index]))

    def masks(self) -> Iterator[Mask]:
        """Yield the mask of each frame, which is set on exactly the frame's lesions."""
        return (rasterize_lesions(lesions, self.scan.shape[1:]) for lesions in self.lesions_by_frame)

    @property
    def mask(self) -> Mask | None:
        """All masks as ``(frames, rows, columns)``, the shape of ``scan.pixels``. None from a detector."""
        return np.stack(list(self.masks())) if self.has_masks else None

    def to_json(self) -> ScanJson:
        """Return the entry in ``findings.json`` of this scan as the only input, without the status and the paths."""
        largest_occurrences, assessment = self.largest_occurrences, self.assessment
        frame_count, row_count, column_count = self.scan.shape
        return ScanJson(
            frames=frame_count,
            rows=row_count,
            columns=column_count,
            side=self.scan.exam.side,
            spacing_mm=_serialize_spacing(self.spacing_mm),
            calibration_note=self.scan.calibration_note,
            regions=[
                RegionJson(box=list(region.box), spacing_mm=_serialize_spacing(region.spacing_mm))
                for region in self.regions
            ],
            is_breast=assessment.is_breast,
            malignancy=round_significant(assessment.malignancy),
            risk_category=assessment.risk_category,
            malignancy_withheld=self.malignancy_withheld,
            exam=1,
            dropped_lesion_count=self.dropped_lesion_count,
            lesions=[_serialize_occurrence(lesion, largest_occurrences[lesion.id]) for lesion in self.lesions],
        )

    def to_dataframe(self, *, per_frame: bool = False) -> pd.DataFrame:
        """Return a pandas table with the columns of ``findings.csv``, which has them even if it has no rows.

        Args:
            per_frame: a row for each lesion in each frame, with that frame's scores, instead of one for each lesion.
        """
        import pandas as pd  # deferred, because its import is slow

        rows = build_lesion_rows(self.to_json(), str(self.scan.path), per_frame=per_frame)
        return pd.DataFrame(list(rows), columns=LESION_COLUMNS)


class _Description(NamedTuple):
    """The descriptors of a track's largest occurrence so far, and the rank above which they are replaced."""

    rank_to_exceed: tuple[bool, float]
    descriptors: Descriptors


def _rank_for_measurement(lesion: Lesion, growth: float = 1) -> tuple[bool, float]:
    return is_probable(lesion.confidence), growth * lesion.pixel_count


def _count_pixels(lesions: list[Lesion]) -> tuple[int, int]:
    """Return the pixel count of the probable ``lesions``, and that of all."""
    probable_count = sum(lesion.pixel_count for lesion in lesions if is_probable(lesion.confidence))
    return probable_count, sum(lesion.pixel_count for lesion in lesions)


def _group_by_id(lesions: Iterable[Lesion]) -> dict[int, list[Lesion]]:
    tracks = defaultdict(list)
    for lesion in lesions:
        tracks[lesion.id].append(lesion)
    return dict(sorted(tracks.items()))


def _serialize_occurrence(lesion: Lesion, largest: Lesion) -> TrackedLesionJson:
    return {
        **lesion.to_json(),
        "largest_frame": largest.frame,
        "track_confidence": round_significant(largest.confidence),
        "track_malignancy": round_significant(largest.malignancy),
        "track_risk_category": largest.risk_category,
        "exam_lesion": lesion.id,
    }


def _serialize_spacing(spacing: Spacing | None) -> list[float] | None:
    return None if spacing is None else list(spacing)
