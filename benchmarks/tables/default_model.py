"""The default model's tables, from the per-image scores in ``benchmarks/default_model/``."""

import json
from functools import cache

import pandas as pd

from sonolesion.bundles import DEFAULT_BUNDLE, get_bundle_path
from sonolesion.engines.handlers.calibration import fit_low_limit
from sonolesion.engines.metrics.detection_table import ANY_CLASS, Detections
from sonolesion.evaluation.markdown import format_table
from sonolesion.evaluation.scores import read_scores
from sonolesion.evaluation.summary import summarize_scores
from sonolesion.findings.risk import RiskCategory

from . import RESULTS_DIRECTORY, format_count

RUNS_DIRECTORY = RESULTS_DIRECTORY / "default_model"
SHIPPED_RUN, UNSEEN_RUN = "shipped", "without_bus_bra"
DATASET_TITLES = {"busi": "BUSI", "bus_uclm": "BUS-UCLM", "breast": "BrEaST", "bus_bra": "BUS-BRA"}


@cache
def load_scores(run: str) -> pd.DataFrame:
    return read_scores(RUNS_DIRECTORY / run / "per_image.csv")


def load_check(name: str) -> pd.DataFrame:
    """Return an output of ``default_model_checks.py``."""
    return pd.read_csv(RUNS_DIRECTORY / SHIPPED_RUN / f"{name}.csv")


def load_training() -> tuple[int, int, str]:
    """Return the image size, the epoch count and the device of the shipped weights' last run."""
    directory = get_bundle_path(DEFAULT_BUNDLE) / "models"
    training, settings = (json.loads((directory / f"{name}.json").read_bytes()) for name in ("training", "settings"))
    return settings["settings"]["image_size"], len(training["history"]), training["device"]


def _format_estimates(scores: pd.DataFrame, metrics: list[str], spec: str = ".3f") -> list[str]:
    estimates = summarize_scores(scores, metrics)
    return [format(estimates[metric], spec) if metric in estimates else "" for metric in metrics]


def format_headline_table() -> str:
    subsets = {
        "Held-out patients and images of its four public sets": load_scores(SHIPPED_RUN),
        "An unseen hospital: BUS-BRA, with the weights before that set was added": load_scores(UNSEEN_RUN),
    }
    rows = [
        [title, *_format_estimates(scores, ["dice", "malignancy_auc"]), str((scores["true_lesions"] > 0).sum())]
        for title, scores in subsets.items()
    ]
    return format_table(["The default model", "Dice", "Malignancy AUC", "n"], rows)


def format_source_table() -> str:
    shipped_scores = load_scores(SHIPPED_RUN)
    subsets = {"**All four sets**": shipped_scores}
    for dataset, title in DATASET_TITLES.items():
        scores = subsets[f"… {title}"] = shipped_scores[shipped_scores["dataset"] == dataset]
        if scores["marked"].nunique() == 2:
            subsets[f"… {title}, marked"] = scores[scores["marked"] == 1]
            subsets[f"… {title}, unmarked"] = scores[scores["marked"] == 0]
    subsets["**BUS-BRA as an unseen hospital**"] = load_scores(UNSEEN_RUN)
    rows = []
    for title, scores in subsets.items():
        has_lesion, has_finding = scores["true_lesions"] > 0, scores["found_lesions"] > 0
        counts = format_count(has_finding[has_lesion]), format_count(has_finding[~has_lesion])
        rows.append([title, *_format_estimates(scores, ["dice", "malignancy_auc"]), *counts])
    header = ["Images", "Dice", "Malignancy AUC", "Lesion images with a finding", "Normal images with one"]
    return format_table(header, rows)


def format_threshold_table() -> str:
    scores = load_scores(SHIPPED_RUN)
    has_lesion, detections = scores["true_lesions"] > 0, Detections(scores, ANY_CLASS)
    rows = []
    for threshold in (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9):
        has_finding, is_accepted = scores["confidence"] >= threshold, detections.confidence >= threshold
        recall = detections.matched[is_accepted].sum() / scores["true_lesions"].sum()
        rates = has_finding[has_lesion].mean(), has_finding[~has_lesion].mean(), recall
        false_positives_per_image = (is_accepted & ~detections.matched).sum() / len(scores)
        rows.append([str(threshold), *(f"{rate:.1%}" for rate in rates), f"{false_positives_per_image:.2f}"])
    header = ["Lesion images with a finding", "Normal images with one", "Lesions boxed at IoU 0.5"]
    return format_table(["`--threshold`", *header, "Other findings an image"], rows)


def _split_by_diagnosis(scores: pd.DataFrame) -> list[pd.DataFrame]:
    """Return the rows of cancers, of benign lesions and of normal images."""
    has_lesion = scores["true_lesions"] > 0
    return [
        *(scores[has_lesion & (scores["diagnosis"] == name)] for name in ("malignant", "benign")),
        scores[~has_lesion],
    ]


def format_category_table() -> str:
    scores, rows = load_scores(SHIPPED_RUN), []
    for category in RiskCategory:
        counts = [int((part["risk_category"] == category).sum()) for part in _split_by_diagnosis(scores)]
        malignancies = scores.loc[scores["risk_category"] == category, "malignancy"]
        value_range = f"{malignancies.min():.2f} to {malignancies.max():.2f}"
        rows.append([f"`{category}`", value_range, *map(str, counts), f"{counts[0] / sum(counts):.0%}"])
    return format_table(["Category", "`malignancy`", "Cancers", "Benign", "Normal", "Cancer rate"], rows)


def format_rate_table() -> str:
    titles = {
        "cancers_above_low": "Cancers rated above `low`",
        "benign_rated_low": "Benign lesions rated `low`",
        "normals_rated_low": "Normal images rated `low`",
        "cancers_without_finding": "Cancers with no finding",
        "breast_called_other_organ": "Breast images taken for another organ",
    }
    estimates = summarize_scores(load_scores(SHIPPED_RUN), list(titles))
    rows = [[title, f"{estimates[name]:.1%}", str(estimates[name].n)] for name, title in titles.items()]
    return format_table(["Measure", "Rate", "n"], rows)


def format_low_limit_table() -> str:
    """For each set, fit the limit of ``low`` to the other sets' validation cancers, and apply it to its fold 0."""
    validation, scores, rows = load_check("validation").dropna(), load_scores(SHIPPED_RUN), []
    for dataset, title in DATASET_TITLES.items():
        limit = fit_low_limit(validation.loc[validation["dataset"] != dataset, "malignancy"].to_numpy())
        cancers, benign, _ = _split_by_diagnosis(scores[scores["dataset"] == dataset])
        counts = format_count(cancers["malignancy"] >= limit), format_count(benign["malignancy"] < limit)
        rows.append([title, f"{limit:.3f}", *counts])
    return format_table(["Set left out", "Limit of `low`", "Its cancers above", "Its benign lesions below"], rows)


def format_prompt_table() -> str:
    titles = {"no_prompt": "No prompt", "clicks_1": "One click", "clicks_3": "Three clicks", "box": "A box"}
    rows = [
        [DATASET_TITLES[str(dataset)], str(len(scores)), *(f"{scores[name].mean():.3f}" for name in titles)]
        for dataset, scores in load_check("prompts").groupby("dataset", sort=False)
    ]
    return format_table(["Set", "n", *titles.values()], rows)


def format_organ_table() -> str:
    titles = {
        "hc18": "Fetal heads (HC18)",
        "fetal_planes_db": "Fetal abdomen, brain, femur and thorax (FETAL_PLANES_DB)",
    }
    scores = load_check("organs")
    rows = [
        [title, format_count(~scores.loc[scores["dataset"] == name, "is_breast"])] for name, title in titles.items()
    ]
    return format_table(["Images that trained nothing", "Recognized as another organ"], rows)


def format_diameter_table() -> str:
    scores = load_scores(SHIPPED_RUN).dropna(subset="diameter_error_mm")
    errors = scores["diameter_error_mm"].abs()
    means = _format_estimates(scores, ["diameter_error_mm", "diameter_bias_mm"], ".2f")
    row = [str(len(scores)), f"{errors.median():.2f}", *means, f"{(errors <= 2).mean():.0%}"]
    return format_table(["n", "Median error, mm", "Mean error", "Mean predicted minus true", "Within 2 mm"], [row])


TABLES = {
    "headline": format_headline_table,
    "by_source": format_source_table,
    "thresholds": format_threshold_table,
    "categories": format_category_table,
    "rates": format_rate_table,
    "low_limit": format_low_limit_table,
    "prompts": format_prompt_table,
    "organs": format_organ_table,
    "diameters": format_diameter_table,
}
