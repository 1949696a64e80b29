"""Search, retrieval and storage in a DICOMweb archive."""

from collections.abc import Iterable
from pathlib import Path

import pydicom

from ..files import write_atomically
from ..scans.dicom_warnings import suppress_value_warnings
from .search import Instance, search_instances, search_series_instances
from .study_filter import parse_study_filter
from .transport import DicomWebError, Transport

_ANY_TRANSFER_SYNTAX = (("application/dicom", "*"),)  # the server then does not transcode


class ArchiveClient:
    """A client of one DICOMweb service. Each method raises :class:`DicomWebError` if a request fails.

    Args:
        url: the service's root, ``ROOT/studies/UID`` or ``ROOT/studies?KEYWORD=VALUE``.
        study_criteria: see :func:`parse_study_filter`. They are added to those in ``url``.

    Attributes:
        host: the host and port, which identify the service in messages.
        has_study_filter: whether any criterion was given.
    """

    def __init__(self, url: str, study_criteria: Iterable[str] = ()) -> None:
        self._transport = Transport(url)
        criteria = [*self._transport.service.study_criteria, *study_criteria]
        self._queries = parse_study_filter(criteria)
        self.host, self.has_study_filter = self._transport.service.host, bool(criteria)

    def list_instances(self, modalities: Iterable[str] = ("US",)) -> list[Instance]:
        """Return the instances of ``modalities`` in the selected studies, by study, series and instance number."""
        instances = {
            instance
            for modality in modalities
            for query in self._queries
            for instance in search_instances(self._transport, {**query, "Modality": modality})
        }
        return sorted(instances, key=lambda item: (item.study_uid, item.series_uid, item.number, item.uid))

    def download_instance(self, instance: Instance, path: Path) -> None:
        """Write ``instance`` to ``path`` atomically, in its stored transfer syntax."""
        uids = instance.study_uid, instance.series_uid, instance.uid
        with suppress_value_warnings(), write_atomically(path) as temporary_path:
            dataset = self._transport.send_request(
                "retrieve", lambda client: client.retrieve_instance(*uids, media_types=_ANY_TRANSFER_SYNTAX)
            )
            if dataset.get("SOPInstanceUID") != instance.uid:
                raise DicomWebError(f"the DICOMweb server {self.host} returned another instance than requested", 200)
            dataset.save_as(temporary_path)

    def store_instance(self, path: Path) -> bool:
        """Store the DICOM file at ``path`` unless the archive has its UID. Return whether it was sent."""
        with suppress_value_warnings():
            dataset = pydicom.dcmread(path)
            instance = Instance(dataset.StudyInstanceUID, dataset.SeriesInstanceUID, dataset.SOPInstanceUID)
            if self._has_instance(instance):
                return False
            try:
                response = self._transport.send_request("store", lambda client: client.store_instances([dataset]))
            except DicomWebError as error:
                # A retry conflicts with an attempt that succeeded but whose response was lost.
                if error.status == 409 and self._has_instance(instance):
                    return True
                raise
            stored_uids = [item.get("ReferencedSOPInstanceUID") for item in response.get("ReferencedSOPSequence", [])]
        if instance.uid not in stored_uids and not self._has_instance(instance):  # status 202 also covers a rejection
            raise DicomWebError(f"the DICOMweb server {self.host} accepted the request but did not store it", 202)
        return True

    def _has_instance(self, instance: Instance) -> bool:
        key = instance.study_uid, instance.series_uid, instance.uid
        return key in search_series_instances(self._transport, *key[:2])
