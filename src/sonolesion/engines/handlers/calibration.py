"""Fit the default model's probabilities and thresholds to its validation images."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from ignite.engine import Engine, Events
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.stats.mstats import hdquantiles

from ...networks.lesion_vit import LesionViT
from ..distributed import gather_from_ranks
from ..postprocessing.scoring import Candidates, FloatArray, apply_logistic, compute_risks

_MIN_IMAGE_COUNT = 20  # of one kind, to fit a threshold to
_MAX_NORMALS_FLAGGED = 0.1
_CONFIDENCE_THRESHOLDS = np.linspace(0.1, 0.6, 11)
_LOW_SENSITIVITY = 0.98
_MIN_LOW_LIMIT = 0.02  # otherwise cancers with no candidate would reduce the limit of `low` to zero
_SUSPICIOUS_START, _HIGH_START = 0.3, 0.7


@dataclass(frozen=True)
class CalibrationSample:
    """One validation image. Each array has a value for each of its candidates.

    Attributes:
        diagnosis: ``normal`` if the true mask is empty.
        overlaps: the number of a candidate's pixels that are true lesion.
    """

    diagnosis: str | None
    candidates: Candidates
    overlaps: NDArray[np.int64]
    is_true_positive: NDArray[np.bool_]


def fit_logistic(features: FloatArray, outcomes: NDArray[np.bool_], prior: torch.Tensor) -> torch.Tensor:
    """Logistic regression with nonnegative slopes and a unit normal prior around ``prior``, intercept last."""
    prior_weights, design_matrix = prior.double().cpu().numpy(), np.column_stack([features, np.ones(len(features))])

    def compute_cost(weights: FloatArray) -> float:
        negative_log_likelihood = np.logaddexp(0, (1 - 2 * outcomes) * (design_matrix @ weights)).sum()
        return float(negative_log_likelihood + np.square(weights - prior_weights).sum() / 2)

    bounds = [(0, None)] * features.shape[1] + [(None, None)]
    return torch.from_numpy(minimize(compute_cost, prior_weights, bounds=bounds).x)


def fit_low_limit(cancer_malignancies: FloatArray) -> float:
    """Return the malignancy above which 98% of cancers lie, by the Harrell-Davis estimator, which is smooth."""
    return float(np.clip(hdquantiles(cancer_malignancies, 1 - _LOW_SENSITIVITY)[0], _MIN_LOW_LIMIT, _SUSPICIOUS_START))


class CalibrationHandler:
    """An evaluator's handler that refits the network's calibration buffers after each validation.

    The starting weights' fits are the priors, which limits the change on a small validation set. The confidence
    threshold is refitted only with at least 20 normal images, and the risk thresholds with at least 20 cancers.

    Args:
        fit_malignancy: if False, ``malignancy_fit`` and ``risk_thresholds`` are not modified.
    """

    def __init__(self, *, network: LesionViT, fit_malignancy: bool = True) -> None:
        self.network = network
        self.fit_malignancy = fit_malignancy
        self.confidence_prior, self.malignancy_prior = network.confidence_fit.clone(), network.malignancy_fit.clone()
        self.samples: dict[int, CalibrationSample] = {}

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.EPOCH_STARTED, lambda: self.samples.clear())
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._collect_samples)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._calibrate_from_ranks)

    def _collect_samples(self, engine: Any) -> None:
        for item in engine.state.output:
            truth, lesions = item["truth"][0].numpy(), item["candidates"].lesions
            self.samples[item["index"]] = CalibrationSample(
                item["diagnosis"] if truth.any() else "normal",
                replace(item["candidates"], lesions=[]),
                np.array([lesion.count_overlap(truth) for lesion in lesions], int),
                np.array([lesion.is_true_positive(truth) for lesion in lesions], bool),
            )

    def _calibrate_from_ranks(self) -> None:
        samples = {index: sample for shard in gather_from_ranks(self.samples) for index, sample in shard.items()}
        self.calibrate([samples[index] for index in sorted(samples)])

    def calibrate(self, samples: list[CalibrationSample]) -> None:
        """Fit the network's buffers in place."""
        features = np.concatenate([sample.candidates.features for sample in samples])
        is_true_positive = np.concatenate([sample.is_true_positive for sample in samples])
        self.network.confidence_fit.copy_(fit_logistic(features, is_true_positive, self.confidence_prior))
        if self.fit_malignancy:
            diagnosed = [sample for sample in samples if sample.diagnosis and sample.is_true_positive.any()]
            logits = np.array([sample.candidates.malignancy_logits[sample.overlaps.argmax()] for sample in diagnosed])
            is_malignant = np.array([sample.diagnosis == "malignant" for sample in diagnosed], bool)
            self.network.malignancy_fit.copy_(fit_logistic(logits.reshape(-1, 1), is_malignant, self.malignancy_prior))
        self._fit_thresholds(samples)

    def _fit_thresholds(self, samples: list[CalibrationSample]) -> None:
        """Select the lowest confidence threshold at which at most 10% of normal images have a finding."""
        network = self.network
        normals = [sample for sample in samples if sample.diagnosis == "normal"]
        cancers = [sample for sample in samples if sample.diagnosis == "malignant"]
        has_normals = len(normals) >= _MIN_IMAGE_COUNT
        for threshold in _CONFIDENCE_THRESHOLDS if has_normals else [float(network.confidence_threshold)]:
            network.confidence_threshold.fill_(threshold)
            if self.fit_malignancy and len(cancers) >= _MIN_IMAGE_COUNT:
                low_limit = fit_low_limit(self._score_images(cancers)[1])
                network.risk_thresholds.copy_(torch.tensor([low_limit, _SUSPICIOUS_START, _HIGH_START]))
            confidences, malignancies = self._score_images(normals)
            is_flagged = (confidences >= threshold) | (malignancies >= (float(network.risk_thresholds[0]) or np.inf))
            if is_flagged.sum() <= _MAX_NORMALS_FLAGGED * len(normals):
                return

    def _score_images(self, samples: list[CalibrationSample]) -> FloatArray:
        """Return two rows: the highest confidence of each image, and its malignancy."""
        scores = []
        for sample in samples:
            confidences = apply_logistic(sample.candidates.features, self.network.confidence_fit)
            malignancies = apply_logistic(sample.candidates.malignancy_logits, self.network.malignancy_fit)
            risks = compute_risks(confidences, malignancies, float(self.network.confidence_threshold))
            scores.append([confidences.max(initial=0), risks.max(initial=0)])
        return np.reshape(scores, (-1, 2)).T
