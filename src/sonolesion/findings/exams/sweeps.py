"""Sweeps: single frames that are consecutive sections through the tissue.

A series alone does not make a sweep, because scanners also put the unrelated stills of an exam into one series.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

import numpy as np

from ...datasets.tables import get_natural_sort_key
from ...scans.pose import Pose
from ..tracking import MAX_GAP, compute_min_track_length
from .grouping import group_by
from .images import ExamImage

_MAX_STEP_MM = 5.0  # between consecutive frames
_MAX_STEP_DEGREES = 10.0
_PARALLEL_DEGREES = 1.0
_MAX_GAP_MM = 2.5  # between two detections of one lesion, across frames that miss it
_MIN_THICKNESS_MM = 3.0  # a track that spans this is no flicker, however few frames it has

# These apply without positions.
_MAX_GAP_FRAMES = 4
_MIN_FRAME_COUNT = 6  # up to four consecutive stills of a real exam are as similar as the frames of a sweep
_MIN_STEP_SIMILARITY = 0.8  # of consecutive frames
_MIN_SIMILAR_STEP_FRACTION = 0.8
_MAX_STEP_RATIO = 3  # of a step's dissimilarity to the median, in a series with that fraction of similar steps
_MIN_TRACK_SIMILARITY = 0.5  # of two frames that show one lesion


@dataclass
class Sweep:
    """The frames of a sweep, in order.

    Attributes:
        poses: the pose of each frame, or None if the header has no usable positions.
        is_declared: whether the manifest says that the frames are a sweep.
    """

    images: list[ExamImage]
    poses: list[Pose] | None = None
    is_declared: bool = False

    def can_continue(self, previous_index: int, frame_index: int) -> bool:
        """Return whether a lesion that was last seen in one frame may be the same in a later one."""
        gap = frame_index - previous_index - 1
        if self.poses:
            distance_mm = _measure_distance(self.poses[previous_index], self.poses[frame_index])
            return gap == 0 or (gap <= MAX_GAP and distance_mm <= _MAX_GAP_MM)
        similarity = self.images[previous_index].compute_similarity(self.images[frame_index])
        return gap <= _MAX_GAP_FRAMES and (self.is_declared or similarity >= _MIN_TRACK_SIMILARITY)

    def compute_min_track_length(self) -> float:
        """Return the frame count below which a track is a flicker."""
        frame_count = compute_min_track_length(len(self.images))
        step_mm = median(_measure_distance(*pair) for pair in pairwise(self.poses)) if self.poses else 0
        return min(frame_count, _MIN_THICKNESS_MM / step_mm) if step_mm else frame_count

    def compute_shift(self, frame_index: int) -> tuple[int, int]:
        """Return the ``(x, y)`` translation from a frame's pixels to those of the first frame."""
        if not self.poses or not (spacing_mm := self.images[frame_index].findings["spacing_mm"]):
            return 0, 0
        x, y = self.poses[0].compute_offset(self.poses[frame_index])[:2] / spacing_mm
        return round(x), round(y)


def find_sweeps(images: Sequence[ExamImage]) -> list[Sweep]:
    """Return the sweeps among the images of one exam."""
    frames = [
        image
        for image in sorted(images, key=_get_acquisition_order)
        if image.findings["frames"] == 1 and (image.manifest_row.sweep or image.metadata.series)
    ]
    sweeps: list[Sweep] = []
    for series in group_by(frames, _get_series_key).values():
        if has_usable_poses(series):
            sweeps += _split_by_position(series)
        elif series[0].manifest_row.sweep:
            sweeps.append(Sweep(series, is_declared=True))
        else:
            sweeps += _split_by_similarity(series)
    return [sweep for sweep in sweeps if len(sweep.images) > 1]


def has_usable_poses(images: Sequence[ExamImage]) -> bool:
    """Return whether each image has a pose, and most differ. Converters write one constant pose into every file."""
    poses = [image.metadata.pose for image in images]
    return None not in poses and 2 * len(set(poses)) > len(poses)


def _get_acquisition_order(image: ExamImage) -> tuple[int, list[str]]:
    """Sort by ``InstanceNumber``, and then by path, with its numbers in numerical order."""
    return image.metadata.instance_number or 0, get_natural_sort_key(image.source)


def _get_series_key(image: ExamImage) -> tuple[object, ...]:
    """Boxes are comparable only between frames of one size and scale."""
    findings, label = image.findings, image.manifest_row.sweep
    series = ("manifest", label) if label else ("header", image.metadata.series)
    return series, findings["rows"], findings["columns"], *(findings["spacing_mm"] or ())


def _split_runs[T](items: list[T], is_continuous: Callable[[T, T], bool]) -> list[list[T]]:
    runs = [items[:1]]
    for previous, item in pairwise(items):
        if is_continuous(previous, item):
            runs[-1].append(item)
        else:
            runs.append([item])
    return runs


def _measure_distance(first: Pose, second: Pose) -> float:
    """Return the distance in millimeters of the origin of ``second`` from the plane of ``first``."""
    return abs(float(first.compute_offset(second)[2]))


def _split_by_position(series: list[ExamImage]) -> Iterator[Sweep]:
    frames = [(image, pose) for image in series if (pose := image.metadata.pose)]
    is_calibrated = series[0].findings["spacing_mm"] is not None

    def is_near(first: tuple[ExamImage, Pose], second: tuple[ExamImage, Pose]) -> bool:
        # Without a calibration, a movement within the plane cannot be compensated, so it counts as distance.
        offset = first[1].compute_offset(second[1])
        return float(np.linalg.norm(offset[2:] if is_calibrated else offset)) <= _MAX_STEP_MM

    for run in _split_runs(frames, lambda first, second: first[1].compute_angle(second[1]) <= _MAX_STEP_DEGREES):
        first_pose = run[0][1]
        if all(first_pose.compute_angle(pose) <= _PARALLEL_DEGREES for _, pose in run):
            run.sort(key=lambda frame: first_pose.compute_offset(frame[1])[2])
        for sweep_frames in _split_runs(run, is_near):
            yield Sweep([image for image, _ in sweep_frames], [pose for _, pose in sweep_frames])


def _split_by_similarity(series: list[ExamImage]) -> list[Sweep]:
    """Return the runs of small steps. Stills beside a sweep stay apart, or their lesions would count as flickers."""
    similarities = [first.compute_similarity(second) for first, second in pairwise(series)]
    min_similarity = _MIN_STEP_SIMILARITY
    if similarities and np.mean(np.greater_equal(similarities, min_similarity)) >= _MIN_SIMILAR_STEP_FRACTION:
        min_similarity = min(min_similarity, 1 - _MAX_STEP_RATIO * (1 - median(similarities)))
    runs = _split_runs(series, lambda first, second: first.compute_similarity(second) >= min_similarity)
    return [Sweep(run) for run in runs if len(run) >= _MIN_FRAME_COUNT]
