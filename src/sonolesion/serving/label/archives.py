"""Read-only sources of scans: a directory, or a DICOMweb server."""

import os
from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Protocol

from ...dicomweb.client import ArchiveClient
from ...dicomweb.search import Instance
from ...errors import BadFileError, NotUltrasoundError
from ...files import walk_files
from ...inference.inputs import open_input
from ...scans.readers import DicomScan


class Archive(Protocol):
    def list_ids(self) -> list[str]:
        """Return the id of each scan. Ids are stable across restarts."""

    def find_series(self, series_uid: str) -> list[str]:
        """Return the ids of the scans of a DICOM series, as of the last call of :meth:`list_ids`."""

    def fetch_scan(self, image_id: str) -> Path:
        """Return the path of a local file that holds the scan."""

    def get_version(self, image_id: str) -> str:
        """Return a token that changes whenever the scan does, without reading the scan."""


class DirectoryArchive:
    """The scans under ``root``, except those in ``excluded_directory``. An id is a path relative to ``root``."""

    def __init__(self, root: Path, *, excluded_directory: Path | None = None) -> None:
        self.root = root
        is_under_root = excluded_directory is not None and root in excluded_directory.parents
        self.excluded_directory = excluded_directory if is_under_root else None
        self.paths: dict[str, Path] = {}
        self._ids_by_series: dict[str, list[str]] = {}

    def list_ids(self) -> list[str]:
        paths, series_uids = {}, {}
        for path in walk_files(self.root):
            if (self.excluded_directory and path.is_relative_to(self.excluded_directory)) or not path.is_file():
                continue
            if (series_uid := _read_series_uid(path, path.stat().st_mtime_ns)) is not None:
                image_id = os.fsencode(path.relative_to(self.root).as_posix()).decode(errors="backslashreplace")
                paths[image_id], series_uids[image_id] = path, series_uid
        self.paths, self._ids_by_series = paths, _group_by_series(series_uids)
        return list(paths)

    def find_series(self, series_uid: str) -> list[str]:
        return list(self._ids_by_series.get(series_uid, ()))

    def fetch_scan(self, image_id: str) -> Path:
        return self.paths[image_id]

    def get_version(self, image_id: str) -> str:
        stat = self.paths[image_id].stat()
        return f"{stat.st_size} {stat.st_mtime_ns}"


@lru_cache(maxsize=1_000_000)
def _read_series_uid(path: Path, mtime_ns: int) -> str | None:
    """Return the Series Instance UID, an empty string for a scan without one, or None for a file that is no scan.

    A corrupt scan counts as a scan, so that a request for it reports the cause. ``mtime_ns`` keys the cache.
    """
    try:
        scan = open_input(path)
    except BadFileError as error:
        return None if isinstance(error, NotUltrasoundError) else ""
    return str(scan.header.get("SeriesInstanceUID") or "") if isinstance(scan, DicomScan) else ""


class DicomWebArchive:
    """The ultrasound instances of a DICOMweb server. An id is a SOP Instance UID: a series holds unrelated images.

    Instances are downloaded to ``cache_directory`` in their stored transfer syntax, with their calibration.
    """

    def __init__(self, url: str, cache_directory: Path) -> None:
        self.client = ArchiveClient(url)
        self.cache_directory = cache_directory
        self.instances: dict[str, Instance] = {}
        self._ids_by_series: dict[str, list[str]] = {}

    def list_ids(self) -> list[str]:
        self.instances = instances = {instance.uid: instance for instance in self.client.list_instances()}
        self._ids_by_series = _group_by_series({uid: instance.series_uid for uid, instance in instances.items()})
        return list(instances)

    def find_series(self, series_uid: str) -> list[str]:
        return list(self._ids_by_series.get(series_uid, ()))

    def fetch_scan(self, image_id: str) -> Path:
        path = self.cache_directory / f"{image_id}.dcm"
        if not path.exists():
            self.client.download_instance(self.instances[image_id], path)
        return path

    def get_version(self, image_id: str) -> str:
        return ""  # a DICOM instance is immutable


def _group_by_series(series_uids: Mapping[str, str]) -> dict[str, list[str]]:
    ids_by_series = defaultdict(list)
    for image_id, series_uid in series_uids.items():
        if series_uid:
            ids_by_series[series_uid].append(image_id)
    return ids_by_series
