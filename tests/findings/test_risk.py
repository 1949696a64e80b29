import pytest
from hypothesis import given
from hypothesis import strategies as st

from sonolesion.findings.lesions import Lesion
from sonolesion.findings.risk import RiskScale, find_median_occurrence, vote_is_breast
from sonolesion.scans.regions import Box
from tests.findings.builders import SCALE


def make_track(scores):
    return [Lesion(index, Box(0, 0, 9, 9), *pair) for index, pair in enumerate(scores)]


@pytest.mark.parametrize(
    ("confidence", "malignancy", "risk", "category", "is_significant"),
    [
        (0.9, 0.01, 0.01, "low", True),
        (0.5, 0.3, 0.3, "suspicious", True),
        (0.25, 0.8, 0.2, "intermediate", True),
        (0.1, 0.8, 0.032, "low", False),
    ],
)
def test_a_risk_is_discounted_below_the_confidence_threshold(confidence, malignancy, risk, category, is_significant):
    assert SCALE.compute_risk(confidence, malignancy) == pytest.approx(risk)
    assert SCALE.categorize(risk) == category
    assert SCALE.is_significant(confidence, malignancy) is is_significant


def test_a_model_without_operating_points_has_no_categories():
    assert RiskScale().compute_risk(0.1, 0.8) == 0.8
    assert RiskScale().categorize(0.8) is RiskScale(0.5, (0, 0, 0)).categorize(0.8) is None


@given(st.lists(st.floats(0, 1), min_size=1, max_size=30), st.floats(0.5, 1))
def test_equally_confident_frames_give_the_upper_median(malignancies, confidence):
    track = make_track((confidence, malignancy) for malignancy in malignancies)
    assert find_median_occurrence(track, SCALE).malignancy == sorted(malignancies)[len(malignancies) // 2]


def test_uncertain_frames_at_the_edge_of_a_cancer_do_not_outvote_its_center():
    track = make_track([(0.2, 0.3)] * 6 + [(0.95, 0.8)] * 4)
    assert find_median_occurrence(track, SCALE).malignancy == 0.8


def test_frames_without_a_malignancy_do_not_rate_a_track():
    assert find_median_occurrence(make_track([(0.9, None), (0.9, None), (0.6, 0.4)]), SCALE).frame == 2
    assert find_median_occurrence(make_track([(0.7, None), (0.9, None), (0.8, None)]), SCALE).frame == 2


@pytest.mark.parametrize(
    ("votes", "expected"),
    [([True, False, False], False), ([False, True, True], True), ([False, True, None], True), ([None, None], None)],
)
def test_is_breast_is_the_majority_vote_and_a_tie_is_rated(votes, expected):
    assert vote_is_breast(votes) is expected
