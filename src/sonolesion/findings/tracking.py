"""Association of lesions across the frames of a cine or a sweep."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ..scans.regions import Box
from .lesions import Lesion

MAX_GAP = 10
"""The maximum number of consecutive frames of a cine without a detection after which a lesion keeps its id."""

# Intersection over the smaller box. IoU is unsuitable: a lesion's cross-section changes size during a sweep.
_MIN_OVERLAP = 0.3
_MIN_OVERLAP_ACROSS_GAP = 0.5  # a lesion that reappears beside its last position may be its neighbor
_MIN_IOU = 0.08  # otherwise one large false positive would connect every lesion that it covers
_PERSISTENT_FRAME_COUNT = 5


def compute_min_track_length(frame_count: int) -> int:
    """Return the frame count below which a track is a flicker: a tenth of ``frame_count``, from 1 to 5."""
    return min(max(frame_count // 10, 1), _PERSISTENT_FRAME_COUNT)


def _is_within_max_gap(previous_index: int, frame_index: int) -> bool:
    return frame_index - previous_index <= MAX_GAP + 1


class Tracker:
    """Greedy box matching between each frame and the active tracks.

    Args:
        can_continue: given the index of a track's last frame and that of the current frame, whether it is still active.
    """

    def __init__(self, can_continue: Callable[[int, int], bool] = _is_within_max_gap) -> None:
        self._can_continue = can_continue
        self._track_count = 0
        self._active_tracks: dict[int, Lesion] = {}

    def assign_ids(self, frame_index: int, lesions: Sequence[Lesion]) -> list[Lesion]:
        """Return ``lesions``, each with the id of the track with the highest IoU, or with a new id, counted from 1."""
        self._active_tracks = {
            track_id: lesion
            for track_id, lesion in self._active_tracks.items()
            if self._can_continue(lesion.frame, frame_index)
        }
        matches = [
            (lesion.box.iou(previous.box), index, track_id)
            for index, lesion in enumerate(lesions)
            for track_id, previous in self._active_tracks.items()
            if _are_overlapping(lesion.box, previous.box, has_gap=frame_index > previous.frame + 1)
        ]
        ids: dict[int, int] = {}
        for _, index, track_id in sorted(matches, reverse=True):
            if index not in ids and track_id not in ids.values():
                ids[index] = track_id
        for index in range(len(lesions)):
            if index not in ids:
                self._track_count = ids[index] = self._track_count + 1
        tracked_lesions = [replace(lesion, id=ids[index]) for index, lesion in enumerate(lesions)]
        self._active_tracks |= {lesion.id: lesion for lesion in tracked_lesions}
        return tracked_lesions


def _are_overlapping(first: Box, second: Box, *, has_gap: bool) -> bool:
    overlap = first.intersection(second).area / min(first.area, second.area)
    return overlap >= (_MIN_OVERLAP_ACROSS_GAP if has_gap else _MIN_OVERLAP) and first.iou(second) >= _MIN_IOU
