"""The weights of the epoch with the best validation score."""

import torch
from ignite.engine import Engine, Events

from ..bundle.checkpoint import save_state_dict
from ..bundle.migrations import StateDict
from .history import HistoryHandler
from .run_directory import RunDirectory


class BestModelHandler:
    """A trainer handler that copies the state dict of ``network`` in memory after each best epoch so far."""

    def __init__(self, directory: RunDirectory, network: torch.nn.Module, history: HistoryHandler) -> None:
        self.directory = directory
        self.network = network
        self.history = history
        self.best_state: StateDict | None = None

    def attach(self, trainer: Engine) -> None:
        trainer.add_event_handler(Events.EPOCH_COMPLETED, self._copy_state_if_best)

    def _copy_state_if_best(self) -> None:
        if self.history.best_record is self.history.records[-1]:
            self.best_state = {name: tensor.clone() for name, tensor in self.network.state_dict().items()}

    def write_model(self) -> None:
        """Write ``model.pt``, if an epoch has been validated."""
        if self.best_state is not None:
            save_state_dict(self.best_state, self.directory.model_path)
