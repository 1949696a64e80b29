import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sonolesion.evaluation.scores import read_scores, score_image
from sonolesion.evaluation.summary import iterate_subsets, summarize_scores
from sonolesion.findings.lesions import FrameFindings, Lesion
from sonolesion.findings.risk import Assessment, RiskCategory
from sonolesion.scans.regions import Box
from sonolesion.writers.spreadsheet import write_csv
from tests.evaluation.helpers import make_frame_findings, make_score_table
from tests.helpers import REPOSITORY, make_box_mask

LESION = make_box_mask()
EMPTY = np.zeros_like(LESION)
LOW = Assessment(True, 0.01, RiskCategory.LOW)
INTERMEDIATE = Assessment(True, 0.1, RiskCategory.INTERMEDIATE)
HIGH = Assessment(True, 0.9, RiskCategory.HIGH)
OTHER_ORGAN = Assessment(is_breast=False)
RISK_METRICS = ["cancers_above_low", "benign_rated_low", "normals_rated_low", "breast_called_other_organ"]


def summarize_values(scores, metrics=None):
    return {name: (estimate.value, estimate.n) for name, estimate in summarize_scores(scores, metrics).items()}


def test_segmentation_summary_matches_a_worked_example():
    two_lesions = LESION | make_box_mask(box=(70, 60, 100, 90))
    images = [(LESION, LESION), (LESION, two_lesions), (EMPTY, LESION), (LESION, EMPTY), (EMPTY, EMPTY), (EMPTY, EMPTY)]
    values = summarize_values(make_score_table(*((make_frame_findings(mask), true, None) for mask, true in images)))
    expected = {
        "dice": ((1 + 2 / 3 + 0) / 3, 3),
        "normals_flagged": (1 / 3, 3),
        "median_dice": (2 / 3, 3),
        "dice_above_half": (5 / 6, 2),
        "lesion_precision_by_iou": (1, 3),
        "lesion_recall_by_iou": (0.5, 3),
        "lesion_f1_by_iou": (2 / 3, 3),
    }
    for name, value in expected.items():
        assert values[name] == pytest.approx(value), name


def test_risk_rates_count_unrated_images_as_failures_after_a_csv_round_trip(tmp_path):
    images = {
        "malignant": [(LESION, HIGH), (EMPTY, INTERMEDIATE), (LESION, LOW), (EMPTY, OTHER_ORGAN), (EMPTY, None)],
        "benign": [(LESION, LOW), (LESION, INTERMEDIATE), (EMPTY, OTHER_ORGAN)],
        "normal": [(EMPTY, LOW), (EMPTY, LOW), (EMPTY, LOW), (LESION, HIGH)],
    }
    scores = make_score_table(
        *(
            (make_frame_findings(mask, assessment), EMPTY if diagnosis == "normal" else LESION, diagnosis)
            for diagnosis, predictions in images.items()
            for mask, assessment in predictions
        )
    )
    write_csv(tmp_path / "per_image.csv", scores)
    stored_scores = read_scores(tmp_path / "per_image.csv")
    assert stored_scores["risk_category"][:5].fillna("").tolist() == ["high", "intermediate", "low", "", ""]
    assert stored_scores["is_breast"][:5].fillna(-1).tolist() == [1, 1, 1, 0, -1]
    expected = {
        "cancers_above_low": (2 / 5, 5),
        "benign_rated_low": (1 / 3, 3),
        "normals_rated_low": (3 / 4, 4),
        "cancers_without_finding": (3 / 5, 5),
        "breast_called_other_organ": (2 / 11, 11),
        "malignancy_auc": ((3 + 2.5 + 1.5 + 0.5 + 0.5) / 15, 8),
    }
    assert summarize_values(scores, expected) == summarize_values(stored_scores, expected) == expected
    for estimate in summarize_scores(stored_scores, expected).values():
        assert estimate.low < estimate.value < estimate.high


def test_a_subset_whose_cancers_are_all_called_another_organ_has_zero_sensitivity():
    scores = make_score_table(
        (make_frame_findings(EMPTY, OTHER_ORGAN), LESION, "malignant"),
        (make_frame_findings(LESION, LOW), LESION, "benign"),
    )
    assert summarize_values(dict(iterate_subsets(scores))["malignant"])["cancers_above_low"] == (0, 1)


def test_a_bundle_without_an_assessment_has_no_risk_rates():
    scores = make_score_table((make_frame_findings(LESION, malignancy=0.7), LESION, "malignant"))
    assert scores["malignancy"].tolist() == [0.7]
    assert summarize_values(scores, [*RISK_METRICS, "cancers_without_finding"]) == {"cancers_without_finding": (0, 1)}


@given(st.floats(0, 1))
def test_image_malignancy_does_not_depend_on_the_threshold(threshold):
    candidates = [Lesion(0, Box(0, 0, 9, 9), 0.8, malignancy=0.05), Lesion(0, Box(30, 20, 60, 50), 0.2, malignancy=0.6)]
    lesions = [lesion for lesion in candidates if lesion.confidence >= threshold]
    rejected = [lesion for lesion in candidates if lesion.confidence < threshold]
    row = score_image(FrameFindings(0, EMPTY, [], lesions, rejected, assessment=INTERMEDIATE), LESION, "malignant")
    assert (row["malignancy"], row["risk_category"]) == (0.1, "intermediate")


def test_another_organ_has_no_malignancy_even_if_a_lesion_has_one():
    assert score_image(make_frame_findings(LESION, OTHER_ORGAN, malignancy=0.9), LESION, None)["malignancy"] is None


def test_a_small_prediction_inside_the_lesion_matches_only_by_its_center():
    mask = make_box_mask(box=(40, 30, 50, 40)) | make_box_mask(box=(90, 70, 99, 80))
    values = summarize_values(make_score_table((make_frame_findings(mask), LESION, None)))
    by_center = [values[f"lesion_{name}_by_centre"][0] for name in ("precision", "recall", "f1")]
    assert by_center == pytest.approx([0.5, 1, 2 / 3])
    assert values["lesion_f1_by_iou"][0] == 0


def test_average_precision_is_computed_per_fold():
    """Each model ranks its TP above its FP, but the first model's FP has a higher confidence than the second's TP."""
    scores = make_score_table(*[(make_frame_findings(LESION), LESION, None)] * 2)
    scores["detections"] = [json.dumps({"any": [[confidence, 1], [confidence - 0.1, 0]]}) for confidence in (0.9, 0.5)]
    assert summarize_scores(scores, ["ap50"])["ap50"].value == pytest.approx((51 + 50 * 2 / 3) / 101)
    assert summarize_scores(scores.assign(fold=[0, 1]), ["ap50"])["ap50"].value == 1


def test_a_box_of_the_wrong_class_lowers_map():
    box = Box(30, 20, 60, 50)
    accepted = FrameFindings(0, EMPTY, [], [Lesion(0, box, 0.9, malignancy=0.1)])
    rejected = FrameFindings(0, EMPTY, [], [], rejected=[Lesion(0, box, 0.1, malignancy=0.1)])
    scores = make_score_table((accepted, LESION, "malignant"), (rejected, LESION, "benign"))
    assert json.loads(scores["detections"][0]) == {"any": [[0.9, 1]], "benign": [[0.9, 0]]}
    expected = {"ap50": 1, "ap50_benign": 0.5, "ap50_malignant": 0, "map50": 0.25, "lesion_recall_by_iou": 0.5}
    assert {name: estimate.value for name, estimate in summarize_scores(scores, expected).items()} == expected


def test_format_v1_scores_give_the_summary_that_was_stored_with_them():
    directory = REPOSITORY / "tests/fixtures/format_v1/evaluation"
    (expected,) = json.loads((directory / "summary.json").read_text())["datasets"].values()
    subsets = dict(iterate_subsets(read_scores(directory / "per_image.csv")))
    assert subsets.keys() == expected.keys()
    estimates = summarize_scores(subsets["all"])
    assert estimates.keys() - expected["all"].keys() == {"cancers_without_finding"}
    for name, stored_estimate in expected["all"].items():
        assert vars(estimates[name]) == pytest.approx(stored_estimate, abs=1e-4), name
