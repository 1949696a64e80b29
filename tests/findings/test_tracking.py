from hypothesis import given
from hypothesis import strategies as st

from sonolesion.findings.lesions import Lesion
from sonolesion.findings.tracking import MAX_GAP, Tracker
from sonolesion.scans.regions import Box


@given(st.lists(st.tuples(st.integers(-4, 4), st.integers(-4, 4), st.booleans()), min_size=1, max_size=12))
def test_moving_lesions_keep_their_ids_in_any_order(steps):
    tracker, boxes = Tracker(), [Box(0, 0, 20, 20), Box(25, 0, 45, 20)]
    tracker.assign_ids(0, [Lesion(0, box, 1) for box in boxes])
    for index, (x, y, is_reversed) in enumerate(steps, 1):
        boxes = [box.translate(x, y) for box in boxes]
        lesions = tracker.assign_ids(index, [Lesion(index, box, 1) for box in boxes[:: -1 if is_reversed else 1]])
        assert [lesion.id for lesion in lesions] == ([2, 1] if is_reversed else [1, 2])


def test_a_track_ends_after_more_than_max_gap_frames_without_a_detection():
    tracker, indices = Tracker(), [0, MAX_GAP + 1, 2 * MAX_GAP + 3]
    assert [tracker.assign_ids(index, [Lesion(index, Box(0, 0, 9, 9), 1)])[0].id for index in indices] == [1, 1, 2]
