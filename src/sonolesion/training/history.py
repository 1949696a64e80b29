"""The loss, learning rate and validation score of each epoch."""

import logging
import time
from typing import Any, NotRequired, TypedDict

from ignite.engine import Events
from monai.engines import Evaluator

from ..engines.handlers.schedule import TrainingScheduleHandler, get_key_metric
from .trainer import SeededTrainer

logger = logging.getLogger(__name__)


class EpochRecord(TypedDict):
    epoch: int
    loss: float
    learning_rate: float
    validation: NotRequired[float]


class HistoryHandler:
    """A trainer handler that records and logs each epoch. Attach it after the handlers that validate."""

    def __init__(self, validator: Evaluator, schedule: TrainingScheduleHandler) -> None:
        self.validator = validator
        self.schedule = schedule
        self.records: list[EpochRecord] = []
        self.cpu_start_time = time.process_time()

    @property
    def metric_name(self) -> str:
        return str(self.validator.state.key_metric_name)

    @property
    def best_record(self) -> EpochRecord | None:
        """The epoch with the highest validation score; on a tie, the later one."""
        validated_records = (record for record in reversed(self.records) if "validation" in record)
        return max(validated_records, key=lambda record: record["validation"], default=None)

    @property
    def cpu_seconds(self) -> float:
        return time.process_time() - self.cpu_start_time

    def attach(self, trainer: SeededTrainer) -> None:
        trainer.add_event_handler(Events.EPOCH_COMPLETED, self._record_epoch)

    def _record_epoch(self, trainer: SeededTrainer) -> None:
        state = trainer.state
        learning_rate = float(trainer.optimizer.param_groups[0]["lr"])
        record = EpochRecord(epoch=state.epoch, loss=float(state.metrics["loss"]), learning_rate=learning_rate)
        message = f"Epoch {state.epoch}/{state.max_epochs}: loss {record['loss']:.4f}"
        if self.validator.state.epoch == state.epoch:
            record["validation"] = get_key_metric(self.validator)
            message += f", validation {self.metric_name} {record['validation']:.4f}"
        self.records.append(record)
        logger.info("%s, %.1f min", message, self.schedule.elapsed_seconds / 60)

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.records, "processor_seconds": self.cpu_seconds}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.records = state["history"]
        self.cpu_start_time = time.process_time() - state["processor_seconds"]
