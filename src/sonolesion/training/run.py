"""The inputs of one training run: its initial network, its data and its run directory."""

from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from ..bundle.declarations import Scope
from ..bundle.pipeline import load_pipeline
from ..bundle.settings import InferenceSettings, TrainingSettings
from ..datasets.splits import TEST, Entry
from ..errors import SonolesionError
from ..networks.base import encode_settings
from .data import TrainingData
from .run_directory import RunDirectory


class TrainingRun:
    """Builds the network from the bundle's inference config, and initializes its weights.

    Args:
        pretrained: if ``settings`` select no starting weights, call ``load_pretrained`` on each module that has it.
        validation_settings: settings of the inference config that apply to validation.

    Attributes:
        network: the network to train, on the device.
        pipeline: the bundle's pipeline around ``network``.
        max_minutes: the time limit of the trainer.
    """

    def __init__(self, *, settings: TrainingSettings, pretrained: bool = False, **validation_settings: Any) -> None:
        self.settings = settings
        self.max_minutes = settings.max_minutes
        self.directory = RunDirectory(settings.output_dir, settings)
        if settings.output_dir is not None:
            self.directory.check_reusable()
        model_settings = settings.get_values(Scope.MODEL)
        inference_settings = InferenceSettings.load(
            bundle_root=settings.bundle_root,
            checkpoint=settings.checkpoint,
            device=settings.torch_device,
            **model_settings | validation_settings,
        )
        torch.manual_seed(settings.seed)
        self.pipeline = load_pipeline(inference_settings, network="@network_def")
        self.network = self.pipeline.network_def
        if settings.uses_weights:
            settings.weights.load(self.network)
        elif pretrained:
            _load_pretrained_weights(self.network)
        self.network.settings.copy_(encode_settings({"bundle": settings.bundle_root.name, **model_settings}))
        self.network.to(settings.torch_device)

    @cached_property
    def data(self) -> TrainingData:
        return self.load_data()

    def load_data(self) -> TrainingData:
        return TrainingData(self.settings, inherited=self.get_inherited_entries())

    def get_inherited_entries(self) -> list[Entry]:
        """Return the images that the starting weights must not be scored on, and their test images."""
        if not self.settings.uses_weights:
            return []
        split = self.settings.weights.split
        return split.withheld + [entry for entry in split.images if entry.role == TEST]


def get_finetune_rate(bundle_root: str | Path) -> float:
    """Return half the bundle's default learning rate, as in Byra et al. 2020."""
    return TrainingSettings.load(bundle_root=bundle_root).learning_rate / 2


def _load_pretrained_weights(network: torch.nn.Module) -> None:
    encoders: list[Any] = [module for module in network.modules() if hasattr(module, "load_pretrained")]
    for encoder in encoders:
        try:
            encoder.load_pretrained()
        except Exception as error:
            raise SonolesionError(
                f"the pretrained weights of {encoder.encoder_name} could not be downloaded from huggingface.co "
                f"({type(error).__name__}). Connect once, or add --pretrained false to start from random weights"
            ) from error
