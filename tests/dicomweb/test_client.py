import base64
import logging
import os
import time
import traceback

import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sonolesion.dicomweb import extract_url_credentials, transport
from sonolesion.dicomweb.client import ArchiveClient
from sonolesion.dicomweb.search import Instance
from sonolesion.dicomweb.study_filter import parse_study_filter
from sonolesion.dicomweb.transport import DicomWebError
from sonolesion.dicomweb.urls import parse_service_url
from tests.dicomweb.servers import make_instance, run_mock_archive
from tests.helpers import raises_user_error, save_dicom

INSTANCE = Instance("1.2.0", "1.2.0.0", "1.2.0.0.0")
BASIC = "Basic " + base64.b64encode("me:s3cr:é@t".encode()).decode()


def list_uids(url, *criteria):
    return [instance.uid for instance in ArchiveClient(url, criteria).list_instances()]


def test_a_search_pages_within_the_limit_of_200():
    datasets = [make_instance(0, 0, index) for index in range(401)]
    with run_mock_archive(datasets) as archive:
        assert sorted(list_uids(archive.url)) == sorted(dataset.SOPInstanceUID for dataset in datasets)


@pytest.mark.parametrize("page_size", [1, 2, 3, 6, 7])
def test_a_short_page_does_not_end_the_search(page_size, caplog):
    datasets = [make_instance(index // 2, 0, index) for index in range(6)]
    with run_mock_archive([*datasets, make_instance(0, 1, Modality="SEG")], page_size=page_size) as archive:
        assert list_uids(archive.url) == [dataset.SOPInstanceUID for dataset in datasets]
    assert caplog.text == ""


def test_a_server_that_ignores_the_offset_ends_the_search():
    with run_mock_archive([make_instance(0), make_instance(1)], ignores_offset=True) as archive:
        assert list_uids(archive.url) == ["1.2.0.0.0", "1.2.1.0.0"]


def test_a_server_that_ignores_the_filter_is_detected():
    with run_mock_archive([make_instance(0), make_instance(1)]) as archive:
        for criterion in ("PatientID=SECRET-1", "1.2.1"):
            with raises_user_error("returned studies that do not match the study filter"):
                list_uids(archive.url, criterion)
        assert len(list_uids(archive.url, "PatientID=SECRET-?")) == 2


@pytest.mark.filterwarnings("ignore:Invalid value")
def test_a_uid_that_is_no_file_name_is_ignored_with_a_warning(caplog):
    with run_mock_archive([make_instance(0), make_instance(0, 0, 1, SOPInstanceUID="../a")]) as archive:
        assert list_uids(archive.url) == [INSTANCE.uid]
    assert "Ignored a DICOMweb search result" in caplog.text


@pytest.mark.parametrize(
    ("variables", "userinfo", "expected"),
    [
        ({}, "", None),
        ({"SONOLESION_DICOMWEB_TOKEN": "s3cr.t\n"}, "", "Bearer s3cr.t"),
        ({"SONOLESION_DICOMWEB_USERNAME": "me", "SONOLESION_DICOMWEB_PASSWORD": "s3cr:é@t"}, "", BASIC),
        ({"MONAI_LABEL_DICOMWEB_USERNAME": "me", "MONAI_LABEL_DICOMWEB_PASSWORD": "s3cr:é@t"}, "", BASIC),
        ({"SONOLESION_DICOMWEB_TOKEN": "other"}, "me:s3cr%3A%C3%A9%40t@", BASIC),
    ],
)
def test_credentials_are_sent_and_never_logged(variables, userinfo, expected, caplog, retry_delays):
    os.environ.update(variables)
    caplog.set_level(logging.DEBUG)
    with run_mock_archive([make_instance(0)], faults=[503]) as archive:
        url = archive.url.replace("//", f"//{userinfo}")
        assert list_uids(url) == [INSTANCE.uid]
        assert extract_url_credentials(url) == archive.url
        archive.faults = [401]
        with pytest.raises(DicomWebError, match=r"HTTP 401.*SONOLESION_DICOMWEB_TOKEN") as caught:
            list_uids(archive.url)
    assert {headers["Authorization"] for *_, headers in archive.requests} == {expected}
    assert {headers["Host"] for *_, headers in archive.requests} == {archive.url.split("/")[2]}
    assert caught.value.__context__ is None
    text = caplog.text + "".join(traceback.format_exception(caught.value))
    assert "s3cr" not in text
    assert BASIC.split()[1] not in text
    assert retry_delays == [0.5]


def test_a_token_file_is_read_for_each_request(tmp_path):
    os.environ["SONOLESION_DICOMWEB_TOKEN_FILE"] = str(token_path := tmp_path / "token")
    with run_mock_archive() as archive:
        client = ArchiveClient(archive.url)
        with raises_user_error("SONOLESION_DICOMWEB_TOKEN_FILE: cannot be read"):
            client.list_instances()
        for token in ("first", "second"):
            token_path.write_text(f"{token}\r\n", "utf-8-sig")
            client.list_instances()
            assert archive.requests[-1][2]["Authorization"] == f"Bearer {token}"
        token_path.write_text("two\nlines")
        with raises_user_error("the DICOMweb token is empty, or has"):
            client.list_instances()


def test_a_redirect_takes_neither_credentials_nor_an_upload_to_another_server(tmp_path):
    os.environ["SONOLESION_DICOMWEB_TOKEN"] = "s3cret"
    with run_mock_archive([make_instance(0)]) as other, run_mock_archive() as archive:
        location = {"Location": f"{other.url}/studies/1.2.0/series/1.2.0.0/instances/1.2.0.0.0"}
        archive.faults = [(307, location), None, (307, location)]
        ArchiveClient(archive.url).download_instance(INSTANCE, tmp_path / "a.dcm")
        with raises_user_error("the server redirects an upload"):
            ArchiveClient(archive.url).store_instance(tmp_path / "a.dcm")
    assert [(method, headers["Authorization"]) for method, _, headers in other.requests] == [("GET", None)]


def test_transient_errors_are_retried(tmp_path, retry_delays):
    faults = [
        lambda handler: None,  # closes the connection
        (429, {"Retry-After": "7"}),
        lambda handler: handler.send_body(200, b"--b", {"Content-Length": 999}),
        (503, {"Retry-After": "86400"}),
    ]
    with run_mock_archive([make_instance(0)], faults=faults) as archive:
        ArchiveClient(archive.url).download_instance(INSTANCE, tmp_path / "a.dcm")
    assert pydicom.dcmread(tmp_path / "a.dcm").PixelData == archive.datasets[0].PixelData
    assert retry_delays == [0.5, 7, 2, 30]


@pytest.mark.parametrize(
    ("fault", "request_count", "message"),
    [
        (502, 5, "failed (HTTP 502)"),
        (400, 1, "failed (HTTP 400)"),
        (403, 1, "the credentials do not permit it"),
        (lambda handler: time.sleep(0.7), 5, "failed (ReadTimeout)"),
        (
            lambda handler: handler.send_body(200, b"<html>", {"Content-Type": "text/html"}),
            1,
            "the response is not valid DICOMweb",
        ),
    ],
)
def test_retries_are_bounded(fault, request_count, message, tmp_path, retry_delays, monkeypatch):
    monkeypatch.setattr(transport, "READ_TIMEOUT_SECONDS", 0.5 if "Timeout" in message else 60)
    with run_mock_archive(faults=[fault] * 9) as archive, raises_user_error(message):
        ArchiveClient(archive.url).download_instance(INSTANCE, tmp_path / "a.dcm")
    assert (len(archive.requests), len(retry_delays)) == (request_count, request_count - 1)
    assert list(tmp_path.iterdir()) == []


def test_an_instance_is_stored_once_even_if_a_response_is_lost(tmp_path, retry_delays):
    path = save_dicom(tmp_path / "a.dcm", make_instance(0))
    with run_mock_archive(faults=[404, lambda handler: handler.store_instance()]) as archive:
        assert [ArchiveClient(archive.url).store_instance(path) for _ in range(2)] == [True, False]
    assert [dataset.SOPInstanceUID for dataset in archive.datasets] == [INSTANCE.uid]
    assert [method for method, *_ in archive.requests].count("POST") == 2


@pytest.mark.parametrize(("status", "message"), [(202, "did not store it"), (409, "HTTP 409")])
def test_a_rejected_upload_is_an_error(tmp_path, status, message):
    with run_mock_archive(faults=[None, status]) as archive, raises_user_error(message):
        ArchiveClient(archive.url).store_instance(save_dicom(tmp_path / "a.dcm", make_instance(0)))


def test_values_of_one_keyword_are_alternatives():
    assert parse_study_filter(["all"]) == [{}]
    assert parse_study_filter(["1.2,1.3", "studydate=20240101-", "1.2"]) == [
        {"StudyInstanceUID": "1.2", "StudyDate": "20240101-"},
        {"StudyInstanceUID": "1.3", "StudyDate": "20240101-"},
    ]


@pytest.mark.parametrize(
    ("criterion", "message"),
    [
        ("PatientID= ", "has an empty PatientID"),
        ("", "has an empty StudyInstanceUID"),
        ("Patient=7", "has the keyword 'Patient'; expected one of"),
        ("StudyDate=2024-01-31", "StudyDate must be YYYYMMDD"),
        ("StudyDate=20240231", "StudyDate must be YYYYMMDD"),
        ("SECRET-7", "must be a Study Instance UID, KEYWORD=VALUE or 'all'"),
    ],
)
def test_an_invalid_criterion_is_rejected(criterion, message):
    with raises_user_error(message):
        parse_study_filter([criterion])


@pytest.mark.parametrize(
    ("path", "criteria"),
    [
        ("/", ()),
        ("/studies", ()),
        ("/studies/1.2/", ("StudyInstanceUID=1.2",)),
        ("/studies?PatientID=a%26b&StudyDate=", ("PatientID=a&b", "StudyDate=")),
    ],
)
def test_a_url_may_select_studies(path, criteria):
    service = parse_service_url(f"https://me:s3cret@pacs.example:8443/dicom-web{path}")
    assert (service.root, service.host) == ("https://pacs.example:8443/dicom-web", "pacs.example:8443")
    assert service.study_criteria == criteria


@given(st.text())
def test_a_password_in_a_url_is_removed_or_the_url_is_rejected(suffix):
    try:
        text = repr(parse_service_url(f"https://me:s3cret{suffix}@pacs.example/dicom-web"))
    except Exception as error:
        text = str(error)
        assert "URL is malformed" in text
    assert "s3cret" not in text
