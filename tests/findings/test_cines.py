"""One result for each lesion of a cine."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from sonolesion import Lesion
from sonolesion.findings.lesion_table import LESION_COLUMNS
from sonolesion.findings.packed_lesion import PackedLesion
from sonolesion.scans.regions import Box
from tests.findings.builders import build_scored_findings
from tests.helpers import make_box_mask

BOX, LARGE_BOX, OTHER_BOX = (10, 10, 40, 30), (8, 8, 44, 34), (90, 60, 120, 90)


def test_a_lesion_is_measured_in_its_largest_frame_and_rated_from_all_its_frames():
    malignancies = [0.2, 0.25, 0.29, 0.73, 0.8, 0.75, 0.27, 0.1, 0.31]
    findings = build_scored_findings([[(LARGE_BOX if value == 0.73 else BOX, 0.9, value)] for value in malignancies])
    (lesion,) = findings.largest_occurrences.values()
    assert (lesion.frame, lesion.box, lesion.malignancy, lesion.risk_category) == (3, LARGE_BOX, 0.29, "intermediate")
    assert (findings.malignancy, findings.risk_category) == (0.29, "intermediate")
    occurrences = findings.to_json()["lesions"]
    assert [occurrence["malignancy"] for occurrence in occurrences] == malignancies
    assert {occurrence["track_malignancy"] for occurrence in occurrences} == {0.29}


def test_a_large_improbable_contour_neither_measures_a_lesion_nor_connects_two():
    findings = build_scored_findings([[((0, 0, 70, 40), 0.3, 0.5)], [(BOX, 0.9, 0.1)], [(LARGE_BOX, 0.9, 0.1)]])
    (lesion,) = findings.largest_occurrences.values()
    assert (lesion.box, findings.key_frame) == (LARGE_BOX, 2)
    findings = build_scored_findings([[(BOX, 0.9, 0.1)], [((0, 0, 160, 120), 0.3, 0.5)], [(OTHER_BOX, 0.9, 0.1)]])
    assert [lesion.id for lesion in findings.lesions] == [1, 2, 3]


def test_a_cancer_in_a_short_part_of_a_long_cine_rates_it():
    frames = [[(BOX, 0.9, 0.02), *[(OTHER_BOX, 0.9, 0.8)] * (40 <= index < 45)] for index in range(100)]
    findings = build_scored_findings(frames)
    assert (findings.malignancy, findings.risk_category, len(findings.tracks)) == (0.8, "high", 2)


@pytest.mark.parametrize(
    ("frame_count", "flicker_length", "is_dropped"),
    [(1, 1, False), (19, 1, False), (20, 1, True), (30, 2, True), (30, 3, False), (200, 4, True), (200, 5, False)],
)
def test_a_flicker_is_dropped_from_the_lesions_the_masks_and_the_rating(frame_count, flicker_length, is_dropped):
    frames = [[*[(OTHER_BOX, 0.95, 0.9)] * (index < flicker_length), (BOX, 0.9, 0.1)] for index in range(frame_count)]
    findings = build_scored_findings(frames)
    boxes = {lesion_id: track[0].box for lesion_id, track in findings.tracks.items()}
    assert boxes == ({1: BOX} if is_dropped else {1: OTHER_BOX, 2: BOX})
    assert findings.to_json()["dropped_lesion_count"] == is_dropped
    assert findings.malignancy == (0.1 if is_dropped else 0.9)
    mask = next(findings.masks())
    assert np.array_equal(mask, np.any([make_box_mask(mask.shape, box) for box in boxes.values()], axis=0))


def test_a_prompted_lesion_in_one_frame_is_kept():
    findings = build_scored_findings([[(BOX, 1.0, 0.6)] * (index == 7) for index in range(60)])
    findings.prompted_frame = 7
    assert ([lesion.frame for lesion in findings.lesions], findings.malignancy) == ([7], 0.6)


@given(
    st.lists(st.lists(st.tuples(st.floats(0.01, 1), st.floats(0, 1)), max_size=2), min_size=1, max_size=25),
    st.floats(0, 1),
)
def test_no_threshold_changes_the_rating_of_a_cine(scores, threshold):
    frames = [[(box, *pair) for box, pair in zip((BOX, OTHER_BOX), pairs, strict=False)] for pairs in scores]
    assert build_scored_findings(frames, threshold=threshold).assessment == build_scored_findings(frames).assessment


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=20)))
def test_a_packed_mask_is_unchanged(mask):
    lesion = PackedLesion.from_lesion(Lesion(0, Box(0, 0, *mask.shape[::-1]), 1, mask=np.asfortranarray(mask)))
    assert np.array_equal(lesion.mask, mask)
    assert (lesion.mask.dtype, lesion.pixel_count) == (bool, mask.sum())


def test_the_masks_of_a_cine_take_a_fraction_of_their_size():
    build_scored_findings([[(BOX, 0.9, 0.1)]])  # loads the descriptors' classifier
    tracemalloc.start()
    findings = build_scored_findings([[((0, 0, 160, 120), 0.9, 0.1)]] * 100)
    lesion_count, size_bytes = len(findings.lesions), tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert size_bytes < lesion_count * 160 * 120 / 5


def test_findings_convert_to_a_pandas_table():
    findings = build_scored_findings([[(BOX, 0.9, 0.1)], [(LARGE_BOX, 0.9, 0.6)], [(BOX, 0.9, 0.2)]])
    columns = ["id", "frame", "frames_seen", "x1", "malignancy", "area_mm2"]
    assert findings.to_dataframe()[columns].to_numpy().tolist() == [[1, 1, 3, 44, 0.2, 9.36]]
    assert findings.to_dataframe(per_frame=True)["malignancy"].tolist() == [0.1, 0.6, 0.2]
    empty_table = build_scored_findings([[]]).to_dataframe()
    assert (len(empty_table), tuple(empty_table)) == (0, LESION_COLUMNS)


@pytest.mark.parametrize(("gap", "expected"), [(0, [12]), (3, [6, 6])])
def test_a_neighbor_that_appears_after_a_gap_is_another_lesion(gap, expected):
    cyst, cancer = ((10, 10, 40, 30), 0.99, 0.02), ((29, 10, 59, 30), 0.9, 0.8)
    findings = build_scored_findings([[cyst]] * 6 + [[]] * gap + [[cancer]] * 6)
    assert list(map(len, findings.tracks.values())) == expected
    assert findings.malignancy == (0.8 if gap else 0.02)
