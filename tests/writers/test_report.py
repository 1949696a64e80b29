"""The report, rendered in Chromium."""

import base64
import csv

import numpy as np
import pytest
from pydicom import uid
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

from sonolesion.findings.risk import RiskScale
from tests.browser import get_texts, open_chromium
from tests.findings.builders import MODEL, make_code_sequence
from tests.helpers import make_box_mask, make_dicom, make_region, make_texture, save_dicom, save_image
from tests.writers.report_builder import ReportBuilder

pytestmark = pytest.mark.integration

MARKUP = "</script><img src=x onerror=document.title=1>"
FORMULA_NAME = '=1+1, "a".png'
STUDY_UID = uid.generate_uid()
EMPTY_MASK, SQUARE_MASK = np.zeros((96, 128), bool), make_box_mask()
CORNER_MASK = make_box_mask(box=(90, 60, 120, 80))
TIMES, DASH = "\N{MULTIPLICATION SIGN}", "\N{EN DASH}"
RISK_ORDER = [3, 4, 2, 5, 1, 6]


@pytest.fixture(scope="module")
def browser():
    with open_chromium() as driver:
        yield driver


@pytest.fixture(scope="module")
def report_path(tmp_path_factory):
    """A report that was moved away from its ``report_files``. The comments give the exam ids."""
    directory = tmp_path_factory.mktemp("report")
    header = {"PatientName": "Simulated^Secret", "SequenceOfUltrasoundRegions": [make_region((0, 0, 128, 96))]}
    png = save_image(directory / "a.png", make_texture())
    still = save_dicom(directory / "still.dcm", make_dicom(make_texture(), StudyInstanceUID=STUDY_UID, **header))
    cine_pixels = np.stack([make_texture(seed) for seed in range(4)])
    cine = save_dicom(directory / "cine.dcm", make_dicom(cine_pixels, StudyInstanceUID=STUDY_UID, **header))
    body_part = make_code_sequence(f"Thyroid{MARKUP}")
    thyroid = save_dicom(directory / "b.dcm", make_dicom(make_texture(), AnatomicRegionSequence=body_part))
    builder = ReportBuilder(directory)
    builder.add_scan(f"x/{MARKUP}", png, [EMPTY_MASK], 0.02)  # 1
    builder.add_scan(FORMULA_NAME, png, [make_box_mask(box=(10, 10, 110, 50))], 0.2)  # 2
    left = {"patient": "SECRET-7", "side": "left"}
    builder.add_scan("p/cine.dcm", cine, [EMPTY_MASK, CORNER_MASK, CORNER_MASK, EMPTY_MASK], 0.1, **left)  # 3
    builder.add_error(f"broken{MARKUP}", "failed", "is empty")
    builder.add_scan("p/radial.dcm", still, [SQUARE_MASK], 0.9, lesion="a", **left)
    builder.add_scan("p/antiradial.dcm", still, [make_box_mask(box=(30, 20, 50, 40))], 0.6, lesion="a", **left)
    for index, mask in enumerate([EMPTY_MASK, CORNER_MASK, CORNER_MASK]):  # 4
        builder.add_scan(f"p/sweep{index}.dcm", still, [mask], 0.4, patient="SECRET-7", side="right", sweep="s")
    builder.add_scan("Mu\N{COMBINING DIAERESIS}ller.png", png, [EMPTY_MASK], 0.1)  # 5
    builder.add_scan("thyroid.dcm", thyroid, [SQUARE_MASK], 0.99)  # 6
    builder.add_error("notes.txt", "skipped", "is not an image")
    (directory / "moved").mkdir()
    return builder.write_report().move_into(directory / "moved")


@pytest.fixture
def page(browser, report_path):
    browser.get("about:blank")
    browser.get(report_path.as_uri())
    yield browser
    assert browser.get_log("browser") == []
    browser.execute_script("localStorage.clear()")


def find(browser, selector):
    return browser.find_element("css selector", selector)


def press_keys(browser, *keys):
    ActionChains(browser).send_keys(*keys).perform()


def wait_until(browser, condition):
    return WebDriverWait(browser, 20, 0.02).until(lambda _: condition())


def wait_for_section(browser, section_id):
    wait_until(browser, find(browser, f"#{section_id}").is_displayed)


def list_exam_ids(browser):
    return browser.execute_script(
        "return [...document.querySelectorAll('[data-exam]')].map((row) => +row.dataset.exam)"
    )


def open_exam(browser, exam_id):
    find(browser, f"[data-exam='{exam_id}'] .badge").click()
    wait_for_section(browser, "exam")


def get_properties(card):
    return dict(zip(get_texts(card, "dt"), get_texts(card, "dd"), strict=True))


def get_image_width(browser, selector):
    script = """const image = new Image();
        image.src = document.querySelector(arguments[0]).href.baseVal;
        return image.decode().then(() => image.naturalWidth)"""
    return browser.execute_script(script, selector)


def test_it_opens_on_the_exams_by_descending_risk(page):
    assert list_exam_ids(page) == RISK_ORDER
    assert get_texts(page, "tbody .badge") == [
        "High",
        "Suspicious",
        "Intermediate",
        "Intermediate",
        "Low",
        "Not breast",
    ]
    assert get_texts(page, ".malignancy") == ["75%", "40%", "20%", "10%", "2%", DASH]
    assert get_texts(page, "[data-exam='3'] td")[3:9] == [
        "Exam 3\nPatient 1",
        "p/cine.dcm",
        "Left",
        "3",
        "2",
        f"4.2 {TIMES} 4.2 mm",
    ]
    assert get_texts(page, "[data-exam='2'] .number")[-1] == f"107 {TIMES} 43 px"
    assert get_texts(page, "[data-exam='5'] .descriptors") == ["Rated by an unlisted finding"]
    assert get_texts(page, "[data-exam='1'] .descriptors") == ["No lesion listed"]
    assert get_image_width(page, "tbody image") == 128
    assert get_texts(page, "#model") == [f"Model: test_model 1.2.3, weights SHA-256 {MODEL.weights_sha256}"]
    press_keys(page, "?")
    assert get_texts(page, "#legend dd") == ["From 70%", "From 30%", "From 5%", "From 0%"]


def test_file_text_stays_text_and_no_identifier_is_written(page, report_path):
    assert get_texts(page, "[data-exam='1'] .name") == [f"x/{MARKUP}"]
    open_exam(page, 6)
    assert f"Thyroid{MARKUP}" in find(page, "#exam-warning").text
    assert page.title == "sonolesion report"
    assert not any(text in report_path.read_text() for text in ("Secret", "SECRET", STUDY_UID))


def test_sorting_keeps_unknown_values_and_pixel_sizes_last(page):
    def sort_by(name):
        find(page, f"[data-sort={name}] button").click()
        return list_exam_ids(page)

    assert sort_by("risk") == [1, 5, 2, 4, 3, 6]
    assert sort_by("size") == [3, 4, 2, 6, 5, 1]
    assert sort_by("size") == [4, 3, 6, 2, 5, 1]
    assert find(page, "[aria-sort=ascending]").text == "Size"
    assert sort_by("id") == [1, 2, 3, 4, 5, 6]
    assert sort_by("malignancy") == RISK_ORDER


def test_filters_and_search_combine(page):
    def clear_filters():
        find(page, "[type=reset]").click()
        wait_until(page, lambda: list_exam_ids(page) == RISK_ORDER)

    for rating in ("high", "intermediate"):
        find(page, f"#risk-filter .{rating}").click()
    assert list_exam_ids(page) == [3, 2, 5]
    Select(find(page, "#finding-filter")).select_by_visible_text("With a lesion")
    assert list_exam_ids(page) == [3, 2]
    assert get_texts(page, "#risk-filter b") == ["1", "1", "1", "0", "1"]
    Select(find(page, "#side-filter")).select_by_visible_text("Left")
    assert list_exam_ids(page) == [3]
    clear_filters()
    Select(find(page, "#finding-filter")).select_by_value("orientation=parallel")
    assert list_exam_ids(page) == [3, 4, 2]
    queries = {"MÜLLER": [5], "p\\ ANTI": [3], "exam 2": [2], "patient 1": [3, 4], "missing": []}
    for query, expected_ids in queries.items():
        clear_filters()
        find(page, "#search").send_keys(query)
        assert list_exam_ids(page) == expected_ids
    assert get_texts(page, "#exams output") == ["No exam matches"]


def test_one_click_opens_the_lesions_views_and_clips(page):
    open_exam(page, 3)
    assert get_texts(page, "#related a") == ["Exam 4, Right, Suspicious"]
    assert get_texts(page, ".view > span") == ["1. Clip, 4 frames", "2. Still", "3. Still"]
    assert get_texts(page, ".lesion b, .lesion .badge") == ["Lesion 2", "High", "Lesion 1", "Intermediate"]
    joined_card, cine_card = page.find_elements("css selector", "article")
    properties = get_properties(joined_card)
    assert [properties[name] for name in ("Malignancy", "Area", "Depth", "Orientation")] == [
        "75%",
        "9.0 mm²",
        "2.0 mm",
        "parallel",
    ]
    assert get_texts(joined_card, ".view-links button") == ["2", "3"]
    assert get_texts(page, "#caption > *") == ["p/radial.dcm", "This file alone: high, 90%"]
    assert get_texts(page, "#stage text") == ["2 high"]  # the exam's lesion id; within its file it is 1
    assert not find(page, "#player").is_displayed()

    find(cine_card, ".lesion").click()
    assert (find(page, "#frame-position").text, get_texts(page, "#stage text")) == (
        "Frame 1 (0 to 3)",
        ["1 intermediate"],
    )
    url = find(page, "#stage image").get_dom_attribute("href")
    find(page, "#slider").send_keys(Keys.LEFT)
    assert (find(page, "#frame-position").text, get_texts(page, "#stage text")) == ("Frame 0 (0 to 3)", [])
    assert find(page, "#stage image").get_dom_attribute("href") != url
    find(page, "#play").click()
    wait_until(page, lambda: find(page, "#frame-position").text != "Frame 0 (0 to 3)")

    find(page, "#related a").click()
    wait_until(page, lambda: get_texts(page, ".view > span") == ["1. Sweep, 3 files"])
    press_keys(page, Keys.RIGHT)
    assert find(page, "#caption bdi").text == "p/sweep2.dcm"
    assert find(page, "#play span").text == "Play"


def test_a_contour_lies_on_its_lesion_with_non_square_pixels(browser, tmp_path):
    dataset = make_dicom(make_texture(), SequenceOfUltrasoundRegions=[make_region((0, 0, 128, 96), (0.01, 0.02))])
    builder = ReportBuilder(tmp_path)
    builder.add_scan("a.dcm", save_dicom(tmp_path / "a.dcm", dataset), [SQUARE_MASK], 0.5)
    browser.get(builder.write_report().as_uri() + "#exam-1")
    image, polygon = (find(browser, f"#stage {tag}").rect for tag in ("image", "polygon"))
    assert image["height"] / image["width"] == pytest.approx(2 * 96 / 128, abs=0.01)
    assert (polygon["x"] - image["x"]) / image["width"] == pytest.approx(30.5 / 128, abs=0.01)
    assert (polygon["y"] - image["y"]) / image["height"] == pytest.approx(20.5 / 96, abs=0.01)


def test_a_review_needs_only_the_keyboard(page):
    press_keys(page, "j", "j", "f", Keys.UP, Keys.ENTER)
    wait_for_section(page, "exam")
    assert find(page, "#exam-position").text == "1 of 6"
    press_keys(page, "v")
    assert find(page, "#caption bdi").text == "p/antiradial.dcm"
    press_keys(page, "l", "c")
    assert find(page, ".view[aria-current=true] > span").text == "1. Clip, 4 frames"
    assert not find(page, "#stage polygon").is_displayed()
    press_keys(page, "j", "j", "j", "f")
    assert "Rated intermediate by a finding" in find(page, "#exam-warning").text
    press_keys(page, "k", Keys.ESCAPE)
    wait_for_section(page, "exams")
    assert page.switch_to.active_element.text == "Exam 2"
    assert find(page, "#progress").text == "4 opened, 2 flagged"
    press_keys(page, "/", "antiradial", Keys.ENTER, Keys.ENTER)
    wait_for_section(page, "exam")
    assert find(page, "#caption bdi").text == "p/antiradial.dcm"
    page.back()
    wait_for_section(page, "exams")
    assert list_exam_ids(page) == [3]


def test_the_review_state_survives_a_reload_and_downloads_as_text(page, tmp_path):
    find(page, "[data-exam='2'] .flag").click()
    open_exam(page, 3)
    page.back()
    page.refresh()
    Select(find(page, "#review-filter")).select_by_visible_text("Not opened")
    assert list_exam_ids(page) == RISK_ORDER[1:]
    Select(find(page, "#review-filter")).select_by_visible_text("Flagged")
    page.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)})
    find(page, "#download").click()
    wait_until(page, (tmp_path / "review.csv").exists)
    assert list(csv.reader((tmp_path / "review.csv").read_text("utf-8-sig").splitlines())) == [
        ["exam", "first_source", "side", "risk_category", "malignancy", "lesion_count", "opened", "flagged"],
        ["2", f"'{FORMULA_NAME}", "", "intermediate", "0.2", "1", "false", "true"],
    ]


def test_failed_skipped_and_non_breast_files_are_one_click_away(page):
    assert get_texts(page, "#sections a") == ["Exams 6", "Failed 1", "Skipped 1", "Not breast 1"]
    expected_cells = {
        "failed": [f"broken{MARKUP}", "Is empty", DASH],
        "skipped": ["notes.txt", "Is not an image", DASH],
        "not_breast": ["thyroid.dcm", f"The header gives the body part as Thyroid{MARKUP}, not the breast", "Exam 6"],
    }
    for status, cells in expected_cells.items():
        find(page, f"[href='#{status}']").click()
        wait_until(page, lambda status=status: page.find_elements("css selector", f"[href='#{status}'][aria-current]"))
        assert get_texts(page, "#files td") == cells
    find(page, "#files a").click()
    wait_for_section(page, "exam")
    assert "Malignancy" not in get_properties(find(page, "article"))


def test_only_low_is_green(page):
    colors = page.execute_script(
        "return [...document.querySelectorAll('#risk-filter .badge')]"
        r".map((badge) => getComputedStyle(badge).backgroundColor.match(/\d+/g).map(Number))"
    )
    assert [green > max(red, blue) for red, green, blue in colors] == [False, False, False, True, False]
    assert len(set(map(tuple, colors))) == 5


def test_a_model_without_categories_or_masks_is_still_ranked(browser, tmp_path):
    path, builder = save_image(tmp_path / "a.png", make_texture()), ReportBuilder(tmp_path, RiskScale())
    builder.add_scan("empty.png", path, [EMPTY_MASK], None)
    builder.add_scan("mask.png", path, [SQUARE_MASK], None)
    builder.add_scan("box.png", path, [CORNER_MASK], 0.8, has_masks=False)
    browser.get(builder.write_report().as_uri())
    assert get_texts(browser, ".name") == ["box.png", "mask.png", "empty.png"]
    assert get_texts(browser, "tbody .badge") == ["No category"] * 3
    assert get_texts(browser, "[data-exam='3'] .number")[-1] == f"30 {TIMES} 20 px (box)"


def test_a_run_in_which_every_file_failed_lists_them(browser, tmp_path):
    builder = ReportBuilder(tmp_path)
    builder.add_error("scans/\udcff.dcm", "failed", "is empty")
    browser.get(builder.write_report().as_uri())
    press_keys(browser, "j", "f")
    assert get_texts(browser, "#sections a")[:2] == ["Exams 0", "Failed 1"]
    assert browser.get_log("browser") == []


def test_ten_thousand_images_keep_the_page_small_and_print_whole(browser, tmp_path):
    builder = ReportBuilder(tmp_path)
    path = save_image(tmp_path / "a.png", make_texture())
    low_result, high_result = (builder.create_result(path, [SQUARE_MASK], value) for value in (0.02, 0.9))
    for index in range(5000):
        builder.add_result(f"{index}.png", low_result, side="left" if index < 120 else None)
    for index in range(5000):
        builder.add_result(f"study/{index}.png", high_result, study="large")
    report_path = builder.write_report()
    assert report_path.stat().st_size < 22e6
    browser.get(report_path.as_uri())
    open_exam(browser, 5001)
    assert get_texts(browser, "#details h3, .more") == ["5,000 lesions", "4,952 more…", "5,000 views", "4,952 more…"]
    assert browser.execute_script("return document.querySelectorAll('*').length") < 5000
    find(browser, "#views .more").send_keys(Keys.ENTER)
    press_keys(browser, Keys.ENTER)
    assert find(browser, "#caption bdi").text == "study/48.png"
    press_keys(browser, Keys.ESCAPE)
    wait_for_section(browser, "exams")
    find(browser, "#exams .next").click()
    assert get_texts(browser, "#exams output") == ["51 to 100 of 5,001 exams"]

    Select(find(browser, "#side-filter")).select_by_visible_text("Left")
    browser.execute_script("addEventListener('beforeprint', () => (window.printedText = document.body.textContent))")
    assert base64.b64decode(browser.print_page()).count(b"/Type /Page\n") > 2
    assert all(text in browser.execute_script("return printedText") for text in ("Exam 120", "Filtered by: Left"))
    assert len(list_exam_ids(browser)) == 50

    open_exam(browser, 1)
    assert find(browser, "#stage image").get_dom_attribute("href").startswith("data:")
    browser.get(f"{report_path.as_uri()}#exam-5000")
    wait_until(browser, lambda: find(browser, "#exam-position").text == "Not in the filtered list")
    assert get_image_width(browser, "#stage image") == 128
    browser.get(report_path.rename(tmp_path / "report_files/report.html").as_uri() + "#exam-5000")
    wait_until(browser, lambda: browser.find_elements("css selector", "#stage .missing"))
    browser.get_log("browser")  # discards the errors of the missing images
