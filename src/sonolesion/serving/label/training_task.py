"""Fine-tuning as a MONAI Label task."""

import json
import logging
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

from monailabel.interfaces.tasks.train import TrainTask

from ... import configs
from ...bundle import TrainingSettings, run_workflow
from ...bundle.config import get_config_path
from ...errors import SonolesionError
from ...files import read_json, write_atomically, write_json
from ...task import Task
from ...training import get_finetune_rate
from ...training.run_directory import FORMAT_VERSION as RUN_FORMAT_VERSION
from .comparison import MIN_TRAINING_GROUP_COUNT, compare_weights, find_rejection_reason, select_held_out_images
from .dataset import DatalistItem, assign_patients
from .model import ServedModel
from .store import ScanStore

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1

_FINETUNE_OVERLAY = Path(configs.__file__).with_name("finetune.yaml")
_COMPARISON_NAME = "comparison.json"
_NO_HELD_OUT_LABELS = (
    f"no label is held out, which needs {MIN_TRAINING_GROUP_COUNT + 1} patients with a lesion, "
    "including one that the active weights were not trained on"
)


class FineTuneTask(TrainTask):
    """Fine-tunes the initial weights in a new run, which becomes active if it beats the active weights."""

    def __init__(self, model: ServedModel) -> None:
        self.model = model
        super().__init__("Fine-tune on the submitted labels, and switch if the held-out patients score higher")

    @cached_property
    def _default_settings(self) -> dict[str, Any]:
        return {"max_epochs": 10, "learning_rate": get_finetune_rate(self.model.bundle_root), "batch_size": 4}

    def config(self) -> dict[str, Any]:
        return self._default_settings  # MONAI Label calls this for every request

    def stats(self) -> dict[str, Any]:
        """Return the results of the newest finished run, and the name of the active weights."""
        if (run_directory := next(iter(self.model.runs.list_runs()), None)) is None:
            return {}
        summary = read_json(run_directory / "training.json", version=RUN_FORMAT_VERSION)
        comparison_path = run_directory / _COMPARISON_NAME
        return {
            "run": run_directory.name,
            "best_metric": summary["best"]["validation"],
            "best_metric_epoch": summary["best"]["epoch"],
            "total_time": str(timedelta(seconds=round(60 * summary["minutes"]))),
            "comparison": read_json(comparison_path, version=FORMAT_VERSION) if comparison_path.exists() else None,
            "active_weights": self.model.runs.get_active_name(),
        }

    def __call__(self, request: dict[str, Any], datastore: ScanStore) -> dict[str, Any]:
        requested_values = {name: request.get(name, default) for name, default in self.config().items()}
        # Only validated numbers reach the config, where a client's string could be evaluated as an expression.
        settings = TrainingSettings.load(bundle_root=self.model.bundle_root, **requested_values)
        items = datastore.datalist(include_boxes=self.model.task is Task.DETECTION)
        items = assign_patients(items, datastore.list_images())
        if (patient_count := len({item["patient"] for item in items})) < MIN_TRAINING_GROUP_COUNT:
            raise SonolesionError(
                f"training needs final labels from at least {MIN_TRAINING_GROUP_COUNT} patients, but has them from "
                f"{patient_count}. Label scans with another DICOM id or directory, or submit the patient with a label"
            )
        run_directory = self.model.runs.create_run()
        datalist_path = _write_datalist(run_directory / "datalist.json", items)
        held_out_images = select_held_out_images(datalist_path, self.model)
        _write_datalist(datalist_path, [item for item in items if Path(item["image"]) not in held_out_images])
        run_workflow(
            [get_config_path(self.model.bundle_root, "train"), _FINETUNE_OVERLAY],
            dataset_dir=datalist_path,
            output_dir=run_directory,
            checkpoint=self.model.runs.initial_weights_path,
            hold_out=False,
            include_normal=True,
            **{name: getattr(settings, name) for name in requested_values},
        )
        self._activate_if_better(run_directory, [item for item in items if Path(item["image"]) in held_out_images])
        return self.stats()

    def _activate_if_better(self, run_directory: Path, held_out_items: list[DatalistItem]) -> None:
        runs, output_directory = self.model.runs, run_directory / "held_out"
        current_name, comparison = runs.get_active_name(), {}
        rejection_reason: str | None = _NO_HELD_OUT_LABELS
        if held_out_items:
            weights_paths = {"current": runs.get_weights_path(current_name), "new": run_directory / "model.pt"}
            datalist_path = _write_datalist(output_directory / "datalist.json", held_out_items)
            comparison = compare_weights(self.model, weights_paths, datalist_path, output_directory)
            rejection_reason = find_rejection_reason(comparison["metric"], comparison["current"], comparison["new"])
            for name, score in comparison["current"].items():
                scores = score, comparison["new"].get(name, float("nan"))
                logger.info("Held-out %s: %.3f with the current weights, %.3f with the new ones", name, *scores)
        content = {"current_weights": current_name, **comparison, "rejection_reason": rejection_reason}
        write_json(run_directory / _COMPARISON_NAME, content, version=FORMAT_VERSION)
        if rejection_reason:
            logger.info("Kept the weights %s: %s", current_name, rejection_reason)
        else:
            runs.activate(run_directory.name)
            logger.info("Switched from the weights %s to %s", current_name, run_directory.name)


def _write_datalist(path: Path, items: list[DatalistItem]) -> Path:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps({"training": items}, indent=1), encoding="utf-8")
    return path
