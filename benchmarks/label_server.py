"""Time the label server's responses to the requests of 3D Slicer's plugin: ``python benchmarks/label_server.py``.

It needs ``sonolesion label --install`` and an idle machine, and writes ``label_server.csv``. The exit status is 1 if a
correction misses its target.
"""

import itertools
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import pydicom
from monailabel.client import MONAILabelClient
from timing import measure_seconds, store_measurement

from sonolesion.bundles import DEFAULT_BUNDLE
from sonolesion.datasets.phantoms import Mass, simulate_phantom

RESULTS_PATH = Path(__file__).with_name("label_server.csv")
CORRECTION_TARGET_MS = 300

_STILL_SIZES = {"small": (400, 320), "large": (1280, 1024)}
_CINE_SIZE, _CINE_FRAME_COUNTS = (800, 640), (30, 300)
_LESION_CENTER = np.array([0.35, 0.375])  # as a fraction of the image's size
_PLUGIN_PARAMETERS = {"result_extension": ".nrrd", "result_dtype": "uint8"}


class Measurement(NamedTuple):
    job: str
    unit: str
    small: float
    large: float


def write_scans(directory: Path) -> None:
    image = simulate_phantom(np.random.default_rng(1), Mass((14, 12), (6, 4))).image
    for name, size in _STILL_SIZES.items():
        cv2.imwrite(directory / f"{name}.png", cv2.resize(image, size))
    frame = cv2.resize(image, _CINE_SIZE)
    for frame_count in _CINE_FRAME_COUNTS:
        cine = pydicom.Dataset()
        cine.SOPClassUID, cine.Modality = pydicom.uid.UltrasoundMultiFrameImageStorage, "US"
        cine.set_pixel_data(np.stack([np.roll(frame, index % 9, 1) for index in range(frame_count)]), "MONOCHROME2", 8)
        cine.save_as(directory / f"cine{frame_count}.dcm", enforce_file_format=True)


def measure_correction(client: MONAILabelClient, image_id: str, size: tuple[int, int], frame: int) -> float:
    """Return the median time of a request with a positive and a negative click, which move between requests."""
    (x, y), offsets = (_LESION_CENTER * size).astype(int).tolist(), itertools.count()

    def send_clicks() -> Any:
        offset = next(offsets)
        points = {"foreground": [[x + offset, y, frame]], "background": [[x + size[0] // 5, y + offset, frame]]}
        return client.infer(f"{DEFAULT_BUNDLE}_interactive", image_id, _PLUGIN_PARAMETERS | points | {"slice": frame})

    return 1000 * measure_seconds(send_clicks, 9)


def measure_requests(client: MONAILabelClient) -> Iterator[Measurement]:
    times = [measure_correction(client, name, size, 0) for name, size in _STILL_SIZES.items()]
    yield Measurement("A correction of a still", "ms", *times)
    times = [measure_correction(client, f"cine{count}", _CINE_SIZE, count - 1) for count in _CINE_FRAME_COUNTS]
    yield Measurement("A correction of a cine", "ms", *times)
    for name, model in client.info()["models"].items():
        if model["type"] != "deepgrow":
            requests = [partial(client.infer, name, image_id, dict(_PLUGIN_PARAMETERS)) for image_id in _STILL_SIZES]
            yield Measurement(f"A still with `{name}`", "ms", *(1000 * measure_seconds(send, 3) for send in requests))


def main() -> int:
    with tempfile.TemporaryDirectory() as scan_directory, tempfile.TemporaryDirectory() as download_directory:
        write_scans(Path(scan_directory))
        command = [sys.executable, "-u", "-m", "sonolesion", "label", "--studies", scan_directory, "--port", "0"]
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                url = next(match[0] for line in server.stdout or () if (match := re.search(r"http://\S+:\d+", line)))
                client = MONAILabelClient(url, tmpdir=download_directory)
                client.info()
                print(f"The server responded {time.perf_counter() - start:.1f} s after its start")
                measurements = list(measure_requests(client))
                print(f"Next sample: {1000 * measure_seconds(lambda: client.next_sample('least_certain', {})):.0f} ms")
            finally:
                server.terminate()
                server.communicate()
    for measurement in measurements:
        print(measurement)
        store_measurement(measurement, RESULTS_PATH)
    correction_ms = max(max(row.small, row.large) for row in measurements if "correction" in row.job)
    print(f"The slowest correction takes {correction_ms:.0f} ms; the target is {CORRECTION_TARGET_MS} ms")
    return int(correction_ms > CORRECTION_TARGET_MS)


if __name__ == "__main__":
    sys.exit(main())
