import shutil
import warnings
from dataclasses import fields, replace
from typing import get_args

import highdicom as hd
import numpy as np
import pydicom
import pytest

from sonolesion import __version__, read_scan
from sonolesion.findings.descriptors.lexicon import Descriptors
from sonolesion.findings.risk import Assessment, RiskCategory
from sonolesion.scans.masks import read_masks
from sonolesion.writers.dicom.descriptor_codes import build_descriptor_evaluations
from sonolesion.writers.outputs import write_outputs
from tests.findings.builders import (
    CINE_MASKS,
    EMPTY_MASK,
    FIRST_MASK,
    MODEL,
    SECOND_MASK,
    SHAPE,
    build_findings,
    make_code_sequence,
    write_source,
)
from tests.helpers import make_box_mask, make_texture, raises_user_error, run_process, save_image

MASKS = {
    "still": [FIRST_MASK | SECOND_MASK],
    "empty still": [EMPTY_MASK],
    "cine": CINE_MASKS,
    "empty cine": [EMPTY_MASK] * 2,
}


def write_objects(findings, directory):
    """Return the paths of the SEG and the SR."""
    files = write_outputs(findings, directory, "result", frozenset({"seg", "sr"}), MODEL)
    assert files["notes"] == []
    return directory / files["seg"], directory / files["sr"]


def read_evaluations(group):
    return {item.name.value: item.value.meaning for item in group.get_qualitative_evaluations()}


def list_validator_errors(path):
    assert shutil.which("dciodvfy"), "install dicom3tools and dcmtk"
    lines = run_process(["dciodvfy", path], errors="replace").stderr.splitlines()
    assert {"Segmentation", "ComprehensiveSR"} & set(lines)
    return [line for line in lines if line.startswith("Error")]


@pytest.fixture(scope="module", params=MASKS)
def case(request, tmp_path_factory):
    directory, masks = tmp_path_factory.mktemp("dicom"), MASKS[request.param]
    assessments = [Assessment(True, 0.4, RiskCategory.SUSPICIOUS)] * len(masks)
    path = write_source(directory, len(masks))
    findings = build_findings(path, masks, assessments=assessments, category=RiskCategory.INTERMEDIATE)
    return np.array(masks), findings, *write_objects(findings, directory)


def test_highdicom_reads_the_segmentation_by_source_frame(case):
    masks, findings, seg_path, _ = case
    seg, instance_uid = hd.seg.segread(seg_path), findings.scan.header.SOPInstanceUID
    if len(masks) == 1:
        labels = seg.get_pixels_by_source_instance([instance_uid], combine_segments=True)
    else:
        labels = seg.get_pixels_by_source_frame(
            instance_uid, range(1, len(masks) + 1), combine_segments=True, assert_missing_frames_are_empty=True
        )
    assert np.array_equal(labels > 0, masks)
    for lesion in findings.lesions:
        assert (labels[lesion.frame][lesion.box.slices] == lesion.id).all()


def test_the_structured_report_has_each_lesions_values(case):
    masks, findings, seg_path, sr_path = case
    report, segments = hd.sr.srread(sr_path), pydicom.dcmread(seg_path).SegmentSequence
    assert report.ContentTemplateSequence[0].TemplateIdentifier == "1500"
    groups = report.content.get_planar_roi_measurement_groups()
    assert len(groups) == 2 * masks.any()
    for group, lesion, segment in zip(groups, findings.largest_occurrences.values(), segments, strict=False):
        sizes = [lesion.longest_diameter_mm, lesion.perpendicular_diameter_mm, lesion.area_mm2, lesion.depth_mm]
        assert [item.value for item in group.get_measurements()] == pytest.approx([*sizes, 90, 25], rel=1e-5)
        assert read_evaluations(group)["risk_category"] == "Intermediate"
        assert group.tracking_uid == segment.TrackingUID
        image = group.roi.ContentSequence[0].ReferencedSOPSequence[0]
        assert image.ReferencedSOPClassUID == findings.scan.header.SOPClassUID
        assert image.ReferencedSOPInstanceUID == findings.scan.header.SOPInstanceUID
        assert image.get("ReferencedFrameNumber", 1) == lesion.frame + 1


def test_the_structured_report_rates_the_image_with_or_without_lesions(case):
    group = hd.sr.srread(case[3]).content.get_image_measurement_groups()[-1]
    assert group.tracking_identifier == "Whole image"
    assert [(item.name.meaning, item.value) for item in group.get_measurements()] == [("Probability of cancer", 40)]
    assert read_evaluations(group) == {"risk_category": "Suspicious", "is_breast": "Yes"}


def test_each_descriptor_value_has_a_standard_code():
    expected_codes = {
        ("shape", "300842002"): {"oval": "84360004", "round": "42700002", "irregular": "49608001"},
        ("orientation", "111354"): {"parallel": "111355", "not_parallel": "111356"},
        ("margin", "111037"): {"circumscribed": "129738007", "not_circumscribed": "RID34355"},
        ("posterior_features", "111366"): {
            "none": "111367",
            "enhancement": "111368",
            "shadowing": "111369",
            "combined": "111370",
        },
    }
    actual_codes = {}
    for field in fields(Descriptors):
        for value in get_args(field.type)[0]:
            (item,) = build_descriptor_evaluations(Descriptors(**{field.name: value}))
            actual_codes.setdefault((field.name, item.name.value), {})[value] = item.value.value
    assert actual_codes == expected_codes


def test_the_structured_report_has_each_lesions_descriptors(tmp_path):
    findings = build_findings(write_source(tmp_path), [make_box_mask(SHAPE, (10, 10, 45, 18)) | SECOND_MASK])
    groups = hd.sr.srread(write_objects(findings, tmp_path)[1]).content.get_planar_roi_measurement_groups()
    assert [read_evaluations(group)["111354"] for group in groups] == ["Parallel", "Not parallel"]


def test_each_measurement_group_has_coordinates_as_ohif_requires(case):
    groups = pydicom.dcmread(case[3]).ContentSequence[-1].ContentSequence
    assert [[item.ValueType for item in group.ContentSequence].count("SCOORD") for group in groups] == [1] * len(groups)


def test_uids_depend_on_the_source_the_model_and_the_settings(tmp_path):
    def list_uids(path, model=MODEL, result_key="settings"):
        findings = build_findings(path, [FIRST_MASK])
        files = write_outputs(findings, tmp_path, "a", frozenset({"seg", "sr"}), model, result_key=result_key)
        seg, report = (pydicom.dcmread(tmp_path / files[key]) for key in ("seg", "sr"))
        uids = {
            dataset[keyword].value for dataset in (seg, report) for keyword in ("SOPInstanceUID", "SeriesInstanceUID")
        }
        return uids | {seg.SegmentSequence[0].TrackingUID}

    path = write_source(tmp_path)
    assert list_uids(path) == list_uids(shutil.copy(path, tmp_path / "copy.dcm"))
    variants = [
        list_uids(path),
        list_uids(write_source(tmp_path, name="b.dcm")),
        list_uids(path, model=replace(MODEL, weights_sha256="0" * 64)),
        list_uids(path, result_key="other settings"),
        list_uids(path, result_key=None),
        list_uids(path, result_key=None),
    ]
    assert len(set().union(*variants)) == 5 * len(variants)


def test_a_volume_keeps_its_frame_positions(tmp_path):
    def make_item(**attributes):
        (item := pydicom.Dataset()).update(attributes)
        return [item]

    positions = [[1, 2, 3], [1, 2, 2.5], [1, 2, 2]]
    path = write_source(
        tmp_path,
        3,
        FrameOfReferenceUID="1.2.3",
        SharedFunctionalGroupsSequence=make_item(
            PlaneOrientationSequence=make_item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])
        ),
        PerFrameFunctionalGroupsSequence=[
            make_item(PlanePositionSequence=make_item(ImagePositionPatient=position))[0] for position in positions
        ],
    )
    seg = pydicom.dcmread(write_objects(build_findings(path, [FIRST_MASK] * 3), tmp_path)[0])
    assert [
        item.PlanePositionSequence[0].ImagePositionPatient for item in seg.PerFrameFunctionalGroupsSequence
    ] == positions
    assert seg.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].SpacingBetweenSlices == 0.5
    assert seg.FrameOfReferenceUID == "1.2.3"


def test_another_organ_has_no_rating_in_the_structured_report(tmp_path):
    findings = build_findings(write_source(tmp_path, BodyPartExamined="LIVER"), [FIRST_MASK], category=RiskCategory.LOW)
    report = hd.sr.srread(write_objects(findings, tmp_path)[1])
    assert read_evaluations(report.content.get_image_measurement_groups()[0]) == {"is_breast": "No"}
    meanings = {element.value for element in report.iterall() if element.keyword == "CodeMeaning"}
    assert meanings & {"Area", "Probability of cancer", "Risk category"} == {"Area"}


def test_both_objects_identify_the_patient_and_the_model(case):
    seg, report = map(pydicom.dcmread, case[2:])
    for dataset in (seg, report):
        assert (dataset.PatientName, dataset.PatientID) == ("Simulé^Secret", "SECRET-7")
        assert dataset.ManufacturerModelName == "test_model"
        assert dataset.SoftwareVersions == [__version__, "1.2.3", MODEL.weights_sha256]
    algorithm = seg.SegmentSequence[0].SegmentationAlgorithmIdentificationSequence[0]
    expected = ("test_model", "1.2.3", f"weights_sha256={MODEL.weights_sha256}")
    assert (algorithm.AlgorithmName, algorithm.AlgorithmVersion, algorithm.AlgorithmParameters) == expected
    assert {element.value for element in report.iterall() if element.keyword == "TextValue"} >= set(expected)


@pytest.mark.parametrize(
    ("character_set", "item_character_set", "text"),
    [
        ("ISO_IR 100", None, "Größe é"),
        ("ISO_IR 144", None, "Обезличено"),
        ("GB18030", None, "匿名化"),
        (["", "ISO 2022 IR 87"], None, "匿名化"),
        ("ISO_IR 192", None, "匿名化 é"),
        ("ISO_IR 192", "ISO_IR 144", "Обезличено"),
    ],
)
def test_text_is_transcoded_at_every_nesting_depth(tmp_path, character_set, item_character_set, text):
    (code,) = make_code_sequence(text)
    code.EquivalentCodeSequence = make_code_sequence(text)
    if item_character_set:
        code.SpecificCharacterSet = item_character_set
    top_level = dict.fromkeys(("PatientName", "ReferringPhysicianName", "StudyDescription", "IssuerOfPatientID"), text)
    path = write_source(
        tmp_path,
        SpecificCharacterSet=character_set,
        PatientIdentityRemoved="YES",
        DeidentificationMethodCodeSequence=[code],
        **top_level,
    )
    for dataset in map(pydicom.dcmread, write_objects(build_findings(path, [FIRST_MASK]), tmp_path)):
        (actual_code,) = dataset.DeidentificationMethodCodeSequence
        assert (actual_code.CodeMeaning, actual_code.EquivalentCodeSequence[0].CodeMeaning) == (text, text)
        assert {keyword: str(dataset.get(keyword)) for keyword in top_level} == top_level


@pytest.mark.integration
def test_independent_validators_accept_both_objects(case):
    *_, seg_path, sr_path = case
    assert list_validator_errors(seg_path) == list_validator_errors(sr_path) == []
    assert "Imaging Measurement Report" in run_process(["dsrdump", sr_path], check=True).stdout


@pytest.mark.integration
def test_dciodvfy_accepts_the_objects_of_real_scans(real_data, tmp_path):
    for path in (real_data / "dicom/scans").iterdir():
        frame_count, *shape = read_scan(path).shape
        findings = build_findings(path, [make_box_mask(shape, (20, 20, 40, 40))] * frame_count)
        errors = [error for output in write_objects(findings, tmp_path) for error in list_validator_errors(output)]
        assert [error for error in errors if 'root for UID - "999.' not in error] == []  # one source has such UIDs


@pytest.mark.filterwarnings("ignore:Invalid value")
def test_invalid_header_values_are_normalized_and_never_quoted(tmp_path, caplog):
    invalid_values = {"StudyDate": "1994.11.05", "StudyTime": "11:20:00", "PatientBirthDate": "19509999"}
    path = write_source(tmp_path, PatientName="Secret", PatientSex="U", **invalid_values)
    caplog.clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        seg_path, _ = write_objects(build_findings(path, [FIRST_MASK]), tmp_path)
    messages = caplog.text + str([warning.message for warning in caught])
    assert [value for value in ("Secret", *invalid_values.values()) if value in messages] == []
    seg = pydicom.dcmread(seg_path)
    assert (seg.StudyDate, seg.StudyTime, seg.PatientBirthDate, seg.PatientSex) == ("19941105", "112000", "", "")


def test_a_source_that_cannot_be_referenced_gets_a_note(tmp_path):
    malformed_path = write_source(tmp_path, name="malformed.dcm", AccessionNumber="12")
    malformed_path.write_bytes(malformed_path.read_bytes().replace(b"P\0SH", b"P\0ZZ"))
    causes = {
        save_image(tmp_path / "a.png", make_texture(0, SHAPE)): "they require a DICOM source",
        write_source(tmp_path, StudyInstanceUID=None): "the source has no StudyInstanceUID",
        malformed_path: "the source's patient or study attributes are not valid",
    }
    for path, cause in causes.items():
        files = write_outputs(build_findings(path, [FIRST_MASK]), tmp_path, path.name, frozenset({"seg", "sr"}), MODEL)
        assert (files["seg"], files["sr"]) == (None, None)
        assert files["notes"][0].startswith(f"no SEG or SR: {cause}")


def test_a_segmentation_is_rejected_as_the_mask_of_another_image(tmp_path):
    seg_path, _ = write_objects(build_findings(write_source(tmp_path), [FIRST_MASK]), tmp_path)
    with raises_user_error("another image than a.dcm"):
        next(read_masks((seg_path,), read_scan(write_source(tmp_path)), [0]))
