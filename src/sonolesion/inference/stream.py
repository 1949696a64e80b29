"""Read the frames of many scans ahead of the network, with bounded memory."""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Protocol

from ..engines.chain import ItemTransform
from ..errors import BadFileError
from ..findings.lesions import FrameFindings
from ..findings.prompts import Prompts
from ..scans.grayscale import GrayscaleImage
from ..scans.regions import Region
from ..scans.scan import Scan

IO_THREAD_COUNT = min(os.cpu_count() or 1, 8)
"""The number of reader threads, and of writer threads."""

_PREFETCH_FILE_COUNT = 8


class Job(Protocol):
    """The frames of one scan to process, and the consumer of their results."""

    def open(self) -> tuple[Scan, Sequence[int], Sequence[Region]]:
        """Return the scan, its frame indices to process, and its regions. A reader thread calls this."""

    def add_frame(self, findings: FrameFindings) -> None:
        """Receive the next frame's result. Results in progress can still arrive after :meth:`fail`."""

    def fail(self, error: BadFileError) -> None:
        """Receive the error if the file, or one of its frames, cannot be read."""


@dataclass(kw_only=True)
class ViewStream:
    """A config's ``dataset``: the jobs in ``data``, and the ``transform`` that preprocesses each of their views."""

    data: Iterable[Job]
    transform: ItemTransform


@dataclass
class SourceFrame:
    """A decoded frame.

    Attributes:
        is_in_sequence: it belongs to a cine whose frames are all processed, so it may share work with its neighbors.
        prompts: those of each region, if the frame is prompted.
        is_frozen: it repeats the previous frame, and takes that frame's result.
    """

    job: Job
    index: int
    pixels: GrayscaleImage
    regions: Sequence[Region]
    is_in_sequence: bool
    prompts: Mapping[Region, Prompts] | None = None
    is_frozen: bool = False


def look_ahead[Item](items: Iterable[Item], count: int) -> Iterator[Item]:
    """Yield each of ``items`` after the next ``count`` have been produced, which starts their tasks early."""
    pending: deque[Item] = deque()
    for item in items:
        pending.append(item)
        if len(pending) > count:
            yield pending.popleft()
    while pending:
        yield pending.popleft()


def read_frames(jobs: Iterable[Job]) -> Iterator[SourceFrame]:
    """Yield the frames of ``jobs`` in order, while threads open the next files. A bad file fails only its own job."""
    with ThreadPoolExecutor(IO_THREAD_COUNT) as pool:
        for job, future in look_ahead(((job, pool.submit(job.open)) for job in jobs), _PREFETCH_FILE_COUNT):
            yield from _decode_frames(job, future)


def _decode_frames(job: Job, future: Future) -> Iterator[SourceFrame]:
    try:
        scan, indices, regions = future.result()
        for index, pixels in zip(indices, scan.frames(indices) if indices else [], strict=True):
            yield SourceFrame(job, index, pixels, regions, is_in_sequence=len(indices) == scan.shape[0] > 1)
    except BadFileError as error:
        job.fail(error)
