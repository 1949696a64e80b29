import pytest

from sonolesion.findings.risk import Assessment, RiskCategory
from tests.findings.builders import (
    CINE_MASKS,
    EMPTY_MASK,
    FIRST_MASK,
    SHAPE,
    build_findings,
    make_code_sequence,
    write_source,
)
from tests.helpers import make_region, make_texture, save_image

SUSPICIOUS = Assessment(True, 0.4, RiskCategory.SUSPICIOUS)


def get_ratings(entry):
    image_rating = entry["is_breast"], entry["malignancy"], entry["risk_category"]
    return image_rating, {(lesion["malignancy"], lesion["risk_category"]) for lesion in entry["lesions"]}


@pytest.mark.parametrize(
    ("header", "body_part"),
    [
        ({}, None),
        ({"BodyPartExamined": "BREAST"}, None),
        ({"BodyPartExamined": "SMALL PARTS"}, None),
        ({"BodyPartExamined": "CHEST", "AnatomicRegionSequence": make_code_sequence("Left breast")}, None),
        ({"AnatomicRegionSequence": make_code_sequence("Borst", "76752008")}, None),
        ({"BodyPartExamined": "THYROID"}, "THYROID"),
        ({"AnatomicRegionSequence": make_code_sequence("Liver")}, "Liver"),
    ],
)
def test_a_header_with_another_body_part_removes_all_ratings(tmp_path, header, body_part):
    path = write_source(tmp_path, **header)
    entry = build_findings(path, [FIRST_MASK], assessments=[SUSPICIOUS], category=RiskCategory.HIGH).to_json()
    if body_part:
        assert get_ratings(entry) == ((False, None, None), {(None, None)})
        assert body_part in entry["malignancy_withheld"]
    else:
        assert get_ratings(entry) == ((True, 0.4, "suspicious"), {(0.25, "high")})
        assert entry["malignancy_withheld"] is None


def test_a_cine_of_another_organ_keeps_its_masks_and_is_not_rated_in_any_frame(tmp_path):
    assessments = [SUSPICIOUS, Assessment(False), Assessment(False)]
    findings = build_findings(
        write_source(tmp_path, 3), [FIRST_MASK] * 3, assessments=assessments, category=RiskCategory.LOW
    )
    assert get_ratings(findings.to_json()) == ((False, None, None), {(None, None)})
    assert (findings.mask == FIRST_MASK).all()
    assert "another organ" in findings.malignancy_withheld


def test_a_cine_without_lesions_is_rated_and_displays_the_frame_that_rates_it(tmp_path):
    assessments = [Assessment(True, 0.01, RiskCategory.LOW), Assessment(True, 0.9, RiskCategory.HIGH), SUSPICIOUS]
    findings = build_findings(write_source(tmp_path, 3), [EMPTY_MASK] * 3, assessments=assessments)
    assert (findings.is_breast, findings.malignancy, findings.risk_category) == (True, 0.4, "suspicious")
    assert findings.key_frame == 2


def test_a_lesion_keeps_its_id_and_references_its_largest_frame(tmp_path):
    lesions = build_findings(write_source(tmp_path, 4), CINE_MASKS).to_json()["lesions"]
    actual = [(lesion["frame"], lesion["id"], lesion["largest_frame"]) for lesion in lesions]
    assert actual == [(1, 1, 2), (2, 1, 2), (2, 2, 2), (3, 2, 2)]


def test_spacing_mm_applies_only_to_uncalibrated_scans(tmp_path):
    paths = write_source(tmp_path), save_image(tmp_path / "a.png", make_texture(0, SHAPE))
    areas = [build_findings(path, [FIRST_MASK], spacing_mm=(1, 1)).lesions[0].area_mm2 for path in paths]
    assert areas == pytest.approx([6, 300])


@pytest.mark.parametrize(("delta_y", "expected"), [(0.02, (10 - 4) * 0.2), (-0.02, (67 - 25) * 0.2)])
def test_depth_is_measured_from_the_skin(tmp_path, delta_y, expected):
    path = write_source(tmp_path, SequenceOfUltrasoundRegions=[make_region((0, 4, 91, 67), (0.01, delta_y))])
    assert build_findings(path, [FIRST_MASK]).lesions[0].depth_mm == pytest.approx(expected)


def test_a_rejected_calibration_is_explained(tmp_path):
    path = write_source(tmp_path, SequenceOfUltrasoundRegions=[make_region((0, 4, 91, 67), (2.5, 2.5))])
    findings = build_findings(path, [FIRST_MASK])
    assert findings.to_json()["spacing_mm"] is None
    assert findings.to_json()["calibration_note"] == findings.scan.calibration_note is not None
