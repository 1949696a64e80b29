import json
import re
import unicodedata

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sonolesion.datasets.layouts import find_dataset
from sonolesion.errors import BadFileError
from tests.datasets.builders import list_problems, summarize_cases, write_masks
from tests.helpers import raises_user_error

EXPECTED_CASES = {"a.png": (["a1.png", "a2.png"], "benign", "7"), "b.png": ([], "normal", "8")}
HEADER = ["image", "mask", "patient"]


def write_workbook(path, sheets, hidden_titles=()):
    workbook = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        sheet.sheet_state = "hidden" if title in hidden_titles else "visible"
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


@pytest.mark.parametrize(
    "text",
    [
        "image,mask,diagnosis,patient\ni/a.png,m/a1.png;m/a2.png,benign,7\ni/b.png,,normal,8\n",
        "image,mask,diagnosis,patient\ni/a.png,m/a1.png,benign,7\ni/b.png,,normal,8\ni/a.png,m/a2.png,benign,007\n",
        "\ufeffImage;Mask;Label;Patient ID\r\ni\\a.png;m\\a1.png&m\\a2.png;Benign;7\r\n;;;\r\ni\\b.png;;NORMAL;8\r\n",
        "Our study, 2026\n\n\tpatient\t image \tclass\tlabel\n"
        "\t7\ti/a.png\tbenign\tm/a1.png|m/a2.png\n\t8\t./i/b.png\tnormal\n",
        'image,mask,class,patient,note\ni/a.png,"m/a1.png\nm/a2.png",benign,7,"two\nlines, 5"" in"\ni/b.png,,normal,8',
    ],
    ids=["plain", "one row per mask", "Excel", "titled", "quoted"],
)
def test_manifest_variants_give_equal_cases(tmp_path, text):
    (tmp_path / "list.csv").write_text(text, encoding="utf-8", newline="")
    (tmp_path / "latest.csv").symlink_to("list.csv")
    for path in (tmp_path, tmp_path / "list.csv"):
        dataset = find_dataset(path)
        assert summarize_cases(dataset) == EXPECTED_CASES
        assert [case.image for case in dataset.cases] == [tmp_path / "i/a.png", tmp_path / "i/b.png"]


@pytest.mark.parametrize(("disk_form", "table_form"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_paths_match_in_either_unicode_form(tmp_path, disk_form, table_form):
    names = [unicodedata.normalize(disk_form, name) for name in ("imágenes/é.png", "máscaras/é.png")]
    write_masks(tmp_path, *names)
    text = unicodedata.normalize(table_form, "image,mask\nimágenes/é.png,Máscaras/é.png\n")
    (tmp_path / "list.csv").write_text(text, encoding="utf-8")
    (case,) = find_dataset(tmp_path).cases
    assert [case.image, case.masks[0].path] == [tmp_path / name for name in names]


@pytest.mark.parametrize(
    ("patient", "spacing", "expected_spacing"),
    [
        ("1,007", "0.07 mm", 0.07),
        ("1.007", "\uff10.\uff10\uff17", 0.07),
        ("1 007", "NaN", None),
        ("1.007E+03", "n/a", None),
    ],
)
def test_number_formats_give_equal_values(tmp_path, patient, spacing, expected_spacing):
    (tmp_path / "list.csv").write_text(f"image;mask;patient;spacing_mm\na.png;;{patient};{spacing}\n", encoding="utf-8")
    (case,) = find_dataset(tmp_path).cases
    assert (case.patient, case.spacing_mm) == ("1007", expected_spacing and (expected_spacing,) * 2)


def test_patient_directories_in_listed_paths_identify_patients(tmp_path):
    (tmp_path / "list.csv").write_text("image,mask\npatient_scans/patient_1/a.png,\npatient_scans/b.png,\n")
    assert [case.patient_directory for case in find_dataset(tmp_path).cases] == ["patient_1", None]


def test_mask_labels_column_overrides_the_setting(tmp_path):
    (tmp_path / "list.csv").write_text("image,mask,mask_labels\na.png,a1.png,all\nb.png,b1.png,\n")
    assert [case.masks[0].labels for case in find_dataset(tmp_path, mask_labels=2).cases] == [("all",), ("2",)]


def test_xlsx_manifest(tmp_path):
    rows = [
        [],
        ["image", "mask", "diagnosis", "patient", "spacing_mm", "total"],
        ["a.png", "a1.png&a2.png", "benign", 7, 0.07, "=1+1", None, "a comment without a heading"],
        ["b.png", None, "normal", 8, "0,08"],
    ]
    path = write_workbook(tmp_path / "list.xlsx", {"Notes": [["about"]], "Cases": rows, "Template": [HEADER]})
    workbook = openpyxl.load_workbook(path)
    workbook["Cases"]["ZZ90000"].number_format = "0.0"
    workbook.save(path)
    dataset = find_dataset(path)
    assert summarize_cases(dataset) == EXPECTED_CASES
    assert [case.spacing_mm for case in dataset.cases] == [(0.07, 0.07), (0.08, 0.08)]


@pytest.mark.parametrize(
    ("second_sheet", "hidden_titles", "cause"),
    [
        ([HEADER, ["b.png", "m.png", 2]], (), "sheets 'A', 'B'"),
        ([HEADER, ["b.png", "m.png", 2]], ("A",), "sheets 'A' (hidden), 'B'"),
        ([["b.png", "m.png", 2]], (), "sheets 'A', 'B'"),
        ([HEADER, ["b.png", '="m.png"', 2], ['="c.png"', '="n.png"', "=3"]], (), "cells B2, A3, B3, C3 have no stored"),
        ([HEADER, ["b.png", "m.png", "#N/A"]], (), "row 2: patient is the spreadsheet error #N/A"),
    ],
)
def test_workbook_that_would_lose_data_is_rejected(tmp_path, second_sheet, hidden_titles, cause):
    sheets = {"A": [HEADER, ["a.png", "m.png", 1]], "B": second_sheet}
    with raises_user_error(cause):
        find_dataset(write_workbook(tmp_path / "list.xlsx", sheets, hidden_titles))


def test_monai_datalist(tmp_path):
    content = {
        "training": [{"image": "a.png", "label": ["a1.png", "a2.png"], "diagnosis": "benign", "patient": 7}],
        "validation": [{"image": "b.png", "label": None, "diagnosis": "normal", "patient_id": "8"}, {"image": "e.png"}],
        "test": ["c.png", {"image": "d.png"}],
    }
    (tmp_path / "dataset.json").write_text(json.dumps(content))
    dataset = find_dataset(tmp_path)
    assert summarize_cases(dataset) == EXPECTED_CASES
    assert [cause[:27] for _, cause in list_problems(dataset)] == ["entry 2 of validation lacks"]
    assert dataset.notes == ["2 test entries are skipped: they have no label"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"file,contour\na,b\n", "no header row with the columns 'image' and 'mask'"),
        (b"image,mask\n", "lists no images"),
        (b"image,mask,diagnosis\na.png,b.png,1\n", "row 2: diagnosis is '1'"),
        (b"image,mask,spacing_mm\na.png,b.png,0,07\n", "row 2: has more cells"),
        (b"image,mask,spacing_mm\na.png,b.png,-1\n", "not a positive number"),
        (b"image,mask,spacing_mm\na.png,b.png,70\n", "row 2: a pixel spacing of 70 x 70 mm is implausible"),
        (b"image,mask,patient\na.png,b.png,1\na.png,c.png,2\n", "row 3: a.png is listed again"),
        (b"image,mask,patient\na.png,b.png,1\nc.png,d.png,\n", "row 3: names no patient"),
        (b"image,mask,patient\na.png,b.png,1\nc.png,d.png,n/a\n", "row 3: names no patient"),
        (b"image,mask,masks\na.png,b.png,c.png\n", "both give the mask"),
        (b'image,mask,note\na.png,b.png,\nc.png,d.png,"x\ne.png,f.png,\n', "line 3: a quote is not closed"),
        (b'image,mask,note\na.png,b.png,"x\nc.png,d.png,5"\n', "line 2: a quote is not closed"),
        pytest.param(b'image,mask,note\na.png,b.png,"x\n' + b"c.png,d.png,\n" * 20000, "line 2: ", id="long quote"),
        ("image,mask\né.png,b.png\n".encode("cp1252"), "UTF-8"),
        ("image,mask\na.png,b.png\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_invalid_manifest_error_names_the_cause(tmp_path, content, cause):
    (tmp_path / "manifest.csv").write_bytes(content)
    with raises_user_error(cause):
        find_dataset(tmp_path)


@settings(max_examples=300)
@given(
    comments=st.lists(st.text('"",;\t| a', max_size=4), min_size=1, max_size=6),
    delimiter=st.sampled_from(",;\t|"),
    comment_index=st.integers(0, 3),
    line_ending=st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_every_csv_row_is_used_or_named_in_an_error(tmp_path_factory, comments, delimiter, comment_index, line_ending):
    """Comments are written without escaping, as in a file that was typed by hand."""
    rows = [HEADER, *([f"{index}.png", f"m{index}.png", f"p{index}"] for index in range(len(comments)))]
    lines = [
        delimiter.join([*row[:comment_index], comment, *row[comment_index:]])
        for row, comment in zip(rows, ["comment", *comments], strict=True)
    ]
    path = tmp_path_factory.getbasetemp() / "generated.csv"
    path.write_text(line_ending.join(lines), newline="")
    try:
        result = summarize_cases(find_dataset(path))
    except BadFileError as error:
        result = error
    if isinstance(result, BadFileError):
        line_number = int(re.match(r"(?:row|line) (\d+): ", result.cause)[1])
        assert {'"', delimiter} & set(comments[line_number - 2])
    else:
        assert result == {image: ([mask], None, patient) for image, mask, patient in rows[1:]}


@given(st.lists(st.tuples(st.sampled_from("AB"), st.booleans()), min_size=1, max_size=5), st.booleans())
def test_every_xlsx_row_is_used_or_named_in_an_error(tmp_path_factory, rows, is_hidden):
    sheets, formula_cells = {"A": [HEADER], "B": [HEADER]}, []
    for index, (title, is_formula) in enumerate(rows):
        sheets[title].append([f"{index}.png", '="m.png"' if is_formula else "m.png", index])
        formula_cells += [(title, f"B{len(sheets[title])}")] * is_formula
    path = write_workbook(tmp_path_factory.getbasetemp() / "generated.xlsx", sheets, ["B"] * is_hidden)
    if formula_cells or len({title for title, _ in rows}) > 1:
        with raises_user_error(min(formula_cells)[1] if formula_cells else "sheets 'A', 'B'"):
            find_dataset(path)
    else:
        assert [case.name for case in find_dataset(path).cases] == [f"{index}.png" for index in range(len(rows))]


def test_a_directory_that_encloses_the_manifest_is_no_patient(tmp_path):
    (directory := tmp_path / "p1/lists").mkdir(parents=True)
    (directory / "list.csv").write_text(f"image,mask\n{tmp_path}/p1/a.png,\n{tmp_path}/p1/p2/a.png,\n")
    assert [case.patient_directory for case in find_dataset(directory).cases] == [None, "p2"]
