import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.metrics import brier_score_loss, confusion_matrix, roc_auc_score

from sonolesion.evaluation.diagnosis_metrics import list_operating_points, score_diagnoses
from sonolesion.evaluation.intervals import Bootstrap
from sonolesion.findings.risk import RiskScale

SCALE = RiskScale(0.5, (0.1, 0.3, 0.7))


def make_table(is_malignant, malignancies, groups=None):
    return pd.DataFrame(
        {
            "group": range(len(malignancies)) if groups is None else groups,
            "diagnosis": np.where(is_malignant, "malignant", "benign"),
            "status": "rated",
            "is_breast": 1,
            "found_lesions": 1,
            "malignancy": malignancies,
            "risk_category": [SCALE.categorize(value).value for value in malignancies],
        }
    )


def make_random_table(seed, count=60):
    generator = np.random.default_rng(seed)
    is_malignant = np.arange(count) % 3 == 0
    malignancies = np.clip(generator.normal(0.3 + 0.25 * is_malignant, 0.25), 0, 1).round(1)  # with ties
    return make_table(is_malignant, malignancies, generator.integers(count // 2, size=count))


def score_table(table):
    return score_diagnoses(table, list_operating_points(table))


@given(st.integers(0, 1000))
def test_values_equal_scikit_learns(seed):
    table = make_random_table(seed)
    scores, truth = score_table(table), table["diagnosis"] == "malignant"
    assert scores.auc.value == pytest.approx(roc_auc_score(truth, table["malignancy"]))
    assert scores.brier.value == pytest.approx(brier_score_loss(truth, table["malignancy"]))
    tn, fp, fn, tp = confusion_matrix(truth, table["malignancy"] >= 0.3).ravel()
    point = scores.operating_points["suspicious"]
    assert [point.true_positives, point.false_negatives, point.false_positives, point.true_negatives] == [
        tp,
        fn,
        fp,
        tn,
    ]
    estimates = [point.sensitivity, point.specificity, point.ppv, point.npv]
    assert [item.value for item in estimates] == pytest.approx(
        [tp / (tp + fn), tn / (tn + fp), tp / (tp + fp), tn / (tn + fn)]
    )
    assert [item.n for item in estimates] == [tp + fn, tn + fp, tp + fp, tn + fn]


def test_the_interval_is_that_of_resampled_patients_and_repeated_images_do_not_narrow_it():
    table = make_random_table(0, 90)
    truth, malignancies = (table["diagnosis"] == "malignant").to_numpy(), table["malignancy"].to_numpy()
    expected = Bootstrap(table["group"]).compute_estimate(
        lambda rows: np.mean(np.sign(malignancies[rows[truth[rows]], None] - malignancies[rows[~truth[rows]]]) + 1) / 2
    )
    for auc in (score_table(table).auc, score_table(pd.concat([table] * 5)).auc):
        assert (auc.low, auc.high) == pytest.approx((expected.low, expected.high))


@pytest.mark.parametrize(("found_count", "count"), [(20, 20), (0, 20), (2, 3), (1, 1)])
def test_few_patients_and_perfect_results_get_an_exact_interval(found_count, count):
    table = make_table([True] * count, [0.9] * found_count + [0.0] * (count - found_count))
    sensitivity = score_table(table).operating_points["high"].sensitivity
    assert (sensitivity.low, sensitivity.high) == pytest.approx(tuple(binomtest(found_count, count).proportion_ci()))


@pytest.mark.parametrize("status", ["failed", "not_breast"])
def test_an_unrated_case_is_an_error_at_every_operating_point(status):
    table = make_table([True, True, False, False], [0.9, 0.9, 0.0, 0.0]).assign(found_lesions=[1, 1, 0, 0])
    table.loc[[1, 3], ["status", "malignancy", "risk_category"]] = status, np.nan, None
    scores = score_table(table)
    assert {(point.sensitivity.value, point.specificity.value) for point in scores.operating_points.values()} == {
        (0.5, 0.5)
    }
    assert (scores.auc.value, scores.unrated_count, scores.brier.n) == (0.25, 2, 2)


def test_a_detectors_missed_cancer_is_a_false_negative():
    table = make_table([True, True, False], [0.9, 0.0, 0.2]).assign(risk_category=None, is_breast=None)
    table.loc[1, ["malignancy", "found_lesions"]] = np.nan, 0
    scores = score_table(table)
    assert {name: point.sensitivity.value for name, point in scores.operating_points.items()} == {
        "malignant": 0.5,
        "finding": 0.5,
    }
    assert scores.auc.value == 0.5
