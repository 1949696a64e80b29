import pytest

from tests.helpers import make_dicom
from tests.scans.builders import IMAGE, make_item, write_and_read


def test_side_is_read_from_the_anatomic_region_modifier(tmp_path):
    region = make_item(CodeValue="76752008", AnatomicRegionModifierSequence=[make_item(CodeValue="7771000")])
    assert write_and_read(tmp_path, make_dicom(IMAGE, AnatomicRegionSequence=[region])).exam.side == "left"


@pytest.mark.parametrize(
    "exam_type",
    [
        *("ABDOMINAL", "CHEST", "ENDOCAVITARY", "ENDORECTAL", "ENDOVAGINAL", "EPICARDIAL", "FETAL HEART", "GYNECOLOGY"),
        *("INTRACARDIAC", "INTRAVASCULAR", "MUSCULOSKELETAL", "NEONATAL HEAD", "OBSTETRICAL", "OPHTHALMIC", "PELVIC"),
        *("RETROPERITONEAL", "SCROTAL", "TEE", "THYROID", "TRANSCRANIAL", "TTE", "VASCULAR", "CARDIOLOGY", "RENAL"),
    ],
)
def test_image_type_identifies_other_exams(tmp_path, exam_type):
    dataset = make_dicom(IMAGE, ImageType=["ORIGINAL", "PRIMARY", exam_type, "0001"])
    assert write_and_read(tmp_path, dataset).exam.other_body_part == exam_type


@pytest.mark.parametrize(
    "exam_type", ["BREAST", "SMALL PARTS", "US BIOPSY", "INTRAOPERATIVE", "PEDIATRIC", "VOLUME", ""]
)
def test_image_type_that_may_be_a_breast_exam(tmp_path, exam_type):
    dataset = make_dicom(IMAGE, ImageType=["ORIGINAL", "PRIMARY", exam_type, "0001"])
    assert write_and_read(tmp_path, dataset).exam.other_body_part is None


@pytest.mark.parametrize(
    ("body_part", "exam_type", "expected"),
    [("BREAST", "THYROID", None), ("LIVER", "BREAST", "LIVER"), ("UNKNOWN", "THYROID", "THYROID")],
)
def test_body_part_takes_precedence_over_image_type(tmp_path, body_part, exam_type, expected):
    dataset = make_dicom(IMAGE, BodyPartExamined=body_part, ImageType=["ORIGINAL", "PRIMARY", exam_type])
    assert write_and_read(tmp_path, dataset).exam.other_body_part == expected
