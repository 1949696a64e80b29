"""From Orthanc through ``sonolesion predict --store`` to the pixels of the OHIF viewer in Chromium.

Set ``SONOLESION_SCREENSHOTS`` to a directory to keep the screenshots.
"""

import io
import os
from pathlib import Path

import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import uid
from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait

from sonolesion import Predictor, read_scan
from sonolesion.scans.masks import read_masks
from tests.browser import open_chromium
from tests.helpers import read_findings, save_dicom
from tests.serving.servers import run_orthanc
from tests.viewers.ohif import run_ohif

pytestmark = pytest.mark.integration

TIMEOUT_SECONDS = 120
FRAME_COUNT = 5
CHROMIUM_FLAGS = (
    "use-angle=swiftshader",  # WebGL without a GPU
    "enable-unsafe-swiftshader",
    "host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1",
)
VIEWPORT = "cornerstone.getEnabledElements()[0].viewport"
GET_IMAGE_BOX = f"""
    const viewport = {VIEWPORT}, rectangle = viewport.element.getBoundingClientRect();
    return [[0, 0], arguments[0]].flatMap((corner) => {{
        const position = cornerstone.utilities.imageToWorldCoords(viewport.getCurrentImageId(), corner);
        const [x, y] = viewport.worldToCanvas(position);
        return [rectangle.left + x, rectangle.top + y];
    }});
"""


@pytest.fixture(scope="module")
def study(phantoms, tmp_path_factory):
    """A still and a cine of a moving lesion, with their results stored. Yields the viewer's URL and the directory."""
    directory = tmp_path_factory.mktemp("ohif")
    dataset = pydicom.dcmread(phantoms / "images/phantom_000.dcm")
    dataset.update({"SeriesNumber": 1, "InstanceNumber": 1})
    paths = [save_dicom(directory / "still.dcm", dataset)]
    screen, (x0, y0, x1, y1) = dataset.pixel_array, read_scan(paths[0]).regions[0].box
    frames = np.stack([screen] * FRAME_COUNT)
    for index, frame in enumerate(frames):
        frame[y0:y1, x0:x1] = np.roll(screen[y0:y1, x0:x1], 12 * index, axis=1)
    dataset.SOPClassUID = dataset.file_meta.MediaStorageSOPClassUID = uid.UltrasoundMultiFrameImageStorage
    dataset.update({"SeriesNumber": 2, "SeriesInstanceUID": uid.generate_uid(), "FrameTime": 100})
    dataset.set_pixel_data(frames[:, :-1, :-1].copy(), "MONOCHROME2", 8)  # an odd pixel count
    paths.append(save_dicom(directory / "cine.dcm", dataset))
    with run_orthanc(directory, paths) as archive_url, run_ohif(archive_url) as viewer_url:
        Predictor().predict_archive(archive_url, directory / "out", studies=dataset.StudyInstanceUID, store=True)
        yield f"{viewer_url}/viewer?StudyInstanceUIDs={dataset.StudyInstanceUID}", directory


@pytest.fixture(scope="module")
def browser(study):
    with open_chromium(CHROMIUM_FLAGS) as driver:
        source = """localStorage.shownTours = '["basicViewerTour"]'"""
        driver.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", {"source": source})
        driver.get(study[0])
        wait_until(driver, lambda: driver.execute_script(f"return {VIEWPORT}.getCurrentImageId()"))
        yield driver


def wait_until(browser, predicate):
    return WebDriverWait(browser, TIMEOUT_SECONDS, ignored_exceptions=[Exception]).until(lambda _: predicate())


def open_series(browser, description):
    selector = f"//*[@data-cy='study-browser-thumbnail-no-image'][contains(., '{description}')]"
    thumbnail = wait_until(browser, lambda: browser.find_element("xpath", selector))
    webdriver.ActionChains(browser).double_click(thumbnail).perform()


def save_screenshot(browser, name):
    if directory := os.environ.get("SONOLESION_SCREENSHOTS"):
        browser.save_screenshot(Path(directory, f"{name}.png"))


def compute_dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def wait_for_overlay(browser, scan, frame_index, mask):
    """Scroll to a frame, wait until the screen shows it with color on ``mask``, and return the colored pixels."""
    size, tissue = scan.shape[:0:-1], scan.regions[0].box.slices

    def find_overlay():
        browser.execute_script(f"cornerstone.utilities.jumpToSlice({VIEWPORT}.element, {{imageIndex: {frame_index}}})")
        screenshot = Image.open(io.BytesIO(browser.get_screenshot_as_png())).convert("RGB")
        image = np.asarray(screenshot.transform(size, Image.EXTENT, browser.execute_script(GET_IMAGE_BOX, size)))
        overlay = np.zeros_like(mask)
        overlay[tissue] = np.ptp(image[tissue], axis=-1) > 40
        background = ~mask[tissue]
        correlation = np.corrcoef(image[tissue][background, 0], scan.pixels[frame_index][tissue][background])[0, 1]
        return [overlay] if correlation > 0.9 and compute_dice(overlay, mask) > 0.95 else None

    return wait_until(browser, find_overlay)[0]


@pytest.mark.parametrize(("name", "series_number", "frame_indices"), [("still", 1, [0]), ("cine", 2, [1, 4])])
def test_the_mask_is_drawn_on_the_lesion(browser, study, phantoms, name, series_number, frame_indices):
    directory = study[1]
    scan = read_scan(directory / f"{name}.dcm")
    entry = read_findings(directory / "out")[f"{scan.header.SOPInstanceUID}.dcm"]
    masks = read_scan(directory / "out" / entry["mask"]).pixels > 0
    (truth,) = read_masks(tuple((phantoms / "masks").glob("phantom_000*")), read_scan(directory / "still.dcm"), [0])
    open_series(browser, f"{series_number}/1 Lesion segmentation")
    wait_until(browser, lambda: browser.find_element("name", "yes-hydrate").click() is None)
    wait_until(browser, lambda: not browser.find_elements("name", "yes-hydrate"))
    for frame_index in frame_indices:
        try:
            overlay = wait_for_overlay(browser, scan, frame_index, masks[frame_index])
        finally:
            save_screenshot(browser, f"{name}_{frame_index}")
        rows, columns = overlay.shape
        assert compute_dice(overlay, np.roll(truth, 12 * frame_index, axis=1)[:rows, :columns]) > 0.7


def test_the_structured_report_is_drawn_with_its_measurements(browser, study):
    scan = read_scan(study[1] / "still.dcm")
    lesion = read_findings(study[1] / "out")[f"{scan.header.SOPInstanceUID}.dcm"]["lesions"][0]
    open_series(browser, "1/1 Lesion measurements")
    expected = f"{lesion['longest_diameter_mm']:.2f} mm"
    try:
        wait_until(browser, lambda: expected in browser.find_element("css selector", ".svg-layer").text)
    finally:
        save_screenshot(browser, "report")
