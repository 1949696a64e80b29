import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from sonolesion.evaluation.comparison import MethodResult, compute_paired_difference
from sonolesion.evaluation.precision_recall import plot_precision_recall
from sonolesion.evaluation.report import write_report

COSTS = {"parameters": 1234, "ms_an_image": 5, "image_size": 32, "epochs": 2, "minutes": 1, "processor_minutes": 1}


def make_result(method, dice, detections=({},)):
    """Return a result with one benign lesion per image. ``dice`` is None for a detector."""
    image_count = len(detections if dice is None else dice)
    counts = dict.fromkeys(["true_lesions", "found_lesions", "matched_by_iou", "matched_by_centre"], 1)
    keys = {"dataset": "d", "fold": 0, "name": range(image_count), "group": range(image_count), "diagnosis": "benign"}
    scores = pd.DataFrame(keys | counts | {"detections": np.resize(list(map(json.dumps, detections)), image_count)})
    return MethodResult(method, scores if dice is None else scores.assign(dice=dice), COSTS)


def test_a_paired_difference_resolves_a_constant_gain_and_requires_the_same_images():
    dice = np.random.default_rng(0).uniform(0.2, 0.9, 40)
    metric, gain = compute_paired_difference(make_result("a", dice + 0.01), make_result("b", dice), "d")
    assert (metric, gain.low, gain.high) == ("dice", pytest.approx(0.01), pytest.approx(0.01))
    assert compute_paired_difference(make_result("a", dice), make_result("b", dice[1:]), "d") is None


def test_the_plot_has_each_methods_curve_and_class_curves_only_for_a_detector():
    segmenter = make_result("segmenter", [1, 1], [{"any": [[0.9, 1]]}, {"any": [[0.8, 0], [0.7, 1]]}])
    detector = make_result("detector", None, [{"any": [[0.9, 1]], "benign": [[0.9, 1]]}, {}])
    figure = plot_precision_recall([segmenter, detector], ["d"])
    curves = {axes.get_title(): [line.get_xydata().tolist() for line in axes.lines] for axes in figure.axes}
    assert curves == {
        "d: all lesions, IoU 0.5": [[[0, 1], [0.5, 1], [0.5, 0.5], [1, 2 / 3]], [[0, 1], [0.5, 1]]],
        "d: benign lesions, IoU 0.5": [[[0, 1], [0.5, 1]]],
        "d: malignant lesions, IoU 0.5": [],
    }
    assert [text.get_text() for text in figure.legends[0].texts] == ["segmenter", "detector"]


def test_the_report_has_scores_differences_costs_and_curves(tmp_path):
    first = make_result("a|`$x$", [0.8, 0.8], [{"any": [[0.9, 1]]}])
    second = make_result("b", [0.5, 0.5], [{"any": [[0.9, 0], [0.8, 1]]}])
    report = write_report(tmp_path, [first, second], trained_on=["d"], folds=[0]).read_text()
    assert "## `d`, held-out fold 0" in report
    assert "| `b` | 2 | 0 | 0.500 (0.500 to 0.500) |" in report
    assert "| `a  $x$` | `b` | Dice | +0.300 (+0.300 to +0.300) |" in report
    assert "| `b` | 1,234 | 5 | 32 | 2 | 1 | 1 |" in report
    assert pd.read_csv(tmp_path / "scores.csv").query("metric == 'ap50'")["value"].tolist() == [1, 0.5]
    pixels = np.asarray(Image.open(tmp_path / "precision_recall.png").convert("RGB"))
    first_row, second_row = (
        (pixels == rgb).all(axis=2).sum(axis=1).argmax() for rgb in ((31, 119, 180), (255, 127, 14))
    )
    assert first_row < 0.2 * len(pixels) < second_row  # precision 1 is plotted above precision 0.5
