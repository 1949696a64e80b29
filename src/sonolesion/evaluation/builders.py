"""The builder that every evaluation config calls."""

from monai.utils import ensure_tuple

from ..bundle.settings import EvaluationSettings
from ..datasets.diagnoses.join import JoinOptions
from ..datasets.diagnoses.terms import parse_diagnosis_map
from ..files import read_json
from ..training.run_directory import FORMAT_VERSION
from .run import EvaluationRun


def build_evaluation_run(settings: EvaluationSettings) -> EvaluationRun:
    """Return the run that ``settings`` describe. ``mask_labels`` defaults to the value of the training run."""
    assert settings.dataset_dir is not None
    mask_labels, training_settings_path = settings.mask_labels, settings.weights.path.with_name("settings.json")
    if mask_labels is None and training_settings_path.exists():
        mask_labels = read_json(training_settings_path, version=FORMAT_VERSION)["settings"].get("mask_labels")
    return EvaluationRun(
        dataset_dir=settings.dataset_dir,
        output_dir=settings.output_dir,
        weights=settings.weights,
        fold=settings.fold,
        mask_labels=mask_labels,
        skip_bad_files=settings.skip_bad_files,
        split_file=settings.split_file,
        diagnoses=settings.diagnoses,
        join_options=JoinOptions(
            diagnosis_column=settings.diagnosis_column,
            diagnosis_map=parse_diagnosis_map(ensure_tuple(settings.diagnosis_map or ())),
            manifest=settings.manifest and settings.manifest.expanduser(),
            include_secondary_captures=settings.include_secondary_captures,
        ),
        by=ensure_tuple(settings.by or ()),
    )
