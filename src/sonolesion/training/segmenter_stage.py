"""The first stage of the detector's training: the segmenter whose masks enhance the detector's input."""

import logging
from collections.abc import Sequence
from copy import copy, deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from monai.inferers import SimpleInferer
from monai.transforms import Activationsd, Compose

from ..bundle.checkpoint import Checkpoint
from ..bundle.pipeline import ItemTransform
from ..engines import FindLesionsd, build_segmentation_loss
from .builders import build_trainer, build_training_dataset, build_validation_dataset, build_validator
from .data import TrainingData
from .run import TrainingRun
from .run_directory import RunDirectory

logger = logging.getLogger(__name__)

_SEGMENTER_TIME_FRACTION = 0.25  # of max_minutes


class TwoStageTrainingRun(TrainingRun):
    """A run whose network has a ``segmenter``, which is trained first, in ``RUN/segmenter``, on other patients.

    There is no first stage if ``segmenter`` is None, or if the run starts from weights, which include it.

    Args:
        segmenter_dataset_dir: the segmenter's data. The default is a subset of the training patients.
    """

    def __init__(self, *, segmenter_dataset_dir: Path | list[Path] | None = None, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.segmenter_dataset_dir = segmenter_dataset_dir
        self.segmenter: Any = None if self.settings.uses_weights else self.network.segmenter
        if self.segmenter is not None and self.max_minutes:
            self.max_minutes *= 1 - _SEGMENTER_TIME_FRACTION

    def load_data(self) -> TrainingData:
        return TrainingData(
            self.settings,
            inherited=self.get_inherited_entries(),
            with_segmenter=self.segmenter is not None,
            segmenter_dataset_dir=self.segmenter_dataset_dir,
        )

    def train_segmenter(self, augmentation: Sequence[ItemTransform], epochs: int, learning_rate: float) -> None:
        """Train the segmenter for ``epochs``, but at most ``max_epochs``, and load its best weights.

        A finished first stage is reused.
        """
        if self.segmenter is None:
            return
        split, stage = self.data.split, self._build_stage()
        if stage.directory.is_finished:
            stage.directory.check_same_settings()
            stage.directory.check_same_data(split)
        else:
            logger.info("Stage 1 of 2: the segmenter.")
            validator = build_validator(
                run=stage,
                dataset=build_validation_dataset(run=stage, data=self.data.segmenter_validation),
                inferer=SimpleInferer(),
                postprocessing=Compose([Activationsd("pred", sigmoid=True), FindLesionsd()]),
            )
            build_trainer(
                run=stage,
                max_epochs=min(epochs, self.settings.max_epochs),
                dataset=build_training_dataset(run=stage, data=self.data.segmenter_train, augmentation=augmentation),
                inferer=SimpleInferer(),
                loss_function=build_segmentation_loss(name="both"),
                optimizer=torch.optim.Adam(stage.network.parameters(), learning_rate, fused=True),
                validator=validator,
            ).run()
        weights = Checkpoint(bundle_root=self.settings.bundle_root, checkpoint=stage.directory.model_path)
        weights.load(self.segmenter, self.settings.device)
        logger.info("Stage 2 of 2: the detector.")

    def _build_stage(self) -> TrainingRun:
        """Return a run with the same data that trains a copy of the segmenter on a cosine schedule."""
        stage = copy(self)
        stage.directory = RunDirectory(self.directory.path / "segmenter", self.settings)
        stage.settings = self.settings.model_copy(update={"lr_schedule": "cosine", "patience": None, "val_interval": 1})
        stage.max_minutes = self.settings.max_minutes and self.settings.max_minutes * _SEGMENTER_TIME_FRACTION
        stage.network = deepcopy(self.segmenter).requires_grad_(True)
        stage.pipeline = replace(self.pipeline, network=stage.network)
        return stage
