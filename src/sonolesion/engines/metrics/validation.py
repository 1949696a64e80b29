"""The validation metrics that select the best epoch."""

import json
from abc import abstractmethod
from typing import Any

import numpy as np
import pandas as pd
from ignite.metrics import Metric
from monai.metrics import compute_dice

from ..distributed import gather_from_ranks
from ..items import PipelineItem
from .detection_table import build_map_statistic, find_true_boxes, match_detections


class GatheredMetric[Row](Metric):
    """A metric computed from one row per validation image, gathered so that all processes get the same value."""

    def __init__(self) -> None:
        super().__init__(skip_unrolling=True)

    @abstractmethod
    def build_row(self, item: PipelineItem) -> Row:
        """Return the values of one postprocessed item that :meth:`compute_score` uses."""

    @abstractmethod
    def compute_score(self, rows: list[Row]) -> float: ...

    def reset(self) -> None:
        self.rows: dict[int, Row] = {}

    def update(self, output: list[PipelineItem]) -> None:
        self.rows |= {item["index"]: self.build_row(item) for item in output}

    def gather_rows(self) -> list[Row]:
        """Return the rows of all processes, in data set order. Every process must call this."""
        rows = {index: row for shard in gather_from_ranks(self.rows) for index, row in shard.items()}
        return [rows[index] for index in sorted(rows)]

    def compute(self) -> float:
        return self.compute_score(self.gather_rows())


class ValidationDice(GatheredMetric[float]):
    """Mean Dice at the source's resolution. A normal image scores 1 if nothing is found on it, and otherwise 0."""

    def build_row(self, item: PipelineItem) -> float:
        return float(compute_dice(item["pred"][None], item["truth"][None], ignore_empty=False))

    def compute_score(self, rows: list[float]) -> float:
        return float(np.mean(rows))


class ValidationMap(GatheredMetric[dict[str, Any]]):
    """mAP50 over the benign and malignant classes."""

    def build_row(self, item: PipelineItem) -> dict[str, Any]:
        true_boxes, diagnosis = find_true_boxes(item["truth"][0].numpy()), item["diagnosis"]
        detections = json.dumps(match_detections(item["lesions"] + item["rejected"], true_boxes, diagnosis))
        return {
            "dataset": item.get("dataset"),
            "true_lesions": len(true_boxes),
            "diagnosis": diagnosis,
            "detections": detections,
        }

    def compute_score(self, rows: list[dict[str, Any]]) -> float:
        return build_map_statistic(pd.DataFrame(rows))(np.arange(len(rows)))
