"""An inference run: one job for each input file, followed by the index and the report."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from ..console import track_progress
from ..datasets.exam_manifest import Manifest, ManifestRow, read_exam_manifest
from ..engines.distributed import gather_from_ranks, gather_shards, get_rank, get_rank_shard, synchronize_ranks
from ..errors import SonolesionError
from ..files import Paths, resolve_output_directory, resolve_paths
from ..findings.exams import ExamImage, build_exams
from ..findings.model_info import ModelInfo
from ..findings.schema import ExamJson
from ..scans.exam import ExamMetadata
from ..scans.regions import parse_spacing
from ..writers.index import write_index
from ..writers.outputs import parse_formats
from ..writers.report import REPORT_NAME, write_report
from .file_job import FileJob, JobContext
from .inputs import list_inputs
from .output_directory import OutputDirectory
from .result_cache import Result, compute_cache_key
from .summary import check_entries, log_summary
from .writer_pool import WriterPool

logger = logging.getLogger(__name__)


class InferenceRun:
    """An iterable of the jobs for the files under ``dataset_dir``. Call :meth:`finish` after they have been processed.

    Iteration locks ``output_dir``. Use the run as a context manager, so that an exception releases the lock. Under
    ``torchrun`` each rank processes one shard of the files, and rank 0 writes the index and the report.

    Args:
        dataset_dir: files or directories. None gives a run without jobs, for MONAI's tools that only inspect a config.
        config: the settings and components that determine a result. They are part of the result cache's key.
        spacing_mm: the pixel size, one number or ``x,y``, for files that have no calibration.
        include_secondary_captures: read DICOM secondary captures instead of skipping them.
        manifest: a table that groups the images into exams and lesions. It invalidates no cached result.
    """

    def __init__(
        self,
        *,
        dataset_dir: Paths | None,
        output_dir: str | Path | None,
        model: ModelInfo,
        config: Mapping[str, Any],
        formats: str | Iterable[str] | None = "png,html",
        spacing_mm: Any = None,
        include_secondary_captures: bool = False,
        manifest: Manifest | None = None,
    ) -> None:
        format_names, spacing = parse_formats(formats), parse_spacing(spacing_mm)
        self._inputs: dict[str, Path] = {}
        self._jobs: list[FileJob] = []
        if dataset_dir is None:
            return
        roots, output_path = resolve_paths(dataset_dir), resolve_output_directory(output_dir)
        # Only rank 0 lists the inputs, so that all ranks agree even if files are being added.
        self._inputs, *_ = gather_from_ranks({} if get_rank() else list_inputs(roots, output_path))
        if not self._inputs:
            raise SonolesionError(f"{', '.join(map(str, roots))}: contains no files, or only hidden ones")
        self._manifest_rows = {} if get_rank() else _load_manifest(manifest, list(self._inputs.values()))
        settings = {**config, "spacing_mm": spacing, "include_secondary_captures": include_secondary_captures}
        self._context = JobContext(
            output=OutputDirectory(output_path),
            writer_pool=WriterPool(),
            model=model,
            cache_key=compute_cache_key(settings, model),
            formats=format_names,
            spacing_mm=spacing,
            include_secondary_captures=include_secondary_captures,
        )
        self._jobs = get_rank_shard([FileJob(path, name, self._context) for name, path in self._inputs.items()])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Stop the writer threads, and then release the output directory."""
        if self._inputs:
            self._context.writer_pool.close()
            self._context.output.release()

    def __iter__(self) -> Iterator[FileJob]:
        if self._inputs and not get_rank():
            self._context.output.acquire(self._inputs)
        synchronize_ranks()
        return track_progress(self._jobs, "Scans")

    def finish(self) -> None:
        """Write the index and the report, and release the output directory.

        Raises:
            SonolesionError: an input failed, or no scan was read. The index and the report are written first.
        """
        with self:
            self._context.writer_pool.wait_for_tasks()
            outcomes = gather_shards([(job.result, job.metadata, job.is_reused) for job in self._jobs])
            if get_rank():
                return
            results = [result for result, _, _ in outcomes]
            entries, output = [result.entry for result in results], self._context.output
            images = self._build_exam_images(results, [metadata for _, metadata, _ in outcomes])
            exams = build_exams(images)
            output.invalidate_index()
            write_index(output.path, entries, self._context.model, exams, images[0].scale if images else None)
            log_summary(entries, exams, reused_count=sum(is_reused for _, _, is_reused in outcomes))
            if self._manifest_rows and (count := sum(image.manifest_row == ManifestRow() for image in images)):
                logger.info("%d of the scans are not grouped by the manifest, only by their headers.", count)
            logger.info("Findings are in %s", output.path.absolute())
            self._write_report(results, exams)
        check_entries(entries, output.path)

    def _build_exam_images(self, results: list[Result], headers: list[ExamMetadata]) -> list[ExamImage]:
        rows = [self._manifest_rows.get(path, ManifestRow()) for path in self._inputs.values()]
        return [
            ExamImage(index, result.entry["source"], result.entry, header, row, result.scale, result.thumbnail)
            for index, (result, header, row) in enumerate(zip(results, headers, rows, strict=True))
            if result.entry["status"] == "ok"
        ]

    def _write_report(self, results: list[Result], exams: list[ExamJson]) -> None:
        """Write the report if it was requested, or if an earlier run wrote one and every scan still has a preview."""
        output = self._context.output
        has_previews = all(result.preview for result in results if result.entry["status"] == "ok")
        if "html" in self._context.formats or (output.had_report and has_previews):
            scale = next((result.scale for result in results if result.preview), None)
            items = [(result.entry, result.preview) for result in results]
            write_report(output.path, items, self._context.model, exams, scale)
            logger.info("Report: %s", (output.path / REPORT_NAME).absolute())


def _load_manifest(manifest: Manifest | None, images: list[Path]) -> dict[Path, ManifestRow]:
    if manifest is None:
        return {}
    if isinstance(manifest, Mapping):
        rows = {Path(path).resolve(): row for path, row in manifest.items()}
        return {image: rows[image.resolve()] for image in images if image.resolve() in rows}
    return read_exam_manifest(resolve_paths(manifest, "manifest")[0], images)
