"""The builders that every training config calls."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from ignite.engine import Events
from ignite.metrics import Metric
from monai.engines import default_prepare_batch
from monai.handlers import ValidationHandler
from monai.inferers import Inferer
from monai.transforms import Compose, DeleteItemsd

from ..bundle.pipeline import ItemTransform
from ..engines.evaluator import PipelineEvaluator
from ..engines.handlers.schedule import TrainingScheduleHandler
from ..engines.metrics.validation import ValidationDice
from .best_model import BestModelHandler
from .data import TrainingItem
from .dataset import TrainingDataset
from .history import HistoryHandler
from .resume import ResumeHandler
from .run import TrainingRun
from .run_directory import RunDirectoryHandler
from .summary import SummaryHandler
from .tensorboard import TensorBoardHandler
from .trainer import SeededTrainer


def build_training_dataset(
    *,
    run: TrainingRun,
    augmentation: Sequence[ItemTransform] = (),
    data: Sequence[TrainingItem] | None = None,
) -> TrainingDataset:
    """Return a data set that caches the preprocessed items and augments them on each access.

    Args:
        data: the items. The default is the split's training images.
    """
    cached_transform = Compose([run.pipeline.preprocessing, DeleteItemsd("truth")])
    return TrainingDataset(run.data.train if data is None else data, cached_transform, Compose(augmentation))


def build_validation_dataset(*, run: TrainingRun, data: Sequence[TrainingItem] | None = None) -> TrainingDataset:
    """Return the preprocessed ``data``, by default the split's validation images, with their full-size masks."""
    return TrainingDataset(run.data.validation if data is None else data, run.pipeline.preprocessing, Compose())


def build_validator(
    *,
    run: TrainingRun,
    dataset: TrainingDataset,
    inferer: Inferer | None = None,
    postprocessing: ItemTransform | None = None,
    key_val_metric: dict[str, Metric] | None = None,
    val_handlers: Sequence[Any] = (),
    batch_size: int = 8,
) -> PipelineEvaluator:
    """Return the engine that scores each epoch.

    Args:
        inferer: the default is the pipeline's, as for ``postprocessing``.
        key_val_metric: the first metric selects the best epoch; higher is better. The default is the mean Dice.
        val_handlers: they run after the metrics are computed, and before the network is saved.
    """
    pipeline = run.pipeline
    return PipelineEvaluator(
        device=run.settings.torch_device,
        dataset=dataset,
        network=pipeline.network,
        inferer=inferer or pipeline.inferer,
        postprocessing=postprocessing or pipeline.postprocessing,
        batch_size=batch_size,
        key_val_metric=key_val_metric or {"dice": ValidationDice()},
        val_handlers=val_handlers,
    )


def build_trainer(
    *,
    run: TrainingRun,
    max_epochs: int,
    dataset: TrainingDataset,
    inferer: Inferer,
    loss_function: Callable[..., torch.Tensor],
    optimizer: torch.optim.Optimizer,
    validator: PipelineEvaluator,
    train_handlers: Sequence[Any] = (),
    prepare_batch: Callable[..., Any] = default_prepare_batch,
    max_gradient_norm: float | None = None,
    sync_batch_norm: bool = False,
    save_interval_seconds: float = 60,
) -> SeededTrainer:
    """Return a trainer that validates, follows the schedule, writes the run directory and resumes from it.

    Args:
        train_handlers: they run before validation. The state of each trainer or validator handler that has
            ``state_dict`` and ``load_state_dict`` is restored on resume.
        prepare_batch: maps ``(batch, device, non_blocking)`` to ``(inputs, targets)``, or to ``(inputs, targets,
            args, kwargs)`` with extra arguments for ``inferer``. It runs without autocast.
        max_gradient_norm: the gradient is clipped to this L2 norm.
        save_interval_seconds: the minimum time between writes of ``resume.pt`` and ``model.pt``.
    """
    settings = run.settings
    trainer = SeededTrainer(
        device=settings.torch_device,
        max_epochs=max_epochs,
        dataset=dataset,
        batch_size=settings.batch_size,
        network=run.network,
        inferer=inferer,
        loss_function=loss_function,
        optimizer=optimizer,
        prepare_batch=prepare_batch,
        num_workers=settings.num_workers,
        amp=settings.amp,
        seed=settings.seed,
        max_gradient_norm=max_gradient_norm,
        sync_batch_norm=sync_batch_norm,
    )
    schedule = TrainingScheduleHandler(
        optimizer=optimizer,
        validator=validator,
        schedule=settings.lr_schedule,
        patience=settings.patience,
        max_minutes=run.max_minutes,
    )
    history = HistoryHandler(validator, schedule)
    best_model = BestModelHandler(run.directory, run.network, history)
    # The first four keys are those of format version 1.
    components = {"network": run.network, "optimizer": optimizer, "pacing": schedule, "scaler": trainer.grad_scaler}
    for index, handler in enumerate([*train_handlers, *validator.handlers]):
        if hasattr(handler, "state_dict"):
            components[f"handler_{index}"] = handler
    resume = ResumeHandler(run.directory, components, history, best_model, save_interval_seconds)

    for handler in (*train_handlers, ValidationHandler(settings.val_interval, validator), schedule):
        handler.attach(trainer)

    @trainer.on(Events.EPOCH_COMPLETED)
    def validate_last_epoch() -> None:
        if trainer.is_last_epoch and validator.state.epoch != trainer.state.epoch:
            validator.run(trainer.state.epoch)

    summary = SummaryHandler(run.directory, history, best_model)
    directory_handler = RunDirectoryHandler(run.directory, run.data.split)
    for handler in (
        directory_handler,
        history,
        best_model,
        resume,
        TensorBoardHandler(run.directory, history),
        summary,
    ):
        handler.attach(trainer)
    return trainer
