"""Write the training history as TensorBoard scalars."""

from ignite.engine import Engine, Events
from torch.utils.tensorboard import SummaryWriter

from ..engines.distributed import get_rank
from .history import HistoryHandler
from .run_directory import RunDirectory


class TensorBoardHandler:
    """A trainer handler that writes each epoch's record on rank 0. Attach it after the history is restored."""

    def __init__(self, directory: RunDirectory, history: HistoryHandler) -> None:
        self.directory = directory
        self.history = history

    def attach(self, trainer: Engine) -> None:
        if get_rank() == 0:
            trainer.add_event_handler(Events.STARTED, self._open_writer)
            trainer.add_event_handler(Events.EPOCH_COMPLETED, self._write_record)

    def _open_writer(self) -> None:
        writer = SummaryWriter(str(self.directory.path / "tensorboard"), purge_step=len(self.history.records) + 1)
        self.writer = self.directory.resources.enter_context(writer)

    def _write_record(self) -> None:
        record = self.history.records[-1]
        for name, value in record.items():
            if name != "epoch":
                self.writer.add_scalar(name, value, record["epoch"])
        self.writer.flush()
