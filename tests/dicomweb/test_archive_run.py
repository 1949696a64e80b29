"""``sonolesion predict URL``."""

import json
import os

import pydicom
import pytest
import requests

from sonolesion import Predictor
from sonolesion.cli import main
from sonolesion.inference.archive_run import DOWNLOAD_DIRECTORY_NAME, open_archive_run
from tests.dicomweb.servers import make_instance, run_mock_archive
from tests.helpers import raises_user_error, read_findings
from tests.serving.servers import run_orthanc


@pytest.fixture(scope="module")
def predictor():
    return Predictor()


@pytest.fixture(scope="module")
def paths(phantoms):
    """Two patients, with one study of two scans each."""
    return sorted((phantoms / "images").iterdir())[:4]


def list_stored_modalities(url):
    instances = requests.get(f"{url}/instances", timeout=60).json()
    return sorted((item["00100020"]["Value"][0], item["00080060"]["Value"][0]) for item in instances)


@pytest.mark.integration
def test_results_are_stored_in_orthanc_once_and_only_on_request(paths, predictor, tmp_path, capsys):
    header = pydicom.dcmread(paths[0])
    with run_orthanc(tmp_path, paths) as url:

        def run_predict(name, *options):
            arguments = ["predict", url, "--study", f"PatientID={header.PatientID}", "--output", tmp_path / name]
            assert main([*map(str, arguments), *options]) == 0
            assert not (tmp_path / name / DOWNLOAD_DIRECTORY_NAME).exists()
            return list_stored_modalities(url)

        sources = list_stored_modalities(url)
        assert run_predict("first", "--formats", "seg,sr") == sources
        expected = sorted(sources + [(header.PatientID, "SEG"), (header.PatientID, "SR")] * 2)
        assert run_predict("first", "--store") == expected
        assert run_predict("first", "--store") == expected
        assert run_predict("second", "--store", "--batch-size", "1") == expected
        assert len(run_predict("second", "--store", "--threshold", "0.999")) == len(expected) + 4
    output = capsys.readouterr().out
    assert output.count("Stored 4 SEG and SR objects") == output.count("4 were already there") == 2
    assert header.PatientID not in output
    assert len(read_findings(tmp_path / "second")) == 2
    entry = read_findings(tmp_path / "first")[f"{header.SOPInstanceUID}.dcm"]
    local_findings = predictor(paths[0])
    assert entry["spacing_mm"] == list(local_findings.spacing_mm)
    assert [lesion["box"] for lesion in entry["lesions"]] == [list(lesion.box) for lesion in local_findings.lesions]


def test_a_failed_download_is_reported_and_the_other_results_are_stored(paths, predictor, tmp_path):
    good, bad = map(pydicom.dcmread, paths[:2])
    with run_mock_archive([good, bad], missing_uids={bad.SOPInstanceUID}) as archive:
        with raises_user_error("1 of 2 files failed"):
            predictor.predict_archive(archive.url, tmp_path, studies="all", store=True, formats="")
        errors = {entry["status"]: entry["error"] for entry in read_findings(tmp_path).values()}
        assert errors["ok"] is None
        assert errors["failed"].endswith("failed (HTTP 404)")
        assert [dataset.Modality for dataset in archive.datasets[2:]] == ["SEG", "SR"]
        assert not (tmp_path / DOWNLOAD_DIRECTORY_NAME).exists()

        archive.missing_uids.clear()
        predictor.predict_archive(archive.url, tmp_path, studies="all", store=True, formats="")
        assert [dataset.Modality for dataset in archive.datasets[2:]] == ["SEG", "SR"] * 2


def test_the_results_of_an_earlier_run_on_other_scans_are_never_stored(paths, predictor, tmp_path):
    predictor.predict(paths[2:], tmp_path, formats="seg,sr")
    with run_mock_archive(map(pydicom.dcmread, paths[:2])) as archive, raises_user_error("results of other scans"):
        predictor.predict_archive(archive.url, tmp_path, studies="all", store=True)
    assert {method for method, *_ in archive.requests} == {"GET"}


def test_downloads_are_reused_after_an_interruption_and_follow_the_archive(tmp_path, caplog):
    with run_mock_archive([make_instance(0), make_instance(1)]) as archive:
        with pytest.raises(KeyboardInterrupt), open_archive_run(archive.url, tmp_path, study_criteria=["all"]):
            raise KeyboardInterrupt
        assert "identifies patients" in caplog.text
        archive.datasets[1:], archive.missing_uids = [make_instance(2)], {"1.2.0.0.0"}
        with (
            open_archive_run(archive.url, tmp_path, study_criteria=["all"], keep_downloads=True) as directory,
            raises_user_error("is locked by another"),
        ):
            open_archive_run(archive.url, tmp_path, study_criteria=["all"]).__enter__()
    assert sorted(path.name for path in directory.glob("*/*/*")) == ["1.2.0.0.0.dcm", "1.2.2.0.0.dcm"]
    assert directory.stat().st_mode & 0o077 == 0


def test_no_output_holds_the_credentials(paths, tmp_path, capsys):
    os.environ["SONOLESION_DICOMWEB_TOKEN"] = "s3cret"
    with run_mock_archive([pydicom.dcmread(paths[0])]) as archive:
        url = archive.url.replace("//", "//me:s3cret@")
        options = ["--output", str(tmp_path / "out"), "--log-file", str(tmp_path / "log.txt"), "--store"]
        assert main(["predict", f"{url}/studies/{archive.datasets[0].StudyInstanceUID}", *options]) == 0
    assert "s3cret" not in json.dumps(capsys.readouterr())
    assert [path for path in tmp_path.rglob("*") if path.is_file() and b"s3cret" in path.read_bytes()] == []


def test_invalid_arguments_are_rejected_before_anything_is_written(tmp_path, capsys):
    with run_mock_archive() as archive:
        expected_errors = {
            "needs a study filter": [archive.url],
            "has no ultrasound that matches": [archive.url, "--study", "1.2.3"],
            "must be the only INPUT": [archive.url, str(tmp_path)],
            "require a DICOMweb URL": [str(tmp_path), "--store"],
        }
        for message, arguments in expected_errors.items():
            assert main(["predict", *arguments, "--output", str(tmp_path / "out")]) == 1
            assert message in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []
