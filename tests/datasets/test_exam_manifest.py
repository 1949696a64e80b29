import unicodedata

import pandas as pd
import pytest

from sonolesion.datasets.exam_manifest import ManifestRow, read_exam_manifest
from tests.helpers import raises_user_error


@pytest.fixture
def images(tmp_path):
    return [tmp_path / "export" / name for name in ("a/IM1.dcm", "b/IM1.dcm", "b/é.png", "b/clip.mp4", "b/1.2.3")]


def read_manifest(directory, text, images):
    (directory / "table.csv").write_text(text, encoding="utf-8")
    return read_exam_manifest(directory / "table.csv", images)


@pytest.mark.parametrize(
    ("text", "index"),
    [
        ("export/b/IM1.dcm", 1),
        ("./export/a/../b/IM1.dcm", 1),
        ("{root}/export/a/IM1.dcm", 0),
        ("b\\im1.DCM", 1),
        ("a/IM1", 0),
        (unicodedata.normalize("NFD", "É.png"), 2),
        ("clip", 3),
        ("1.2.3", 4),
    ],
)
def test_an_image_is_named_by_its_path_or_the_end_of_it(tmp_path, images, text, index):
    rows = read_manifest(tmp_path, f"image,patient\n{text.format(root=tmp_path)},7\n", images)
    assert rows == {images[index]: ManifestRow("7")}


def test_a_table_as_a_spreadsheet_saves_it_equals_a_clean_one(tmp_path, images):
    text = "\ufeffExport of March;;;;\n\nFile;Patient ID;Accession;Laterality;Lesion\n"
    text += "a/IM1; 0012 ;S1;L;1.0\né;12;s1;RIGHT;NA\n"
    expected = {images[0]: ManifestRow("12", "s1", "left", "1"), images[2]: ManifestRow("12", "s1", "right")}
    assert read_manifest(tmp_path, text, images) == expected
    table = {"image": ["a/IM1", "é"], "patient": 12, "study": "S1", "side": ["left", "r"], "lesion": [1, None]}
    pd.DataFrame(table).to_excel(tmp_path / "table.xlsx", index=False)
    assert read_exam_manifest(tmp_path / "table.xlsx", images) == expected


@pytest.mark.parametrize("heading", ["Breast", "L/R", "ImageLaterality"])
def test_a_hospitals_headings_keep_the_breasts_apart(tmp_path, images, caplog, heading):
    with caplog.at_level("INFO", "sonolesion"):
        rows = read_manifest(tmp_path, f"File,Medical Record No.,{heading},Lesion #\nclip,7,L,1\né,7,R,1\n", images)
    assert list(rows.values()) == [ManifestRow("7", side=side, lesion="1") for side in ("left", "right")]
    assert caplog.messages == [f"{tmp_path / 'table.csv'}: gives the patient, side, lesion of 2 files"]


def test_the_side_of_a_split_screen_is_not_taken_for_the_breast(tmp_path, images):
    rows = read_manifest(tmp_path, "ID,Case,Side\na/IM1,1,left\nb/IM1,1,right\né,2,single\n", images)
    assert list(rows.values()) == [ManifestRow("1"), ManifestRow("1"), ManifestRow("2")]


def test_id_and_case_yield_to_the_usual_headings(tmp_path, images):
    assert read_manifest(tmp_path, "ID,Case,image,patient\n1,2,clip,3\n", images) == {images[3]: ManifestRow("3")}


@pytest.mark.parametrize("cells", [["a", "b"], ["1, 2"], ["A+B"], ["-"], ["?"], ["None"], ["unknown"]])
def test_several_lesions_or_a_placeholder_are_no_label(tmp_path, images, cells):
    text = "\n".join(["image;patient;lesion", *(f"clip;7;{cell}" for cell in cells)])
    assert read_manifest(tmp_path, text, images) == {images[3]: ManifestRow("7")}


def test_a_row_without_an_input_is_reported_by_its_number(tmp_path, images, caplog):
    rows = read_manifest(tmp_path, "image,patient,lesion\nclip,7,1\nsecret.png,secret,1\nTotal,,2\n", images)
    assert list(rows) == [images[3]]
    assert caplog.messages == [f"{tmp_path / 'table.csv'}: no input matches the image in the rows 3, 4"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name,patient\nclip,secret\n", "has no header row with the columns 'image'"),
        ("image,patient\n", "lists no images"),
        ("image,owner\nclip,secret\n", "has none of the columns patient, study, side, lesion, sweep"),
        ("image,patient\nsecret.png,secret\n", "none of its images is an input"),
        ("image,patient\nIM1.dcm,secret\n", "row 2: image could be any of 2 files"),
        ("image,patient\n,secret\n", "row 2: names no image"),
        (
            "image,patient\nclip,secret\nb/clip.mp4,secret2\n",
            "row 3: lists the image of row 2 again, with another patient",
        ),
        ("image,side\nclip,secret\n", "row 2: side is not one of left, right, both"),
        ("image,patient,lesion\nclip,secret,1\né,,1\n", "row 3: names no patient, though other rows do"),
    ],
)
def test_an_ambiguous_table_is_refused_without_quoting_an_identifier(tmp_path, images, text, cause):
    with raises_user_error(cause):
        read_manifest(tmp_path, text, images)
    with pytest.raises(Exception, match=r"^(?!.*secret)"):
        read_manifest(tmp_path, text, images)
