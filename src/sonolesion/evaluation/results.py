"""The result of one evaluated image."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ..datasets.cases import Case
from ..findings.exams import ExamImage
from ..findings.lesions import Lesion
from ..findings.risk import Assessment

RATED, NOT_BREAST, FAILED = "rated", "not_breast", "failed"
"""The values of the ``status`` column."""

_THUMBNAIL_SIZE = 360
# Chroma subsampling would blur the colors of thin contours.
_JPEG_OPTIONS = [cv2.IMWRITE_JPEG_QUALITY, 80, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]


@dataclass
class ImageResult:
    """One file or, in a data set with masks, one frame.

    Attributes:
        scores: its columns of ``per_image.csv`` that depend on the model.
        exam_image: the file as a member of an exam. None for a failed file, and for one frame of a cine.
        thumbnail: its overlay as JPEG.
    """

    dataset: str
    case: Case
    group: int
    patient: str | None = field(repr=False)
    scores: dict[str, Any]
    exam_image: ExamImage | None = None
    thumbnail: bytes = field(default=b"", repr=False)

    def to_row(self) -> dict[str, Any]:
        case = self.case
        marked = None if case.marked is None else int(case.marked)
        labels = {"name": case.name, "group": self.group, "diagnosis": case.diagnosis, "marked": marked}
        return {"dataset": self.dataset, **labels, **self.scores}


def get_rating_columns(assessment: Assessment, lesions: Sequence[Lesion] = ()) -> dict[str, Any]:
    """Return the rating of an image. If the bundle rates only ``lesions``, its malignancy is their maximum."""
    malignancy = assessment.malignancy
    if malignancy is None and assessment.is_breast is not False:
        malignancy = max((lesion.malignancy for lesion in lesions if lesion.malignancy is not None), default=None)
    return {
        "status": NOT_BREAST if assessment.is_breast is False else RATED,
        "is_breast": None if assessment.is_breast is None else int(assessment.is_breast),
        "malignancy": malignancy,
        "risk_category": assessment.risk_category and assessment.risk_category.value,
    }


def encode_thumbnail(overlay: NDArray[np.uint8]) -> bytes:
    """Return the RGB ``overlay`` as a JPEG whose longer side is at most ``_THUMBNAIL_SIZE``."""
    scale = min(_THUMBNAIL_SIZE / max(overlay.shape[:2]), 1)
    size = [max(round(length * scale), 1) for length in overlay.shape[1::-1]]
    resized = cv2.resize(overlay[..., ::-1], size, interpolation=cv2.INTER_AREA)
    return cv2.imencode(".jpg", resized, _JPEG_OPTIONS)[1].tobytes()
