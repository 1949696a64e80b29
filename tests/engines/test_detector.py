import pytest
import torch
from ignite.engine import Engine

from sonolesion.engines import BoxTargetsd, FindBoxesd, ScoreThresholdHandler, ValidationMap
from sonolesion.scans.regions import Box, Region
from sonolesion.scans.views import View
from tests.helpers import make_box_mask

VIEW = View(0, Region(Box(100, 50, 300, 150)), (200, 400))


def test_boxes_are_converted_to_source_pixels_with_one_box_per_lesion():
    rows = [[0.1, 0.2, 0.5, 0.6, 1, 0.75], [0.1, 0.2, 0.5, 0.6, 0, 0.25], [0.6, 0.6, 0.9, 0.9, 0, 0.125], [0] * 6]
    result = FindBoxesd(threshold=0.2)({"pred": torch.tensor(rows), "view": VIEW})
    (lesion,) = result["lesions"]
    assert (lesion.box, lesion.confidence, lesion.malignancy) == ((120, 70, 200, 110), 0.75, 0.75)
    assert (lesion.longest_diameter_mm, lesion.area_mm2) == (None, None)
    assert [(box.confidence, box.diagnosis) for box in result["rejected"]] == [(0.25, "benign"), (0.125, "benign")]


def test_a_box_keeps_its_class_when_it_overlaps_a_suppressed_box_with_a_higher_score():
    rows = [[0, 0, 0.4, 0.4, 1, 0.9], [0.1, 0, 0.5, 0.4, 0, 0.8], [0.2, 0, 0.6, 0.4, 1, 0.7]]
    lesions = FindBoxesd()({"pred": torch.tensor(rows), "view": VIEW})["lesions"]
    assert [lesion.diagnosis for lesion in lesions] == ["malignant", "malignant"]


def test_targets_hold_normalized_coordinates_and_the_class():
    label = torch.from_numpy(make_box_mask((10, 20), (2, 3, 12, 8))[None])
    targets = BoxTargetsd()({"label": label, "diagnosis": "malignant"})["label"]
    assert targets[0].tolist() == pytest.approx([0.1, 0.3, 0.6, 0.8, 1])
    assert (targets[1:, 4] == -1).all()


def test_validation_sets_the_threshold_between_true_and_false_positives():
    rows = torch.tensor([[0.1, 0.2, 0.5, 0.6, 0, 0.4], [0.6, 0.6, 0.9, 0.9, 0, 0.2]])
    truth = torch.from_numpy(make_box_mask((200, 400), (120, 70, 200, 110))[None])
    threshold = torch.tensor(0.5)
    metric = ValidationMap()
    metric.update([FindBoxesd()({"pred": rows, "view": VIEW, "truth": truth, "diagnosis": "benign", "index": 0})])
    assert metric.compute() == 1
    assert threshold.item() == 0.5
    validator = Engine(lambda engine, batch: None)
    ScoreThresholdHandler(threshold=threshold, metric=metric).attach(validator)
    validator.run([0])
    assert threshold.item() == pytest.approx(0.3)
