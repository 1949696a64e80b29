"""Convert masks to the detector's training targets, and its output rows to lesions."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from monai.transforms import Transform

from ...datasets.cases import CLASSES
from ...findings.lesions import Lesion
from ...scans.regions import Box
from ...scans.views import View
from ...transforms import MaskToBoxes
from ..metrics.detection import match_by_center, match_by_iou

_MAX_LESION_COUNT = 32  # per training image
# A lesion keeps its class even if it overlaps a suppressed box of the other class with a higher score.
_MIN_CLASS_PROBABILITY = 0.501


class BoxTargetsd(Transform):
    """Replace the mask ``label`` by padded rows of normalized ``x0, y0, x1, y1, class``; ``diagnosis`` is the class."""

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        rows, columns = data["label"].shape[1:]
        corners = MaskToBoxes(stray_pixels=2)(data["label"])[:_MAX_LESION_COUNT] / torch.tensor([columns, rows] * 2)
        targets = F.pad(corners, [0, 1], value=float(data["diagnosis"] == CLASSES[1]))
        return {**data, "label": F.pad(targets, [0, 0, 0, _MAX_LESION_COUNT - len(targets)], value=-1)}


class FindBoxesd:
    """Convert the detector's rows in ``pred`` to ``lesions`` in source pixel coordinates, with one box per lesion.

    FCOS scores the classes independently, so a lesion may have a box of each class. The box with the higher score is
    reported, with malignancy ``malignant_score / (benign_score + malignant_score)``. The other box is stored in
    ``rejected``, as are boxes below the threshold.

    Args:
        threshold: minimum score of a reported box. A network's buffer is read on each call.
        min_confidence: if given, it replaces ``threshold``.
    """

    def __init__(self, *, threshold: float | torch.Tensor = 0.5, min_confidence: float | None = None) -> None:
        self.threshold = threshold if min_confidence is None else min_confidence

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        view: View = data["view"]
        tissue = view.region.box
        size = [tissue.x1 - tissue.x0, tissue.y1 - tissue.y0] * 2
        candidates = []
        for x0, y0, x1, y1, class_index, score in data["pred"].tolist():
            corners = (x0, 1 - y1, x1, 1 - y0) if view.region.skin_at_bottom else (x0, y0, x1, y1)
            box = Box(*(round(corner * side) for corner, side in zip(corners, size, strict=True)))
            box = box.translate(tissue.x0, tissue.y0)
            if score > 0 and box.area and not any(match_by_center(box, other) for other in view.region.occluded_boxes):
                candidates.append(
                    Lesion(view.frame, box, score, class_index, spacing_mm=view.region.spacing_mm, tissue_top=tissue.y0)
                )
        lesions: list[Lesion] = []
        rejected = []
        threshold = float(self.threshold)
        for candidate in candidates:
            if candidate.confidence < threshold or any(match_by_iou(candidate.box, lesion.box) for lesion in lesions):
                rejected.append(candidate)
            else:
                lesions.append(replace(candidate, malignancy=_compute_malignancy(candidate, candidates)))
        return {**data, "lesions": lesions, "rejected": rejected}


def _compute_malignancy(lesion: Lesion, candidates: Sequence[Lesion]) -> float:
    """Normalize the score of ``lesion`` by that of the best overlapping candidate of the other class."""
    other_class_scores = [
        candidate.confidence
        for candidate in candidates
        if candidate.diagnosis != lesion.diagnosis and match_by_iou(lesion.box, candidate.box)
    ]
    total_score = lesion.confidence + max(other_class_scores, default=0)
    class_probability = max(lesion.confidence / total_score, _MIN_CLASS_PROBABILITY)
    return class_probability if lesion.malignancy else 1 - class_probability
