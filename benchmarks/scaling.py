"""Measure how the duplicate search, the split and the reading of cine masks scale, and write ``scaling.csv``.

    OMP_NUM_THREADS=1 python benchmarks/scaling.py

Times are CPU seconds on synthetic data, without the cache. The exit status is 1 if ten times the input takes more than
12 times as long. Small inputs are repeated, so that every measurement is long enough to be stable.
"""

import csv
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import cv2
import nibabel
import numpy as np
import tifffile
from pydicom import Dataset, uid

from sonolesion.datasets.cases import Case, LabeledDataset
from sonolesion.datasets.duplicates import ComparisonImage, find_duplicates
from sonolesion.datasets.index import DatasetIndex, Sample
from sonolesion.datasets.signatures import compute_signature, match_signatures
from sonolesion.datasets.splits import create_split
from sonolesion.scans.labeled_frames import read_labeled_frame
from sonolesion.scans.regions import Box

MAX_RATIO = 12
MIN_CPU_SECONDS = 3
IMAGE_COUNTS = (300, 3_000, 30_000)
FRAME_COUNTS = (100, 1_000, 10_000)
IMAGE_SIZE, FRAME_SIZE = 96, 32
DUPLICATE_INTERVAL = 50  # every 50th image is a crop of its predecessor
MIN_RECALL = 0.9

Task = Callable[[], None]
Benchmarks = Mapping[str, tuple[Callable[[int, Path], Task], Sequence[int]]]


def prepare_duplicate_search(image_count: int, _: Path) -> Task:
    generator = np.random.default_rng(0)
    images: list[np.ndarray] = []
    for index in range(image_count):
        noise = generator.integers(40, 216, (IMAGE_SIZE // 3,) * 2, np.uint8)
        texture = cv2.resize(noise, (IMAGE_SIZE,) * 2, interpolation=cv2.INTER_CUBIC)
        images.append(images[-1][19:] if index % DUPLICATE_INTERVAL == 1 else texture)
    expected_pairs = {(index - 1, index) for index in range(1, image_count, DUPLICATE_INTERVAL)}

    def search_duplicates() -> None:
        signatures = [compute_signature(image, Box(0, 0, *image.shape[::-1])) for image in images]
        pairs = {(i, j) for i, j in match_signatures(signatures, signatures) if i < j}
        pairs.update(find_duplicates([ComparisonImage(image) for image in images]))
        if pairs - expected_pairs or len(pairs) < MIN_RECALL * len(expected_pairs):
            counts = f"{len(pairs & expected_pairs)} of {len(expected_pairs)} pairs"
            raise RuntimeError(f"the search found {counts}, and {len(pairs - expected_pairs)} false ones")

    return search_duplicates


def prepare_split(image_count: int, _: Path) -> Task:
    samples = [
        Sample("set", Case(str(index), Path()), str(index), index % 3 > 0, (), group=index // 2)
        for index in range(image_count)
    ]
    indexes = [DatasetIndex(LabeledDataset("set", "synthetic"), samples, [], [])]

    def select_held_out() -> None:
        create_split(indexes).select_held_out(indexes)

    return select_held_out


def prepare_cine(write_masks: Callable[[Path, np.ndarray], Path], frame_count: int, directory: Path) -> Task:
    frames = np.random.default_rng(0).integers(0, 256, (frame_count, FRAME_SIZE, FRAME_SIZE), np.uint8)
    masks = np.zeros_like(frames)
    masks[:, 8:20, 8:20] = 1
    image_path = directory / "image.nii.gz"
    nibabel.Nifti1Image(frames.T, np.eye(4)).to_filename(image_path)
    mask_path = write_masks(directory, masks)

    def read_frames() -> None:
        area = sum(read_labeled_frame(image_path, [mask_path], index)[2].sum() for index in range(frame_count))
        if area != masks.sum():
            raise RuntimeError(f"{mask_path.name} has an area of {area}, expected {masks.sum()}")

    return read_frames


def write_nifti_masks(directory: Path, masks: np.ndarray) -> Path:
    nibabel.Nifti1Image(masks.T, np.eye(4)).to_filename(path := directory / "mask.nii.gz")
    return path


def write_tiff_masks(directory: Path, masks: np.ndarray) -> Path:
    tifffile.imwrite(path := directory / "mask.tif", masks, photometric="minisblack", compression="zlib")
    return path


def write_seg_masks(directory: Path, masks: np.ndarray) -> Path:
    """Write a DICOM SEG that has only the attributes which the reader uses."""

    def build_dataset(**attributes: object) -> Dataset:
        dataset = Dataset()
        dataset.update(attributes)
        return dataset

    sources = (build_dataset(ReferencedSOPInstanceUID="1.2", ReferencedFrameNumber=i + 1) for i in range(len(masks)))
    segmentation = build_dataset(
        SOPClassUID=uid.SegmentationStorage,
        Modality="SEG",
        SegmentationType="FRACTIONAL",
        MaximumFractionalValue=1,
        SegmentSequence=[build_dataset(SegmentNumber=1)],
        PerFrameFunctionalGroupsSequence=[
            build_dataset(DerivationImageSequence=[build_dataset(SourceImageSequence=[source])]) for source in sources
        ],
    )
    segmentation.set_pixel_data(masks, "MONOCHROME2", 8)
    segmentation.save_as(path := directory / "mask.dcm", enforce_file_format=True)
    return path


BENCHMARKS = {
    "duplicate search": (prepare_duplicate_search, IMAGE_COUNTS),
    "split": (prepare_split, IMAGE_COUNTS),
    "cine with NIfTI masks": (partial(prepare_cine, write_nifti_masks), FRAME_COUNTS),
    "cine with TIFF masks": (partial(prepare_cine, write_tiff_masks), FRAME_COUNTS),
    "cine with DICOM SEG masks": (partial(prepare_cine, write_seg_masks), FRAME_COUNTS),
}


def measure_cpu_seconds(task: Task, min_cpu_seconds: float) -> float:
    """Return the mean CPU time of ``task`` over as many runs as fill ``min_cpu_seconds``."""
    start, run_count = time.process_time(), 0
    while (elapsed := time.process_time() - start) < min_cpu_seconds:
        task()
        run_count += 1
    return elapsed / run_count


def run_scaling_benchmarks(benchmarks: Benchmarks, results_path: Path, min_cpu_seconds: float = MIN_CPU_SECONDS) -> int:
    """Time each of ``benchmarks`` at each of its sizes, write ``results_path``, and return the exit status."""
    rows, ratios = [("task", "count", "cpu_seconds", "ratio")], []
    for name, (prepare_task, counts) in benchmarks.items():
        previous_seconds = None
        for count in counts:
            with tempfile.TemporaryDirectory() as directory:
                task = prepare_task(count, Path(directory))
                if previous_seconds is None:
                    task()  # warm up lazy imports
                seconds = measure_cpu_seconds(task, min_cpu_seconds)
            if previous_seconds:
                ratios.append(seconds / previous_seconds)
            rows.append((name, str(count), f"{seconds:.3f}", f"{ratios[-1]:.1f}" if previous_seconds else ""))
            print(*rows[-1], sep="\t", flush=True)
            previous_seconds = seconds
    with results_path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)
    return int(max(ratios) > MAX_RATIO)


if __name__ == "__main__":
    sys.exit(run_scaling_benchmarks(BENCHMARKS, Path(__file__).with_suffix(".csv")))
