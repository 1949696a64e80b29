"""Measure how DICOMweb transfers and the SEG and SR of a cine scale, and write ``dicomweb.csv``.

    python -m benchmarks.dicomweb

It starts Orthanc on the loopback address. Times are CPU seconds, without the server's. The exit status is 1 if
ten times the input takes more than 15 times as long.
"""

import csv
import gc
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from sonolesion.dicomweb.client import ArchiveClient
from tests.dicomweb.servers import make_instance
from tests.findings.builders import FIRST_MASK, build_findings, write_source
from tests.helpers import save_dicom
from tests.serving.servers import run_orthanc
from tests.writers.test_dicom import write_objects

MAX_RATIO = 15
SIZES = (50, 500)
INSTANCES_PER_STUDY = 10


def measure_seconds(task: Callable[[], object]) -> float:
    gc.collect()  # a collection of the imported libraries would dominate a short task
    start_time = time.process_time()
    task()
    return round(time.process_time() - start_time, 3)


def measure_tasks(size: int, directory: Path) -> dict[str, float]:
    """Return the seconds of each task on ``size`` instances, or on a cine of ``size`` frames."""
    paths = [
        save_dicom(directory / f"{index}.dcm", make_instance(index // INSTANCES_PER_STUDY, 0, index))
        for index in range(size)
    ]
    findings = build_findings(write_source(directory, size), [FIRST_MASK] * size)
    seconds = {"write_seg_and_sr": measure_seconds(lambda: write_objects(findings, directory))}
    with run_orthanc(directory, []) as url:
        client = ArchiveClient(url)
        seconds["store"] = measure_seconds(lambda: list(map(client.store_instance, paths)))
        seconds["search"] = measure_seconds(client.list_instances)
        instances = client.list_instances()
        assert len(instances) == size
        seconds["retrieve"] = measure_seconds(lambda: [client.download_instance(item, paths[0]) for item in instances])
    return seconds


def main() -> int:
    results = []
    for size in (10, *SIZES):  # the first pass imports the libraries
        with tempfile.TemporaryDirectory() as directory:
            results.append(measure_tasks(size, Path(directory)))
    _, small, large = results
    rows = [(task, small[task], large[task], round(large[task] / small[task], 1)) for task in small]
    path = Path(__file__).with_suffix(".csv")
    with path.open("w", newline="") as file:
        header = ("task", *(f"cpu_seconds_at_{size}" for size in SIZES), "ratio")
        csv.writer(file, lineterminator="\n").writerows([header, *rows])
    print(path.read_text())
    return int(any(ratio > MAX_RATIO for *_, ratio in rows))


if __name__ == "__main__":
    sys.exit(main())
