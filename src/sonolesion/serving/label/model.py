"""A served bundle, whose weights are loaded on first use."""

import threading
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ...bundle.checkpoint import Checkpoint, select_bundle
from ...bundle.config import load_bundle_config, load_task
from ...bundles import DEFAULT_BUNDLE
from ...findings.model_info import ModelInfo
from ...findings.scans import ScanFindings
from ...inference.predictor import Predictor
from ...scans.scan import Scan
from .runs import RunHistory, get_weights_digest

_LOADED_PREDICTOR_COUNT = 8
_predictor_lock = threading.Lock()  # shared by requests and background scoring, which would compete for the same cores


class ServedModel:
    """A bundle's initial weights, and the runs in ``workspace`` that were fine-tuned from them.

    ``bundle`` and ``checkpoint`` are the arguments of :class:`sonolesion.Predictor`.
    """

    def __init__(self, bundle: str | None, checkpoint: str | None, workspace: Path) -> None:
        self.bundle_root = select_bundle(bundle, checkpoint)
        self.name, self.task = self.bundle_root.name, load_task(self.bundle_root)
        self.metadata = load_bundle_config(self.bundle_root, "metadata")
        self.takes_prompts = self.name == DEFAULT_BUNDLE
        self._warm_weights_path: Path | None = None
        initial_weights_path = Checkpoint(bundle_root=self.bundle_root, checkpoint=checkpoint).path
        self.runs = RunHistory(workspace / "runs" / self.name, initial_weights_path)

    def get_active_weights_path(self) -> Path:
        return self.runs.get_weights_path(self.runs.get_active_name())

    def get_model_info(self, weights_path: Path) -> ModelInfo:
        return ModelInfo(self.name, self.metadata["version"], get_weights_digest(weights_path))

    def load_predictor(self, weights_path: Path, threshold: float | None = None) -> Predictor:
        """Return a cached predictor, or load it. Raises ``SonolesionError`` if the weights do not fit the bundle."""
        with _predictor_lock:
            return _load_predictor(self.bundle_root, weights_path, threshold)

    def warm_up(self, weights_path: Path) -> None:
        """Load the weights, and run one prompt through them, so that the first click waits for no compilation."""
        predictor = self.load_predictor(weights_path)
        if self.takes_prompts and self._warm_weights_path != weights_path:
            with _predictor_lock:
                predictor(np.random.default_rng(0).integers(256, size=(64, 64), dtype=np.uint8), box=(16, 16, 48, 48))
            self._warm_weights_path = weights_path

    def predict(self, scan: Scan, weights_path: Path, threshold: float | None = None, **options: Any) -> ScanFindings:
        """Return the findings of ``scan``. ``options`` are the keyword arguments of a ``Predictor`` call."""
        is_prompted = options.get("positive_points") or options.get("box")  # such lesions have a confidence of 1
        predictor = self.load_predictor(weights_path, None if is_prompted else threshold)
        with _predictor_lock:
            return predictor(scan, **options)


@lru_cache(maxsize=_LOADED_PREDICTOR_COUNT)
def _load_predictor(bundle_root: Path, weights_path: Path, threshold: float | None) -> Predictor:
    return Predictor(bundle_root, weights_path, threshold=threshold)
