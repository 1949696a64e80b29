"""Compare each runtime with PyTorch in float32, and update ``runtimes.csv``.

    python benchmarks/runtimes.py DATA [NAME...]

``DATA`` contains ``busi/``, ``breast/`` and ``bus_uclm/``. Nothing is timed, so the machine need not be idle.
"""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from timing import build_cine_frames, describe_cpu, run_benchmarks

from sonolesion import Predictor, ScanFindings, read_scan
from sonolesion.bundle.config import load_task
from sonolesion.bundles import DEFAULT_BUNDLE, get_bundle_path, list_bundle_names
from sonolesion.datasets.index import DatasetIndex
from sonolesion.datasets.validation import validate_datasets
from sonolesion.engines.precision import has_bfloat16
from sonolesion.task import Task

_FLOAT32_IMAGE_COUNT = 16  # the float32 runtimes differ only by rounding


class Measurement(NamedTuple):
    """A row of ``runtimes.csv``. An image or frame counts if either result has a lesion on it."""

    job: str
    unit: str
    image_count: int
    mean_dice: float
    lesion_count: int
    category_agreement: float | None
    hardware: str = describe_cpu()


def compare_findings(
    job: str, unit: str, results: Sequence[ScanFindings], references: Sequence[ScanFindings]
) -> Measurement:
    """A reference lesion agrees if a lesion of the result overlaps its box, at IoU 0.5, and has its risk category."""
    dice_scores, agreements = [], []
    for result, reference in zip(results, references, strict=True):
        for mask, reference_mask in zip(result.masks(), reference.masks(), strict=True):
            if total_area := mask.sum() + reference_mask.sum():
                dice_scores.append(2 * (mask & reference_mask).sum() / total_area)
        for lesions, expected_lesions in zip(result.lesions_by_frame, reference.lesions_by_frame, strict=True):
            agreements += [
                any(
                    lesion.box.iou(expected.box) >= 0.5 and lesion.risk_category == expected.risk_category
                    for lesion in lesions
                )
                for expected in expected_lesions
                if expected.risk_category
            ]
    agreement = float(np.mean(agreements)) if agreements else None
    return Measurement(job, unit, len(dice_scores), float(np.mean(dice_scores)), len(agreements), agreement)


@cache
def load_indexes(data: Path) -> list[DatasetIndex]:
    return validate_datasets([data / name for name in ("breast", "busi", "bus_uclm")])


def list_held_out_images(data: Path, bundle: str, *, needs_lesion: bool) -> list[Path]:
    samples = Predictor(bundle).pipeline.weights.split.select_held_out(load_indexes(data))
    return [sample.case.image for sample in samples if sample.has_lesion or not needs_lesion]


def select_evenly[Item](items: Sequence[Item], count: int) -> Sequence[Item]:
    return items[:: max(len(items) // count, 1)][:count]


def measure_float32(bundle: str, data: Path, _: Path) -> Iterator[Measurement]:
    images = select_evenly(list_held_out_images(data, bundle, needs_lesion=True), _FLOAT32_IMAGE_COUNT)
    settings = {"precision": "float32"} if bundle == DEFAULT_BUNDLE else {}
    predictors = (Predictor(bundle, device="cpu", runtime=runtime, **settings) for runtime in ("openvino", "pytorch"))
    yield compare_findings(bundle, "OpenVINO, float32", *(list(map(predictor, images)) for predictor in predictors))


def measure_low_precision(data: Path, _: Path) -> Iterator[Measurement]:
    images = list_held_out_images(data, DEFAULT_BUNDLE, needs_lesion=False)
    references = list(map(Predictor(device="cpu", runtime="pytorch", precision="float32"), images))
    for precision in ["int8"] + ["bfloat16"] * has_bfloat16():
        results = list(map(Predictor(device="cpu", precision=precision), images))
        yield compare_findings(DEFAULT_BUNDLE, f"OpenVINO, {precision}", results, references)


def measure_key_frames(data: Path, _: Path, cine_count: int = 24, frame_count: int = 7) -> Iterator[Measurement]:
    """The reference is the same runtime with a first pass for every frame."""
    images = select_evenly(list_held_out_images(data, DEFAULT_BUNDLE, needs_lesion=True), cine_count)
    cines = [build_cine_frames(read_scan(image).pixels[0], frame_count) for image in images]
    results, references = (list(map(predictor, cines)) for predictor in (Predictor(), Predictor(key_frame_interval=1)))
    yield compare_findings(DEFAULT_BUNDLE, "Key frames", results, references)


BENCHMARKS = {"low_precision": measure_low_precision, "key_frames": measure_key_frames} | {
    bundle: partial(measure_float32, bundle)
    for bundle in list_bundle_names()
    if load_task(get_bundle_path(bundle)) is Task.SEGMENTATION and (get_bundle_path(bundle) / "models").exists()
}

if __name__ == "__main__":
    run_benchmarks(BENCHMARKS, Path(__file__).with_suffix(".csv"))
