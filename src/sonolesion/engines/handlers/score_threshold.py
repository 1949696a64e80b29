"""Calibrate the detector's score threshold on the validation images."""

import pandas as pd
import torch
from ignite.engine import Engine, Events

from ..metrics.detection_table import Detections
from ..metrics.validation import ValidationMap


class ScoreThresholdHandler:
    """A validator handler that sets the buffer ``threshold`` to the score with the best F1 among ``metric``'s rows."""

    def __init__(self, *, threshold: torch.Tensor, metric: ValidationMap) -> None:
        self.threshold = threshold
        self.metric = metric

    def attach(self, validator: Engine) -> None:
        validator.add_event_handler(Events.EPOCH_COMPLETED, self._update_threshold)

    def _update_threshold(self) -> None:
        if (score := Detections(pd.DataFrame(self.metric.gather_rows()), "any").find_best_threshold()) is not None:
            self.threshold.fill_(score)
