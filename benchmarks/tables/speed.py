"""The tables in ``docs/speed.md``, from ``speed.csv``, ``commands.csv`` and ``runtimes.csv``."""

import math
from typing import Any, NamedTuple

import pandas as pd

from sonolesion.evaluation.markdown import format_table

from . import RESULTS_DIRECTORY


class Row(NamedTuple):
    """One row of the speed table.

    Attributes:
        job: with ``unit``, the key of a row of ``speed.csv``.
        min_speedup: the target for the peer's value divided by sonolesion's.
        max_cost: the target for the inverse ratio. A row has at most one of the two targets.
    """

    job: str
    unit: str
    title: str
    peer: str
    min_speedup: float | None = None
    max_cost: float | None = None


ROWS = [
    Row("stills", "ms per image", "`predict` on 500 stills", "nnU-Net", 70),
    Row("cine", "ms per frame", "`predict` on a cine of 600 frames", "nnU-Net", 100),
    Row("cine in real time", "ms per frame", "The same cine", "30 frames a second", 1),
    Row("one scan", "s", "`predict` on one scan", "`import monai`", max_cost=0.6),
    Row("first use", "s", "The same, with an empty cache", "`import monai`"),
    Row("rerun", "s", "A rerun with nothing to do", "`import monai`", max_cost=0.2),
    Row("help", "s", "`--help`", "`import monai`", max_cost=0.2),
    Row("epoch of breast_lesion_segmentation", "s", "A training epoch of the default model", "A plain trainer", 2),
    Row("epoch of skunet_segmentation", "s", "A training epoch of SK-U-Net", "A plain trainer", 2),
    Row("stills on a GPU", "ms per image", "`predict` on 5,000 stills, on a GPU", "nnU-Net", 3),
    Row("epoch on a GPU", "s", "A training epoch of the default model, on a GPU", "A plain trainer", 2),
    Row("diffusion", "ms", "Anisotropic diffusion", "The faster of MedPy and SimpleITK", 3),
    Row("DICOM to grayscale", "ms for all files", "15 DICOM files to grayscale", "pydicom and NumPy", 1.5),
    Row("ten times the images", "s", "2,000 stills: time", "200 stills", max_cost=11),
    Row("ten times the images", "MB", "2,000 stills: peak memory", "200 stills", max_cost=1.3),
    Row("ten times the frames", "s", "A cine of 2,000 frames: time", "200 frames", max_cost=11),
    Row("ten times the frames", "MB", "A cine of 2,000 frames: peak memory", "200 frames", max_cost=1.3),
]


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _format_row(row: Row, measurement: dict[str, Any] | None) -> list[str]:
    target = f"at least {row.min_speedup}" if row.min_speedup else f"at most {row.max_cost}" if row.max_cost else ""
    if measurement is None:
        return [row.title, "not measured", row.peer, "", target, ""]
    value, peer_value = measurement["sonolesion"], measurement["peer"]
    if row.min_speedup:
        ratio, is_met = f"{_format_number(peer_value / value)} times as fast", peer_value / value >= row.min_speedup
    else:
        ratio, is_met = f"{value / peer_value:.2f} times as much", value / peer_value <= (row.max_cost or math.inf)
    values = f"{_format_number(value)} {row.unit}", f"{row.peer}: {_format_number(peer_value)}"
    return [row.title, *values, ratio, target if is_met else f"{target}, **missed**", measurement["hardware"]]


def format_speed_table() -> str:
    measurements = pd.read_csv(RESULTS_DIRECTORY / "speed.csv", index_col=["job", "unit"]).to_dict("index")
    rows = [_format_row(row, measurements.get((row.job, row.unit))) for row in ROWS]
    return format_table(["Job", "sonolesion", "Peer", "Ratio", "Target", "Hardware"], rows)


def format_commands_table() -> str:
    rows = [
        [
            f"`{row.job}`",
            row.unit if row.unit == "writer" else f"`{row.unit}`",
            _format_number(row.small_seconds),
            f"{_format_number(row.large_seconds)} for {row.large_count}",
            _format_number(1000 * max(row.large_seconds - row.small_seconds, 0) / (row.large_count - 1)),
            "" if pd.isna(row.peak_mb) else _format_number(row.peak_mb),
            row.hardware,
        ]
        for row in pd.read_csv(RESULTS_DIRECTORY / "commands.csv").itertuples()
    ]
    columns = ["Bundle or format", "Interface", "One, s", "Many, s", "Per added one, ms", "Peak memory, MB", "Hardware"]
    return format_table(columns, rows)


def format_runtimes_table() -> str:
    rows = [
        [
            f"`{row.job}`",
            row.unit,
            f"{row.mean_dice:.4f} (n = {row.image_count})",
            "" if pd.isna(row.category_agreement) else f"{row.category_agreement:.1%} (n = {row.lesion_count})",
            row.hardware,
        ]
        for row in pd.read_csv(RESULTS_DIRECTORY / "runtimes.csv").itertuples()
    ]
    return format_table(["Bundle", "Variant", "Mean Dice", "Lesions in the same risk category", "Hardware"], rows)


TABLES = {"speed": format_speed_table, "commands": format_commands_table, "runtimes": format_runtimes_table}
