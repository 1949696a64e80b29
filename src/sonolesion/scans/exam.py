"""Exam metadata from a DICOM header. Each identifier is replaced by a digest, which serves only to group scans."""

import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass, field

from pydicom import Dataset

from .pose import Pose, read_pose

_BREAST_PATTERN = re.compile(r"BREAST|MAMM|\bMAMA|NIPPLE|AREOLA|\bBRUST\b|\bSEINS?\b", re.IGNORECASE)
_UNSPECIFIED_PATTERN = re.compile(
    r"\W*(UNKNOWN|UNSPECIFIED|UNDEFINED|NONE|OTHER|N\W?A|SMALL\W?PARTS?|)\W*", re.IGNORECASE
)
# The defined terms of ImageType value 3 (PS3.3 C.8.5.6.1.1) that exclude the breast, and vendors' variants of them.
# SMALL PARTS, PEDIATRIC, INTRAOPERATIVE and US BIOPSY do not exclude it.
_OTHER_EXAM_PATTERN = re.compile(
    r"ABDOM|CARDI|VASC|OBSTET|GYN|FETAL|HEART|CHEST|ENDO(CAV|RECT|VAG)|TRANS(CRAN|RECT|VAG|ESOPH)|MUSCULO|HEAD|OPHTH"
    r"|PELVI|RETROPERIT|SCROT|TESTI|THYROID|RENAL|KIDNEY|LIVER|PROSTATE|UROLOG|BLADDER|CAROTID|VENOUS|ARTERI|LUNG"
    r"|NERVE|\b(ABD|OB|MSK|TEE|TTE|TCD|IVUS|NECK)\b",
    re.IGNORECASE,
)
_PLACEHOLDER_ID_PATTERN = re.compile(
    r"[\W_]*(ANON(YM(OUS|I[SZ]ED)?)?|DE\W?IDENTIFIED|REMOVED|UNKNOWN|NONE|N\W?A|)[\W_]*", re.IGNORECASE
)
_BREAST_CODES = ("76752008", "T-04000")  # SNOMED CT and SNOMED RT; CodeMeaning may be in any language
_SIDES = {"L": "left", "R": "right", "B": "both"}
_SIDE_CODES = {"7771000": "L", "G-A101": "L", "24028007": "R", "G-A100": "R", "51440002": "B", "G-A102": "B"}


@dataclass(frozen=True)
class ExamMetadata:
    """Exam attributes. Each is None if the file does not provide it.

    Attributes:
        study: the digest of ``StudyInstanceUID``.
        side: ``left``, ``right`` or ``both``.
        other_body_part: the body part or exam type, if the header gives one that is not the breast.
        pixel_aspect: the displayed height of a pixel divided by its width.
        patient: the digest of ``PatientID``. It is never stored, because a short id can be recovered from it.
        series: the digest of ``SeriesInstanceUID``.
        instance: the digest of ``SOPInstanceUID``.
        frame_of_reference: the digest of ``FrameOfReferenceUID``, the coordinate system of ``pose``.
    """

    study: str | None = None
    side: str | None = None
    other_body_part: str | None = None
    pixel_aspect: float | None = None
    patient: str | None = field(default=None, repr=False)
    series: str | None = None
    instance: str | None = None
    instance_number: int | None = None
    frame_of_reference: str | None = None
    pose: Pose | None = None


def read_exam_metadata(header: Dataset) -> ExamMetadata:
    """Extract the exam attributes from ``header``."""
    aspect_ratio = re.findall(r"[1-9]\d*", str(header.get("PixelAspectRatio")))
    return ExamMetadata(
        study=_read_digest(header, "StudyInstanceUID"),
        side=_SIDES.get(str(header.get("ImageLaterality") or header.get("Laterality") or _read_coded_side(header))),
        other_body_part=_read_other_body_part(header),
        pixel_aspect=int(aspect_ratio[0]) / int(aspect_ratio[1]) if len(aspect_ratio) == 2 else None,
        patient=_read_digest(header, "PatientID") if is_patient_id(_read_text(header, "PatientID")) else None,
        series=_read_digest(header, "SeriesInstanceUID"),
        instance=_read_digest(header, "SOPInstanceUID"),
        instance_number=int(number) if (number := _read_text(header, "InstanceNumber")).isdecimal() else None,
        frame_of_reference=_read_digest(header, "FrameOfReferenceUID"),
        pose=read_pose(header),
    )


def is_patient_id(text: str) -> bool:
    """Return False for an empty ``PatientID``, and for a placeholder that an anonymizer gives every patient."""
    return not _PLACEHOLDER_ID_PATTERN.fullmatch(text)


def _read_text(header: Dataset, keyword: str) -> str:
    with suppress(Exception):  # a damaged element can raise any exception type, and the pixels do not depend on it
        return "" if (value := header.get(keyword)) is None else str(value).strip()
    return ""


def _read_digest(header: Dataset, keyword: str) -> str | None:
    text = _read_text(header, keyword)
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:12] if text else None


def _read_other_body_part(header: Dataset) -> str | None:
    """An explicit body part takes precedence over the exam type in ``ImageType``, which follows the scanner preset."""
    values = [header.get("BodyPartExamined"), *map(_get_code_meaning, header.get("AnatomicRegionSequence") or [])]
    body_parts = [str(value) for value in values if not _UNSPECIFIED_PATTERN.fullmatch(str(value or ""))]
    if not body_parts and "ImageType" in header and header["ImageType"].VM >= 3:
        body_parts = [str(header.ImageType[2])] if _OTHER_EXAM_PATTERN.search(str(header.ImageType[2])) else []
    return body_parts[0] if body_parts and not any(map(_BREAST_PATTERN.search, body_parts)) else None


def _read_coded_side(header: Dataset) -> str | None:
    code_values = (
        str(modifier.get("CodeValue"))
        for region in header.get("AnatomicRegionSequence") or []
        for modifier in region.get("AnatomicRegionModifierSequence") or []
    )
    return next((_SIDE_CODES[value] for value in code_values if value in _SIDE_CODES), None)


def _get_code_meaning(code: Dataset) -> str | None:
    return "Breast" if code.get("CodeValue") in _BREAST_CODES else code.get("CodeMeaning")
