import numpy as np
import pytest
import torch
from scipy.special import logit

from sonolesion.engines.handlers.calibration import CalibrationHandler, CalibrationSample, fit_logistic, fit_low_limit
from sonolesion.engines.postprocessing.scoring import Candidates, apply_logistic
from sonolesion.networks import LesionViT


def make_sample(diagnosis, peak_logit, malignancy_logit):
    candidates = Candidates([], np.array([[peak_logit, 0, 0, 0]]), np.array([[malignancy_logit]]))
    is_lesion = diagnosis != "normal"
    return CalibrationSample(diagnosis, candidates, np.array([int(is_lesion)]), np.array([is_lesion]))


def test_a_logistic_fit_follows_a_large_sample_and_its_prior_on_an_empty_one():
    generator, prior = np.random.default_rng(0), torch.tensor([1.0, 0])
    features = generator.normal(0, 3, (5000, 1))
    outcomes = generator.random(5000) < 1 / (1 + np.exp(1 - 0.4 * features[:, 0]))
    assert fit_logistic(features, outcomes, prior).tolist() == pytest.approx([0.4, -1], abs=0.06)
    assert fit_logistic(features[:0], outcomes[:0], prior).tolist() == [1, 0]
    assert fit_logistic(features, ~outcomes, prior)[0] == 0


def test_the_limit_of_low_keeps_98_percent_of_cancers_above_it():
    assert fit_low_limit(np.linspace(0.1, 0.9, 1001)) == pytest.approx(0.1 + 0.02 * 0.8, abs=0.002)
    assert fit_low_limit(np.zeros(50)) == 0.02


def test_calibration_meets_both_aims_on_its_validation_images():
    generator, network = np.random.default_rng(0), LesionViT(depth=1)
    kinds = {"normal": (-4, 0), "benign": (5, -1.5), "malignant": (5, 1.5)}
    samples = [make_sample(kind, *generator.normal(means, 1.5)) for kind, means in kinds.items() for _ in range(200)]
    CalibrationHandler(network=network).calibrate(samples)
    cancer_logits = np.concatenate([sample.candidates.malignancy_logits for sample in samples[400:]])
    sensitivity = np.mean(apply_logistic(cancer_logits, network.malignancy_fit) >= float(network.risk_thresholds[0]))
    assert sensitivity == pytest.approx(0.98, abs=0.011)
    normal_features = np.concatenate([sample.candidates.features for sample in samples[:200]])
    assert (
        np.mean(apply_logistic(normal_features, network.confidence_fit) >= float(network.confidence_threshold)) <= 0.1
    )


def test_a_small_validation_set_does_not_change_the_thresholds():
    network = LesionViT(depth=1)
    network.risk_thresholds.copy_(torch.tensor([0.125, 0.25, 0.75]))
    samples = [make_sample(kind, 3, logit(0.6)) for kind in ("normal", "benign", "malignant") for _ in range(5)]
    CalibrationHandler(network=network).calibrate(samples)
    assert (network.risk_thresholds.tolist(), float(network.confidence_threshold)) == ([0.125, 0.25, 0.75], 0.5)
