"""The engines for validation, and for the configs' inference and evaluation."""

import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from ignite.metrics import Metric
from monai.engines import Evaluator, IterationEvents, SupervisedEvaluator
from monai.inferers import Inferer
from torch.utils.data import DataLoader, Subset

from .batches import collate_batch
from .distributed import get_rank_shard


class PipelineEvaluator(SupervisedEvaluator):
    """Runs inferer and postprocessing over a data set. ``state.output`` is a list of ``PipelineItem``.

    Under ``torchrun`` each process runs one shard of the data set. ``index`` is an item's index in the data set.
    """

    def __init__(
        self,
        *,
        device: torch.device | str,
        dataset: Any,
        network: torch.nn.Module,
        inferer: Inferer,
        postprocessing: Callable[[dict[str, Any]], dict[str, Any]],
        batch_size: int = 8,
        key_val_metric: dict[str, Metric] | None = None,
        val_handlers: Sequence[Any] | None = None,
    ) -> None:
        # A process with an empty shard would skip the collective calls of the metrics.
        indices = (get_rank_shard(list(range(len(dataset)))) or [0]) if len(dataset) else []
        self.handlers = list(val_handlers or ())
        super().__init__(
            device=torch.device(device),
            val_data_loader=DataLoader(Subset(dataset, indices), batch_size, collate_fn=collate_batch),
            network=network,
            inferer=inferer,
            key_val_metric=key_val_metric,
            val_handlers=val_handlers,
            decollate=False,
        )
        self.logger.setLevel(logging.CRITICAL)  # it would log each error, with a traceback, before raising it

        # MONAI's own decollation would also split the lists and arrays within each item.
        @self.on(IterationEvents.MODEL_COMPLETED)
        def postprocess_batch() -> None:
            pred, start = self.state.output["pred"], (self.state.iteration - 1) * batch_size
            batch = {**self.state.batch, "pred": pred, "index": indices[start : start + len(pred)]}
            items = (dict(zip(batch, values, strict=True)) for values in zip(*batch.values(), strict=True))
            self.state.output = [postprocessing(item) for item in items]


class StreamEvaluator(Evaluator):
    """Fires the events of ``val_handlers`` for each of ``batches``, which are lists of postprocessed items."""

    def __init__(
        self,
        *,
        device: torch.device,
        batches: Iterable[list[dict[str, Any]]],
        network: torch.nn.Module,
        val_handlers: Sequence[Any],
    ) -> None:
        self.network = network
        super().__init__(
            device, batches, iteration_update=lambda _, items: items, val_handlers=val_handlers, decollate=False
        )
        self.logger.setLevel(logging.CRITICAL)
