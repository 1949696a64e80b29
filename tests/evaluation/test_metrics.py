import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from monai.apps.detection.metrics.coco import COCOMetric
from sklearn.metrics import roc_auc_score

from sonolesion.engines.metrics.detection import compute_average_precision, match_boxes, match_by_center
from sonolesion.evaluation.intervals import Bootstrap
from sonolesion.evaluation.pixels import (
    compute_auc,
    compute_boundary_metrics,
    compute_overlap_metrics,
    is_centroid_inside,
)
from sonolesion.scans.regions import Box
from tests.helpers import make_box_mask


def test_overlap_metrics_match_a_worked_example():
    """Of 20 pixels, 2 are true positives, 1 is a false positive and 4 are false negatives."""
    scores = compute_overlap_metrics(make_box_mask((1, 20), (0, 0, 3, 1)), make_box_mask((1, 20), (1, 0, 7, 1)))
    expected = {"dice": 4 / 9, "jaccard": 2 / 7, "f2": 10 / 27, "precision": 2 / 3, "recall": 2 / 6}
    assert scores == pytest.approx({**expected, "specificity": 13 / 14, "accuracy": 15 / 20})


def test_boundary_metrics_match_a_worked_example():
    """The directed distances between one pixel and a row of five that starts at it are [0] and [0, 1, 2, 3, 4]."""
    scores = compute_boundary_metrics(make_box_mask((9, 9), (2, 4, 3, 5)), make_box_mask((9, 9), (2, 4, 7, 5)))
    assert scores == pytest.approx({"hd95": 3.8, "boundary_distance": 10 / 6})


def test_an_empty_prediction_has_the_worst_scores():
    empty_mask, true_mask = np.zeros((30, 40), bool), make_box_mask((30, 40), (5, 5, 9, 9))
    scores = compute_overlap_metrics(empty_mask, true_mask)
    assert [scores[name] for name in ("dice", "jaccard", "f2", "precision", "recall")] == [0] * 5
    assert compute_boundary_metrics(empty_mask, true_mask) == {"hd95": 50, "boundary_distance": 50}
    assert not is_centroid_inside(empty_mask, true_mask)


def test_a_false_positive_component_moves_the_centroid_outside():
    true_mask = make_box_mask(box=(10, 10, 20, 20))
    assert is_centroid_inside(true_mask, true_mask)
    assert not is_centroid_inside(true_mask | make_box_mask(box=(60, 10, 70, 20)), true_mask)


def test_auc_counts_a_tie_as_half():
    """Of four pairs, two are ranked correctly and one is tied."""
    assert compute_auc(np.array([0.9, 0.2]), np.array([0.2, 0.5])) == 2.5 / 4


@given(st.integers(0, 99))
def test_auc_agrees_with_scikit_learn(seed):
    true_mask = make_box_mask((12, 12), (2, 2, 7, 6))
    probability = (np.random.default_rng(seed).random((12, 12)) + true_mask / 3).round(1)
    expected = roc_auc_score(true_mask.ravel(), probability.ravel())
    assert compute_auc(probability[true_mask], probability[~true_mask]) == pytest.approx(expected)


def test_boxes_are_matched_one_to_one():
    true_boxes = [Box(0, 0, 10, 10)]
    iou_50, iou_49, centered = Box(0, 0, 10, 5), Box(0, 0, 7, 7), Box(4, 4, 6, 6)
    assert match_boxes([iou_49, iou_50, iou_50], true_boxes) == [False, True, False]
    assert match_boxes([Box(8, 8, 20, 20), centered, iou_50], true_boxes, match_by_center) == [False, True, False]


def test_average_precision_matches_a_worked_example():
    """TP, FP, TP with four true lesions: precision is 1 up to recall 0.25, 2/3 up to 0.5, and then 0."""
    value = compute_average_precision(np.array([0.9, 0.8, 0.7]), np.array([True, False, True]), 4)
    assert value == pytest.approx((26 + 25 * 2 / 3) / 101)
    assert compute_average_precision(np.array([]), np.array([], bool), 4) == 0


@given(st.integers(0, 99))
def test_average_precision_agrees_with_monai(seed):
    rng = np.random.default_rng(seed)
    confidence, matched = rng.random(30), rng.random(30) < 0.5
    result = {
        "dtScores": confidence,
        "dtMatches": matched[None],
        "dtIgnore": np.zeros((1, 30)),
        "gtIgnore": np.zeros(31),
    }
    metric = COCOMetric(["lesion"], iou_list=[0.5], iou_range=(0.5, 0.5, 0.05), max_detection=[100], verbose=False)
    expected = metric([{0: result}])[0]["AP_IoU_0.50_MaxDet_100"]
    assert compute_average_precision(confidence, matched, 31) == pytest.approx(expected)


def test_the_bootstrap_resamples_patients_not_images():
    values = np.random.default_rng(0).normal(size=50).repeat(16)
    estimate = Bootstrap(np.arange(50).repeat(16)).compute_estimate(lambda rows: values[rows].mean())
    assert estimate.high - estimate.low == pytest.approx(2 * 1.96 * values.std() / math.sqrt(50), rel=0.1)
    assert estimate.n == 800
    assert Bootstrap([1, 1]).compute_estimate(lambda rows: 0.5).low is None
