"""The training stages and the scores of the papers' shipped weights, from the output of ``paper_weights.py``."""

from pathlib import Path

import pandas as pd

from sonolesion.evaluation.markdown import format_table
from sonolesion.evaluation.scores import read_scores
from sonolesion.evaluation.summary import summarize_scores

from . import RESULTS_DIRECTORY, format_count, read_default_epochs

WEIGHTS_DIRECTORY = RESULTS_DIRECTORY / "paper_weights"
METHODS = {
    "skunet_segmentation": ("SK-U-Net", "dice"),
    "multiscale_resunet_segmentation": ("Multi-scale residual U-Net", "dice"),
    "bgmnet_segmentation": ("BGM-Net", "dice"),
    "se_unet_segmentation": ("SE U-Net", "dice"),
    "r2attunet_segmentation": ("R2AttU-Net", "dice"),
    "sbe_fcos_detection": ("SBE and FCOS (mAP50)", "map50"),
}


def load_stages(bundle: str) -> pd.DataFrame:
    return pd.read_csv(WEIGHTS_DIRECTORY / bundle / "stages.csv")


def format_stages_table(card: Path) -> str:
    """Return the table for the bundle whose model card is ``card``, at ``bundles/NAME/docs/README.md``."""
    rows = [
        [
            f"{number}, **shipped**" if stage.is_shipped else str(number),
            ", ".join(f"`{name}`" for name in stage.datasets.split()),
            f"`{stage.settings}`",
            f"{stage.validation:.3f}, epoch {stage.best_epoch}",
            f"{stage.minutes:.0f} min",
            stage.device_name,
        ]
        for number, stage in enumerate(load_stages(card.parents[1].name).itertuples(), 1)
    ]
    return format_table(["Stage", "Data", "Settings", "Best validation score", "Duration", "Hardware"], rows)


def format_scores(path: Path, metric: str) -> list[str]:
    scores = read_scores(path)
    busi, breast = (scores[scores["dataset"] == dataset] for dataset in ("busi", "breast"))
    is_flagged = busi.loc[busi["true_lesions"] == 0, "found_lesions"] > 0
    is_missed = breast.loc[breast["diagnosis"] == "malignant", "found_lesions"] == 0
    return [
        *(f"{summarize_scores(subset, [metric])[metric]:.3f}" for subset in (busi, breast)),
        format_count(is_flagged),
        format_count(is_missed),
    ]


def format_shipped_table() -> str:
    rows = []
    for bundle, (title, metric) in METHODS.items():
        stages, directory = load_stages(bundle), WEIGHTS_DIRECTORY / bundle
        shipped_stages = stages[: stages["is_shipped"].idxmax() + 1]
        epochs = [f"{stage.epochs} at {stage.image_size} px" for stage in shipped_stages.itertuples()]
        shipped_scores, first_scores = (
            format_scores(directory / name, metric) for name in ("shipped.csv", "stage1.csv")
        )
        rows.append([f"**{title}**", *shipped_scores, ", ".join(epochs), str(read_default_epochs(bundle))])
        rows.append(["… before the normal stage", *first_scores, epochs[0], ""])
    header = ["Weights", "BUSI fold 0", "BrEaST", "BUSI normals flagged", "BrEaST cancers with no finding"]
    return format_table([*header, "Epochs", "Full schedule"], rows)


TABLES = {"shipped_weights": format_shipped_table}
