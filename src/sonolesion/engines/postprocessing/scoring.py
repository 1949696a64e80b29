"""From the default model's logits to scored lesions, and to the assessment of the whole image."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ...findings.lesions import Lesion
from ...findings.prompts import Point, Prompts
from ...findings.risk import Assessment, RiskScale
from ...networks.channels import LESION, MALIGNANCY, OTHER_ORGAN, PRESENCE, UNFITTED_MALIGNANCY
from ...scans.regions import Region
from ...scans.views import View
from ...transforms.arrays import Maps, to_array
from ..arrays import apply_sigmoid
from ..prompt_maps import enforce_points, restrict_to_box
from .lesions import find_candidates, restore_probability_map, set_lesions

if TYPE_CHECKING:
    from ...networks.lesion_vit import LesionViT

type FloatArray = NDArray[np.float64]

_MIN_PEAK_LOGIT = 4.0  # a map with a lower peak is shifted up, so that a faint lesion gets a complete mask
_MAX_SHIFT = 6.0
_MIN_AREA = 2e-4  # of the tissue: half a millimeter across, in a field of 40 mm


@dataclass(frozen=True)
class Candidates:
    """The connected components of one image's lesion map. Each array has a row for each of ``lesions``.

    Attributes:
        features: the peak logit, the presence logit, the log of the area as a fraction of the tissue, and the peak
            logit minus the image's.
        malignancy_logits: the mean within each candidate, as one column.
    """

    lesions: list[Lesion]
    features: FloatArray
    malignancy_logits: FloatArray


def apply_logistic(features: FloatArray, fit: Any) -> FloatArray:
    """Apply the logistic regression ``fit``, whose last weight is its intercept, to each row of ``features``."""
    weights = np.array(fit.tolist())
    return apply_sigmoid(features @ weights[:-1] + weights[-1])


def compute_risks(confidences: FloatArray, malignancies: FloatArray, confidence_threshold: float) -> FloatArray:
    """Return each candidate's malignancy, discounted where its confidence is below ``confidence_threshold``."""
    return RiskScale(confidence_threshold).compute_risk(confidences, malignancies)


class ScoreLesionsd:
    """Turn the logits of a :class:`ZoomInferer` in ``pred`` into ``lesions``, ``rejected`` and an ``assessment``.

    It also sets ``probability`` and ``pred`` as :class:`FindLesionsd` does, and ``candidates`` for calibration. If the
    item has ``prompts`` with a positive point or a box, the lesions are the prompted ones, with a confidence of 1.

    Args:
        threshold: the minimum confidence to report. With None, a candidate is reported if it reaches the network's
            ``confidence_threshold``, or if its risk is above ``low``. The assessment does not depend on this.
    """

    def __init__(self, *, network: LesionViT, threshold: float | None = None) -> None:
        self.network = network
        self.threshold = threshold

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        logits, view, region = to_array(data["pred"]), data["view"], data["view"].region
        prompts: Prompts = data.get("prompts") or Prompts()
        shifted = _shift_peak(logits[LESION], _MAX_SHIFT)
        unprompted_logits = enforce_points(shifted, replace(prompts, positive_points=()), region)
        probability, components = self._find_components(unprompted_logits, view, _MIN_AREA)
        candidates = _measure_candidates(components, logits, region)
        confidences = apply_logistic(candidates.features, self.network.confidence_fit)
        scored, risks = self._score_candidates(candidates, confidences)
        if prompts.positive_points or prompts.box:
            if prompts.box:
                shifted = _shift_peak(restrict_to_box(logits[LESION], prompts, region), np.inf)
            probability, components = self._find_components(enforce_points(shifted, prompts, region), view, 0)
            prompted = _measure_candidates(_select_prompted(components, prompts), logits, region)
            lesions, prompted_risks = self._score_candidates(prompted, np.ones(len(prompted.lesions)))
            rejected, risks = [], np.append(risks, prompted_risks)
        else:
            scored.sort(key=lambda lesion: -lesion.confidence)
            lesions = [lesion for lesion in scored if self._is_reported(lesion)]
            rejected = [lesion for lesion in scored if not self._is_reported(lesion)]
        assessment = self._assess_image(float(apply_sigmoid(logits[OTHER_ORGAN, 0, 0])), risks)
        return set_lesions(data, probability, lesions, rejected) | {"candidates": candidates, "assessment": assessment}

    @property
    def _scale(self) -> RiskScale:
        return RiskScale(float(self.network.confidence_threshold), tuple(self.network.risk_thresholds.tolist()))

    @property
    def _rates_malignancy(self) -> bool:
        return self.network.malignancy_fit.tolist() != UNFITTED_MALIGNANCY

    def _find_components(self, logits: Maps, view: View, min_area: float) -> tuple[Maps, list[Lesion]]:
        probability = restore_probability_map(apply_sigmoid(logits), view)
        return probability, find_candidates(probability, view, float(self.network.mask_threshold), min_area)

    def _score_candidates(self, candidates: Candidates, confidences: FloatArray) -> tuple[list[Lesion], FloatArray]:
        malignancies = apply_logistic(candidates.malignancy_logits, self.network.malignancy_fit)
        risks = self._scale.compute_risk(confidences, malignancies)
        lesions = [
            replace(
                lesion,
                confidence=float(confidence),
                malignancy=float(malignancy) if self._rates_malignancy else None,
                risk_category=self._scale.categorize(risk),
            )
            for lesion, confidence, malignancy, risk in zip(
                candidates.lesions, confidences, malignancies, risks, strict=True
            )
        ]
        return lesions, risks

    def _is_reported(self, lesion: Lesion) -> bool:
        if self.threshold is not None:
            return lesion.confidence >= self.threshold
        return self._scale.is_significant(lesion.confidence, lesion.malignancy)

    def _assess_image(self, other_organ_probability: float, risks: FloatArray) -> Assessment:
        organ_threshold = float(self.network.organ_threshold)
        is_breast = other_organ_probability < organ_threshold if organ_threshold else None
        if is_breast is False or not self._rates_malignancy:
            return Assessment(is_breast, scale=self._scale)
        malignancy = float(risks.max(initial=0))
        return Assessment(is_breast, malignancy, self._scale.categorize(malignancy), self._scale)


def _shift_peak(logits: Maps, max_shift: float) -> Maps:
    return logits + (_MIN_PEAK_LOGIT - logits.max()).clip(0, max_shift)


def _select_prompted(lesions: list[Lesion], prompts: Prompts) -> list[Lesion]:
    """Keep the lesions that contain a positive point. With a box alone, keep the largest."""
    if not prompts.positive_points:
        return sorted(lesions, key=lambda lesion: lesion.pixel_count)[-1:]
    return [lesion for lesion in lesions if any(_contains_point(lesion, point) for point in prompts.positive_points)]


def _contains_point(lesion: Lesion, point: Point) -> bool:
    (x, y), (x0, y0, x1, y1) = point, lesion.box
    return x0 <= x < x1 and y0 <= y < y1 and lesion.mask is not None and bool(lesion.mask[y - y0, x - x0])


def _measure_candidates(lesions: list[Lesion], logits: Maps, region: Region) -> Candidates:
    samples = [_sample_logits(logits[:OTHER_ORGAN], lesion, region) for lesion in lesions]
    peaks = np.array([values[LESION].max() for values in samples], float)
    means = np.array([values.mean(axis=1) for values in samples], float).reshape(-1, OTHER_ORGAN)
    log_areas = np.log([lesion.pixel_count / region.box.area for lesion in lesions])
    features = np.column_stack([peaks, means[:, PRESENCE], log_areas, peaks - peaks.max(initial=-np.inf)])
    return Candidates(lesions, features, means[:, [MALIGNANCY]])


def _sample_logits(maps: NDArray[np.float32], lesion: Lesion, region: Region) -> NDArray[np.float32]:
    """Return ``(channels, pixels)``: the values of ``maps``, which span the upright tissue, at the lesion's pixels."""
    assert lesion.mask is not None
    tissue = region.box
    x0, y0, x1, y1 = lesion.box.translate(-tissue.x0, -tissue.y0)
    rows = np.arange(y0, y1) * maps.shape[1] // (tissue.y1 - tissue.y0)
    rows = maps.shape[1] - 1 - rows if region.skin_at_bottom else rows
    columns = np.arange(x0, x1) * maps.shape[2] // (tissue.x1 - tissue.x0)
    return maps.take(rows, axis=1).take(columns, axis=2).reshape(len(maps), -1).compress(lesion.mask.ravel(), axis=1)
