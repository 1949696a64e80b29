"""The client against a real Orthanc."""

import os

import pytest
from pydicom import uid

from sonolesion.dicomweb.client import ArchiveClient
from tests.dicomweb.servers import make_instance
from tests.helpers import raises_user_error, save_dicom
from tests.serving.servers import run_orthanc

pytestmark = pytest.mark.integration


def run_archive(directory, datasets, **settings):
    paths = [save_dicom(directory / "files" / f"{index}.dcm", dataset) for index, dataset in enumerate(datasets)]
    return run_orthanc(directory, paths, **settings)


def list_uids(url, *criteria):
    return {instance.uid for instance in ArchiveClient(url, criteria).list_instances()}


def test_capped_searches_list_every_instance_of_the_selected_studies(tmp_path):
    datasets = [
        make_instance(study_index, 0, index, StudyDate=f"2024010{study_index // 2 + 1}")
        for study_index in range(11)
        for index in range(9 if study_index == 7 else 2)
    ]
    other_modality = make_instance(3, 1, Modality="MG", StudyDate="20240102")
    with run_archive(tmp_path, [*datasets, other_modality], LimitFindInstances=3, LimitFindResults=3) as url:
        selections = {
            (): range(11),
            ("1.2.7", "1.2.3"): (3, 7),
            ("StudyDate=20240103-",): range(4, 11),
            ("PatientID=SECRET-1*", "StudyDate=-20240104"): (1,),
            ("PatientID=SECRET-1&limit=1",): (),
        }
        for criteria, study_indices in selections.items():
            study_uids = {f"1.2.{index}" for index in study_indices}
            expected = {dataset.SOPInstanceUID for dataset in datasets if dataset.StudyInstanceUID in study_uids}
            assert list_uids(url, *criteria) == expected, criteria


@pytest.mark.parametrize(("study_date", "instance_limit"), [("", 0), ("", 2), ("20240101", 2)])
def test_a_cap_that_no_search_can_avoid_is_an_error(tmp_path, study_date, instance_limit):
    datasets = [make_instance(index, StudyDate=study_date) for index in range(6)]
    with run_archive(tmp_path, datasets, LimitFindInstances=instance_limit, LimitFindResults=3) as url:
        with raises_user_error("returns only a part of the matching series"):
            list_uids(url)
        assert list_uids(url, "PatientID=SECRET-5") == {"1.2.5.0.0"}


def test_basic_authentication_and_a_download_in_the_stored_transfer_syntax(tmp_path):
    dataset = make_instance(0)
    dataset.compress(uid.RLELossless, generate_instance_uid=False)
    path = save_dicom(tmp_path / "a.dcm", dataset)
    with run_orthanc(tmp_path, [], AuthenticationEnabled=True, RegisteredUsers={"me": "s3cret"}) as url:
        with raises_user_error("failed (HTTP 401)"):
            list_uids(url)
        os.environ.update(SONOLESION_DICOMWEB_USERNAME="me", SONOLESION_DICOMWEB_PASSWORD="s3cret")
        client = ArchiveClient(url)
        assert [client.store_instance(path) for _ in range(2)] == [True, False]
        client.download_instance(*client.list_instances(), tmp_path / "b.dcm")
    assert (tmp_path / "b.dcm").read_bytes() == path.read_bytes()
