"""Timers, inputs and the command line that the speed benchmarks share."""

import argparse
import csv
import itertools
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import pandas as pd
import pydicom

from sonolesion import read_scan
from sonolesion.bundles import get_bundle_path
from sonolesion.datasets.layouts import find_dataset
from sonolesion.engines.precision import configure_allocator, get_cpu_name

PREDICT_COMMAND = [sys.executable, "-m", "sonolesion", "predict"]
_SCENE_FRAME_COUNT, _SCENE_SIZE = 60, (640, 480)
_MAX_SHIFT = 40  # pixels
_NOISE_GAIN = 0.3  # a standard deviation of 8% of the gray level, after smoothing

type Benchmark = Callable[[Path, Path], Iterable[Any]]
"""Takes the data directory and a temporary directory, and yields named tuples that start with ``job`` and ``unit``."""


class ProcessCost(NamedTuple):
    seconds: float
    peak_mb: float


def describe_cpu() -> str:
    """Return the CPU's name, its widest vector instructions, and the number of cores that this process may use."""
    flags = set(Path("/proc/cpuinfo").read_text().split())
    names = {"amx_int8": "AMX", "avx512f": "AVX-512", "avx2": "AVX2", "asimd": "NEON"}
    instructions = next((name for flag, name in names.items() if flag in flags), "no AVX2")
    return f"{get_cpu_name()}, {instructions}, {os.process_cpu_count()} cores"


def measure_seconds(function: Callable[[], Any], repeat_count: int = 5) -> float:
    """Return the median wall time of ``repeat_count`` calls, after one warm-up call."""
    return statistics.median(timeit.repeat(function, "gc.enable()", number=1, repeat=repeat_count + 1)[1:])


def measure_process(*arguments: Any) -> ProcessCost:
    """Run a command under GNU time: a direct child would inherit the peak memory of this process."""
    start = time.perf_counter()
    result = subprocess.run(["time", "--format=%M", *map(str, arguments)], capture_output=True, text=True, check=True)
    return ProcessCost(time.perf_counter() - start, int(result.stderr.split()[-1]) / 1024)


def build_bundle_command(bundle: str, config_name: str, **settings: Any) -> list[Any]:
    overrides = [argument for name, value in settings.items() for argument in (f"--{name}", value)]
    config_file = get_bundle_path(bundle) / f"configs/{config_name}.yaml"
    return [sys.executable, "-m", "monai.bundle", "run", "--config_file", config_file, *overrides]


def list_public_images(data: Path) -> list[Path]:
    return [case.image for name in ("breast", "busi") for case in find_dataset(data / name).cases]


def link_images(images: list[Path], count: int, directory: Path) -> Path:
    """Create ``directory`` with ``count`` symbolic links that cycle through ``images``."""
    directory.mkdir()
    for index, image in zip(range(count), itertools.cycle(images)):
        (directory / f"{index}{image.suffix}").symlink_to(image)
    return directory


def write_manifest(data: Path, image_count: int, path: Path) -> Path:
    """Write a manifest of the first ``image_count`` lesion images of BrEaST."""
    cases = [case for case in find_dataset(data / "breast").cases if case.masks][:image_count]
    rows = [{"image": case.image, "mask": Path(case.masks[0]), "diagnosis": case.diagnosis} for case in cases]
    pd.DataFrame(rows).to_csv(path, index=False)
    return path


def build_cine_frames(image: np.ndarray, frame_count: int) -> np.ndarray:
    """Return frames in which the probe slides over ``image`` by up to 2 pixels per frame, with new noise in each."""
    generator, width = np.random.default_rng(0), image.shape[1] - 2 * _MAX_SHIFT
    frames = np.empty((frame_count, len(image), width), np.uint8)
    for index, frame in enumerate(frames):
        start = round(_MAX_SHIFT * (1 + np.sin(index / 20)))
        gains = 1 + cv2.GaussianBlur(generator.standard_normal(frame.shape, np.float32), (0, 0), 1) * _NOISE_GAIN
        frame[:] = (image[:, start : start + width] * gains).clip(0, 255)
    return frames


def write_cine(data: Path, frame_count: int, path: Path) -> Path:
    """Write a DICOM cine that shows another BrEaST image every ``_SCENE_FRAME_COUNT`` frames. No frame is frozen."""
    paths = list_public_images(data)[: math.ceil(frame_count / _SCENE_FRAME_COUNT)]
    images = (cv2.resize(read_scan(image_path).pixels[0], _SCENE_SIZE) for image_path in paths)
    frames = np.concatenate([build_cine_frames(image, _SCENE_FRAME_COUNT) for image in images])[:frame_count]
    cine = pydicom.Dataset()
    cine.SOPClassUID, cine.Modality = pydicom.uid.UltrasoundMultiFrameImageStorage, "US"
    cine.StudyInstanceUID, cine.SeriesInstanceUID = pydicom.uid.generate_uid(), pydicom.uid.generate_uid()
    cine.set_pixel_data(frames, "MONOCHROME2", 8)
    cine.save_as(path, enforce_file_format=True)
    return path


def run_benchmarks(benchmarks: Mapping[str, Benchmark], results_path: Path) -> None:
    """Run the ``benchmarks`` named on the command line, in their order, and update their rows in ``results_path``."""
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("names", nargs="*", choices=list(benchmarks), help="default: all")
    arguments = parser.parse_args()
    configure_allocator()  # as the commands do, so that a peer in this process has the same settings
    for name, benchmark in benchmarks.items():
        if name in (arguments.names or benchmarks):
            with tempfile.TemporaryDirectory() as directory:
                for measurement in benchmark(arguments.data.resolve(), Path(directory)):
                    print(measurement, flush=True)
                    store_measurement(measurement, results_path)


def store_measurement(measurement: Any, results_path: Path) -> None:
    """Replace the row of the CSV file that has the same ``job`` and ``unit``, or append a row."""
    rows = list(csv.reader(results_path.read_text().splitlines()[1:])) if results_path.exists() else []
    rows.append([f"{value:.4g}" if isinstance(value, float) else value for value in measurement])
    with results_path.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(
            [measurement._fields, *{tuple(row[:2]): row for row in rows}.values()]
        )
