"""The ``exams`` of ``findings.json``."""

from collections.abc import Hashable, Sequence
from typing import cast

from ..lesions import round_significant
from ..schema import ExamJson, ExamLesionJson, MeasurementsJson
from .grouping import group_by, group_into_exams
from .images import ExamImage
from .joining import JoinedLesion, join_views
from .rating import LesionRating, compute_exam_risk, rate_lesion
from .sweeps import find_sweeps
from .views import Occurrence, is_breast_sweep, list_image_views, track_sweep


def build_exams(images: Sequence[ExamImage]) -> list[ExamJson]:
    """Return the exams of ``images``, and set ``exam``, ``side`` and ``exam_lesion`` in each image's ``findings``."""
    patient_numbers: dict[Hashable, int] = {}
    study_numbers: dict[Hashable, int] = {}
    exams = []
    for exam_id, (key, exam_images) in enumerate(group_into_exams(images).items(), 1):
        patient = patient_numbers.setdefault(key.patient, len(patient_numbers) + 1) if key.patient else None
        study = study_numbers.setdefault((key.patient, key.study), len(study_numbers) + 1)
        exams.append(_build_exam(exam_images, exam_id=exam_id, patient=patient, study=study, side=key.side))
    return exams


def _build_exam(
    images: list[ExamImage], *, exam_id: int, patient: int | None, study: int, side: str | None
) -> ExamJson:
    duplicates = {first: others for first, *others in group_by(images, _get_instance_key).values()}
    sweeps = find_sweeps(list(duplicates))
    sweep_frames = {image for sweep in sweeps for image in sweep.images}
    separate_images = [image for image in duplicates if image not in sweep_frames]
    views = [view for sweep in sweeps for view in track_sweep(sweep)]
    views += (view for image in separate_images for view in list_image_views(image))
    lesions = join_views(sorted(views, key=lambda view: min(item.image.index for item in view.occurrences)))
    scale = images[0].scale
    ratings = [rate_lesion(lesion.views, scale) for lesion in lesions]
    risk = compute_exam_risk(ratings, separate_images, sweeps, scale)
    votes = {image.findings["is_breast"] for image in separate_images}.union(map(is_breast_sweep, sweeps))
    exam = ExamJson(
        id=exam_id,
        patient=patient,
        study=study,
        side=side,
        sources=[image.source for image in images],
        images=[image.index for image in images],
        sweeps=[[image.index for image in sweep.images] for sweep in sweeps],
        is_breast=True if True in votes else None if None in votes else False,
        malignancy=round_significant(risk),
        risk_category=None if risk is None else scale.categorize(risk),
        lesions=[
            _serialize_lesion(lesion_id, lesion, rating, duplicates)
            for lesion_id, (lesion, rating) in enumerate(zip(lesions, ratings, strict=True), 1)
        ],
    )
    _link_images(exam, images)
    return exam


def _get_instance_key(image: ExamImage) -> Hashable:
    """Return a key that is equal for copies of one DICOM instance. Anonymizers repeat UIDs, so the content counts."""
    if not (image.metadata.instance and image.thumbnail):
        return image.index
    lesions = tuple((lesion["id"], lesion["frame"]) for lesion in image.findings["lesions"])
    return image.metadata.instance, image.metadata.instance_number, image.metadata.pose, image.thumbnail, lesions


def _serialize_lesion(
    lesion_id: int, lesion: JoinedLesion, rating: LesionRating, duplicates: dict[ExamImage, list[ExamImage]]
) -> ExamLesionJson:
    occurrences = [occurrence for view in lesion.views for occurrence in view.occurrences]
    key_occurrence = max(occurrences, key=lambda occurrence: occurrence.measurement_rank)
    key_values: dict[str, object] = {**key_occurrence.lesion}
    measurements = cast(MeasurementsJson, {name: key_values[name] for name in MeasurementsJson.__annotations__})
    if key_occurrence.image.findings["is_breast"] is False and rating.malignancy is not None:
        described = (item for item in occurrences if item.image.findings["is_breast"] is not False)
        measurements["descriptors"] = max(described, key=lambda item: item.measurement_rank).lesion["descriptors"]
    return {
        "id": lesion_id,
        "confidence": round_significant(rating.confidence),
        "malignancy": round_significant(rating.malignancy),
        "risk_category": rating.risk_category,
        **measurements,
        "frame_count": sum(item.image.frame_counts[item.lesion["id"]] for item in occurrences),
        "view_count": len(lesion.views),
        "joined_by": lesion.joined_by,
        "key_view": key_occurrence.to_json(),
        "views": [
            Occurrence(image, occurrence.lesion).to_json()
            for occurrence in occurrences
            for image in (occurrence.image, *duplicates[occurrence.image])
        ],
    }


def _link_images(exam: ExamJson, images: list[ExamImage]) -> None:
    exam_lesion_ids = {
        (view["image"], view["lesion"]): lesion["id"] for lesion in exam["lesions"] for view in lesion["views"]
    }
    for image in images:
        image.findings["exam"], image.findings["side"] = exam["id"], exam["side"]
        for lesion in image.findings["lesions"]:
            lesion["exam_lesion"] = exam_lesion_ids.get((image.index, lesion["id"]))
