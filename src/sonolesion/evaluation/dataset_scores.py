"""All scores of one data set, for ``summary.json``, ``scores.csv``, the page and the log."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import pandas as pd

from ..datasets.cases import JoinSummary, LabeledDataset, Level
from .diagnosis_metrics import PROPORTIONS, DiagnosisScores, list_operating_points, score_diagnoses
from .intervals import Estimate
from .levels import build_level_tables
from .results import FAILED, ImageResult
from .subgroups import SIZE_COLUMN, iterate_subgroups
from .summary import METRIC_TITLES, iterate_subsets, summarize_scores, summarize_with_failures

logger = logging.getLogger(__name__)

SUBGROUP_METRICS = {
    "dice": "Dice",
    "hd95": "HD95 (px)",
    "lesion_recall_by_iou": "Lesions found, IoU 0.5",
    "normals_flagged": "Normal images with a finding",
}
_LOGGED_METRICS = ("dice", "map50", "cancers_without_finding", "normals_flagged")

type Subgroups[Scores] = dict[str, dict[str, Scores]]
"""Scores by column and value."""


@dataclass
class ImageCounts:
    """How many images a data set has, and why some are not scored.

    Attributes:
        excluded: the images that trained the weights, their copies, and the other images of their patients.
        training_copies: those of ``excluded`` that the weights' split does not list, but that match one of its images.
    """

    total: int
    excluded: int
    training_copies: int


@dataclass
class LevelScores:
    table: pd.DataFrame
    overall: DiagnosisScores
    subgroups: Subgroups[DiagnosisScores]


class DatasetScores:
    """The scores of ``results``, which include the failed files that have a diagnosis.

    Attributes:
        subsets: the entry of ``datasets`` in ``summary.json``, without the subgroups.
        mask_subgroups: the segmentation and detection metrics of each subgroup.
    """

    def __init__(self, dataset: LabeledDataset, counts: ImageCounts, results: Sequence[ImageResult]) -> None:
        self.name, self.has_masks, self.level = dataset.name, dataset.has_masks, dataset.level
        self.join: JoinSummary | None = dataset.join
        self.counts, self.results = counts, results
        self.images = pd.DataFrame(result.to_row() for result in results)
        self.operating_points = list_operating_points(self.images)
        tables = build_level_tables(results, dataset.level)
        self.levels = {level: self._score_level(table) for level, table in tables.items()}
        self.subsets: dict[str, dict[str, Estimate]] = {}
        if dataset.level is Level.IMAGE:
            self.subsets = {name: summarize_with_failures(rows) for name, rows in iterate_subsets(self.images)}
        self.mask_subgroups: Subgroups[dict[str, Estimate]] = defaultdict(dict)
        for column, value, rows in iterate_subgroups(self.scored_images) if dataset.has_masks else ():
            self.mask_subgroups[column][value] = summarize_scores(rows, SUBGROUP_METRICS)

    @property
    def scored_images(self) -> pd.DataFrame:
        return self.images[self.images["status"] != FAILED]

    def _score_level(self, table: pd.DataFrame) -> LevelScores:
        subgroups: Subgroups[DiagnosisScores] = defaultdict(dict)
        for column, value, rows in iterate_subgroups(table):
            subgroups[column][value] = score_diagnoses(rows, self.operating_points)
        return LevelScores(table, score_diagnoses(table, self.operating_points), subgroups)

    def serialize_subsets(self) -> dict[str, Any]:
        """Return its entry of ``datasets`` in ``summary.json``."""
        subsets = self.subsets | {
            f"{column}={value}": scores for column, value, scores in _flatten(self.mask_subgroups)
        }
        return {name: {metric: asdict(item) for metric, item in scores.items()} for name, scores in subsets.items()}

    def serialize_levels(self) -> dict[str, Any]:
        """Return its entry of ``diagnosis`` in ``summary.json``."""
        return {
            level: {
                "all": asdict(scores.overall),
                "by": {
                    column: {value: asdict(item) for value, item in items.items()}
                    for column, items in scores.subgroups.items()
                },
            }
            for level, scores in self.levels.items()
        }

    def iterate_score_rows(self) -> Iterator[dict[str, Any]]:
        """Yield its rows of ``scores.csv``."""

        def build_rows(key: tuple[str, str, str, str], estimates: dict[str, Any]) -> Iterator[dict[str, Any]]:
            labels = dict(zip(("level", "column", "subgroup", "operating_point"), key, strict=True))
            for metric, estimate in estimates.items():
                if estimate:
                    yield {"dataset": self.name, **labels, "metric": metric, **asdict(estimate)}

        for level, level_scores in self.levels.items():
            for column, value, scores in [("", "all", level_scores.overall), *_flatten(level_scores.subgroups)]:
                yield from build_rows((level, column, value, ""), {"auc": scores.auc, "brier": scores.brier})
                for point, point_scores in scores.operating_points.items():
                    proportions = {metric: getattr(point_scores, metric) for metric in PROPORTIONS}
                    yield from build_rows((level, column, value, point), proportions)
        if self.has_masks:
            overall = {metric: self.subsets["all"].get(metric) for metric in SUBGROUP_METRICS}
            yield from build_rows((Level.IMAGE, "", "all", ""), overall)
            for column, value, estimates in _flatten(self.mask_subgroups):
                yield from build_rows((Level.IMAGE, column, value, ""), estimates)

    def log_scores(self) -> None:
        """Log the main metrics, and those of the ``--by`` subgroups at the level of the diagnoses."""
        for metric in _LOGGED_METRICS if self.has_masks else ():
            if estimate := self.subsets["all"].get(metric):
                logger.info("%s: %s %s, n = %d", self.name, METRIC_TITLES[metric], format(estimate, ".3f"), estimate.n)
        for level, scores in self.levels.items():
            logger.info("%s, by %s: %s", self.name, level, self._format_scores(scores.overall))
            for column, value, rows in iterate_subgroups(scores.table) if level is self.level else ():
                if column != SIZE_COLUMN and rows["group"].nunique() > 1:  # one patient's value may identify them
                    logger.info("  %s %s: %s", column, value, self._format_scores(scores.subgroups[column][value]))

    def _format_scores(self, scores: DiagnosisScores) -> str:
        point, point_scores = next(iter(scores.operating_points.items()))
        estimates = {
            "AUC": scores.auc,
            "sensitivity": point_scores.sensitivity,
            "specificity": point_scores.specificity,
        }
        values = ", ".join(f"{title} {estimate:.3f}" for title, estimate in estimates.items() if estimate)
        unrated = f", {scores.unrated_count} not rated" if scores.unrated_count else ""
        return f"{values} at '{point}'; n = {scores.count}, {scores.malignant_count} malignant{unrated}"


def _flatten[Scores](subgroups: Subgroups[Scores]) -> Iterator[tuple[str, str, Scores]]:
    return ((column, value, scores) for column, items in subgroups.items() for value, scores in items.items())
