import csv
import json
import os
from pathlib import Path
from zipfile import ZipFile

import openpyxl
import pandas as pd
import pytest

from sonolesion.findings.exams import ExamImage, build_exams
from sonolesion.findings.risk import Assessment, RiskCategory, RiskScale
from sonolesion.writers import workbook
from sonolesion.writers.entries import create_empty_output_files, create_entry, create_error_entry
from sonolesion.writers.index import check_index_paths, write_index
from sonolesion.writers.spreadsheet import write_csv
from sonolesion.writers.tables import Table
from tests.findings.builders import CINE_MASKS, EMPTY_MASK, MODEL, build_findings, write_source
from tests.helpers import REPOSITORY, raises_user_error

VERSION_1_OUTPUT = REPOSITORY / "tests/fixtures/format_v1/inference/out"


def read_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("index")
    high, low = Assessment(True, 0.75, RiskCategory.HIGH), Assessment(True, 0.01, RiskCategory.LOW)
    cine = build_findings(
        write_source(directory, 4), CINE_MASKS, assessments=[high] * 4, category=RiskCategory.SUSPICIOUS
    )
    normal = build_findings(write_source(directory, name="b.dcm"), [EMPTY_MASK], assessments=[low])
    entries = [
        create_entry(Path("病院/é.dcm"), cine, create_empty_output_files()),
        create_entry(Path("normal.dcm"), normal, create_empty_output_files()),
        create_error_entry(Path("empty.dcm"), "failed", "is empty"),
    ]
    exams = build_exams([ExamImage(index, entry["source"], entry) for index, entry in enumerate(entries[:2])])
    write_index(directory, entries, MODEL, exams, RiskScale(0.5, (0.05, 0.3, 0.7)))
    return directory


def test_findings_json_identifies_the_model_and_keeps_every_version_1_field(output_directory):
    content, previous = (
        json.loads((path / "findings.json").read_text()) for path in (output_directory, VERSION_1_OUTPUT)
    )
    assert content["model"] == {"bundle": "test_model", "version": "1.2.3", "weights_sha256": MODEL.weights_sha256}
    assert content["format_version"] == previous["format_version"]
    assert content.keys() >= previous.keys()
    assert content["risk_thresholds"] == {"intermediate": 0.05, "suspicious": 0.3, "high": 0.7}
    cine, normal, failed = content["images"]
    assert cine.keys() == normal.keys() == failed.keys() >= previous["images"][0].keys()
    assert cine["lesions"][0].keys() >= previous["images"][0]["lesions"][0].keys()


def test_findings_csv_only_appends_columns_and_has_the_lesions_own_rating(output_directory):
    rows = read_rows(output_directory / "findings.csv")
    previous_columns = list(read_rows(VERSION_1_OUTPUT / "findings.csv")[0])
    assert list(rows[0])[: len(previous_columns)] == previous_columns
    columns = ("source", "id", "frame", "frames_seen", "malignancy", "risk_category")
    assert [[row[column] for column in columns] for row in rows] == [
        ["病院/é.dcm", lesion_id, "2", "2", "0.25", "suspicious"] for lesion_id in "12"
    ]


def test_scans_csv_has_a_row_for_every_file(output_directory):
    columns = ("source", "status", "error", "frames", "spacing_y_mm", "lesion_count", "is_breast", "malignancy")
    rows = read_rows(output_directory / "scans.csv")
    assert [[row[column] for column in (*columns, "risk_category")] for row in rows] == [
        ["病院/é.dcm", "ok", "", "4", "0.2", "2", "True", "0.75", "high"],
        ["normal.dcm", "ok", "", "1", "0.2", "0", "True", "0.01", "low"],
        ["empty.dcm", "failed", "is empty", "", "", "", "", "", ""],
    ]


def test_the_exam_tables_have_a_row_for_each_exam_and_for_each_of_its_lesions(output_directory):
    columns = ("exam", "first_source", "image_count", "lesion_count", "malignancy")
    assert [[row[column] for column in columns] for row in read_rows(output_directory / "exams.csv")] == [
        ["1", "病院/é.dcm", "1", "2", "0.75"],
        ["2", "normal.dcm", "1", "0", "0.01"],
    ]
    columns = ("exam", "exam_lesion", "source", "frame", "frame_count", "malignancy", "area_mm2", "orientation")
    assert [[row[column] for column in columns] for row in read_rows(output_directory / "exam_lesions.csv")] == [
        ["1", "1", "病院/é.dcm", "2", "2", "0.25", "7.8", "not_parallel"],
        ["1", "2", "病院/é.dcm", "2", "2", "0.25", "6", "not_parallel"],
    ]


def test_the_workbook_has_every_table(output_directory):
    path = output_directory / "findings.xlsx"
    sheets = pd.read_excel(path, sheet_name=None)
    assert list(sheets) == ["findings", "scans", "exams", "exam_lesions"]
    for name, table in sheets.items():
        expected = pd.read_csv(output_directory / f"{name}.csv")
        pd.testing.assert_frame_equal(table, expected, check_dtype=False)
    assert MODEL.weights_sha256 in openpyxl.load_workbook(path).properties.description


def test_text_stays_text_in_the_workbook(tmp_path):
    names = ["=1+1.png", "{=1}", "007", "1e5", "TRUE", "#N/A", "mailto:a", "a_x1024_.png", "<r>&</r>", " é\t病"]
    unencodable_names = ["a\x01b", os.fsdecode(b"\xff.png")]
    write_index(tmp_path, [create_error_entry(name, "failed", "-") for name in names + unencodable_names], MODEL)
    cells = openpyxl.load_workbook(tmp_path / "findings.xlsx")["scans"]["A"][1:]
    assert [cell.value for cell in cells] == [*names, "a_x0001_b", "\\udcff.png"]  # openpyxl does not decode _xHHHH_
    assert {(cell.data_type, cell.hyperlink) for cell in cells} == {("s", None)}
    with ZipFile(tmp_path / "findings.xlsx") as archive:
        assert b"a_x005F_x1024_.png" in archive.read("xl/sharedStrings.xml")


def test_a_table_above_the_row_limit_continues_in_further_sheets(tmp_path, monkeypatch):
    monkeypatch.setattr(workbook, "MAX_SHEET_ROWS", 2)
    table = Table(["value"], [{"value": value} for value in range(3)])
    workbook.write_workbook(tmp_path / "a.xlsx", {"rows": table}, description="")
    sheets = pd.read_excel(tmp_path / "a.xlsx", sheet_name=None)
    assert {name: table["value"].tolist() for name, table in sheets.items()} == {"rows": [0, 1], "rows 2": [2]}


def test_formulas_are_escaped_in_csv(tmp_path):
    write_csv(tmp_path / "a.csv", pd.DataFrame({"name": ["=1+1.png", "@a", "b;=1"], "value": [-1.5, 0, 2]}))
    assert (tmp_path / "a.csv").read_text().split() == ["name,value", "'=1+1.png,-1.5", "'@a,0", "b;'=1,2"]


@pytest.mark.parametrize(
    ("name", "method"), [("scans.csv", "to_csv"), ("exams.csv", "to_csv"), ("findings.xlsx", "to_excel")]
)
def test_a_users_table_with_an_index_name_is_not_overwritten(output_directory, tmp_path, name, method):
    check_index_paths(output_directory)
    getattr(pd.DataFrame({"source": ["a.png"], "pathology": ["benign"]}), method)(tmp_path / name, index=False)
    with raises_user_error(f"{name}: was not written by sonolesion"):
        check_index_paths(tmp_path)
