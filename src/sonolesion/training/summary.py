"""Finish a run: write ``model.pt`` and ``training.json``."""

import logging

from ignite.engine import Events

from ..engines.distributed import get_rank, synchronize_ranks
from ..engines.precision import get_device_name
from ..errors import SonolesionError
from .best_model import BestModelHandler
from .history import HistoryHandler
from .run_directory import RunDirectory
from .trainer import SeededTrainer

logger = logging.getLogger(__name__)


class SummaryHandler:
    """A trainer handler that writes the results on rank 0 when training completes."""

    def __init__(self, directory: RunDirectory, history: HistoryHandler, best_model: BestModelHandler) -> None:
        self.directory = directory
        self.history = history
        self.best_model = best_model

    def attach(self, trainer: SeededTrainer) -> None:
        trainer.add_event_handler(Events.COMPLETED, self._write_results)

    def _write_results(self, trainer: SeededTrainer) -> None:
        best_record = self.history.best_record
        if best_record is None:
            raise SonolesionError("no epoch has been validated: increase max_epochs to continue this run")
        if get_rank() == 0:
            self.best_model.write_model()
            summary = {
                "metric": self.history.metric_name,
                "best": best_record,
                "device": str(trainer.state.device),
                "device_name": get_device_name(trainer.state.device),
                "minutes": self.history.schedule.elapsed_seconds / 60,
                "processor_minutes": self.history.cpu_seconds / 60,
                "history": self.history.records,
            }
            self.directory.finish(summary)
            epoch, score = best_record["epoch"], best_record["validation"]
            logger.info("Saved epoch %d (validation %.4f) as %s", epoch, score, self.directory.model_path)
        synchronize_ranks()
