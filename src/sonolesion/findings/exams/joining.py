"""The joining of views into lesions, only where the manifest says so or the header's positions prove it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from ...scans.regions import Box
from ..risk import is_probable
from ..schema import JoinSource
from .grouping import group_by
from .images import ExamImage
from .sweeps import has_usable_poses
from .views import LesionView, Occurrence

_MAX_RADIUS_FRACTION = 0.5


@dataclass(eq=False)
class JoinedLesion:
    """The views of one lesion, with the files that they are in and the manifest's labels for them."""

    views: list[LesionView]
    images: set[ExamImage]
    labels: set[str] = field(default_factory=set)
    joined_by: JoinSource | None = None


def join_views(views: Sequence[LesionView]) -> list[JoinedLesion]:
    """Return the lesions of one exam, in order of their first view.

    Two findings in one file are never joined, nor are two that the manifest labels differently.
    """
    lesions = {view: JoinedLesion([view], {item.image for item in view.occurrences}) for view in views}

    def join_lesions(first: JoinedLesion, second: JoinedLesion, source: JoinSource) -> None:
        if first.images.isdisjoint(second.images) and len(first.labels | second.labels) <= 1:
            first.views += second.views
            first.images |= second.images
            first.labels |= second.labels
            first.joined_by = first.joined_by or second.joined_by or source
            lesions.update(dict.fromkeys(second.views, first))

    labeled_views = dict.fromkeys(
        (label, view) for view in views for item in view.occurrences if (label := _get_label(item))
    )
    for label, view in labeled_views:
        lesions[view].labels.add(label)
    for (_, first_view), *others in group_by(labeled_views, lambda pair: pair[0]).values():
        for _, view in others:
            join_lesions(lesions[first_view], lesions[view], "manifest")
    for first_view, view in _find_coincident_views(views):
        join_lesions(lesions[first_view], lesions[view], "header")
    return list(dict.fromkeys(lesions.values()))


def _get_label(occurrence: Occurrence) -> str | None:
    """Return the manifest's label of the image if ``occurrence`` is its only finding, or its only confident one."""
    if not (label := occurrence.image.manifest_row.lesion):
        return None
    tracks = occurrence.image.tracks
    candidates = [lesion for lesion in tracks if is_probable(lesion["confidence"])] or tracks
    return label if len(candidates) == 1 and candidates[0] is occurrence.lesion else None


def _find_coincident_views(views: Sequence[LesionView]) -> Iterator[tuple[LesionView, LesionView]]:
    """Yield the pairs in one frame of reference whose centers are within half of the smaller one's shorter radius."""
    spheres = [(view, sphere) for view in views if (sphere := _locate_sphere(view.largest_occurrence))]
    for group in group_by(spheres, lambda item: item[0].occurrences[0].image.metadata.frame_of_reference).values():
        if not has_usable_poses(list({item.image for view, _ in group for item in view.occurrences})):
            continue
        poses = [view.largest_occurrence.image.metadata.pose for view, _ in group]
        centers, radii = np.hsplit(np.array([sphere for _, sphere in group]), [3])
        for index, (view, _) in enumerate(group):
            distances = np.linalg.norm(centers[:index] - centers[index], axis=1)
            is_coincident = distances <= _MAX_RADIUS_FRACTION * np.minimum(radii[:index, 0], radii[index])
            yield from (
                (group[other][0], view) for other in np.flatnonzero(is_coincident) if poses[other] != poses[index]
            )


def _locate_sphere(occurrence: Occurrence) -> list[float] | None:
    """Return the patient coordinates of the box's center and its shorter radius, in millimeters, if they are known."""
    metadata, findings = occurrence.image.metadata, occurrence.image.findings
    is_located = metadata.frame_of_reference and findings["frames"] == 1 and len(findings["regions"]) == 1
    if not (is_located and metadata.pose and findings["spacing_mm"]):
        return None
    box, (pixel_width, pixel_height) = Box(*occurrence.lesion["box"]), findings["spacing_mm"]
    center = metadata.pose.locate_point(
        (box.x0 + box.x1 - 1) / 2 * pixel_width, (box.y0 + box.y1 - 1) / 2 * pixel_height
    )
    return [*center, min(box.width * pixel_width, box.height * pixel_height) / 2]
