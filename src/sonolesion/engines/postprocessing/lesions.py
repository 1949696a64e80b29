"""Convert a segmentation network's probability map to lesions in source pixel coordinates."""

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any, SupportsFloat

import cv2
import numpy as np

from ...findings.lesions import Lesion, find_components, rasterize_lesions
from ...networks.model_settings import decode_settings
from ...scans.views import View
from ...transforms.arrays import Maps, to_array
from ..arrays import apply_sigmoid, convert_like
from ..chain import TransformChain

if TYPE_CHECKING:
    from ...networks.base import LesionNetwork

_MIN_PROBABILITY = 2**-24  # the spacing of float32 below 1, which bounds a logit at 16.6


def restore_probability_map(prediction: Maps, view: View) -> Maps:
    """Resample the 2D ``prediction`` into the source frame of ``view``, with zeros outside the visible tissue."""
    tissue = view.region.box
    source = prediction[::-1] if view.region.skin_at_bottom else prediction  # invert the flip of View.crop_tissue
    probability = np.zeros(view.shape, np.float32)
    probability[tissue.slices] = cv2.resize(source, (tissue.x1 - tissue.x0, tissue.y1 - tissue.y0))
    for box in view.region.occluded_boxes:
        probability[box.slices] = 0
    return probability


def find_candidates(probability: Maps, view: View, threshold: float, min_area: float) -> list[Lesion]:
    """Return the components of ``probability`` above ``threshold``, in descending order of their mean probability.

    ``probability`` spans the source frame, and ``min_area`` is a fraction of the tissue region.
    """
    tissue = view.region.box
    tissue_probability = probability[tissue.slices]
    candidates = [
        Lesion(
            view.frame,
            box.translate(tissue.x0, tissue.y0),
            float(tissue_probability[box.slices][component].mean()),
            mask=component,
            spacing_mm=view.region.spacing_mm,
            tissue_top=tissue.y0,
        )
        for box, component in find_components(tissue_probability > threshold)
        if np.count_nonzero(component) >= min_area * tissue.area
    ]
    return sorted(candidates, key=lambda lesion: -lesion.confidence)


def set_lesions(
    data: Mapping[Hashable, Any], probability: Maps, lesions: list[Lesion], rejected: list[Lesion]
) -> dict[Hashable, Any]:
    """Return ``data`` with these values, and with the mask of ``lesions`` in ``pred``."""
    mask = convert_like(rasterize_lesions(lesions, probability.shape)[None], data["pred"], "cpu")
    return {**data, "pred": mask, "probability": probability, "lesions": lesions, "rejected": rejected}


def compute_mean_logit(lesion: Lesion, probability: Maps) -> float:
    """Return the mean logit over the pixels of ``lesion``. Unlike the mean probability, it does not saturate at 1."""
    pixels = probability[lesion.box.slices][lesion.mask].clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
    return float(np.log(pixels / (1 - pixels)).mean())


class FindLesionsd:
    """Extract the lesions of one ``view`` from the probability map ``pred``, at the source's size and orientation.

    Sets ``lesions``, in descending order of confidence; ``rejected``, the candidates below ``min_mean_logit``;
    ``probability``, which is zero outside the tissue; and ``pred``, the mask of exactly ``lesions``. A lesion's
    confidence is its mean probability.

    Args:
        threshold: probability above which a pixel is lesion. A network's buffer is read on each call.
        min_area: discard connected components smaller than this fraction of the tissue region.
        min_mean_logit: reject candidates whose mean logit is lower. Training calibrates it on normal images.
        min_confidence: discard candidates whose confidence is lower. If given, it replaces ``min_mean_logit``.
        sigmoid: ``pred`` holds logits instead of probabilities.
    """

    def __init__(
        self,
        *,
        threshold: SupportsFloat = 0.5,
        min_area: float = 0.0,
        min_mean_logit: float | None = None,
        min_confidence: float | None = None,
        sigmoid: bool = False,
    ) -> None:
        self.sigmoid = sigmoid
        self.threshold = threshold
        self.min_area = min_area
        self.min_mean_logit = min_mean_logit if min_confidence is None else None
        self.min_confidence = min_confidence or 0

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        prediction = to_array(data["pred"][0])
        probability = restore_probability_map(apply_sigmoid(prediction) if self.sigmoid else prediction, data["view"])
        lesions, rejected = [], []
        for candidate in find_candidates(probability, data["view"], float(self.threshold), self.min_area):
            if self.min_mean_logit is not None and compute_mean_logit(candidate, probability) < self.min_mean_logit:
                rejected.append(candidate)
            elif candidate.confidence >= self.min_confidence:
                lesions.append(candidate)
        return set_lesions(data, probability, lesions, rejected)


def build_lesion_postprocessing(*, network: LesionNetwork, min_confidence: float | None = None) -> TransformChain:
    """Return :class:`FindLesionsd` for logits, with the thresholds stored in ``network``."""
    min_mean_logit = decode_settings(network.settings).get("min_mean_logit")
    find_lesions = FindLesionsd(
        threshold=network.mask_threshold, min_mean_logit=min_mean_logit, min_confidence=min_confidence, sigmoid=True
    )
    return TransformChain([find_lesions])
