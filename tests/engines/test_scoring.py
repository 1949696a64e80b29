import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sonolesion.engines import ScoreLesionsd
from sonolesion.engines.prompt_maps import AddPromptChannelsd
from sonolesion.findings.prompts import Prompts
from sonolesion.findings.risk import Assessment
from sonolesion.networks import LesionViT
from sonolesion.scans.regions import Box, Region
from sonolesion.scans.views import View

VIEW = View(0, Region(Box(10, 0, 110, 100)), (100, 120))
FIRST_BOX, SECOND_BOX = Box(20, 10, 50, 40), Box(60, 60, 90, 90)


@pytest.fixture(scope="module")
def network():
    """Its confidence is the sigmoid of the peak logit, and its malignancy the sigmoid of the logit plus 0.5."""
    network = LesionViT(depth=1)
    network.malignancy_fit[1] = 0.5
    network.risk_thresholds.copy_(torch.tensor([0.1, 0.3, 0.7]))
    network.organ_threshold.fill_(0.8)
    return network


def make_item(first=(-9, 0), second=(-9, 0), organ_logit=-9, **extra):
    """``first`` and ``second`` are the lesion and malignancy logits in the two boxes."""
    logits = torch.full((4, 100, 100), -9.0)
    for box, values in ((FIRST_BOX, first), (SECOND_BOX, second)):
        logits[:2, *box.translate(-10, 0).slices] = torch.tensor(values)[:, None, None]
    logits[3] = organ_logit
    return {"pred": logits, "view": VIEW, **extra}


def test_each_candidate_is_scored_from_its_own_pixels(network):
    result = ScoreLesionsd(network=network)(make_item((4, -3), (1, 1)))
    scores = [value for lesion in result["lesions"] for value in (lesion.confidence, lesion.malignancy)]
    assert scores == pytest.approx(torch.tensor([4, -2.5, 1, 1.5]).sigmoid().tolist(), abs=1e-5)
    assert [(lesion.box, lesion.risk_category) for lesion in result["lesions"]] == [
        (FIRST_BOX, "low"),
        (SECOND_BOX, "high"),
    ]


def test_a_threshold_changes_the_lesions_but_not_the_assessment(network):
    default, strict = (
        ScoreLesionsd(network=network, threshold=value)(make_item((4, -3), (1, 1))) for value in (None, 0.9)
    )
    assert (strict["lesions"], strict["rejected"]) == (default["lesions"][:1], default["lesions"][1:])
    assert strict["pred"].sum() == FIRST_BOX.area
    assert strict["assessment"] == default["assessment"] == Assessment(True, pytest.approx(0.8176, abs=1e-4), "high")


def test_a_low_confidence_candidate_is_reported_only_if_it_is_suspicious(network):
    suspicious, benign = (ScoreLesionsd(network=network)(make_item((-1, logit))) for logit in (3, -3))
    assert [lesion.box for lesion in suspicious["lesions"]] == [FIRST_BOX]
    assert suspicious["assessment"].risk_category == "intermediate"
    assert (benign["lesions"], benign["assessment"].risk_category) == ([], "low")


def test_an_image_without_candidates_is_low_and_another_organ_is_not_rated(network):
    assert ScoreLesionsd(network=network)(make_item())["assessment"] == Assessment(True, 0, "low")
    assert ScoreLesionsd(network=network)(make_item((4, 4), organ_logit=3))["assessment"] == Assessment(False)


def test_an_uncalibrated_network_gives_no_malignancy_category_or_organ():
    result = ScoreLesionsd(network=LesionViT(depth=1))(make_item((4, 4), organ_logit=3))
    assert [(lesion.malignancy, lesion.risk_category) for lesion in result["lesions"]] == [(None, None)]
    assert result["assessment"] == Assessment()


@given(st.lists(st.tuples(st.integers(10, 109), st.integers(0, 99)), min_size=1, max_size=3), st.floats(-30, 8))
def test_a_positive_point_is_always_inside_a_lesion(network, points, logit):
    result = ScoreLesionsd(network=network, threshold=1)(make_item((logit, 0), prompts=Prompts(tuple(points))))
    assert all(result["pred"][0, y, x] for x, y in points)
    assert 1 <= len(result["lesions"]) <= len(points)


def test_a_prompt_selects_its_lesion_and_the_assessment_keeps_the_others(network):
    for prompts in (Prompts(((30, 20),)), Prompts(box=Box(18, 8, 52, 42))):
        result = ScoreLesionsd(network=network)(make_item((4, -3), (5, 3), prompts=prompts))
        assert [(lesion.box, lesion.confidence) for lesion in result["lesions"]] == [(FIRST_BOX, 1)]
        assert result["assessment"].risk_category == "high"


def test_a_negative_point_is_outside_every_lesion(network):
    result = ScoreLesionsd(network=network)(make_item((4, 0), prompts=Prompts(negative_points=((22, 12),))))
    assert (bool(result["pred"][0, 12, 22]), bool(result["pred"][0, 30, 40])) == (False, True)


@pytest.mark.parametrize(("skin_at_bottom", "point_row", "box_rows"), [(False, 20, (5, 15)), (True, 79, (85, 95))])
def test_prompt_channels_follow_the_upright_tissue(skin_at_bottom, point_row, box_rows):
    view = View(0, Region(VIEW.region.box, skin_at_bottom=skin_at_bottom), VIEW.shape)
    prompts = Prompts(((30, 20),), ((90, 20),), Box(40, 5, 70, 15))
    channels = AddPromptChannelsd()({"image": torch.zeros(1, 100, 100), "view": view, "prompts": prompts})["image"]
    assert [divmod(int(channel.argmax()), 100) for channel in channels[1:3]] == [(point_row, 20), (point_row, 80)]
    assert channels[3, slice(*box_rows), 30:60].all()
    assert channels[3].sum() <= 12 * 32
