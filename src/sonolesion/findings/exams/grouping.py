"""The assignment of images to exams."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from .images import ExamImage


class ExamKey(NamedTuple):
    """``patient`` and ``study`` are opaque: each holds an identifier, or its digest, and where it came from."""

    patient: Hashable
    study: Hashable
    side: str | None
    is_other_body_part: bool


def group_by[Key: Hashable, Item](items: Iterable[Item], get_key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """Return ``items`` by key. The groups are in order of their first item."""
    groups = defaultdict(list)
    for item in items:
        groups[get_key(item)].append(item)
    return dict(groups)


def group_into_exams(images: Sequence[ExamImage]) -> dict[ExamKey, list[ExamImage]]:
    """Group ``images`` by patient, study and side. The manifest takes precedence over the header."""
    keys = {image: _get_exam_key(image) for image in images}
    sided_images = (image for image in images if keys[image].side)
    sided_images_by_label = group_by(sided_images, lambda image: _get_label_key(image, keys[image]))
    sides_by_label = {label: {keys[image].side for image in group} for label, group in sided_images_by_label.items()}
    for image, key in keys.items():
        # A view without a side takes that of the other views of its lesion, or of the other frames of its sweep.
        sides = sides_by_label.get(_get_label_key(image, key), set())
        if not key.side and (image.manifest_row.lesion or image.manifest_row.sweep) and len(sides) == 1:
            keys[image] = key._replace(side=next(iter(sides)))
    return group_by(images, keys.__getitem__)


def _get_label_key(image: ExamImage, key: ExamKey) -> Hashable:
    return key.patient, key.study, image.manifest_row.lesion, image.manifest_row.sweep


def _get_exam_key(image: ExamImage) -> ExamKey:
    row, header = image.manifest_row, image.metadata
    patient = ("manifest", row.patient) if row.patient else ("header", header.patient) if header.patient else None
    # A header's patient id alone groups nothing, because anonymizers give every patient the same one.
    study_candidates = {
        "manifest": row.study,
        "header": header.study,
        "patient": row.patient,
        "lesion": row.lesion,
        "sweep": row.sweep,
        "series": header.series,
    }
    study = next((item for item in study_candidates.items() if item[1]), ("image", image.index))
    return ExamKey(patient, study, row.side or header.side, header.other_body_part is not None)
