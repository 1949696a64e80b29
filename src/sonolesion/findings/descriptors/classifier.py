"""Assignment of descriptors to a lesion, by the linear models in ``models.json``."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from ...scans.grayscale import GrayscaleImage
from ...scans.regions import Region
from ..lesions import Lesion
from .features import Features, compute_edge_features, compute_geometry_features, compute_posterior_features
from .lexicon import Descriptors, Margin, Orientation, PosteriorFeatures, Shape
from .patch import extract_patch

MODELS_PATH = Path(__file__).with_name("models.json")
"""Written by ``benchmarks/descriptors.py``."""

MIN_LESION_SIDE = 12
"""In source pixels. A lesion whose box has a shorter side has only an orientation."""

_MAX_ROUND_AXIS_RATIO = 1.3
_MIN_POSTERIOR_GAIN = 0.1  # the log ratio of gray levels; with less, a sharp edge alone would imply enhancement
_POSTERIOR_GAIN_SIGNS: dict[str, int] = {PosteriorFeatures.ENHANCEMENT: 1, PosteriorFeatures.SHADOWING: -1}
_MALIGNANCY_RANGE = 0.01, 0.99


@dataclass(frozen=True)
class LinearModel:
    """A multinomial logistic regression. ``intercepts`` and each value of ``weights`` have an item for each term."""

    terms: list[str]
    intercepts: list[float]
    weights: dict[str, list[float]]

    def predict_term(self, features: Features) -> str | None:
        """Return the most probable term, or None if ``features`` lacks an input of the model."""
        if not self.weights.keys() <= features.keys():
            return None
        scores = np.array([features[name] for name in self.weights]) @ list(self.weights.values()) + self.intercepts
        return self.terms[scores.argmax()]


type Models = Mapping[str, LinearModel]
"""By descriptor name."""


@cache
def load_models() -> Models:
    content = json.loads(MODELS_PATH.read_bytes())
    return {name: LinearModel(**model) for name, model in content.items()}


def describe_lesion(lesion: Lesion, pixels: GrayscaleImage, regions: Sequence[Region]) -> Descriptors:
    """Return the descriptors of ``lesion`` in the frame ``pixels``, whose tissue regions are ``regions``."""
    return classify_lesion(lesion, compute_features(lesion, pixels, regions), load_models())


def compute_features(lesion: Lesion, pixels: GrayscaleImage, regions: Sequence[Region]) -> Features:
    """Return the known features of ``lesion``, named ``GROUP.NAME``. A box, or a very small lesion, has none."""
    if lesion.mask is None or min(lesion.box.width, lesion.box.height) < MIN_LESION_SIDE:
        return {}
    # Where regions overlap, the smaller one occludes the larger.
    region = max(regions, key=lambda region: (region.box.intersection(lesion.box).area, -region.box.area))
    patch = extract_patch(lesion, pixels, region)
    groups = {
        "geometry": compute_geometry_features(patch),
        "edge": compute_edge_features(patch),
        "posterior": compute_posterior_features(patch),
    }
    if lesion.malignancy is not None:
        malignancy = np.clip(lesion.malignancy, *_MALIGNANCY_RANGE)
        groups["malignancy"] = {"logit": math.log(malignancy / (1 - malignancy))}
    return {f"{group}.{name}": value for group, features in groups.items() for name, value in features.items()}


def classify_lesion(lesion: Lesion, features: Features, models: Models) -> Descriptors:
    """Return the descriptors for ``features``. The shape model tells oval from irregular; round is an axis ratio."""
    shape, margin, posterior_features = (
        models[name].predict_term(features) for name in ("shape", "margin", "posterior_features")
    )
    if shape == Shape.OVAL and features["geometry.elongation"] < math.log(_MAX_ROUND_AXIS_RATIO):
        shape = Shape.ROUND
    sign = _POSTERIOR_GAIN_SIGNS.get(posterior_features or "")
    if sign and sign * features["posterior.gain"] < _MIN_POSTERIOR_GAIN:
        posterior_features = PosteriorFeatures.NONE
    return Descriptors(
        shape=Shape(shape) if shape else None,
        orientation=Orientation.NOT_PARALLEL if lesion.taller_than_wide else Orientation.PARALLEL,
        margin=Margin(margin) if margin else None,
        posterior_features=PosteriorFeatures(posterior_features) if posterior_features else None,
    )
