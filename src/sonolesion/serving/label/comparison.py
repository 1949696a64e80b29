"""The comparison of fine-tuned weights with the active ones, on labels that neither was trained on."""

import math
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from ...bundle import run_workflow
from ...bundle.checkpoint import Checkpoint
from ...bundle.config import get_config_path
from ...datasets.index import Sample, index_dataset
from ...datasets.layouts import find_dataset
from ...evaluation.scores import read_scores
from ...evaluation.summary import summarize_scores
from ...task import Task
from .model import ServedModel

MIN_TRAINING_GROUP_COUNT = 2
"""One patient to train on, and one to validate on."""

_HELD_OUT_FRACTION = 0.2
_KEY_METRICS = {Task.SEGMENTATION: "dice", Task.DETECTION: "lesion_f1_by_iou"}
_GUARD_METRIC_SIGNS = {"cancers_above_low": 1, "normals_flagged": -1}  # 1 if a higher value is better


def select_held_out_images(datalist_path: Path, model: ServedModel) -> set[Path]:
    """Return the images of a fifth of the patients, from those that the active weights have not seen.

    Patients with and without a lesion are selected separately. Duplicate images count as one patient. The result is
    empty if no patient with a lesion can be spared.
    """
    index = index_dataset(find_dataset(datalist_path))
    active_weights = Checkpoint(bundle_root=model.bundle_root, checkpoint=model.get_active_weights_path())
    unseen_groups = {sample.group for sample in active_weights.split.select_held_out([index])}
    samples_by_group: dict[int, list[Sample]] = defaultdict(list)
    for sample in sorted(index.samples, key=lambda sample: sample.digest):  # an order that ignores names and dates
        samples_by_group[sample.group].append(sample)
    lesion_groups = [group for group, samples in samples_by_group.items() if any(item.has_lesion for item in samples)]
    normal_groups = [group for group in samples_by_group if group not in set(lesion_groups)]

    def select_groups(groups: list[int], spared_count: int) -> list[int]:
        count = min(math.ceil(_HELD_OUT_FRACTION * len(groups)), max(len(groups) - spared_count, 0))
        return [group for group in groups if group in unseen_groups][:count]

    if groups := select_groups(lesion_groups, MIN_TRAINING_GROUP_COUNT):
        groups += select_groups(normal_groups, 1)
    return {sample.case.image for group in groups for sample in samples_by_group[group]}


def compare_weights(
    model: ServedModel, weights_paths: Mapping[str, Path], datalist_path: Path, output_directory: Path
) -> dict[str, Any]:
    """Evaluate each of ``weights_paths`` into a subdirectory of its name, and return the scores by that name."""
    tables = {}
    for name, weights_path in weights_paths.items():
        run_workflow(
            [get_config_path(model.bundle_root, "evaluate")],
            dataset_dir=datalist_path,
            output_dir=output_directory / name,
            checkpoint=weights_path,
        )
        tables[name] = read_scores(output_directory / name / "per_image.csv")
    # An evaluation omits the images that resemble the training images of its weights.
    common_names = set.intersection(*(set(table["name"]) for table in tables.values()))
    scores = {name: _compute_scores(table[table["name"].isin(common_names)], model) for name, table in tables.items()}
    return {"metric": _KEY_METRICS[model.task], "image_count": len(common_names), **scores}


def find_rejection_reason(metric: str, current: Mapping[str, float], new: Mapping[str, float]) -> str | None:
    """Return None if the ``new`` scores have a higher ``metric``, and no worse sensitivity or false positive rate."""
    if not new.get(metric, 0) > current.get(metric, 0):
        return f"{metric} did not improve"
    for name, sign in _GUARD_METRIC_SIGNS.items():
        if name in current and not sign * new.get(name, math.nan) >= sign * current[name]:
            return f"{name} got worse"
    return None


def _compute_scores(table: pd.DataFrame, model: ServedModel) -> dict[str, float]:
    estimates = summarize_scores(table, [_KEY_METRICS[model.task], *_GUARD_METRIC_SIGNS])
    return {name: estimate.value for name, estimate in estimates.items()}
