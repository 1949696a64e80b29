"""The table in ``docs/comparison.md``, from the output of ``sonolesion compare`` in ``benchmarks/comparison/``."""

import json
from functools import cache
from typing import NamedTuple

import pandas as pd

from sonolesion.evaluation.comparison import MethodResult, compute_paired_difference
from sonolesion.evaluation.markdown import format_table
from sonolesion.evaluation.scores import read_scores
from sonolesion.evaluation.summary import summarize_scores

from . import RESULTS_DIRECTORY, default_model, format_count, format_device, read_default_epochs

COMPARISON_DIRECTORY = RESULTS_DIRECTORY / "comparison"


class Row(NamedTuple):
    """One row of the table.

    Attributes:
        method: a directory in ``comparison/scores/``, or ``default_model.SHIPPED_RUN``.
        baseline: the method that is subtracted in the paired difference.
        published: the paper's figure, and the data that it was measured on.
        continues_baseline: whether training started from the final weights of ``baseline``.
    """

    method: str
    title: str
    baseline: str | None = None
    published: str = ""
    continues_baseline: bool = False


SKUNET = "skunet_segmentation+max_epochs=90+max_minutes=null"
SKUNET_ABLATION = "skunet_segmentation+{}+max_epochs=90+max_minutes=null"
RESUNET = "multiscale_resunet_segmentation"
FCOS = "sbe_fcos_detection+width=128"
FCOS_ABLATION = FCOS + "+{}+max_epochs=44+max_minutes=null"

ROWS = [
    Row(default_model.SHIPPED_RUN, "**Default model, as shipped**", SKUNET),
    Row(SKUNET, "SK-U-Net", None, "0.709 on BUSI after pre-training; 0.826 on private data"),
    Row(SKUNET_ABLATION.format("selective=false"), "… plain U-Net", SKUNET, "0.778 on private data"),
    Row(SKUNET_ABLATION.format("grouped=false"), "… on a random split"),
    Row(RESUNET, "Multi-scale residual U-Net, DOMINANT", SKUNET),
    Row(f"{RESUNET}+skip_empty=true", "… the paper's vote, without empty outputs", RESUNET, "0.778, random BUSI split"),
    Row(f"{RESUNET}+fusion=single", "… single scale", RESUNET, "0.742, random BUSI split"),
    Row(f"{RESUNET}+fusion=and", "… AND", RESUNET),
    Row(f"{RESUNET}+fusion=or", "… OR", RESUNET),
    Row("bgmnet_segmentation+width=64", "BGM-Net, width 64", SKUNET, "not available"),
    Row("se_unet_segmentation", "SE U-Net", SKUNET, "0.94 on an unnamed set"),
    Row("r2attunet_segmentation", "R2AttU-Net", SKUNET, "none given"),
    Row(FCOS, "SBE and FCOS, width 128 (mAP50)", None, "0.902, random tenth of BUSI and UDIAT"),
    Row(FCOS_ABLATION.format("enhancement=clahe"), "… CLAHE alone", FCOS),
    Row(FCOS_ABLATION.format("enhancement=none"), "… no enhancement", FCOS),
]


@cache
def load_result(method: str) -> MethodResult:
    """Return the scores of ``method`` on fold 0, with its row of ``costs.csv`` if it has one."""
    if method == default_model.SHIPPED_RUN:
        scores = default_model.load_scores(method)
    else:
        scores = read_scores(COMPARISON_DIRECTORY / "scores" / method / "fold0/per_image.csv")
    costs = pd.read_csv(COMPARISON_DIRECTORY / "costs.csv", index_col="method").to_dict("index")
    return MethodResult(method, scores.assign(fold=0), costs.get(method, {}))


def format_training(row: Row) -> str:
    """Return the image size, the epochs that ran out of the bundle's default ``max_epochs``, and the device."""
    if row.method == default_model.SHIPPED_RUN:
        image_size, epoch_count, device = default_model.load_training()
        epochs = f"{epoch_count} more"
    else:
        record = json.loads((COMPARISON_DIRECTORY / "scores" / row.method / "fold0/record.json").read_bytes())
        image_size, device = record["model"]["image_size"], record["device"]
        default_epochs = read_default_epochs(record["model"]["bundle"])
        epochs = f"{record['epochs']} {'more' if row.continues_baseline else f'of {default_epochs}'}"
    return f"{image_size} px, {epochs} epochs, {format_device(device)}"


def format_row(row: Row) -> list[str]:
    result = load_result(row.method)
    metric = "dice" if result.has_masks else "map50"
    busi, breast = (result.scores[result.scores["dataset"] == dataset] for dataset in ("busi", "breast"))
    estimates = [summarize_scores(scores, [metric])[metric] for scores in (busi, breast)]
    busi_cell, breast_cell = (f"{estimate:.3f}, n = {estimate.n}" for estimate in estimates)
    difference = row.baseline and compute_paired_difference(result, load_result(row.baseline), "busi")
    is_flagged = busi.loc[busi["true_lesions"] == 0, "found_lesions"] > 0
    return [
        row.title,
        busi_cell,
        f"{difference[1]:+.3f}" if difference else "",
        breast_cell,
        format_count(is_flagged),
        format_training(row),
        f"{result.costs['parameters'] / 1e6:.2f} M, {result.costs['ms_an_image']:.0f} ms" if result.costs else "",
        row.published,
    ]


def format_comparison_table() -> str:
    header = ["Method", "BUSI fold 0", "Paired difference", "BrEaST", "BUSI normals flagged", "Training"]
    return format_table([*header, "Parameters, time per image", "Published"], map(format_row, ROWS))


TABLES = {"comparison": format_comparison_table}
