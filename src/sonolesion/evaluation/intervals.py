"""95% bootstrap confidence intervals over patients."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..engines.metrics.detection_table import RowIndices

_RESAMPLE_COUNT = 1000
_CHUNK_SIZE = 50

type Statistic = Callable[[RowIndices], float]
"""Computes a metric from the given rows of a table. It returns NaN where the metric is undefined."""

type Weights = NDArray[np.int_]
"""``(resamples, rows)``: how often each row of a table occurs in each resample."""

type WeightedStatistics = Callable[[Weights], Mapping[str, NDArray[np.float64]]]
"""Computes several metrics, each with one value per resample."""


@dataclass(frozen=True)
class Estimate:
    """A metric's value over ``n`` images. The bounds ``low`` and ``high`` are None for a single patient."""

    value: float
    low: float | None
    high: float | None
    n: int

    def __format__(self, spec: str) -> str:
        interval = "" if self.low is None else f" ({self.low:{spec}} to {self.high:{spec}})"
        return f"{self.value:{spec}}{interval}"


class Bootstrap:
    """A seeded cluster bootstrap: groups of rows are resampled with replacement.

    Args:
        groups: the group of each row.
        image_count: the ``n`` of each estimate. The default is the number of rows.
    """

    def __init__(self, groups: Iterable[object], *, image_count: int | None = None) -> None:
        _, self.group_indices = np.unique([str(group) for group in groups], return_inverse=True)
        self.image_count = len(self.group_indices) if image_count is None else image_count

    def compute_estimate(self, statistic: Statistic) -> Estimate | None:
        """Return ``statistic`` with its percentile interval, or None if it is undefined."""
        return self.compute_estimates({"": statistic}).get("")

    def compute_estimates(self, statistics: Mapping[str, Statistic]) -> dict[str, Estimate]:
        """Return an estimate for each of ``statistics`` that is defined. All use the same resamples."""
        rows = np.arange(len(self.group_indices))
        values = {name: float(statistic(rows)) for name, statistic in statistics.items() if rows.size}
        values = {name: value for name, value in values.items() if not np.isnan(value)}
        replicates = [
            [statistics[name](rows.repeat(repeats)) for name in values]
            for weights in (self._iterate_weights() if values else ())
            for repeats in weights
        ]
        return self._build_estimates(values, replicates)

    def compute_weighted_estimates(self, statistics: WeightedStatistics) -> dict[str, Estimate]:
        """Like :meth:`compute_estimates`, and on the same resamples, but for many resamples in one call."""
        results = statistics(np.ones((1, len(self.group_indices)), int))
        values = {name: float(result[0]) for name, result in results.items() if not np.isnan(result[0])}
        chunks = map(statistics, self._iterate_weights() if values else ())
        return self._build_estimates(
            values, [row for chunk in chunks for row in zip(*map(chunk.get, values), strict=True)]
        )

    def _iterate_weights(self) -> Iterator[Weights]:
        """Yield the resamples in chunks. There are none for a single group."""
        group_count, rng = self.group_indices.max(initial=0) + 1, np.random.default_rng(0)
        for _ in range(_RESAMPLE_COUNT // _CHUNK_SIZE if group_count > 1 else 0):
            draws = (rng.integers(group_count, size=group_count) for _ in range(_CHUNK_SIZE))
            yield np.stack([np.bincount(draw, minlength=group_count) for draw in draws])[:, self.group_indices]

    def _build_estimates(
        self, values: Mapping[str, float], replicates: Sequence[Sequence[float]]
    ) -> dict[str, Estimate]:
        if not replicates:
            return {name: Estimate(value, None, None, self.image_count) for name, value in values.items()}
        bounds = np.nanpercentile(replicates, [2.5, 97.5], axis=0).T.tolist()
        return {
            name: Estimate(value, low, high, self.image_count)
            for (name, value), (low, high) in zip(values.items(), bounds, strict=True)
        }
