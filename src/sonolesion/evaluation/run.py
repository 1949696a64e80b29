"""An evaluation run: it scores the images that are held out from the weights."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

from ..bundle.checkpoint import Checkpoint
from ..console import track_progress
from ..datasets.cases import Case, LabeledDataset
from ..datasets.diagnoses.join import JoinOptions
from ..datasets.header_fields import read_header_fields
from ..datasets.index import DatasetIndex, index_dataset
from ..datasets.samples import Sample, group_samples_by_file
from ..datasets.splits import Split
from ..datasets.tables import format_list
from ..engines.distributed import gather_from_ranks, gather_shards, get_rank, get_rank_shard
from ..errors import BadFileError, SonolesionError
from ..files import Paths, resolve_output_directory
from ..findings.risk import Assessment
from ..scans.exam import is_patient_id
from ..scans.mask_labels import LabelSetting
from .case_grid import GridCell, select_extreme_cells
from .dataset_scores import DatasetScores, ImageCounts
from .outputs import FORMAT_VERSION, PAGE_NAME, write_outputs
from .rating_job import RatingJob
from .results import FAILED, ImageResult, get_rating_columns
from .scoring_job import ScoringJob
from .sources import find_evaluation_datasets
from .subgroups import COLUMN_PREFIX, assign_subgroups, read_table_size

__all__ = ["FORMAT_VERSION", "EvaluationRun"]

logger = logging.getLogger(__name__)


class EvaluationRun:
    """An iterable of jobs for the held-out images of ``dataset_dir``. Call :meth:`finish` after they have run.

    The ``split.json`` beside ``weights`` determines which images are held out.

    Args:
        fold: if given, it must be the held-out fold of ``weights``.
        mask_labels: the labels of a multi-label mask that are lesion.
        skip_bad_files: log the files that cannot be scored, but do not raise.
        split_file: a second split, from which the images must be held out too.
        diagnoses: a table of diagnoses for the scans in ``dataset_dir``.
        by: the columns whose values are subgroups.
    """

    def __init__(
        self,
        *,
        dataset_dir: Paths,
        output_dir: str | Path | None,
        weights: Checkpoint,
        fold: int | None = None,
        mask_labels: LabelSetting = None,
        skip_bad_files: bool = False,
        split_file: Path | None = None,
        diagnoses: Path | None = None,
        join_options: JoinOptions | None = None,
        by: Sequence[str] = (),
    ) -> None:
        self.output_directory = resolve_output_directory(output_dir)
        self.weights = weights
        self.skip_bad_files = skip_bad_files
        if fold not in (None, weights.split.fold):
            raise SonolesionError(f"fold is {fold}, but only fold {weights.split.fold} is held out from {weights.path}")
        self.splits = [weights.split, *([Split.load(split_file.expanduser())] if split_file else [])]
        options = join_options or JoinOptions()
        datasets = find_evaluation_datasets(dataset_dir, diagnoses=diagnoses, mask_labels=mask_labels, options=options)
        cases = {(dataset.name, case.image): case for dataset in datasets for case in dataset.cases}
        self.subgroups = {
            COLUMN_PREFIX + column: dict(zip(cases, values, strict=True))
            for column, values in assign_subgroups(list(cases.values()), by).items()
        }
        self.indexes = {dataset.name: index_dataset(dataset) for dataset in datasets}
        self.errors: list[BadFileError] = []
        for index in self.indexes.values() if get_rank() == 0 else ():
            _log_join(index.dataset)
            for error in index.problems:
                self._record_error(error)
        self.counts: dict[str, ImageCounts] = {}
        self.samples = self._select_samples(list(self.indexes.values()))
        self.file_samples = get_rank_shard(group_samples_by_file(self.samples))
        self.file_results: list[list[ImageResult]] = [[] for _ in self.file_samples]
        self.grid_cells: list[GridCell] = []

    def _select_samples(self, indexes: Sequence[DatasetIndex]) -> list[Sample]:
        """Return the held-out samples, and count and log the others."""
        held_out = set.intersection(*(set(split.select_held_out(indexes)) for split in self.splits))
        copies = set(self.weights.split.find_training_duplicates(indexes))
        for index in indexes:
            name = index.dataset.name
            total, scored, copy_count = (_count_images(index, selection) for selection in (None, held_out, copies))
            failed_count = len(index.dataset.cases) - len({sample.case.image for sample in index.samples})
            self.counts[name] = ImageCounts(total + failed_count, total - scored, copy_count)
            logger.info("%s: scoring %d of %d images", name, scored, total)
            if scored < total:
                logger.info("%s: excluded %d that trained the weights, or whose patients did", name, total - scored)
            if copy_count:
                logger.info("%s: excluded %d as copies of training images", name, copy_count)
        if not held_out:
            if not any(index.samples for index in indexes) and self.errors:
                raise SonolesionError(f"none of the files can be scored. The first is {self.errors[0]}")
            raise SonolesionError(
                f"no image in dataset_dir is held out from {self.weights.path}, so none can be scored"
            )
        return [sample for index in indexes for sample in index.samples if sample in held_out]

    def __iter__(self) -> Iterator[ScoringJob | RatingJob]:
        for samples, results in zip(track_progress(self.file_samples, "Scoring"), self.file_results, strict=True):
            if self.indexes[samples[0].dataset].dataset.has_masks:
                yield ScoringJob(samples, results, self._record_cell, self._record_error)
            else:
                yield RatingJob(samples[0], results, self._record_error)

    def _record_cell(self, cell: GridCell) -> None:
        self.grid_cells = select_extreme_cells([*self.grid_cells, cell])

    def _record_error(self, error: BadFileError) -> None:
        self.errors.append(error)
        logger.warning("%s", error)

    def finish(self) -> None:
        """Gather the scores of all ranks, and write the output files on rank 0.

        Raises:
            SonolesionError: a file could not be scored and ``skip_bad_files`` is false, or no file was scored.
        """
        results = [result for file_results in gather_shards(self.file_results) for result in file_results]
        errors = [error for rank_errors in gather_from_ranks(self.errors) for error in rank_errors]
        grid_cells = [cell for rank_cells in gather_from_ranks(self.grid_cells) for cell in rank_cells]
        if get_rank() != 0:
            return
        datasets = []
        for name, index in self.indexes.items():
            if dataset_results := [result for result in results if result.dataset == name]:
                dataset_results += self._iterate_failures(index, dataset_results)
                for result in dataset_results:
                    self._add_subgroups(result, index.dataset)
                datasets.append(DatasetScores(index.dataset, self.counts[name], dataset_results))
                datasets[-1].log_scores()
        if datasets:
            write_outputs(self.output_directory, datasets, self.weights, grid_cells, errors)
            logger.info("Scores, plots and the worst cases: %s", (self.output_directory / PAGE_NAME).absolute())
        if not datasets or (errors and not self.skip_bad_files):
            raise SonolesionError(f"{len(errors)} of the files could not be scored. The first is {errors[0]}")

    def _iterate_failures(self, index: DatasetIndex, results: Sequence[ImageResult]) -> Iterator[ImageResult]:
        """Yield a result for each file that has a diagnosis and no result, unless it is known not to be held out."""
        dataset, held_out = index.dataset, set(self.samples)
        finished_images = {result.case.image for result in results}
        samples_by_key = {key: sample for sample in index.samples for key in _list_keys(sample.case, sample.patient)}
        withheld_names = {
            entry.name for split in self.splits for entry in split.withheld if entry.dataset == dataset.name
        }
        new_groups: dict[object, int] = defaultdict(count(max(sample.group for sample in index.samples) + 1).__next__)
        for case in (case for case in dataset.cases if case.diagnosis and case.image not in finished_images):
            header_patient = read_header_fields(case.image, ["PatientID"]).get("PatientID", "")
            is_identified = header_patient and (dataset.has_masks or is_patient_id(header_patient))
            patient = case.patient or (header_patient if is_identified else case.patient_directory)
            keys = _list_keys(case, patient)
            if sample := next(filter(None, map(samples_by_key.get, keys)), None):
                if sample not in held_out:
                    continue
                group = sample.group
            elif dataset.published and case.name in withheld_names:
                continue
            else:
                group = new_groups[keys[-1]]
            scores = {"found_lesions": 0, **get_rating_columns(Assessment()), "size_mm": None, "size_px": None}
            yield ImageResult(dataset.name, case, group, patient, scores | {"status": FAILED})

    def _add_subgroups(self, result: ImageResult, dataset: LabeledDataset) -> None:
        key = dataset.name, result.case.image
        result.scores |= {column: values[key] for column, values in self.subgroups.items()}
        if not dataset.has_masks and (size_mm := read_table_size(result.case)):
            result.scores["size_mm"] = size_mm


def _list_keys(case: Case, patient: str | None) -> list[tuple[str, object]]:
    """Return the identifiers that link a case to others, from the most specific to the least."""
    return [item for item in [("image", case.image), ("exam", case.exam), ("patient", patient)] if item[1]]


def _count_images(index: DatasetIndex, selection: set[Sample] | None) -> int:
    """Count frames in a data set with masks, and otherwise files."""
    samples = [sample for sample in index.samples if selection is None or sample in selection]
    return len(samples) if index.dataset.has_masks else len({sample.case.image for sample in samples})


def _log_join(dataset: LabeledDataset) -> None:
    if not (join := dataset.join):
        return
    name = dataset.name
    logger.info(
        "%s: the column %r joins %d files to diagnoses by %s", name, join.column, len(dataset.cases), dataset.level
    )
    if join.unmatched_rows:
        counts = len(join.unmatched_rows), len(join.unmatched_malignant_rows)
        logger.warning(
            "%s: %d rows match no file, %d of them malignant: rows %s", name, *counts, format_list(join.unmatched_rows)
        )
    if join.undiagnosed_rows:
        logger.warning(
            "%s: %d rows have no diagnosis: rows %s",
            name,
            len(join.undiagnosed_rows),
            format_list(join.undiagnosed_rows),
        )
    if join.unmatched_files:
        logger.warning(
            "%s: %d files match no row with a diagnosis; summary.json lists them", name, len(join.unmatched_files)
        )
