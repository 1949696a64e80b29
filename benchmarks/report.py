"""Time the descriptors and the report at two sizes, ten times apart, and print a Markdown table.

Usage, from the repository's root, with Chromium installed: python -m benchmarks.report [--screenshot docs/report.png]

With ``--screenshot`` it instead runs the default model on phantoms, and saves a picture of their report.
"""

import argparse
import contextlib
import io
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image
from selenium.webdriver.remote.webdriver import WebDriver

from sonolesion import Lesion, Predictor
from sonolesion.datasets.phantoms import Mass, simulate_phantom, write_dicom
from sonolesion.evaluation.markdown import format_table
from sonolesion.findings.descriptors.classifier import describe_lesion
from sonolesion.findings.lesions import find_components
from sonolesion.scans.regions import Box, Region
from tests.browser import open_chromium
from tests.writers.report_builder import ReportBuilder

type Timings = dict[tuple[str, str], float]
"""Seconds by job and size."""

PHANTOM = simulate_phantom(np.random.default_rng(0), Mass((20, 12), (6, 5), malignant=True))
BROWSER_ACTIONS = {
    "Sorting by file name": "document.querySelector('[data-sort=name]').click()",
    "Searching": """const search = document.getElementById('search');
        search.value = 'dcm'; search.dispatchEvent(new Event('input', {bubbles: true}))""",
    "Opening an exam": "location.hash = 'exam-1'",
}
_TIMED_SCRIPT = """const start = performance.now(); %s;
    for (const _ of [1, 2]) await new Promise(requestAnimationFrame);
    return (performance.now() - start) / 1000"""


def measure_seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def time_descriptors(lesion_count: int, zoom: int) -> float:
    image, mask = (array.repeat(zoom, 0).repeat(zoom, 1) for array in (PHANTOM.image, PHANTOM.mask))
    ((box, component),) = find_components(mask)
    lesion, regions = Lesion(0, box, 1, 0.5, component), [Region(Box(0, 0, *image.shape[::-1]))]
    describe_lesion(lesion, image, regions)  # loads the models
    return measure_seconds(lambda: [describe_lesion(lesion, image, regions) for _ in range(lesion_count)])


def time_report(browser: WebDriver, directory: Path, image_count: int) -> Timings:
    """Each image is an exam of its own, which is the most work for the table."""
    builder, path = ReportBuilder(directory), directory / "phantom.dcm"
    mask = write_dicom(path, PHANTOM)
    results = [builder.create_result(path, [mask], malignancy) for malignancy in (0.02, 0.1, 0.5, 0.9)]
    for index in range(image_count):
        builder.add_result(f"export/{index}/image.dcm", results[index % len(results)], study=str(index))
    timings = {"Grouping exams and writing the report": measure_seconds(builder.write_report)}
    timings["Loading the report"] = measure_seconds(lambda: browser.get((directory / "report.html").as_uri()))
    timings |= {name: browser.execute_script(_TIMED_SCRIPT % script) for name, script in BROWSER_ACTIONS.items()}
    return {(job, f"{image_count:,} images"): seconds for job, seconds in timings.items()}


def print_timings(browser: WebDriver, directory: Path) -> None:
    small: Timings = {("Descriptors", "50 lesions"): time_descriptors(50, 1)}
    large: Timings = {("Descriptors", "500 lesions"): time_descriptors(500, 1)}
    small["Descriptors of 50 lesions", "0.1 megapixels"] = time_descriptors(50, 1)
    large["Descriptors of 50 lesions", "1.2 megapixels"] = time_descriptors(50, 3)
    for timings, image_count in ((small, 1000), (large, 10_000)):
        (directory / str(image_count)).mkdir()
        timings |= time_report(browser, directory / str(image_count), image_count)
    rows = [
        [job, f"{small_size}, {large_size}", f"{first:.3f}", f"{second:.3f}", f"{second / first:.1f}"]
        for ((job, small_size), first), ((_, large_size), second) in zip(small.items(), large.items(), strict=True)
    ]
    print(format_table(["Job", "Sizes", "Seconds, small", "Seconds, large", "Ratio"], rows))


def write_example_exams(directory: Path) -> Path:
    """Write two views of a phantom lesion for each of twelve patients, and return their manifest."""
    lines = ["image,patient,side,lesion"]
    for patient in range(1, 13):
        generator = np.random.default_rng(patient)
        mass = Mass.create_random(generator, malignant=patient % 3 == 1)
        for name, width_factor in (("radial", 1), ("transverse", 0.85)):
            path = directory / f"phantoms/case_{patient:02}/{name}.dcm"
            path.parent.mkdir(parents=True, exist_ok=True)
            view = replace(mass, radii=(mass.radii[0] * width_factor, mass.radii[1]))
            write_dicom(path, simulate_phantom(generator, view), patient_id=f"PHANTOM-{patient}")
            lines.append(f"{path},{patient},{'left' if patient % 2 else 'right'},1")
    (directory / "manifest.csv").write_text("\n".join(lines), encoding="utf-8")
    return directory / "manifest.csv"


def save_screenshot(browser: WebDriver, directory: Path, path: Path) -> None:
    """Save the top of the table above the page of its first exam."""
    with contextlib.chdir(directory):  # so that the page shows relative paths
        Predictor().predict("phantoms", "out", manifest=write_example_exams(directory))
    browser.get((directory / "out/report.html").as_uri())
    browser.execute_cdp_cmd("Emulation.setScrollbarsHidden", {"hidden": True})
    screenshots = []
    for height, script in ((612, ""), (640, "document.querySelector('tbody a').click()")):
        metrics = {"width": 1360, "height": height, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        browser.execute_script(_TIMED_SCRIPT % script)
        screenshots.append(np.asarray(Image.open(io.BytesIO(browser.get_screenshot_as_png())).convert("RGB")))
    separator = np.full((8, *screenshots[0].shape[1:]), 128, np.uint8)
    Image.fromarray(np.vstack([screenshots[0], separator, screenshots[1]])).save(path, optimize=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--screenshot", type=Path, metavar="PNG")
    screenshot_path = parser.parse_args().screenshot
    with open_chromium() as browser, TemporaryDirectory() as directory:
        if screenshot_path:
            save_screenshot(browser, Path(directory), screenshot_path)
        else:
            print_timings(browser, Path(directory))


if __name__ == "__main__":
    main()
