"""The output directory of a comparison, and the training and scoring runs that fill it."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from ...bundle.checkpoint import Checkpoint
from ...bundle.config import get_config_path
from ...datasets.layouts import resolve_paths
from ...datasets.splits import TEST, create_split
from ...datasets.validation import validate_datasets
from ...errors import BadFileError, SonolesionError
from ...files import compute_file_digest, read_json, write_atomically, write_json
from ...scans.mask_labels import LabelSetting
from ...training.run_directory import FORMAT_VERSION as TRAINING_FORMAT_VERSION
from ...writers.spreadsheet import escape_formula
from ..run import FORMAT_VERSION as SUMMARY_FORMAT_VERSION
from .methods import Method, compute_short_hash

FORMAT_VERSION = 1
_MACHINE_SETTINGS = ("device", "num_workers")  # they may change when a comparison is resumed
_SEGMENTER_DATA_SETTING = "segmenter_dataset_dir"
_STORED_FINETUNE_RATE = "$workflows.get_finetune_rate(@bundle_root)"  # format version 1's key for that default


class ComparisonDirectory:
    """``scores/`` has the per-image scores and ``record.json`` of each method and fold; ``runs/`` has the weights.

    Args:
        data: the datasets to split, train and score on.
        external: the datasets to score in full.
    """

    def __init__(
        self,
        path: Path,
        *,
        data: Sequence[Path],
        external: Sequence[Path] = (),
        seed: int = 0,
        mask_labels: LabelSetting = None,
        skip_bad_files: bool = False,
    ) -> None:
        self.path, self.training_paths, self.external_paths, self.seed = path, list(data), list(external), seed
        options: dict[str, Any] = {"mask_labels": mask_labels, "skip_bad_files": skip_bad_files}
        error_hint = ". Fix them, or add --with skip_bad_files=true"
        self._index_datasets = cache(lambda *paths: validate_datasets(paths, error_hint=error_hint, **options))
        indexes = self._index_datasets(*data, *external)
        self.fingerprints = {index.dataset.name: index.fingerprint for index in indexes}
        self.training_indexes = indexes[: len(data)]
        self.training_dataset_names = [index.dataset.name for index in self.training_indexes]

    def get_scores_path(self, method: Method, fold: int) -> Path:
        return self.path / "scores" / method.slug / f"fold{fold}"

    def get_run_path(self, method: Method, fold: int) -> Path:
        """Return the run directory, which methods with the same training settings and data share."""
        inputs = [
            self.seed,
            *(self.fingerprints[name] for name in self.training_dataset_names),
            *self._get_segmenter_fingerprints(method),
            *_compute_shipped_digests(method),
        ]
        run_id = compute_short_hash(yaml.safe_dump([_normalize_overrides(method.training), inputs]))
        return self.path / "runs" / f"{method.bundle}-{run_id}" / f"fold{fold}"

    def _get_segmenter_fingerprints(self, method: Method) -> list[str]:
        paths = (method.training or {}).get(_SEGMENTER_DATA_SETTING)
        return [index.fingerprint for index in self._index_datasets(*resolve_paths(paths))] if paths else []

    def _describe_inputs(self, method: Method) -> dict[str, Any]:
        """Return everything that the scores depend on: the ``terms`` of ``record.json``."""
        inputs = {
            "training": _normalize_overrides(method.training),
            "evaluation": _normalize_overrides(method.evaluation),
            "datasets": self.fingerprints,
            "segmenter_data": self._get_segmenter_fingerprints(method),
            "trained_on": self.training_dataset_names,
            "seed": self.seed,
            "weights": _compute_shipped_digests(method),
        }
        return dict(json.loads(json.dumps(inputs)))

    def read_record(self, method: Method, fold: int) -> dict[str, Any]:
        return read_json(self.get_scores_path(method, fold) / "record.json", version=FORMAT_VERSION)

    def is_scored(self, method: Method, fold: int) -> bool:
        """Return whether the scores exist. Raise :class:`BadFileError` if they came from different inputs."""
        record_path = self.get_scores_path(method, fold) / "record.json"
        if not record_path.exists():
            return False
        stored_inputs, inputs = self.read_record(method, fold)["terms"], self._describe_inputs(method)
        stored_inputs |= {name: _normalize_overrides(stored_inputs[name]) for name in ("training", "evaluation")}
        for name, stored_value in stored_inputs.items():
            if stored_value != inputs[name]:
                raise BadFileError(
                    record_path,
                    f"has {name}={stored_value}, but this run has {name}={inputs[name]}; "
                    "remove its directory, or use another --output",
                )
        return True

    def run_method(self, method: Method, fold: int) -> None:
        """Train ``method`` unless its run is finished, evaluate it, and store its scores and record."""
        run_path = self.get_run_path(method, fold).absolute()
        weights_directory = method.bundle_root / "models" if method.training is None else run_path
        training_paths, external_paths = (
            [str(path.absolute()) for path in paths] for paths in (self.training_paths, self.external_paths)
        )
        if method.training is not None and not (run_path / "training.json").exists():
            overrides = {"dataset_dir": training_paths, "output_dir": str(run_path), "fold": fold, "seed": self.seed}
            _run_config(method, "train", method.training | overrides)
        evaluation_path = run_path / "evaluation" / method.slug
        overrides = {
            "dataset_dir": training_paths + external_paths,
            "output_dir": str(evaluation_path),
            "checkpoint": str(weights_directory / "model.pt"),
        }
        _run_config(method, "evaluate", method.evaluation | overrides)
        self._store_scores(method, fold, evaluation_path, weights_directory)

    def _store_scores(self, method: Method, fold: int, evaluation_path: Path, weights_directory: Path) -> None:
        scores_path = self.get_scores_path(method, fold)
        scores = pd.read_csv(evaluation_path / "per_image.csv", dtype=str, keep_default_na=False)
        if method.training is None:
            scores = self._restrict_to_fold(scores, method, fold)
        with write_atomically(scores_path / "per_image.csv") as temporary_path:
            scores.to_csv(temporary_path, index=False)
        # A detector's segmenter has its own training.json in a subdirectory, which sorts before the main one.
        stages = [
            read_json(path, version=TRAINING_FORMAT_VERSION)
            for path in sorted(weights_directory.rglob("training.json"))
        ]
        record = {
            "method": method.name,
            "terms": self._describe_inputs(method),
            "model": read_json(evaluation_path / "summary.json", version=SUMMARY_FORMAT_VERSION)["model"],
            "epochs": len(stages[-1]["history"]),
            "minutes": sum(stage["minutes"] for stage in stages),
            "processor_minutes": sum(stage["processor_minutes"] for stage in stages),
            "device": stages[-1]["device"],
            "device_name": stages[-1].get("device_name"),
        }
        write_json(scores_path / "record.json", record, version=FORMAT_VERSION)

    def _restrict_to_fold(self, scores: pd.DataFrame, method: Method, fold: int) -> pd.DataFrame:
        """Drop the training datasets' rows outside ``fold``: shipped weights are evaluated on all unseen images."""
        entries = create_split(self.training_indexes, fold=fold, seed=self.seed).images
        test_groups = [(escape_formula(entry.dataset), str(entry.group)) for entry in entries if entry.role == TEST]
        is_in_fold = scores.set_index(["dataset", "group"]).index.isin(test_groups)
        if not is_in_fold.any():
            raise SonolesionError(f"{method.name}: its weights were trained on every image of fold {fold}")
        return scores[is_in_fold | ~scores["dataset"].isin(map(escape_formula, self.training_dataset_names))]


def _compute_shipped_digests(method: Method) -> list[str]:
    """Return the digest of the shipped weights if ``method`` scores or fine-tunes them. An upgrade may change them."""
    weights, training = Checkpoint(bundle_root=method.bundle_root), method.training
    uses_shipped_weights = training is None or (training.get("finetune") and not training.get("checkpoint"))
    return [compute_file_digest(weights.path)] if uses_shipped_weights and weights.is_available else []


def _normalize_overrides(overrides: dict[str, Any] | None) -> dict[str, Any] | None:
    """Return ``overrides`` in a form that does not depend on the machine or the release."""
    if overrides is None:
        return None
    normalized = {name: value for name, value in overrides.items() if name not in _MACHINE_SETTINGS}
    if isinstance(segmenter_path := normalized.get(_SEGMENTER_DATA_SETTING), str):
        normalized[_SEGMENTER_DATA_SETTING] = Path(segmenter_path).name
    if "get_finetune_rate" in str(normalized.get("learning_rate")):
        normalized["learning_rate"] = _STORED_FINETUNE_RATE
    return normalized


def _run_config(method: Method, config_name: str, overrides: dict[str, Any]) -> None:
    """Run a config in a subprocess, so that no run inherits the memory or the threads of another."""
    with tempfile.TemporaryDirectory() as directory:
        overlay_path = Path(directory, "overrides.yaml")
        overlay_path.write_text(yaml.safe_dump(overrides), encoding="utf-8")
        config_files = [str(get_config_path(method.bundle_root, config_name)), str(overlay_path)]
        command = [sys.executable, "-m", "monai.bundle", "run", "--config_file", repr(config_files)]
        if exit_code := subprocess.run(command, check=False).returncode:
            raise SonolesionError(f"{method.name}: its {config_name} config exited with status {exit_code}")
