"""The learning rate schedule and the stopping criteria of a training run."""

import math
import time
from typing import Any

from ignite.engine import Engine, Events
from ignite.handlers import EarlyStopping
from monai.engines import Evaluator
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from ..distributed import gather_from_ranks
from ..options import Schedule

_WARMUP_FRACTION = 0.03  # of a cosine schedule


def get_key_metric(evaluator: Engine) -> float:
    """Return the validation score that ranks the epochs. Higher is better."""
    return float(evaluator.state.metrics[evaluator.state.key_metric_name])  # type: ignore[attr-defined]


class TrainingScheduleHandler:
    """A trainer handler that sets the learning rate, and stops at the time limit or when validation stops improving.

    Args:
        schedule: ``constant``; ``plateau``, which multiplies the rate by 0.9 after four validations without
            improvement; ``step``, by 0.1 at half of the run; or ``cosine``, a linear warm-up and a cosine decay to 0.
        patience: Ignite's early-stopping parameter: stop after this many validations without improvement.
        max_minutes: stop after the last epoch that fits in this time, including the time before a resume. ``step`` and
            ``cosine`` then use the larger of the elapsed fractions of the time limit and of the epochs.
    """

    def __init__(
        self,
        *,
        optimizer: Optimizer,
        validator: Evaluator,
        schedule: Schedule = "constant",
        patience: int | None = None,
        max_minutes: float | None = None,
    ) -> None:
        self.optimizer = optimizer
        self.validator = validator
        self.schedule = schedule
        self.patience = patience
        self.max_minutes = max_minutes
        self.initial_rates = [group["lr"] for group in optimizer.param_groups]
        self.stateful_components: dict[str, Any] = {}
        self.start_time = time.monotonic()

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self.start_time

    def attach(self, trainer: Engine) -> None:
        self.start_time = time.monotonic()
        trainer.add_event_handler(Events.EPOCH_COMPLETED, self._enforce_time_limit)
        if self.patience:
            early_stopping = self.stateful_components["stopper"] = EarlyStopping(self.patience, get_key_metric, trainer)
            self.validator.add_event_handler(Events.EPOCH_COMPLETED, early_stopping)
        if self.schedule == "plateau":
            scheduler = ReduceLROnPlateau(self.optimizer, "max", 0.9, patience=3, threshold=0)
            self.stateful_components["plateau"] = scheduler
            self.validator.add_event_handler(
                Events.EPOCH_COMPLETED, lambda validator: scheduler.step(get_key_metric(validator))
            )
        elif self.schedule != "constant":
            trainer.add_event_handler(Events.ITERATION_STARTED, self._set_learning_rate)

    def _get_time_fraction(self) -> float:
        """Return the elapsed fraction of ``max_minutes`` on rank 0, so that all processes use the same value."""
        return gather_from_ranks(self.elapsed_seconds)[0] / (60 * self.max_minutes) if self.max_minutes else 0

    def _set_learning_rate(self, trainer: Engine) -> None:
        state: Any = trainer.state
        iteration_fraction = (state.iteration - 0.5) / (state.max_epochs * state.epoch_length)
        progress = min(max(iteration_fraction, self._get_time_fraction()), 1)
        if self.schedule == "step":
            factor = 1 if progress < 0.5 else 0.1
        else:
            factor = min(progress / _WARMUP_FRACTION, (1 + math.cos(math.pi * progress)) / 2)
        for group, rate in zip(self.optimizer.param_groups, self.initial_rates, strict=True):
            group["lr"] = rate * factor

    def _enforce_time_limit(self, trainer: Engine) -> None:
        if self._get_time_fraction() * (1 + 1 / trainer.state.epoch) > 1:
            trainer.terminate()

    def state_dict(self) -> dict[str, Any]:
        states = {name: dict(component.state_dict()) for name, component in self.stateful_components.items()}
        return {"seconds": self.elapsed_seconds, **states}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.start_time = time.monotonic() - state["seconds"]
        for name, component in self.stateful_components.items():
            component.load_state_dict(state[name])
