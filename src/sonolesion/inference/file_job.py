"""The processing of one input file: cache lookup, accumulation of its frames' results, and writing."""

import errno
import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ..console import track_progress
from ..errors import BadFileError, NotUltrasoundError, wrap_file_errors
from ..files import compute_file_digest, remove_files
from ..findings.exams import compute_thumbnail
from ..findings.lesions import FrameFindings
from ..findings.model_info import ModelInfo
from ..findings.scans import ScanFindings
from ..scans.exam import ExamMetadata
from ..scans.regions import Region, Spacing
from ..scans.scan import Scan
from ..writers.entries import create_entry, create_error_entry
from ..writers.outputs import write_outputs
from ..writers.report import write_previews
from .inputs import open_input
from .output_directory import OutputDirectory
from .result_cache import Record, Result, compute_record_id, compute_scan_signature, locate_source
from .writer_pool import WriterPool

logger = logging.getLogger(__name__)

_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT)


@dataclass(frozen=True)
class JobContext:
    """The settings and resources that all jobs of a run share."""

    output: OutputDirectory
    writer_pool: WriterPool
    model: ModelInfo
    cache_key: str
    formats: frozenset[str]
    spacing_mm: Spacing | None
    include_secondary_captures: bool


class FileJob:
    """The :class:`~sonolesion.inference.stream.Job` for the input at ``path``, whose outputs are named after ``name``.

    Attributes:
        result: set once the job has completed or failed.
        is_reused: whether ``result`` is from the result cache.
        metadata: from the header. It is read in every run, because the result cache stores no patient digest.
    """

    result: Result

    def __init__(self, path: Path, name: str, context: JobContext) -> None:
        self.path, self.name = path, name
        self.is_reused = False
        self._context, self._cache = context, context.output.result_cache
        self._record_id = compute_record_id(name)
        self._formats = context.formats
        self.metadata = ExamMetadata()
        self._findings: ScanFindings | None = None
        self._frame_progress: Iterator[int] = iter(())

    def open(self) -> tuple[Scan, Sequence[int], Sequence[Region]]:
        """Return the scan, and the frame indices and regions to process. Both are empty for a cached result."""
        context = self._context
        scan = open_input(self.path, include_secondary_captures=context.include_secondary_captures)
        self.metadata = scan.exam
        with wrap_file_errors(self.path, "cannot be read"):
            self._digest = compute_file_digest(self.path)
        record = self._cache.load_record(self._record_id)
        if record and (record.source_digest, record.cache_key) == (self._digest, context.cache_key):
            if self._formats.issubset(record.formats) and self._cache.has_intact_outputs(record):
                self._reuse_record(record)
                return scan, [], []
            self._formats = self._formats.union(record.formats)
        context.output.invalidate_index()
        if record:
            self._cache.invalidate_record(self._record_id, record)
        self._findings = ScanFindings(scan, context.spacing_mm)
        if scan.shape[0] > 1:
            self._frame_progress = track_progress(range(scan.shape[0]), "Frames of a cine")
        return scan, range(scan.shape[0]), self._findings.regions

    def add_frame(self, frame: FrameFindings) -> None:
        """Accumulate one frame's result, and submit the outputs for writing after the last frame."""
        if (findings := self._findings) is None:
            return
        findings.add_frame(frame)
        next(self._frame_progress, None)
        if findings.is_complete:
            self._findings, self._frame_progress = None, iter(())
            self._context.writer_pool.submit(partial(self._complete_job, findings))

    def fail(self, error: BadFileError) -> None:
        """Record ``error`` as the result. A cached result is kept unless the file is readable and has changed."""
        self._findings, self._frame_progress = None, iter(())
        is_skipped = isinstance(error, NotUltrasoundError)
        self.result = Result(create_error_entry(self.path, "skipped" if is_skipped else "failed", error.cause))
        with suppress(OSError):
            record = self._cache.load_record(self._record_id)
            if record and self.path.is_file() and compute_file_digest(self.path) != record.source_digest:
                self._context.output.invalidate_index()
                self._cache.invalidate_record(self._record_id, record)
        if not is_skipped:
            logger.warning("%s", error)

    def _reuse_record(self, record: Record) -> None:
        self.result, self.is_reused = record.result, True
        self.result.entry["source"] = str(self.path)
        if (source_path := locate_source(self.path)) != record.source_path:
            record.source_path = source_path
            self._cache.save_record(self._record_id, record)

    def _complete_job(self, findings: ScanFindings) -> None:
        """Write the result. A full disk aborts the run; any other exception fails only this job."""
        try:
            self._write_result(findings)
        except BadFileError as error:
            self.fail(error)
        except OSError as error:
            if error.errno in _DISK_FULL_ERRNOS:
                cause = "is on a full disk: free some space, and repeat the command to resume"
                raise BadFileError(self._context.output.path, cause) from error
            self.fail(BadFileError(self.path, f"its outputs cannot be written ({error.strerror})"))
        except Exception as error:
            self.fail(BadFileError(self.path, f"its outputs cannot be written ({type(error).__name__})"))

    def _write_result(self, findings: ScanFindings) -> None:
        context, directory = self._context, self._context.output.path
        files = write_outputs(
            findings, directory, self.name, self._formats, context.model, result_key=context.cache_key
        )
        self.result = result = Result(create_entry(self.path, findings, files), scale=findings.scale)
        try:
            result.thumbnail = compute_thumbnail(findings.scan)
            if "html" in self._formats:
                result.preview = write_previews(findings, directory, self.name)
            record = Record(
                source_path=locate_source(self.path),
                source_digest=self._digest,
                study=findings.scan.exam.study,
                cache_key=context.cache_key,
                formats=sorted(self._formats),
                file_sizes=self._cache.get_file_sizes(result),
                result=result,
                signature=compute_scan_signature(findings.scan),
            )
            self._cache.save_record(self._record_id, record)
        except BaseException:
            remove_files(directory, result.files)
            raise
