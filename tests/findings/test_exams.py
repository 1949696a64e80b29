"""Exams, from findings with known boxes and scores."""

import copy
import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sonolesion.datasets.exam_manifest import ManifestRow
from sonolesion.findings.exams import ExamImage, build_exams
from tests.findings.builders import build_scored_findings
from tests.helpers import make_texture

BOX, LARGE_BOX, OTHER_BOX = (10, 10, 40, 30), (8, 8, 48, 38), (90, 60, 120, 90)
BENIGN, CANCER = (BOX, 0.9, 0.1), (OTHER_BOX, 0.9, 0.8)
STUDY = {"PatientID": "SECRET-7", "StudyInstanceUID": "1.2.3"}
SERIES = {**STUDY, "SeriesInstanceUID": "1.2.3.1"}
AXIAL, SAGITTAL = [1, 0, 0, 0, 1, 0], [0, 0, 1, 0, 1, 0]


def make_image(*candidates, row=None, frame_count=1, **options):
    return ExamImage.from_findings(0, build_scored_findings([candidates] * frame_count, **options), row)


def make_pose(x=0, z=0, orientation=AXIAL):
    return {"ImagePositionPatient": [x, 0, z], "ImageOrientationPatient": orientation, "FrameOfReferenceUID": "1.9"}


def make_sweep(frames, step_mm=None, **options):
    """Return a series with the candidates of ``frames``, and with positions if ``step_mm`` is given."""
    poses = [{} if step_mm is None else make_pose(z=index * step_mm) for index in range(len(frames))]
    return [
        make_image(*candidates, InstanceNumber=index + 1, **SERIES | pose | options)
        for index, (candidates, pose) in enumerate(zip(frames, poses, strict=True))
    ]


def build(images):
    return build_exams([replace(image, index=index, source=f"{index}.dcm") for index, image in enumerate(images)])


def list_lesion_images(images):
    """Return, for each lesion of the only exam, the indices of its images."""
    (exam,) = build(images)
    return [sorted(view["image"] for view in lesion["views"]) for lesion in exam["lesions"]]


def test_an_exam_is_one_breast_in_one_study_of_one_patient():
    headers = [
        {**STUDY, "Laterality": "L"},
        {**STUDY, "ImageLaterality": "R"},
        {**STUDY, "Laterality": "L", "SeriesInstanceUID": "1.5"},
        STUDY,
        {**STUDY, "Laterality": "L", "StudyInstanceUID": "1.2.4"},
        {**STUDY, "Laterality": "L", "PatientID": "OTHER"},
        {**STUDY, "BodyPartExamined": "THYROID"},
        {"PatientID": "SECRET-7"},
        {"PatientID": "SECRET-7"},
        {},
    ]
    images = [make_image(**header) for header in headers]
    exams = build(images)
    assert [(exam["id"], exam["patient"], exam["study"], exam["side"], exam["images"]) for exam in exams] == [
        (1, 1, 1, "left", [0, 2]),
        (2, 1, 1, "right", [1]),
        (3, 1, 1, None, [3]),
        (4, 1, 2, "left", [4]),
        (5, 2, 3, "left", [5]),
        (6, 1, 1, None, [6]),
        (7, 1, 4, None, [7]),
        (8, 1, 5, None, [8]),
        (9, None, 6, None, [9]),
    ]
    assert [image.findings["exam"] for image in images] == [1, 2, 1, 3, 4, 5, 6, 7, 8, 9]
    assert [exam["is_breast"] for exam in exams] == [True] * 5 + [False] + [True] * 3


def test_an_anonymizers_placeholder_is_no_patient():
    patient_ids = ["ANON", "Anonymous", "anonymized", "-", "ANON1", "ANON2", "0"]
    exams = build([make_image(PatientID=patient_id) for patient_id in patient_ids])
    assert [exam["patient"] for exam in exams] == [None, None, None, None, 1, 2, 3]


def test_the_manifest_overrides_the_header_and_its_labels_stay_out_of_the_result():
    row = ManifestRow("secret-a", "secret-b", "right", "secret-c")
    images = [make_image(BENIGN, row=row, **STUDY, Laterality="L"), make_image(BENIGN, row=replace(row, side=None))]
    (exam,) = exams = build(images)
    assert (exam["side"], [image.findings["side"] for image in images]) == ("right", ["right", "right"])
    assert "secret" not in json.dumps([exams, [image.findings for image in images]]).lower()


def test_a_manifest_with_only_patients_keeps_their_studies_apart():
    headers = [STUDY, {**STUDY, "StudyInstanceUID": "1.2.4"}, {}, {}]
    exams = build([make_image(row=ManifestRow("p"), **header) for header in headers])
    assert [(exam["patient"], exam["images"]) for exam in exams] == [(1, [0]), (1, [1]), (1, [2, 3])]


def test_a_lesion_label_applies_only_within_its_exam():
    rows = [ManifestRow(patient, side=side, lesion="1") for patient, side in ("al", "ar", "bl", "al")]
    exams = build([make_image(BENIGN, row=row) for row in rows])
    assert [[lesion["view_count"] for lesion in exam["lesions"]] for exam in exams] == [[2], [1], [1]]


def test_labeled_views_give_one_lesion_with_their_mean_rating_and_their_largest_size():
    row = ManifestRow("p", lesion="a")
    images = [make_image((BOX, 0.7, 0.6), row=row), make_image((LARGE_BOX, 0.9, 0.2), row=row, frame_count=3)]
    (exam,) = build(images)
    (lesion,) = exam["lesions"]
    assert (lesion["confidence"], lesion["malignancy"], lesion["risk_category"]) == (0.9, 0.4, "suspicious")
    assert (exam["malignancy"], exam["risk_category"]) == (0.4, "suspicious")
    assert (lesion["area_mm2"], lesion["view_count"], lesion["frame_count"]) == (12, 2, 4)
    assert (lesion["key_view"], lesion["joined_by"]) == (
        {"image": 1, "source": "1.dcm", "lesion": 1, "frame": 0},
        "manifest",
    )


@pytest.mark.parametrize(("confidence", "expected"), [(0.9, [[0], [1], [1]]), (0.3, [[0, 1], [1]])])
def test_a_label_joins_no_finding_of_an_image_that_has_two_confident_ones(confidence, expected):
    row = ManifestRow("p", lesion="a")
    images = [make_image(BENIGN, row=row), make_image(BENIGN, (OTHER_BOX, confidence, 0.9), row=row)]
    assert list_lesion_images(images) == expected


def test_views_without_a_label_stay_apart_and_the_riskiest_rates_the_exam():
    images = [make_image(BENIGN, **SERIES), make_image((BOX, 0.9, 0.8), **SERIES)]
    assert list_lesion_images(images) == [[0], [1]]
    assert build(images)[0]["malignancy"] == 0.8


def test_a_series_of_unrelated_stills_is_no_sweep_even_with_constant_positions():
    for pose in ({}, make_pose()):
        images = [make_image(BENIGN, pixels=make_texture(seed, (120, 160)), **SERIES, **pose) for seed in range(25)]
        assert list_lesion_images(images) == [[index] for index in range(25)]


def test_five_similar_stills_are_no_sweep_whose_median_would_hide_a_cancer():
    (exam,) = build(make_sweep([[BENIGN]] * 4 + [[(BOX, 0.9, 0.8)]]))
    assert (exam["sweeps"], len(exam["lesions"]), exam["malignancy"]) == ([], 5, 0.8)


def test_a_still_in_the_series_of_a_sweep_is_no_flicker():
    still = make_image(CANCER, pixels=make_texture(1, (120, 160)), InstanceNumber=31, **SERIES)
    (exam,) = build([*make_sweep([[BENIGN]] * 30), still])
    assert exam["sweeps"] == [list(range(30))]
    assert ([lesion["frame_count"] for lesion in exam["lesions"]], exam["malignancy"]) == ([30, 1], 0.8)


def test_one_larger_step_does_not_split_a_coarse_sweep():
    angles = np.cumsum(np.arccos([0.85] * 8 + [0.7] + [0.85] * 8))  # the cosine of each step is its correlation
    first, second = np.resize([1, -1], 256), np.resize([1, 1, -1, -1], 256)
    images = make_sweep([[BENIGN]] * len(angles))
    for image, angle in zip(images, angles, strict=True):
        image.thumbnail = (128 + 80 * (np.cos(angle) * first + np.sin(angle) * second)).astype(np.uint8).tobytes().hex()
    assert list_lesion_images(images) == [list(range(len(angles)))]


@pytest.mark.parametrize("step_mm", [None, 0.5])
def test_a_sweep_has_one_result_for_each_lesion_and_none_for_a_flicker(step_mm):
    frames = [[] for _ in range(62)]
    for index in [*range(5, 12), *range(14, 25)]:  # the model misses two frames
        frames[index].append((LARGE_BOX, 0.9, 0.73) if index == 15 else (BOX, 0.9, 0.29))
    for index in range(31, 50):  # another lesion, at the same position in the image
        frames[index].append((BOX, 0.9, 0.02))
    frames[20].append(CANCER)
    frames[40] = [((0, 0, 70, 40), 0.3, 0.5)]  # too improbable to be measured
    images = make_sweep(frames, step_mm)
    (exam,) = build(images)
    assert exam["sweeps"] == [list(range(62))]
    summaries = [(item["frame_count"], item["malignancy"], item["key_view"]["image"]) for item in exam["lesions"]]
    assert summaries == [(18, 0.29, 15), (19, 0.02, 31)]
    assert (exam["malignancy"], exam["lesions"][0]["view_count"]) == (0.29, 1)
    assert [lesion["exam_lesion"] for lesion in images[20].findings["lesions"]] == [1, None]


def test_two_lesions_in_the_same_frames_stay_two_whatever_the_manifest_says():
    images = make_sweep([[BENIGN]] * 3 + [[BENIGN, CANCER]] * 3 + [[CANCER]] * 3, row=ManifestRow(lesion="a"))
    assert list_lesion_images(images) == [list(range(6)), list(range(3, 9))]


def test_a_track_ends_where_the_manifest_names_another_lesion():
    images = make_sweep([[BENIGN]] * 6)
    for image, label in zip(images, ["a", "a", None, "b", None, "b"], strict=True):
        image.manifest_row = ManifestRow(lesion=label)
    assert list_lesion_images(images) == [[0, 1, 2], [3, 4, 5]]


def test_a_manifest_declares_a_sweep_of_files_without_a_header_in_numerical_order():
    names = [f"frame{number}.png" for number in (1, 10, 11, 2, 9)]
    images = [replace(make_image(BENIGN, row=ManifestRow(sweep="s")), source=name) for name in names]
    (exam,) = build_exams([replace(image, index=index) for index, image in enumerate(images)])
    assert (exam["sweeps"], len(exam["lesions"])) == ([[0, 3, 4, 1, 2]], 1)


def test_positions_order_a_sweep_and_split_it_at_a_jump():
    images = [make_image(BENIGN, **SERIES, **make_pose(z=z)) for z in (30, 1, 31, 0, 2, 32)]
    assert build(images)[0]["sweeps"] == [[3, 1, 4], [0, 2, 5]]
    assert list_lesion_images(images) == [[0, 2, 5], [1, 3, 4]]


@pytest.mark.parametrize(("is_stationary", "expected"), [(True, [[0, 1, 2]]), (False, [[0], [1], [2]])])
def test_positions_compensate_for_a_probe_that_slides_sideways(is_stationary, expected):
    shifts = [40 * index if is_stationary else 0 for index in range(3)]
    images = [
        make_image(((100 - shift, 10, 130 - shift, 30), 0.9, 0.1), **SERIES, **make_pose(x=4 * index, z=index))
        for index, shift in enumerate(shifts)
    ]
    assert list_lesion_images(images) == expected


@pytest.mark.parametrize(("step_mm", "lesion_count"), [(2, 1), (0.2, 0), (None, 0)])
def test_few_frames_are_no_flicker_if_they_span_millimeters(step_mm, lesion_count):
    (exam,) = build(make_sweep([[CANCER] * (index in (20, 21)) for index in range(50)], step_mm))
    assert (len(exam["lesions"]), exam["malignancy"]) == (lesion_count, 0.8 * lesion_count)


@pytest.mark.parametrize(
    ("second_pose", "expected"),
    [
        (make_pose(2.45, -2.45, SAGITTAL), [[0, 1]]),
        (make_pose(2.45, -1.45, SAGITTAL), [[0], [1]]),
        (make_pose(2.45, -2.45, SAGITTAL) | {"FrameOfReferenceUID": "1.8"}, [[0], [1]]),
        (make_pose(), [[0], [1]]),
    ],
    ids=["same point", "1 mm apart", "another frame of reference", "constant pose"],
)
def test_two_planes_are_joined_if_their_positions_prove_one_lesion(second_pose, expected):
    images = [make_image(BENIGN, **STUDY, **pose) for pose in (make_pose(), second_pose)]
    assert list_lesion_images(images) == expected
    assert build(images)[0]["lesions"][0]["joined_by"] == ("header" if len(expected) == 1 else None)


@pytest.mark.parametrize("step_mm", [None, 0.5])
def test_copies_of_an_instance_add_no_lesion(step_mm):
    images = make_sweep([[BENIGN]] * 6, step_mm, SOPInstanceUID="1.2.3.4")
    assert list_lesion_images(images + copy.deepcopy(images)) == [list(range(12))]
    assert build(images + copy.deepcopy(images))[0]["lesions"][0]["frame_count"] == 6


@pytest.mark.parametrize("frame_count", [1, 30])
def test_a_threshold_that_hides_a_cancer_does_not_lower_the_exams_rating(frame_count):
    (exam,) = build(make_sweep([[BENIGN, (OTHER_BOX, 0.6, 0.8)]] * frame_count, threshold=0.85))
    assert ([lesion["malignancy"] for lesion in exam["lesions"]], exam["malignancy"]) == ([0.1], 0.8)


@pytest.mark.parametrize(("breast_count", "expected"), [(3, (True, 0.8, 0.8)), (2, (False, None, None))])
def test_a_sweep_is_rated_if_most_of_its_frames_show_the_breast(breast_count, expected):
    images = [make_image(CANCER, is_breast=index < breast_count, **SERIES) for index in range(6)]
    (exam,) = build(images)
    (lesion,) = exam["lesions"]
    assert (exam["is_breast"], exam["malignancy"], lesion["malignancy"]) == expected


@given(
    st.lists(st.sets(st.sampled_from([BENIGN, CANCER])), min_size=1, max_size=24), st.sampled_from([None, 1]), st.data()
)
def test_the_order_of_the_files_changes_no_lesion_and_every_view_links_back(frames, step_mm, data):
    images = make_sweep([sorted(frame) for frame in frames], step_mm)
    order = data.draw(st.permutations(range(len(images))))
    shuffled_images = [images[index] for index in order]
    expected = sorted(list_lesion_images(images))
    assert sorted(sorted(order[index] for index in group) for group in list_lesion_images(shuffled_images)) == expected
    (exam,) = build(shuffled_images)
    views = {(view["image"], view["lesion"]): item["id"] for item in exam["lesions"] for view in item["views"]}
    links = {
        (index, lesion["id"]): lesion["exam_lesion"]
        for index, image in enumerate(shuffled_images)
        for lesion in image.findings["lesions"]
        if lesion["exam_lesion"]
    }
    assert views == links
