"""Evaluation against a table of diagnoses. A stand-in for the network gives each file the rating in its name."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sonolesion.bundle import Checkpoint
from sonolesion.bundles import get_bundle_path
from sonolesion.cli import main
from sonolesion.console import append_to_log_file, show_log_records
from sonolesion.datasets.cases import Case
from sonolesion.datasets.diagnoses.join import JoinOptions
from sonolesion.datasets.tables import Row
from sonolesion.evaluation.run import EvaluationRun
from sonolesion.evaluation.subgroups import assign_subgroups, read_table_size
from sonolesion.findings.lesions import FrameFindings, Lesion, find_components
from sonolesion.findings.risk import Assessment, RiskScale
from tests.helpers import make_box_mask, make_dicom, make_texture, raises_user_error, save_dicom, save_image

SCALE = RiskScale(0.5, (0.1, 0.3, 0.7))
HEADER = "image,patient,lesion,diagnosis,Site,Size (mm)"
ROWS = [
    "a_90.png,SECRET1,1,IDC,North,25",
    "b_20.png,SECRET1,1,IDC,north,25",
    "c_5.png,SECRET1,2,cyst,North,4",
    "d_none.png,SECRET2,1,IDC,North,8",
    "e_organ.png,SECRET3,1,DCIS,<b>South,8",
    "f_broken.png,SECRET4,1,IDC,<b>South,8",
    "g_40.png,SECRET5,1,cyst,<b>South,12",
    "h_missing.png,SECRET6,1,IDC,North,12",
]


def rate_frame(name, index, pixels, regions):
    rating = Path(name).stem.partition("_")[2]
    malignancy = int(rating) / 100 if rating.isdecimal() else 0.0
    category = SCALE.categorize(malignancy)
    components = find_components(make_box_mask() & (rating != "none"))
    lesions = [Lesion(index, box, 0.9, malignancy, mask, risk_category=category) for box, mask in components]
    assessment = Assessment(False, scale=SCALE) if rating == "organ" else Assessment(True, malignancy, category, SCALE)
    return FrameFindings(index, pixels, regions, lesions, probability=np.zeros(pixels.shape), assessment=assessment)


def run_evaluation(run_directory, data, output_directory, **options):
    weights = Checkpoint(bundle_root=get_bundle_path("skunet_segmentation"), checkpoint=run_directory)
    run = EvaluationRun(dataset_dir=data, output_dir=output_directory, weights=weights, skip_bad_files=True, **options)
    for job in run:
        scan, indices, regions = job.open()
        for index, pixels in zip(indices, scan.frames(indices), strict=True):
            job.add_frame(rate_frame(scan.path.name, index, pixels, regions))
    run.finish()
    return json.loads((output_directory / "summary.json").read_text())


def get_counts(scores, point="intermediate"):
    counts = scores["operating_points"][point]
    return [counts[name] for name in ("true_positives", "false_negatives", "false_positives", "true_negatives")]


@pytest.fixture(scope="module")
def evaluated(trained_run, tmp_path_factory):
    """The directory that holds ``data/``, its evaluation ``out/``, and the log."""
    directory = tmp_path_factory.mktemp("hospital")
    for seed, row in enumerate([*ROWS[:-1], "unlisted.png"]):
        save_image(directory / "data" / row.split(",")[0], make_texture(seed))
    (directory / "data/f_broken.png").write_bytes(b"damaged")
    (directory / "data/pathology.csv").write_text("\n".join([HEADER, *ROWS]))
    with show_log_records(), append_to_log_file(directory / "log.txt"):
        summary = run_evaluation(trained_run, directory / "data", directory / "out", by=["site"])
    return directory, summary


def test_missed_failed_and_non_breast_cancers_count_against_sensitivity(evaluated):
    _, summary = evaluated
    counts = {level: get_counts(scores["all"]) for level, scores in summary["diagnosis"]["data"].items()}
    assert counts == {"image": [2, 3, 1, 1], "lesion": [1, 3, 1, 1], "patient": [1, 3, 1, 0]}
    assert summary["datasets"]["data"]["all"]["cancers_above_low"]["value"] == 2 / 5


def test_a_lesion_is_rated_from_its_views_and_a_patient_by_the_highest_lesion(evaluated):
    directory, _ = evaluated
    lesions, patients = (pd.read_csv(directory / f"out/per_{level}.csv") for level in ("lesion", "patient"))
    assert lesions.loc[0, ["malignancy", "risk_category", "table_rows"]].tolist() == [0.55, "suspicious", "2 3"]
    assert patients.loc[0, ["malignancy", "diagnosis", "image_count"]].tolist() == [0.55, "malignant", 3]
    assert patients["status"].tolist() == ["rated", "rated", "not_breast", "rated", "failed"]


def test_subgroups_follow_the_column_and_the_tables_sizes(evaluated):
    directory, summary = evaluated
    subgroups = summary["diagnosis"]["data"]["image"]["by"]
    assert {
        column: {value: get_counts(scores) for value, scores in items.items()} for column, items in subgroups.items()
    } == {
        "site": {"<b>South": [0, 2, 1, 0], "North": [2, 1, 0, 1]},
        "lesion size": {"up to 10 mm": [0, 3, 0, 1], "10 to 20 mm": [0, 0, 1, 0], "over 20 mm": [2, 0, 0, 0]},
    }
    scores = pd.read_csv(directory / "out/scores.csv").set_index(["level", "subgroup", "operating_point", "metric"])
    assert scores["value"].to_dict()["image", "North", "high", "sensitivity"] == pytest.approx(1 / 3, abs=1e-6)


def test_the_log_counts_what_did_not_join_and_no_output_names_a_patient(evaluated):
    directory, _ = evaluated
    log = (directory / "log.txt").read_text()
    assert "1 rows match no file, 1 of them malignant: rows 9" in log
    assert "1 files match no row" in log
    paths = [directory / "log.txt", *(directory / "out").iterdir()]
    assert {"roc.png", "calibration.png", "evaluation.html"} < {path.name for path in paths}
    assert [path.name for path in paths if b"secret" in path.read_bytes().lower()] == []


def test_the_page_lists_the_worst_cases_first_and_escapes_the_tables_text(evaluated):
    page = (evaluated[0] / "out/evaluation.html").read_text()
    assert re.findall(r'alt="The findings in (\w+)', page) == ["e_organ", "d_none", "b_20", "a_90", "g_40", "c_5"]
    assert "&lt;b&gt;South" in page
    assert "<b>South" not in page


def test_a_patients_diagnosis_scores_the_patient_and_not_each_image(trained_run, evaluated, tmp_path):
    for seed, (name, patient) in enumerate([("a_90", "1"), ("b_none", "1"), ("c_5", "2")]):
        pixels = np.stack([np.zeros((96, 128), np.uint8), make_texture(seed), make_texture(seed + 9)])
        save_dicom(
            tmp_path / f"scans/{name}.dcm", make_dicom(pixels, PatientID=patient, ManufacturerModelName=f"M{patient}")
        )
    (tmp_path / "table.csv").write_text("MRN,Result\n1,IDC\n2,cyst")
    output = shutil.copytree(evaluated[0] / "out", tmp_path / "out")
    summary = run_evaluation(trained_run, tmp_path / "scans", output, diagnoses=tmp_path / "table.csv", by=["scanner"])
    ((level, scores),) = summary["diagnosis"]["scans"].items()
    assert (level, get_counts(scores["all"]), list(scores["by"]["scanner"])) == ("patient", [1, 0, 0, 1], ["M1", "M2"])
    images = pd.read_csv(output / "per_image.csv")
    assert images["name"].tolist() == ["a_90.dcm", "b_none.dcm", "c_5.dcm"]
    assert (images["diagnosis"].isna().all(), images["group"].tolist()) == (True, [0, 0, 1])
    assert not (output / "per_lesion.csv").exists()


def test_a_lesion_label_applies_within_the_headers_exam_and_a_placeholder_is_none(trained_run, tmp_path):
    files = [
        ("a_5", "1.1", "L", "1,cyst"),
        ("b_90", "1.1", "R", "1,IDC"),
        ("c_70", "1.1", "R", "1,IDC"),
        ("d_20", "1.2", "L", "1,cyst"),
        ("e_2", "1.2", "R", "-,cyst"),
        ("f_40", "1.2", "R", "-,IDC"),
    ]
    for seed, (name, study, side, _) in enumerate(files):
        header = {"PatientID": "1", "StudyInstanceUID": study, "ImageLaterality": side}
        save_dicom(tmp_path / f"data/{name}.dcm", make_dicom(make_texture(seed), **header))
    (tmp_path / "data/broken.dcm").write_bytes(b"")
    rows = [f"{name},1,{cells}" for name, *_, cells in [*files, ("broken", "1,IDC")]]
    (tmp_path / "data/table.csv").write_text("\n".join(["image,patient,lesion,diagnosis", *rows]))
    run_evaluation(trained_run, tmp_path / "data", tmp_path / "out")
    assert pd.read_csv(tmp_path / "out/per_lesion.csv")[["table_rows", "diagnosis", "malignancy"]].values.tolist() == [
        ["2", "benign", 0.05],
        ["3 4 8", "malignant", 0.8],
        ["5", "benign", 0.2],
        ["6", "benign", 0.02],
        ["7", "malignant", 0.4],
    ]


def test_an_anonymizers_placeholder_does_not_make_all_exams_one_patient(trained_run, tmp_path):
    for seed, name in enumerate(["a_90", "b_5", "c_broken"]):
        dataset = make_dicom(make_texture(seed), PatientID="ANONYMOUS", AccessionNumber=name[0])
        path = save_dicom(tmp_path / f"data/{name}.dcm", dataset)
    path.write_bytes(path.read_bytes()[:-2000])
    (tmp_path / "data/table.csv").write_text("accession,diagnosis\na,IDC\nb,cyst\nc,IDC")
    summary = run_evaluation(trained_run, tmp_path / "data", tmp_path / "out")
    assert list(summary["diagnosis"]["data"]) == ["exam"]
    assert pd.read_csv(tmp_path / "out/per_exam.csv")["group"].tolist() == [0, 1, 2]


def test_a_manifest_row_of_an_undiagnosed_scan_is_not_reported_as_unmatched(trained_run, tmp_path, caplog):
    for seed, name in enumerate(["a_90", "b_5"]):
        save_image(tmp_path / f"data/{name}.png", make_texture(seed))
    (tmp_path / "data/table.csv").write_text("patient,diagnosis\n1,IDC")
    (tmp_path / "manifest.csv").write_text("image,patient\na_90,1\nb_5,2")
    options = JoinOptions(manifest=tmp_path / "manifest.csv")
    run_evaluation(trained_run, tmp_path / "data", tmp_path / "out", join_options=options)
    warnings = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert warnings == ["data: 1 files match no row with a diagnosis; summary.json lists them"]


def test_a_failed_file_counts_against_sensitivity_in_a_dataset_with_masks(trained_run, tmp_path):
    for seed, name in enumerate(["a_90", "b_90"]):
        save_image(tmp_path / f"data/images/malignant/{name}.png", make_texture(seed))
        save_image(tmp_path / f"data/masks/malignant/{name}.png", make_box_mask())
    (tmp_path / "data/images/malignant/b_90.png").write_bytes(b"damaged")
    (tmp_path / "sites.csv").write_text("image,patient,site\na_90,1,North\nb_90,2,South")
    options = {"join_options": JoinOptions(manifest=tmp_path / "sites.csv"), "by": ["site"]}
    summary = run_evaluation(trained_run, tmp_path / "data", tmp_path / "out", **options)
    assert summary["datasets"]["data"]["site=North"]["dice"]["value"] == 1
    assert get_counts(summary["diagnosis"]["data"]["patient"]["by"]["site"]["South"]) == [0, 1, 0, 0]
    estimates = summary["datasets"]["data"]["all"]
    assert (estimates["dice"]["value"], estimates["dice"]["n"], estimates["cancers_above_low"]["value"]) == (1, 1, 0.5)
    assert get_counts(summary["diagnosis"]["data"]["image"]["all"]) == [1, 1, 0, 0]


def test_the_command_excludes_the_training_patients_and_keeps_a_heading_literal(
    trained_run, phantoms, tmp_path, capsys
):
    scans = shutil.copytree(phantoms / "images", tmp_path / "scans")
    table = pd.read_csv(phantoms / "manifest.csv").assign(**{"$site #1": "@north"})
    table[["patient", "diagnosis", "$site #1"]].drop_duplicates().to_csv(tmp_path / "table.csv", index=False)
    entries = json.loads((trained_run / "split.json").read_text())["images"]
    trained_name = next(entry["name"] for entry in entries if entry["role"] == "train")
    path = scans / Path(trained_name).name
    path.write_bytes(path.read_bytes()[:-2000])  # a damaged image of a training patient is no held-out failure
    arguments = [
        "--data",
        scans,
        "--diagnoses",
        tmp_path / "table.csv",
        "--output",
        tmp_path / "out",
        "--by",
        "$site #1",
    ]
    assert main(["evaluate", *map(str, arguments), "--checkpoint", str(trained_run), "skip_bad_files=true"]) == 0
    images = pd.read_csv(tmp_path / "out/per_image.csv")
    assert images["name"].tolist() == [Path(entry["name"]).name for entry in entries if entry["role"] == "test"]
    assert set(images["by_$site #1"]) == {"'@north"}
    output = capsys.readouterr()
    assert "excluded 15 that trained the weights" in output.out
    assert "logging" not in output.out + output.err


def make_cases(heading, values):
    return [Case("", Path(), row=Row(Path(), 2, {}, {heading: str(value)})) for value in values]


def test_a_numeric_column_with_many_values_becomes_quartiles():
    subgroups = assign_subgroups(make_cases("Age", [*range(40, 52), ""]), ["age"])["age"]
    assert list(dict.fromkeys(subgroups)) == ["40 to 42", "43 to 45", "46 to 48", "49 to 51", "(empty)"]


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ("vendor", "no such column. Its columns are: Note"),
        ("MRN", "identifies images or patients"),
        ("Patient Name", "identifies images or patients"),
        ("DOB", "identifies images or patients"),
        ("note", "has 51 values"),
    ],
)
def test_an_unusable_subgroup_column_is_refused(column, message):
    with raises_user_error(message):
        assign_subgroups(make_cases("Note", [f"n{index}" for index in range(51)]), [column])


@pytest.mark.parametrize(
    ("heading", "text", "expected"),
    [
        ("size_mm", "8 x 12,5", 12.5),
        ("Tumor size (cm)", "1.2", 12),
        ("size_mm", "\uff12\uff0e\uff15", 2.5),
        ("size_mm", "n/a", None),
        ("size", "12", None),
    ],
)
def test_a_size_needs_a_unit_in_its_heading(heading, text, expected):
    assert read_table_size(*make_cases(heading, [text])) == expected
