"""Group frames into batches, and decide which frames of a cine share work."""

from collections.abc import Iterable, Iterator
from itertools import groupby

import cv2

from .stream import SourceFrame

type FrameGroup = list[SourceFrame]
"""A still, or consecutive frames of a cine that share a key frame."""

_MAX_FROZEN_DIFFERENCE = 2  # gray levels: a video codec does not repeat a frame exactly


def mark_frozen_frames(frames: Iterable[SourceFrame]) -> Iterator[SourceFrame]:
    """Set ``is_frozen`` on each frame whose tissue equals that of the last frame that is not frozen."""
    reference = None
    for frame in frames:
        if frame.is_in_sequence and reference is not None and reference.job is frame.job:
            frame.is_frozen = all(
                cv2.norm(frame.pixels[region.box.slices], reference.pixels[region.box.slices], cv2.NORM_INF)
                <= _MAX_FROZEN_DIFFERENCE
                for region in frame.regions
            )
        if not frame.is_frozen:
            reference = frame if frame.is_in_sequence else None
        yield frame


def build_batches(
    frames: Iterable[SourceFrame], batch_size: int, key_frame_interval: int
) -> Iterator[list[FrameGroup]]:
    """Yield whole groups until a batch has ``batch_size`` frames. The groups do not depend on ``batch_size``.

    A prompted frame has more channels, so it is a batch of its own.
    """

    def get_group_key(frame: SourceFrame) -> tuple[int, bool, int]:
        return id(frame.job), frame.is_in_sequence, frame.index // (key_frame_interval if frame.is_in_sequence else 1)

    batch: list[FrameGroup] = []
    for _, members in groupby(frames, get_group_key):
        group = list(members)
        if group[0].prompts and batch:
            yield batch
            batch = []
        batch.append(group)
        if group[0].prompts or sum(map(len, batch)) >= batch_size:
            yield batch
            batch = []
    if batch:
        yield batch
