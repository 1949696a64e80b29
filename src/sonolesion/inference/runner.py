"""Run a bundle's pipeline on scans. Reading, the network and writing overlap."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain, islice
from typing import Any

import numpy as np

from ..bundle.pipeline import Pipeline
from ..errors import BadFileError, unwrap_monai_errors
from ..findings.lesions import FrameFindings
from ..findings.prompts import Prompts
from ..findings.risk import Assessment, merge_assessments
from ..findings.scans import ScanFindings
from ..scans.regions import Region, Spacing
from ..scans.scan import Scan
from ..scans.views import View
from ..transforms.arrays import to_array
from .batching import FrameGroup, build_batches, mark_frozen_frames
from .runtimes.base import Runtime
from .runtimes.selection import create_runtime
from .stream import Job, SourceFrame, look_ahead, read_frames

type Items = list[dict[str, Any]]


class PipelineRunner:
    """Runs ``pipeline`` on scans. It is thread-safe, and loads its runtime when the first frame needs one."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self._runtime: Runtime | None = None
        self._lock = threading.Lock()

    def run(self, jobs: Iterable[Job]) -> None:
        """Deliver the result of each frame of ``jobs`` to its job, in order."""
        self._run_frames(read_frames(jobs))

    def predict_scan(self, scan: Scan, spacing_mm: Spacing | None = None) -> ScanFindings:
        """Return the findings of every frame of ``scan``."""
        job = _ScanJob(ScanFindings(scan, spacing_mm))
        self.run([job])
        return job.findings

    def predict_with_prompts(
        self, scan: Scan, spacing_mm: Spacing | None, prompts: Prompts, frame: int
    ) -> ScanFindings:
        """Return the findings of every frame of ``scan``, with ``prompts`` applied to the frame at index ``frame``."""
        job = _ScanJob(ScanFindings(scan, spacing_mm))
        prompts_by_region = dict(prompts.assign_to_regions(job.findings.regions))
        job.findings.regions, job.findings.prompted_frame = list(prompts_by_region), frame
        self._run_frames(
            replace(source, prompts=prompts_by_region, is_in_sequence=False) if source.index == frame else source
            for source in read_frames([job])
        )
        return job.findings

    def _run_frames(self, frames: Iterable[SourceFrame]) -> None:
        with unwrap_monai_errors():
            deque(self.process_frames(frames), maxlen=0)

    def process_frames(self, frames: Iterable[SourceFrame], *, is_synchronous: bool = False) -> Iterator[Items]:
        """Deliver the result of each frame to its job, and yield the postprocessed views of each batch.

        Args:
            is_synchronous: start a batch only when the previous one has been consumed, as a network's hooks require.
        """
        frames = mark_frozen_frames(frames)
        if (first_frame := next(frames, None)) is None:
            return
        runtime = self._load_runtime()
        key_frame_interval = getattr(self.pipeline.inferer, "key_frame_interval", 1)
        batches = build_batches(chain([first_frame], frames), runtime.batch_size, key_frame_interval)
        pool = ThreadPoolExecutor(runtime.worker_count)
        tasks = ((batch, pool.submit(self._process_batch, runtime, batch)) for batch in batches)
        try:
            findings: Any = None
            for batch, future in look_ahead(tasks, 0 if is_synchronous else 2 * runtime.worker_count):
                views = iter(items := future.result())
                for frame in chain.from_iterable(batch):
                    if frame.is_frozen:
                        findings = _repeat_findings(findings, frame)
                    else:
                        findings = _merge_views(frame, list(islice(views, len(frame.regions))))
                    frame.job.add_frame(findings)
                if items:
                    yield items
        finally:
            pool.shutdown(cancel_futures=True)

    def _load_runtime(self) -> Runtime:
        with self._lock:
            self._runtime = self._runtime or create_runtime(self.pipeline)
            return self._runtime

    def _process_batch(self, runtime: Runtime, batch: list[FrameGroup]) -> Items:
        """Return a postprocessed item for each region of each frame that is not frozen."""
        items: Items = []
        key_indices: list[int] = []
        for group in batch:
            frames, region_count = [frame for frame in group if not frame.is_frozen], len(group[0].regions)
            key_start = len(items) + len(frames) // 2 * region_count  # the middle frame is the nearest to the others
            key_indices += list(range(key_start, key_start + region_count)) * len(frames)
            items += [self._preprocess_view(frame, region) for frame in frames for region in frame.regions]
        if not items:
            return []
        options = {} if key_indices == list(range(len(items))) else {"key_indices": key_indices}
        images = np.stack([to_array(item["image"]) for item in items])
        outputs = runtime.run_inferer(self.pipeline.inferer, images, **options)
        return [self.pipeline.postprocessing(item | {"pred": pred}) for item, pred in zip(items, outputs, strict=True)]

    def _preprocess_view(self, frame: SourceFrame, region: Region) -> dict[str, Any]:
        item = {"image": frame.pixels, "view": View(frame.index, region, frame.pixels.shape), "source_frame": frame}
        return self.pipeline.preprocessing(item | ({"prompts": frame.prompts[region]} if frame.prompts else {}))


def _merge_views(frame: SourceFrame, views: Items) -> FrameFindings:
    maps = [view["probability"] for view in views if "probability" in view]
    return FrameFindings(
        index=frame.index,
        pixels=frame.pixels,
        regions=frame.regions,
        lesions=sorted((lesion for view in views for lesion in view["lesions"]), key=lambda lesion: -lesion.confidence),
        rejected=[lesion for view in views for lesion in view.get("rejected", [])],
        probability=reduce(np.maximum, maps) if maps else None,
        assessment=merge_assessments([view.get("assessment", Assessment()) for view in views]),
    )


def _repeat_findings(previous: FrameFindings, frame: SourceFrame) -> FrameFindings:
    return replace(
        previous,
        index=frame.index,
        pixels=frame.pixels,
        lesions=[replace(lesion, frame=frame.index) for lesion in previous.lesions],
        rejected=[replace(lesion, frame=frame.index) for lesion in previous.rejected],
    )


@dataclass
class _ScanJob:
    findings: ScanFindings

    def open(self) -> tuple[Scan, Sequence[int], Sequence[Region]]:
        return self.findings.scan, range(self.findings.scan.shape[0]), self.findings.regions

    def add_frame(self, findings: FrameFindings) -> None:
        self.findings.add_frame(findings)

    def fail(self, error: BadFileError) -> None:
        raise error
