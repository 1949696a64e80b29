"""The JSON form of findings. ``docs/inference.md`` and ``docs/exams.md`` define each field."""

from typing import Literal, TypedDict

type JoinSource = Literal["manifest", "header"]


class MeasurementsJson(TypedDict):
    longest_diameter_mm: float | None
    perpendicular_diameter_mm: float | None
    area_mm2: float | None
    depth_mm: float | None
    longest_diameter_px: float | None
    perpendicular_diameter_px: float | None
    area_px: int | None
    taller_than_wide: bool
    descriptors: dict[str, str | None]


class RatedLesionJson(MeasurementsJson):
    id: int
    confidence: float
    malignancy: float | None
    risk_category: str | None


class LesionJson(RatedLesionJson):
    frame: int
    box: list[int]


class TrackedLesionJson(LesionJson):
    largest_frame: int
    track_confidence: float
    track_malignancy: float | None
    track_risk_category: str | None
    exam_lesion: int | None


class RegionJson(TypedDict):
    box: list[int]
    spacing_mm: list[float] | None


class ScanJson(TypedDict):
    """``frames``, ``rows`` and ``columns`` are None only for a file that was not read."""

    frames: int | None
    rows: int | None
    columns: int | None
    side: str | None
    spacing_mm: list[float] | None
    calibration_note: str | None
    regions: list[RegionJson]
    is_breast: bool | None
    malignancy: float | None
    risk_category: str | None
    malignancy_withheld: str | None
    exam: int | None
    dropped_lesion_count: int
    lesions: list[TrackedLesionJson]


class ViewJson(TypedDict):
    """A lesion in one file. ``image`` is an index into ``images``, and ``lesion`` the lesion's id there."""

    image: int
    source: str
    lesion: int
    frame: int


class ExamLesionJson(RatedLesionJson):
    frame_count: int
    view_count: int
    joined_by: JoinSource | None
    key_view: ViewJson
    views: list[ViewJson]


class ExamJson(TypedDict):
    """``id``, ``patient`` and ``study`` are serial numbers. ``images`` and ``sweeps`` hold indices into ``images``."""

    id: int
    patient: int | None
    study: int
    side: str | None
    sources: list[str]
    images: list[int]
    sweeps: list[list[int]]
    is_breast: bool | None
    malignancy: float | None
    risk_category: str | None
    lesions: list[ExamLesionJson]
