"""Uncertainty scores of the unlabeled scans, computed in a background thread."""

import logging
import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from ...errors import BadFileError
from ...scans.readers import read_scan
from .model import ServedModel
from .runs import get_weights_digest
from .store import ScanStore
from .volumes import Volume

logger = logging.getLogger(__name__)

_SCORED_FRAME_COUNT = 8  # of a cine, evenly spaced
_RESUME_DELAY_SECONDS = 2  # an annotator's clicks come in quick succession
_POLL_INTERVAL_SECONDS = 0.1

type ScanKey = tuple[str, str]
"""An image id and the scan's version."""


class BackgroundScorer:
    """Scores scans with a model's active weights, and stores the scores in the store's database.

    Args:
        max_scored_count: stop once this many unlabeled scans have a score. It bounds the downloads from an archive.
    """

    def __init__(self, store: ScanStore, max_scored_count: int | None = None) -> None:
        self.store, self.max_scored_count = store, max_scored_count
        self.unreadable_scans: set[ScanKey] = set()
        self._pending_model: ServedModel | None = None
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()
        self._stop_event = threading.Event()
        self._resume_time = 0.0

    def start(self, model: ServedModel) -> None:
        """Refresh the store and score its scans with ``model``, in place of any pass in progress. Returns at once."""
        with self._lock:
            self._pending_model = model
            if self._thread is None:
                self._thread = threading.Thread(target=self._run_passes, name="scoring")
                self._thread.start()

    def stop(self) -> None:
        """Wait until the current frame is scored, and end the thread."""
        self._stop_event.set()
        if thread := self._thread:
            thread.join()

    @contextmanager
    def pause(self) -> Iterator[None]:
        """Start no frame during the block or shortly after it, so that an annotator's requests have the CPU."""
        self._resume_time = math.inf
        try:
            yield
        finally:
            self._resume_time = time.monotonic() + _RESUME_DELAY_SECONDS

    def get_uncertainties(self, model: ServedModel) -> dict[ScanKey, float | None]:
        """Return the uncertainty of each unlabeled scan under the active weights, or None if it has no score yet."""
        scores = self.store.database.get_uncertainties(get_weights_digest(model.get_active_weights_path()))
        uncertainties = {}
        for image_id in self.store.get_unlabeled_images():
            with suppress(OSError, KeyError):  # the scan was removed after it was listed
                key = image_id, self.store.get_image_version(image_id)
                uncertainties[key] = scores.get(key)
        return uncertainties

    def _run_passes(self) -> None:
        while True:
            with self._lock:
                model, self._pending_model = self._pending_model, None
                if model is None or self._is_stopped():
                    self._thread = None
                    return
            try:
                self._score_scans(model)
            except Exception as error:  # the message may name a patient's file
                logger.warning(
                    "Background scoring failed with %s; it restarts at the next sample", type(error).__name__
                )

    def _score_scans(self, model: ServedModel) -> None:
        weights_path = model.get_active_weights_path()
        model.warm_up(weights_path)
        self.store.refresh()
        uncertainties = self.get_uncertainties(model)
        keys = [key for key, uncertainty in uncertainties.items() if uncertainty is None]
        scored_count = len(uncertainties) - len(keys)
        for key in sorted(keys, key=lambda key: key in self.unreadable_scans):
            if scored_count >= (self.max_scored_count or math.inf):
                return
            try:
                uncertainty = self._score_scan(key[0], model, weights_path)
            except BadFileError:
                self.unreadable_scans.add(key)
                continue
            if uncertainty is None:
                return
            self.store.database.set_uncertainty(get_weights_digest(weights_path), *key, uncertainty)
            self.unreadable_scans.discard(key)
            scored_count += 1
            if self._pending_model:
                return

    def _score_scan(self, image_id: str, model: ServedModel, weights_path: Path) -> float | None:
        """Return the highest uncertainty among the sampled frames, or None if the scorer was stopped."""
        volume, uncertainty = Volume([read_scan(self.store.fetch_scan(image_id))]), 0.0
        for frame_index in np.unique(np.linspace(0, volume.shape[0] - 1, _SCORED_FRAME_COUNT).astype(int)).tolist():
            while time.monotonic() < self._resume_time and not self._is_stopped():
                time.sleep(_POLL_INTERVAL_SECONDS)
            if self._is_stopped():
                return None
            uncertainty = max(uncertainty, model.predict(volume.get_frame_scan(frame_index), weights_path).uncertainty)
        return uncertainty

    def _is_stopped(self) -> bool:
        return self._stop_event.is_set() or not threading.main_thread().is_alive()
