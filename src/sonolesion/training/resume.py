"""Write ``resume.pt`` during training, and restore an interrupted run from it."""

import logging
import math
import time
from typing import Any

from ignite.engine import Events

from ..bundle.checkpoint import load_tensors, save_tensors
from ..bundle.migrations import migrate_state_dict
from ..engines.distributed import get_rank, synchronize_ranks
from ..files import check_format_version
from .best_model import BestModelHandler
from .history import HistoryHandler
from .run_directory import FORMAT_VERSION, RunDirectory
from .trainer import SeededTrainer

logger = logging.getLogger(__name__)


class ResumeHandler:
    """A trainer handler that saves the training state after the first epoch, and then every ``interval_seconds``.

    The file includes the best weights so far, because a kill can leave a ``model.pt`` that is newer than the history.

    Args:
        components: objects with ``state_dict`` and ``load_state_dict``, by their key in the file.
    """

    def __init__(
        self,
        directory: RunDirectory,
        components: dict[str, Any],
        history: HistoryHandler,
        best_model: BestModelHandler,
        interval_seconds: float,
    ) -> None:
        self.directory = directory
        self.components = components
        self.history = history
        self.best_model = best_model
        self.interval_seconds = interval_seconds
        self.last_save_time = -math.inf

    def attach(self, trainer: SeededTrainer) -> None:
        trainer.add_event_handler(Events.STARTED, self._restore_state)
        if get_rank() == 0:
            trainer.add_event_handler(Events.EPOCH_COMPLETED, self._save_state)

    def _save_state(self, trainer: SeededTrainer) -> None:
        if trainer.is_last_epoch or time.monotonic() - self.last_save_time < self.interval_seconds:
            return
        content = {name: component.state_dict() for name, component in self.components.items()}
        content |= {"format_version": FORMAT_VERSION, "best_network": self.best_model.best_state}
        self.best_model.write_model()
        save_tensors(content | self.history.state_dict(), self.directory.resume_path)
        self.last_save_time = time.monotonic()

    def _restore_state(self, trainer: SeededTrainer) -> None:
        if self.directory.resume_path.exists():
            self._load_state()
            state = trainer.state
            state.epoch = min(len(self.history.records), state.max_epochs)
            state.iteration = state.epoch * state.epoch_length
            logger.info("Resuming after epoch %d.", len(self.history.records))
        synchronize_ranks()

    def _load_state(self) -> None:
        content = load_tensors(self.directory.resume_path)
        check_format_version(self.directory.resume_path, content["format_version"], FORMAT_VERSION)
        content["network"] = migrate_state_dict(content["network"])
        for name, component in self.components.items():
            if content.get(name):  # a disabled gradient scaler has an empty state
                component.load_state_dict(content[name])
        self.history.load_state_dict(content)
        if self.history.best_record is not None:
            # Release 0.4.0 stored the best weights in model.pt only.
            best_state = content.get("best_network") or load_tensors(self.directory.model_path)
            self.best_model.best_state = migrate_state_dict(best_state)
