"""Inferers, losses, metrics, handlers and postprocessing for MONAI's Ignite engines."""

from .evaluator import PipelineEvaluator
from .handlers.calibration import CalibrationHandler
from .handlers.schedule import TrainingScheduleHandler
from .handlers.score_threshold import ScoreThresholdHandler
from .inferers.voting import ScaleVotingInferer
from .inferers.zoom import ZoomInferer
from .inferers.zoom_training import ZoomTrainingInferer
from .losses.segmentation import BoundaryGuidedLoss, SumOfLosses, build_segmentation_loss
from .losses.zoom import ZoomLoss
from .metrics.validation import ValidationDice, ValidationMap
from .postprocessing.boxes import BoxTargetsd, FindBoxesd
from .postprocessing.lesions import FindLesionsd, build_lesion_postprocessing
from .postprocessing.scoring import ScoreLesionsd
from .precision import convert_precision

__all__ = [
    "BoundaryGuidedLoss",
    "BoxTargetsd",
    "CalibrationHandler",
    "FindBoxesd",
    "FindLesionsd",
    "PipelineEvaluator",
    "ScaleVotingInferer",
    "ScoreLesionsd",
    "ScoreThresholdHandler",
    "SumOfLosses",
    "TrainingScheduleHandler",
    "ValidationDice",
    "ValidationMap",
    "ZoomInferer",
    "ZoomLoss",
    "ZoomTrainingInferer",
    "build_lesion_postprocessing",
    "build_segmentation_loss",
    "convert_precision",
]
