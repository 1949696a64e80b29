import math
from itertools import repeat

import numpy as np
import pytest
import torch
from ignite.engine import Engine

from sonolesion.engines import FindBoxesd, FindLesionsd, ValidationMap, build_lesion_postprocessing
from sonolesion.engines.handlers.false_positives import MeanLogitThresholdHandler, MinScoreThresholdHandler
from sonolesion.engines.metrics.false_positives import ThresholdedDice, compute_rejection_threshold
from sonolesion.networks.base import LesionNetwork
from sonolesion.scans.views import View
from tests.helpers import make_box_mask

MASK = torch.from_numpy(make_box_mask()[None])
VIEW = View.from_shape((96, 128))


def make_logits(lesion_logit):
    return torch.where(MASK, float(lesion_logit), -9.0)


def run_validation(items, metric, handler):
    validator = Engine(lambda engine, item: [item])
    metric.attach(validator, "score")
    handler.attach(validator)
    return validator.run([{**item, "index": index} for index, item in enumerate(items)]).metrics["score"]


@pytest.mark.parametrize(("count", "rate", "expected_rate"), [(14, 0.2, 0.2), (12, 0.2, 2 / 13), (2, 0.2, 1 / 3)])
def test_new_normal_images_reach_the_threshold_at_the_expected_rate(count, rate, expected_rate):
    samples = np.random.default_rng(0).normal(size=(5000, count + 1))
    thresholds = [compute_rejection_threshold(zip(repeat("a"), scores[1:]), rate) for scores in samples]
    false_positives = samples[:, 0] >= thresholds
    assert np.mean(false_positives) == pytest.approx(expected_rate, abs=0.02)


def test_no_threshold_is_set_if_few_enough_normal_images_have_a_candidate():
    assert compute_rejection_threshold([("a", 3.0)] + [("a", -math.inf)] * 9, 0.2) == -math.inf


def test_the_rate_holds_for_the_data_set_with_the_hardest_normal_images():
    scores = [*zip(repeat("hard"), range(101, 115)), *zip(repeat("easy"), range(40))]
    assert compute_rejection_threshold(scores, 0.2) == pytest.approx(112, abs=0.001)  # 3 of 15, not 11 of 55


def test_validation_stores_a_threshold_that_postprocessing_applies_unless_overridden():
    network, metric = LesionNetwork(), ThresholdedDice(max_false_positive_rate=0.4)
    normal_items = [{"pred": make_logits(logit).sigmoid(), "truth": MASK & False} for logit in (7, 4, 2, -1)]
    lesion_items = [{"pred": make_logits(logit).sigmoid(), "truth": MASK} for logit in (5, 3)]
    items = [FindLesionsd()({**item, "view": VIEW}) for item in normal_items + lesion_items]
    score = run_validation(items, metric, MeanLogitThresholdHandler(network=network, metric=metric))
    assert score == pytest.approx(4 / 6)  # the normal image at 7 is reported, and the lesion at 3 is not

    def count_findings(logit, **options):
        result = build_lesion_postprocessing(network=network, **options)({"pred": make_logits(logit), "view": VIEW})
        return len(result["lesions"]), len(result["rejected"]), bool(result["pred"].any())

    assert count_findings(4) == (0, 1, False)
    assert count_findings(4.01) == count_findings(1, min_confidence=0) == (1, 0, True)


@pytest.mark.parametrize(("initial_threshold", "expected"), [(0.3, 0.6001), (0.7, 0.7)])
def test_the_detectors_threshold_is_raised_but_never_lowered(initial_threshold, expected):
    def make_item(score, truth):
        rows = torch.tensor([[0.1, 0.1, 0.5, 0.5, 0, score]])
        return FindBoxesd()({"pred": rows, "view": VIEW, "truth": truth, "diagnosis": "benign"})

    items = [make_item(0.9, MASK), *(make_item(score, MASK & False) for score in (0.8, 0.6, 0.2, 0))]
    threshold, metric = torch.tensor(initial_threshold), ValidationMap()
    handler = MinScoreThresholdHandler(threshold=threshold, metric=metric, max_false_positive_rate=0.4)
    run_validation(items, metric, handler)
    assert threshold.item() == pytest.approx(expected)
