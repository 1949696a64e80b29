"""Fit the descriptor models to BrEaST's labels, and cross-validate them.

Usage: python benchmarks/descriptors.py BREAST_DIRECTORY

It replaces the package's ``models.json``, and writes the out-of-fold terms of each lesion to ``descriptors.csv``.
"""

import argparse
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from sklearn.preprocessing import StandardScaler

from sonolesion import Lesion, Predictor, read_scan
from sonolesion.bundles import DEFAULT_BUNDLE, get_bundle_path
from sonolesion.datasets.layouts.directory import DatasetDirectory
from sonolesion.datasets.splits import TRAIN, Split
from sonolesion.datasets.tables import Row, read_table
from sonolesion.errors import BadFileError
from sonolesion.findings.descriptors.classifier import (
    MODELS_PATH,
    LinearModel,
    Models,
    classify_lesion,
    compute_features,
)
from sonolesion.findings.descriptors.features import Features
from sonolesion.findings.descriptors.lexicon import Margin, PosteriorFeatures, Shape
from sonolesion.findings.lesions import find_components, round_significant
from sonolesion.scans.masks import ALL_LABELS, MaskFile, read_mask

RESULTS_PATH = Path(__file__).with_suffix(".csv")
FOLD_COUNT = 10
L2_PENALTY = 15
FEATURE_GROUPS = {
    "shape": ("geometry", "malignancy"),
    "margin": ("edge", "malignancy"),
    "posterior_features": ("posterior", "edge"),
}
OTHER_BUNDLE = "skunet_segmentation"  # it has no malignancy output
ODDS_FACTOR = 4  # simulates weights that were calibrated at another prevalence
COLUMNS = {
    "image": ["Image_filename"],
    "mask": ["Mask_tumor_filename"],
    "shape": ["Shape"],
    "margin": ["Margin"],
    "posterior": ["Posterior_features"],
}
MARGIN_TERMS = {"circumscribed": Margin.CIRCUMSCRIBED, "not circumscribed": Margin.NOT_CIRCUMSCRIBED}
POSTERIOR_TERMS = {"no" if term == PosteriorFeatures.NONE else term.value: term for term in PosteriorFeatures}


@dataclass(frozen=True)
class Example:
    """One variant of a labeled lesion: its true mask, or the finding of a model that overlaps it most."""

    image_name: str
    variant: str
    labels: dict[str, str]
    lesion: Lesion
    features: Features


def parse_labels(row: Row) -> dict[str, str]:
    """Return the terms of one lesion. The subtypes of a margin that is not circumscribed are dropped."""
    row = replace(row, cells=row.cells | {"margin": re.split("[-\N{EN DASH}]", row["margin"])[0]})
    choices = {"shape": list(Shape), "margin": list(MARGIN_TERMS), "posterior": list(POSTERIOR_TERMS)}
    shape, margin, posterior = (row.parse_choice(column, terms) for column, terms in choices.items())
    if not (shape and margin and posterior):
        raise row.build_error("has a mask, but lacks a shape, a margin or posterior features")
    return {"shape": shape, "margin": MARGIN_TERMS[margin], "posterior_features": POSTERIOR_TERMS[posterior]}


def read_labels(table: Path) -> list[tuple[str, str, dict[str, str]]]:
    """Return the image name, the mask name and the terms of each lesion in BrEaST's workbook."""
    return [(row["image"], row["mask"], parse_labels(row)) for row in read_table(table, COLUMNS) if row["mask"]]


def scale_odds(lesion: Lesion | None, factor: float) -> Lesion | None:
    if lesion is None or lesion.malignancy is None:
        return None
    return replace(lesion, malignancy=factor * lesion.malignancy / (1 + (factor - 1) * lesion.malignancy))


def load_examples(root: Path) -> Iterator[Example]:
    directory = DatasetDirectory(root)
    if not (table := directory.find_table(r"breast-lesions.*\.(xlsx|csv)")):
        raise BadFileError(root, "lacks BrEaST's workbook of clinical data")
    paths = directory.find_files(r"case\d+(_tumor)?\.png")
    predictors = [Predictor(DEFAULT_BUNDLE, precision="float32"), Predictor(OTHER_BUNDLE, threshold=0)]
    for image_name, mask_name, labels in read_labels(table):
        scan = read_scan(paths[image_name])
        truth = read_mask([MaskFile(paths[mask_name], ALL_LABELS)], scan)
        default_lesion, other_lesion = (
            max(
                (lesion for lesion in predictor(scan).lesions if lesion.count_overlap(truth)),
                key=lambda lesion: lesion.count_overlap(truth),
                default=None,
            )
            for predictor in predictors
        )
        box, mask = max(find_components(truth), key=lambda component: component[1].sum())
        lesions = {
            "true": default_lesion and Lesion(0, box, 1, default_lesion.malignancy, mask),
            "default": default_lesion,
            "lower_odds": scale_odds(default_lesion, 1 / ODDS_FACTOR),
            "higher_odds": scale_odds(default_lesion, ODDS_FACTOR),
            "other_bundle": other_lesion,
        }
        pixels = next(scan.frames())
        for variant, lesion in lesions.items():
            if lesion:
                yield Example(image_name, variant, labels, lesion, compute_features(lesion, pixels, scan.regions))


def fit_model(examples: Sequence[Example], descriptor: str, groups: Sequence[str]) -> LinearModel:
    """Fit ``descriptor`` to the features of ``groups``. Each lesion has a total weight of 1 over its variants."""
    # BrEaST has seven lesions with the combined pattern, and a model that includes it finds none of them.
    examples = [example for example in examples if example.labels[descriptor] != PosteriorFeatures.COMBINED]
    table = pd.DataFrame([example.features for example in examples]).filter(regex=rf"^({'|'.join(groups)})\.").dropna()
    examples = [examples[index] for index in table.index]
    labels = pd.Series([str(example.labels[descriptor]) for example in examples])
    labels = labels.replace(Shape.ROUND.value, Shape.OVAL.value)  # classify_lesion separates them by the axis ratio
    image_names = pd.Series([example.image_name for example in examples])
    # Rare terms are weighted halfway to balance, since kappa credits them more than accuracy does.
    weights = labels.map(labels.value_counts(normalize=True)) ** -0.5 / image_names.map(image_names.value_counts())
    scaler = StandardScaler().fit(table)
    fit = LogisticRegression(alpha=L2_PENALTY, max_iter=1000).fit(scaler.transform(table), labels, weights)
    coefficients = fit.coef_ / scaler.scale_
    parameters = np.vstack([fit.intercept_ - coefficients @ scaler.mean_, coefficients.T])
    if len(fit.classes_) == 2:  # scikit-learn stores only the second term's logit
        parameters = np.hstack([np.zeros_like(parameters), parameters])
    intercepts, *rows = ([round_significant(value) for value in row] for row in parameters)
    return LinearModel(fit.classes_.tolist(), intercepts, dict(zip(table.columns, rows, strict=True)))


def fit_models(examples: Sequence[Example]) -> Models:
    return {descriptor: fit_model(examples, descriptor, groups) for descriptor, groups in FEATURE_GROUPS.items()}


def cross_validate(examples: Sequence[Example]) -> pd.DataFrame:
    """Return the out-of-fold terms of each example. BrEaST has one image a patient, so folds split the images."""
    split = Split.load(get_bundle_path(DEFAULT_BUNDLE) / "models/split.json")
    training_names = {entry.name for entry in split.images if (entry.dataset, entry.role) == ("breast", TRAIN)}
    image_names = np.unique([example.image_name for example in examples])
    rows = []
    for _, test_indices in KFold(FOLD_COUNT, shuffle=True, random_state=0).split(image_names):
        test_names = set(image_names[test_indices])
        models = fit_models([example for example in examples if example.image_name not in test_names])
        rows += [
            {
                "name": example.image_name,
                "variant": example.variant,
                "trained_network": example.image_name in training_names,
                **classify_lesion(example.lesion, example.features, models).to_json(),
                **{f"true_{descriptor}": term for descriptor, term in example.labels.items()},
            }
            for example in examples
            if example.image_name in test_names
        ]
    return pd.DataFrame(rows).sort_values(["variant", "name"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="the BrEaST data set, with its workbook")
    examples = list(load_examples(parser.parse_args().directory))
    cross_validate(examples).to_csv(RESULTS_PATH, index=False)
    MODELS_PATH.write_text(json.dumps(fit_models(examples), default=asdict, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
