"""The components that ``configs/normal_stage.yaml`` substitutes into a paper bundle's training."""

from typing import Any

from ignite.metrics import Metric
from torch import nn

from ..bundle.declarations import Scope
from ..bundle.pipeline import load_pipeline
from ..bundle.settings import InferenceSettings
from ..datasets.splits import VALIDATION
from ..engines.handlers.false_positives import MeanLogitThresholdHandler, MinScoreThresholdHandler
from ..engines.handlers.score_threshold import ScoreThresholdHandler
from ..engines.losses.segmentation import PresenceLoss
from ..engines.metrics.false_positives import ThresholdedDice
from ..engines.metrics.validation import ValidationMap
from ..errors import SonolesionError
from ..networks import LesionViT
from ..task import Task
from .run import TrainingRun


class NormalStage:
    """Trains on normal images too, and calibrates a threshold on the normal validation images.

    Args:
        loss: the bundle's loss. :class:`PresenceLoss` adds an image-level term for segmentation; the detector's focal
            loss already has a gradient on normal images.
        presence_weight: weight of that term.
        max_false_positive_rate: the expected fraction of normal images with a finding, at most.

    Attributes:
        inferer: the default inferer of inference, so that the threshold is calibrated on the same logits.
    """

    def __init__(
        self, *, run: TrainingRun, loss: nn.Module, presence_weight: float, max_false_positive_rate: float
    ) -> None:
        _validate_arguments(run, presence_weight, max_false_positive_rate)
        settings, network = run.settings, run.network
        inference_settings = InferenceSettings.load(
            bundle_root=settings.bundle_root, checkpoint=settings.checkpoint, **settings.get_values(Scope.MODEL)
        )
        self.inferer = load_pipeline(inference_settings, network_def=network, network=network).inferer
        self.loss = loss
        self.metrics: dict[str, Metric]
        self.handlers: list[Any]
        if settings.task is Task.DETECTION:
            map50 = ValidationMap()
            arguments: dict[str, Any] = {"threshold": network.score_threshold, "metric": map50}
            self.metrics = {"map50": map50}
            self.handlers = [
                ScoreThresholdHandler(**arguments),
                MinScoreThresholdHandler(**arguments, max_false_positive_rate=max_false_positive_rate),
            ]
        else:
            dice = ThresholdedDice(max_false_positive_rate=max_false_positive_rate)
            self.loss = PresenceLoss(segmentation_loss=loss, weight=presence_weight)
            self.metrics = {"dice": dice}
            self.handlers = [MeanLogitThresholdHandler(network=network, metric=dice)]


def _validate_arguments(run: TrainingRun, presence_weight: float, max_false_positive_rate: float) -> None:
    if isinstance(run.network, LesionViT):
        raise SonolesionError("normal_stage.yaml is for the papers' bundles; the default model calibrates itself")
    if not isinstance(presence_weight, int | float) or not presence_weight >= 0:
        raise SonolesionError(f"--presence_weight is {presence_weight!r}, but must be a number of at least 0")
    if not isinstance(max_false_positive_rate, float) or not 0 < max_false_positive_rate < 1:
        raise SonolesionError(f"--max_false_positive_rate is {max_false_positive_rate!r}, but must be in (0, 1)")
    if run.data.validation and all(sample.has_lesion for sample in run.data.split.select(run.data.indexes, VALIDATION)):
        raise SonolesionError("normal_stage.yaml requires normal images, and the validation split of dataset_dir has 0")
