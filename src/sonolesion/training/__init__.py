"""Trainer builders, augmentation recipes and the run directory."""

from .builders import build_trainer, build_training_dataset, build_validation_dataset, build_validator
from .recipes import build_scanner_augmentation
from .run import TrainingRun, get_finetune_rate
from .segmenter_stage import TwoStageTrainingRun

__all__ = [
    "TrainingRun",
    "TwoStageTrainingRun",
    "build_scanner_augmentation",
    "build_trainer",
    "build_training_dataset",
    "build_validation_dataset",
    "build_validator",
    "get_finetune_rate",
]
