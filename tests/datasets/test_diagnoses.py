import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sonolesion.datasets.diagnoses.join import JoinOptions, join_diagnoses
from sonolesion.datasets.diagnoses.terms import parse_diagnosis, parse_diagnosis_map
from tests.helpers import make_dicom, raises_user_error, save_dicom, save_image

PIXELS = np.full((16, 16), 90, np.uint8)


def write_table(path, text):
    path.write_text(text.replace("|", "\n"), encoding="utf-8")
    return path


def join_table(directory, text, **options):
    """Return the data set of the scans in ``directory / "scans"``. In ``text``, ``|`` separates rows."""
    return join_diagnoses(write_table(directory / "table.csv", text), [directory / "scans"], JoinOptions(**options))


def get_diagnoses(dataset):
    return {case.name: case.diagnosis for case in dataset.cases}


@pytest.fixture
def archive(tmp_path):
    """Two patients. The first has two studies, and the second both breasts in one."""
    for name, patient, accession, side in [
        ("a/1", "00123", "A1", "L"),
        ("a/2", "00123", "A2", "L"),
        ("b/1", "X-9", "B1", "L"),
        ("b/2", "X-9", "B1", "R"),
    ]:
        header = {"PatientID": patient, "AccessionNumber": accession, "ImageLaterality": side}
        save_dicom(tmp_path / f"scans/{name}.dcm", make_dicom(PIXELS, **header))
    (tmp_path / "scans/notes.txt").write_text("not a scan")
    return tmp_path


@pytest.mark.parametrize(
    ("expected", "texts"),
    [
        (
            "malignant",
            ["Malignant ", "M", "IDC", "Invasive ductal carcinoma, grade 2", "DCIS", "B5b", "C50.4", "bösartig"],
        ),
        (
            "benign",
            ["BENIGN", "b", "Fibroadenoma", "simple cyst", "B2", "Bénin", "non-malignant", "No evidence of malignancy"],
        ),
        ("malignant", ["Malignant neoplasm of left breast", "IDC, poorly differentiated", "metastatic carcinoma"]),
        ("benign", ["Benign breast tissue", "fibroadenoma, right breast"]),
        (None, ["carcinoma in situ, lobular", "breast tissue", "neoplasm of breast", "history of carcinoma"]),
        ("normal", ["normal", "No lesion"]),
        ("unknown", ["", "N/A", "pending", "-"]),
        (
            None,
            [
                "1",
                "0",
                "yes",
                "B3",
                "4a",
                "atypical ductal hyperplasia",
                "lobular carcinoma in situ",
                "phyllodes tumor",
            ],
        ),
        (None, ["carcinoma?", "cannot exclude carcinoma", "probably benign", "not benign", "benign and malignant"]),
    ],
)
def test_a_term_has_a_class_only_if_that_is_certain(expected, texts):
    assert {text: parse_diagnosis(text) for text in texts} == dict.fromkeys(texts, expected)


@given(
    st.sampled_from(["no", "not", "without", "negative for", "r/o", "suspicious for"]),
    st.sampled_from(["carcinoma", "invasive cancer", "DCIS", "malignancy"]),
)
def test_a_negated_or_hedged_cancer_is_never_malignant(prefix, term):
    assert parse_diagnosis(f"{prefix} {term}") in (None, "benign")


@pytest.mark.parametrize(
    ("text", "level", "expected"),
    [
        ("File,Pathology|a/1.dcm,M|B\\2,B", "image", {"a/1.dcm": "malignant", "b/2.dcm": "benign"}),
        ("Bild;Diagnosis|a/1.dcm;M|b/2.dcm;B", "image", {"a/1.dcm": "malignant", "b/2.dcm": "benign"}),
        (r"image,diagnosis|D:\export\a\1.dcm,M|/mnt/export/c/1.dcm,B", "image", {"a/1.dcm": "malignant"}),
        ("image,cancer|a/1,1|a/2,0", "image", {"a/1.dcm": "malignant", "a/2.dcm": "benign"}),
        ("Pathology,,|Accession No.,MRN,Result|a2,123,IDC", "exam", {"a/2.dcm": "malignant"}),
        ("MRN,Result|123,cyst|123,DCIS", "patient", {"a/1.dcm": "malignant", "a/2.dcm": "malignant"}),
        ("accession,patient,dx|S24-1,x-9,cyst", "patient", {"b/1.dcm": "benign", "b/2.dcm": "benign"}),
        ("patient,side,dx|X-9,Left,IDC|X-9,R,cyst", "exam", {"b/1.dcm": "malignant", "b/2.dcm": "benign"}),
        ("patient,side,dx|X-9,right,IDC", "exam", {"b/2.dcm": "malignant"}),
        ("Medical Record No.;Breast;Final Pathology|X-9;right;IDC", "exam", {"b/2.dcm": "malignant"}),
        ("patient,dx|B,cyst", "patient", {"b/1.dcm": "benign", "b/2.dcm": "benign"}),
    ],
)
def test_rows_join_by_path_header_or_directory(archive, text, level, expected):
    dataset = join_table(archive, text)
    assert (dataset.level, get_diagnoses(dataset)) == (level, expected)


def test_a_workbook_with_a_title_and_numeric_ids_joins_like_csv(archive):
    workbook = openpyxl.Workbook()
    for row in [["Pathology"], [], ["Patient ID", "Histology"], [123, "Fibroadenoma"]]:
        workbook.active.append(row)
    workbook.save(archive / "table.xlsx")
    dataset = join_diagnoses(archive / "table.xlsx", [], JoinOptions())
    assert get_diagnoses(dataset) == {"scans/a/1.dcm": "benign", "scans/a/2.dcm": "benign"}


def test_unmatched_rows_and_files_are_listed(archive):
    join = join_table(archive, "patient,diagnosis|123,benign|7,malignant|8,benign|X-9,pending").join
    assert (join.unmatched_rows, join.unmatched_malignant_rows, join.undiagnosed_rows) == ([3, 4], [3], [5])
    assert join.unmatched_files == ["b/1.dcm", "b/2.dcm"]


def test_sides_are_ignored_for_a_patient_with_an_image_of_unknown_side(archive):
    save_dicom(archive / "scans/b/3.dcm", make_dicom(PIXELS, PatientID="X-9"))
    cases = join_table(archive, "patient,side,dx|X-9,L,IDC|X-9,R,cyst").cases
    assert (len(cases), len({case.exam for case in cases}), {case.diagnosis for case in cases}) == (3, 1, {"malignant"})


def test_a_manifest_joins_lesions_to_images_without_headers(tmp_path):
    for name in "abc":
        save_image(tmp_path / f"scans/{name}.png", PIXELS)
    manifest = write_table(tmp_path / "manifest.csv", "image,patient,lesion|a,p1,1|b,p1,2|c,p2,1")
    dataset = join_table(tmp_path, "patient,lesion,dx|p1,1,cyst|p1,2,IDC|p2,2,IDC", manifest=manifest)
    assert (dataset.level, get_diagnoses(dataset)) == ("lesion", {"a.png": "benign", "b.png": "malignant"})
    assert (dataset.join.unmatched_rows, dataset.join.unmatched_files) == ([4], ["c.png"])


def test_a_mask_in_a_patients_directory_is_not_rated_as_a_scan(tmp_path):
    for name in ("a", "a_mask"):
        save_image(tmp_path / f"scans/p1/{name}.png", PIXELS)
    dataset = join_table(tmp_path, "patient,dx|p1,cyst")
    assert (get_diagnoses(dataset), dataset.join.unmatched_files) == ({"p1/a.png": "benign"}, [])


def test_a_truncated_file_still_joins_and_an_unidentifiable_one_is_a_problem(archive):
    path = archive / "scans/a/1.dcm"
    path.write_bytes(path.read_bytes()[:-200])
    (archive / "scans/broken.dcm").write_bytes(b"")
    dataset = join_table(archive, "accession,dx|A1,IDC")
    assert get_diagnoses(dataset) == {"a/1.dcm": "malignant"}
    assert [problem.path.name for problem in dataset.problems] == ["broken.dcm"]


def test_the_column_whose_terms_are_known_is_the_diagnosis(archive):
    assert get_diagnoses(join_table(archive, "image,Diagnosis,Class|a/1,papilloma,benign")) == {"a/1.dcm": "benign"}


def test_the_map_and_the_column_setting_resolve_a_table(archive):
    options = {
        "diagnosis_column": "Befund",
        "diagnosis_map": parse_diagnosis_map(["b3=Benign", "2=malignant", "cyst=unknown"]),
    }
    dataset = join_table(archive, "image,Befund,diagnosis|a/1,B3,M|a/2,2,B|b/1,cyst,B", **options)
    assert get_diagnoses(dataset) == {"a/1.dcm": "benign", "a/2.dcm": "malignant"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,diagnosis|a/1,0|a/2,1|b/1,1", "'0' in row 2, '1' in row 3. Assign each with --diagnosis-map"),
        ("image,diagnosis|a/1,Jane Doe was seen today and has a lesion to follow up", "not certain: the text in row 2"),
        ("image,diagnosis,pathology|a/1,M,M|a/2,M,B", "row 3: the columns 'diagnosis' and 'pathology' disagree"),
        ("image,diagnosis|1.dcm,M", "row 2: image could be any of 2 files"),
        ("image,age|a/1,50", "has no diagnosis column"),
        ("image,diagnosis|a/1,", "has no diagnosis in its column 'diagnosis'"),
        ("patient,diagnosis|55,M", "none of its 1 rows matches any of 5 files"),
        ("image,patient,diagnosis|a/1,1,M|a/2,,M", "row 3: names no patient"),
        ("patient,diagnosis|123,cyst|,IDC", "row 3: names no patient"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_cause(archive, text, message):
    with raises_user_error(message):
        join_table(archive, text)


def test_header_ids_that_differ_only_in_zeros_are_not_merged(archive):
    save_dicom(archive / "scans/c.dcm", make_dicom(PIXELS, PatientID="123"))
    with raises_user_error("row 2: patient matches several values of PatientID"):
        join_table(archive, "patient,dx|123,IDC")


def test_a_table_alone_finds_its_images_outside_its_directory(archive):
    (archive / "tables").mkdir()
    table = write_table(archive / "tables/t.csv", "image,dx|../scans/a/1.dcm,M|../scans/gone.dcm,M")
    dataset = join_diagnoses(table, [], JoinOptions())
    assert get_diagnoses(dataset) == {"../scans/a/1.dcm": "malignant"}
    assert (dataset.join.unmatched_rows, dataset.join.unmatched_files) == ([3], ["../scans/a/2.dcm"])
