"""Time an evaluation against diagnoses at two sizes, ten times apart: ``python benchmarks/evaluation.py``.

It writes ``evaluation.csv``, and fails if the larger input takes more than ``MAX_GROWTH`` times the CPU time.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from pydicom import Dataset, uid

from sonolesion.bundle import run_workflow
from sonolesion.bundles import DEFAULT_BUNDLE, get_bundle_path
from sonolesion.datasets.cases import Case, LabeledDataset
from sonolesion.datasets.diagnoses.join import JoinOptions, join_diagnoses
from sonolesion.datasets.phantoms import write_phantoms
from sonolesion.evaluation.dataset_scores import DatasetScores, ImageCounts
from sonolesion.evaluation.page import write_page
from sonolesion.evaluation.results import ImageResult, get_rating_columns
from sonolesion.findings.model_info import ModelInfo
from sonolesion.findings.risk import Assessment, RiskScale

MAX_GROWTH = 15

type Job = Callable[[], object]


def prepare_join(directory: Path, count: int, column: str) -> Job:
    """One small DICOM file for each row. ``column`` is ``image`` or ``patient``."""
    header = Dataset()
    header.SOPClassUID, header.Modality = uid.UltrasoundImageStorage, "US"
    header.set_pixel_data(np.zeros((16, 16), np.uint8), "MONOCHROME2", 8)
    for index in range(count):
        header.PatientID = f"p{index}"
        header.save_as(directory / f"p{index}.dcm", enforce_file_format=True)
    table = pd.DataFrame({column: [f"p{index}" for index in range(count)], "diagnosis": "benign"})
    table.to_csv(directory / "table.csv", index=False)
    return partial(join_diagnoses, directory / "table.csv", [directory], JoinOptions())


def prepare_scores(directory: Path, count: int) -> Job:
    """Intervals for four scanners and three sizes, the plots and the page, from random ratings."""
    generator, scale, results = np.random.default_rng(0), RiskScale(0.5, (0.05, 0.3, 0.7)), []
    for index, malignancy in enumerate(generator.random(count)):
        case = Case(str(index), directory, diagnosis="malignant" if generator.random() < malignancy else "benign")
        scores = get_rating_columns(Assessment(True, malignancy, scale.categorize(malignancy)))
        scores |= {"found_lesions": 1, "size_mm": index % 30, "size_px": None, "by_scanner": str(index % 4)}
        results.append(ImageResult("random", case, index // 2, None, scores))
    dataset, counts = LabeledDataset("random", "diagnoses", has_masks=False), ImageCounts(count, 0, 0)
    model = ModelInfo(DEFAULT_BUNDLE, "", "")
    return lambda: write_page(directory / "page.html", [DatasetScores(dataset, counts, results)], model, [])


def prepare_evaluation(directory: Path, count: int) -> Job:
    """The whole run of the default model on phantoms, with a diagnosis for each patient."""
    phantoms = write_phantoms(directory / "phantoms", count=count, seed=count)
    table = pd.read_csv(phantoms / "manifest.csv")[["patient", "diagnosis"]].drop_duplicates()
    table.to_csv(directory / "table.csv", index=False)
    config = get_bundle_path(DEFAULT_BUNDLE) / "configs/evaluate.yaml"
    paths = {"dataset_dir": phantoms / "images", "diagnoses": directory / "table.csv", "output_dir": directory / "out"}
    return partial(run_workflow, [config], **paths)


STAGES: dict[str, tuple[int, Callable[[Path, int], Job]]] = {
    "join by file name": (200, partial(prepare_join, column="image")),
    "join by header": (200, partial(prepare_join, column="patient")),
    "scores, subgroups, plots and page": (2000, prepare_scores),
    "whole evaluation by patient": (10, prepare_evaluation),
}


def measure_cpu_seconds(prepare_job: Callable[[Path, int], Job], count: int) -> float:
    with tempfile.TemporaryDirectory() as directory:
        os.environ["SONOLESION_CACHE_DIR"] = f"{directory}/.cache"
        job = prepare_job(Path(directory), count)
        start_time = time.process_time()
        job()
        return time.process_time() - start_time


def main() -> int:
    rows = []
    for stage, (count, prepare_job) in STAGES.items():
        small, large = (measure_cpu_seconds(prepare_job, size) for size in (count, 10 * count))
        rows.append({"stage": stage, "small_count": count, "small_cpu_s": small, "large_cpu_s": large})
    table = pd.DataFrame(rows).assign(growth=lambda table: table["large_cpu_s"] / table["small_cpu_s"]).round(2)
    table.to_csv(Path(__file__).with_suffix(".csv"), index=False)
    print(table.to_string(index=False))
    return int((table["growth"] > MAX_GROWTH).any())


if __name__ == "__main__":
    sys.exit(main())
