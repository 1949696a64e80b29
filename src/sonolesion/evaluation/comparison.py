"""Score tables of several methods, and paired differences between them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import combinations

import pandas as pd

from .intervals import Estimate
from .summary import build_bootstrap, build_lesion_statistics, summarize_scores

_PAIRED_METRICS = ("dice", "map50", "ap50")  # two methods are compared on the first metric that both have


@dataclass
class MethodResult:
    """The result of one method.

    Attributes:
        scores: the rows of ``per_image.csv`` for every fold, with a ``fold`` column.
        costs: the method's row of ``costs.csv``.
    """

    method: str
    scores: pd.DataFrame
    costs: dict[str, float]

    @property
    def has_masks(self) -> bool:
        """False for a detector."""
        return "dice" in self.scores

    def select_lesion_rows(self, dataset: str) -> pd.DataFrame:
        """Return the rows of ``dataset`` that have a true lesion, sorted by name and fold."""
        rows = self.scores[(self.scores["dataset"] == dataset) & (self.scores["true_lesions"] > 0)]
        return rows.sort_values(["name", "fold"], ignore_index=True)


def build_score_table(results: Sequence[MethodResult]) -> pd.DataFrame:
    """Return ``scores.csv``: one row per method, dataset and metric."""
    return pd.DataFrame(
        {"method": result.method, "dataset": dataset, "metric": metric, **asdict(estimate)}
        for result in results
        for dataset, rows in result.scores.groupby("dataset", sort=False)
        for metric, estimate in summarize_scores(rows).items()
    )


def build_difference_table(results: Sequence[MethodResult], datasets: Sequence[str]) -> pd.DataFrame:
    """Return ``differences.csv``: one row per dataset and pair of methods that were scored on identical images."""
    rows = []
    for dataset in datasets:
        for first, second in combinations(results, 2):
            if difference := compute_paired_difference(first, second, dataset):
                metric, estimate = difference
                rows.append([first.method, second.method, dataset, metric, *asdict(estimate).values()])
    return pd.DataFrame(rows, columns=["first", "second", "dataset", "metric", "value", "low", "high", "n"])


def compute_paired_difference(first: MethodResult, second: MethodResult, dataset: str) -> tuple[str, Estimate] | None:
    """Return a metric's name and its estimate for ``first`` minus ``second``, by a paired bootstrap.

    The result is None unless both methods were scored on the same lesion images of ``dataset``.
    """
    first_rows, second_rows = first.select_lesion_rows(dataset), second.select_lesion_rows(dataset)
    if first_rows.empty or not first_rows["name"].equals(second_rows["name"]):
        return None
    first_statistics, second_statistics = build_lesion_statistics(first_rows), build_lesion_statistics(second_rows)
    metric = next(name for name in _PAIRED_METRICS if name in first_statistics and name in second_statistics)
    estimate = build_bootstrap(first_rows).compute_estimate(
        lambda rows: first_statistics[metric](rows) - second_statistics[metric](rows)
    )
    return None if estimate is None else (metric, estimate)
