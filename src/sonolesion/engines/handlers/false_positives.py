"""Validator handlers that calibrate a network's threshold on the normal validation images."""

import json
import math

from ignite.engine import Engine, Events
from torch import Tensor

from ...networks.base import LesionNetwork, decode_settings, encode_settings
from ..metrics.false_positives import ThresholdedDice, compute_rejection_threshold
from ..metrics.validation import ValidationMap


class MeanLogitThresholdHandler:
    """Store the threshold of ``metric`` in the settings of ``network``, as ``min_mean_logit``."""

    def __init__(self, *, network: LesionNetwork, metric: ThresholdedDice) -> None:
        self.network = network
        self.metric = metric

    def attach(self, validator: Engine) -> None:
        validator.add_event_handler(Events.EPOCH_COMPLETED, self._store_threshold)

    def _store_threshold(self) -> None:
        threshold = self.metric.compute_threshold(self.metric.gather_rows())
        calibration = {"min_mean_logit": threshold if math.isfinite(threshold) else None}
        self.network.settings.copy_(encode_settings(decode_settings(self.network.settings) | calibration))


class MinScoreThresholdHandler:
    """Raise a detector's buffer ``threshold``, if necessary, to the score that gives ``max_false_positive_rate``."""

    def __init__(self, *, threshold: Tensor, metric: ValidationMap, max_false_positive_rate: float) -> None:
        self.threshold = threshold
        self.metric = metric
        self.max_false_positive_rate = max_false_positive_rate

    def attach(self, validator: Engine) -> None:
        validator.add_event_handler(Events.EPOCH_COMPLETED, self._raise_threshold)

    def _raise_threshold(self) -> None:
        normal_scores = [
            (row["dataset"], max((score for score, _ in json.loads(row["detections"])["any"]), default=-math.inf))
            for row in self.metric.gather_rows()
            if not row["true_lesions"]
        ]
        self.threshold.clamp_(min=compute_rejection_threshold(normal_scores, self.max_false_positive_rate))
