"""The training engine."""

from collections.abc import Callable
from typing import Any

import torch
from ignite.engine import Events
from ignite.metrics import Average
from ignite.utils import apply_to_tensor
from monai.engines import IterationEvents, SupervisedTrainer, default_prepare_batch
from monai.inferers import Inferer
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

from ..console import track_progress
from ..engines.batches import collate_batch
from ..engines.distributed import convert_sync_batch_norm, get_rank, get_world_size
from ..engines.precision import select_autocast_dtype
from ..errors import SonolesionError
from .dataset import EpochSampler, TrainingDataset


class SeededTrainer(SupervisedTrainer):
    """MONAI's supervised trainer, with a progress bar and the epoch's mean loss in ``state.metrics["loss"]``.

    The order and augmentation of an epoch depend only on ``seed``, the rank and the epoch number, so a resumed run
    equals an uninterrupted one. An iteration does not synchronize the host with the device.

    Args:
        batch_size: images per step in each process.
        amp: run the network, but not the inferer or the loss, under autocast where the device supports it.
        sync_batch_norm: pool batch statistics across processes, which PyTorch supports on CUDA only.
    """

    def __init__(
        self,
        *,
        device: torch.device,
        max_epochs: int,
        dataset: TrainingDataset,
        batch_size: int,
        network: torch.nn.Module,
        inferer: Inferer,
        loss_function: Callable[..., torch.Tensor],
        optimizer: torch.optim.Optimizer,
        prepare_batch: Callable[..., Any] = default_prepare_batch,
        num_workers: int = 0,
        amp: bool = True,
        seed: int = 0,
        max_gradient_norm: float | None = None,
        sync_batch_norm: bool = False,
    ) -> None:
        is_cuda = device.type == "cuda"
        if get_world_size() > 1:
            if sync_batch_norm and is_cuda:
                convert_sync_batch_norm(network)
            network = DistributedDataParallel(network, broadcast_buffers=False)
        loader = DataLoader(
            dataset,
            batch_size=batch_size,
            sampler=EpochSampler(dataset, num_replicas=get_world_size(), rank=get_rank(), seed=seed),
            drop_last=len(dataset) > batch_size * get_world_size(),  # a small last batch distorts batch statistics
            collate_fn=collate_batch,
            num_workers=num_workers,
            persistent_workers=num_workers > 0,  # a new worker spends seconds importing MONAI
            pin_memory=is_cuda,
            generator=torch.Generator(),  # otherwise starting the workers advances the global generator
        )
        super().__init__(
            device=device,
            max_epochs=max_epochs,
            train_data_loader=loader,
            network=network,
            optimizer=optimizer,
            loss_function=loss_function,
            inferer=inferer,
            prepare_batch=prepare_batch,
            iteration_update=lambda engine, batch: self._train_batch(batch),
            non_blocking=is_cuda,
            decollate=False,
        )
        self.seed = seed
        self.max_gradient_norm = max_gradient_norm
        self.trained_parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        self.autocast_dtype = select_autocast_dtype(device) if amp else None
        self.grad_scaler = torch.amp.GradScaler(device.type, enabled=self.autocast_dtype == torch.float16)
        Average(lambda output: output["loss"].detach(), device=device).attach(self, "loss")
        self.add_event_handler(Events.ITERATION_STARTED, lambda: next(self._steps, None))
        self.add_event_handler(Events.EPOCH_COMPLETED, lambda: self._steps.close())
        self.add_event_handler(Events.EPOCH_STARTED, self._start_epoch)
        self.add_event_handler(Events.EPOCH_COMPLETED, self._check_finite_parameters)
        if get_world_size() > 1:
            self.add_event_handler(Events.EPOCH_COMPLETED, self._broadcast_buffers)

    @property
    def is_last_epoch(self) -> bool:
        return bool(self.should_terminate or self.state.epoch == self.state.max_epochs)

    def _start_epoch(self) -> None:
        torch.manual_seed(self.seed * 1_000_003 + get_rank() * 10_007 + self.state.epoch)
        self.network.train()
        self._steps = track_progress(range(self.state.epoch_length or 0), f"Steps of epoch {self.state.epoch}")

    def _train_batch(self, batch: dict[str, Any]) -> dict[str, Any]:
        """Replaces MONAI's iteration, whose autocast is limited to CUDA and always uses a gradient scaler."""
        inputs, targets, *extra_arguments = self.prepare_batch(batch, self.state.device, self.non_blocking)
        args, kwargs = extra_arguments or ((), {})
        output = self.state.output = {"image": inputs, "label": targets}
        self.optimizer.zero_grad()
        output["pred"] = self.inferer(inputs, self._call_network, *args, **kwargs)
        self.fire_event(IterationEvents.FORWARD_COMPLETED)
        output["loss"] = self.loss_function(output["pred"], targets).mean()
        self.fire_event(IterationEvents.LOSS_COMPLETED)
        self.grad_scaler.scale(output["loss"]).backward()
        self.fire_event(IterationEvents.BACKWARD_COMPLETED)
        if self.max_gradient_norm:
            self.grad_scaler.unscale_(self.optimizer)
            torch.nn.utils.clip_grad_norm_(self.trained_parameters, self.max_gradient_norm)
        self.grad_scaler.step(self.optimizer)
        self.grad_scaler.update()
        self.fire_event(IterationEvents.MODEL_COMPLETED)
        return output

    def _call_network(self, images: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        """Return float32 outputs. Each convolution follows the channels-last layout of ``images``."""
        with torch.autocast(images.device.type, self.autocast_dtype, enabled=self.autocast_dtype is not None):
            outputs = self.network(images.to(memory_format=torch.channels_last), *args, **kwargs)
        return apply_to_tensor(outputs, lambda tensor: tensor.float() if tensor.is_floating_point() else tensor)

    def _check_finite_parameters(self) -> None:
        if not torch.nn.utils.get_total_norm(self.trained_parameters).isfinite():
            raise SonolesionError(f"training diverged in epoch {self.state.epoch}: try a lower --learning_rate")

    def _broadcast_buffers(self) -> None:
        """Give every process the batch statistics of rank 0, so that all validate the network that is saved."""
        for buffer in self.network.buffers():
            torch.distributed.broadcast(buffer, 0)
