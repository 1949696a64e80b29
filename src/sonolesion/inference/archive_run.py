"""An inference run on a DICOMweb archive: retrieval before it and, on request, storage of its SEG and SR after it."""

import logging
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import filelock

from ..console import track_progress
from ..dicomweb.client import ArchiveClient
from ..dicomweb.search import Instance
from ..dicomweb.study_filter import ALL_STUDIES
from ..dicomweb.transport import DicomWebError
from ..engines.distributed import get_world_size
from ..errors import BadFileError, SonolesionError
from ..files import RESULT_CACHE_DIRECTORY, read_json, remove_files, walk_files
from ..writers.index import FORMAT_VERSION, JSON_NAME
from .inputs import DOWNLOAD_ERROR_SUFFIX

logger = logging.getLogger(__name__)

DOWNLOAD_DIRECTORY_NAME = "dicomweb_downloads"
STORED_FORMATS = ("seg", "sr")

_DOWNLOAD_THREAD_COUNT = 4


@contextmanager
def open_archive_run(
    url: str,
    output_directory: Path,
    *,
    study_criteria: Iterable[str] = (),
    store: bool = False,
    keep_downloads: bool = False,
    include_secondary_captures: bool = False,
) -> Iterator[Path]:
    """Download the selected studies, and yield their directory, on which the block runs inference.

    The downloads identify patients, so they are deleted when the block ends, unless it is interrupted.

    Args:
        study_criteria: see :func:`~sonolesion.dicomweb.study_filter.parse_study_filter`.
        store: send the SEG and SR files that the block lists in ``findings.json``, also if some inputs failed.
    """
    client = ArchiveClient(url, study_criteria)
    if not client.has_study_filter:
        raise SonolesionError(
            "a DICOMweb URL needs a study filter: add --study with a Study Instance UID, with KEYWORD=VALUE such as "
            f"StudyDate=20250101-20250131, or with {ALL_STUDIES!r}"
        )
    if get_world_size() > 1:
        raise SonolesionError(f"a DICOMweb URL is processed by one process, but torchrun started {get_world_size()}")
    instances = client.list_instances(("US", "OT") if include_secondary_captures else ("US",))
    if not instances:
        raise SonolesionError(f"the DICOMweb server {client.host} has no ultrasound that matches the study filter")
    study_count = len({instance.study_uid for instance in instances})
    logger.info("Found %d instances in %d studies at %s.", len(instances), study_count, client.host)
    directory, index_path = output_directory / DOWNLOAD_DIRECTORY_NAME, output_directory / JSON_NAME
    with _lock_downloads(output_directory):
        paths = {
            instance: directory / instance.study_uid / instance.series_uid / f"{instance.uid}.dcm"
            for instance in instances
        }
        is_resumable = True
        try:
            _download_instances(client, paths, directory)
            is_resumable, previous_version = False, _get_file_version(index_path)
            try:
                yield directory
            except SonolesionError:
                # An unchanged index is that of an earlier run, possibly on another archive.
                if store and _get_file_version(index_path) not in (None, previous_version):
                    _store_results(client, output_directory)
                raise
            if store:
                _store_results(client, output_directory)
        except KeyboardInterrupt:
            is_resumable = True
            raise
        finally:
            if is_resumable:
                logger.warning("%s identifies patients. Repeat the command to resume, or delete it.", directory)
            elif not keep_downloads:
                shutil.rmtree(directory)


@contextmanager
def _lock_downloads(output_directory: Path) -> Iterator[None]:
    try:
        lock = filelock.FileLock(output_directory / RESULT_CACHE_DIRECTORY / "download_lock").acquire(timeout=0)
    except filelock.Timeout:
        cause = "is locked by another inference run: wait for it to finish, or use another output directory"
        raise BadFileError(output_directory, cause) from None
    with lock:
        yield


def _download_instances(client: ArchiveClient, paths: Mapping[Instance, Path], directory: Path) -> None:
    """Make ``directory`` hold exactly ``paths``. An instance that fails is replaced by a file with the error."""

    def download_instance(instance: Instance) -> None:
        try:
            client.download_instance(instance, paths[instance])
        except DicomWebError as error:
            if error.affects_all_requests:
                raise
            paths[instance].with_suffix(DOWNLOAD_ERROR_SUFFIX).write_text(str(error), encoding="utf-8")

    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    stale_paths = set(walk_files(directory)).difference(paths.values())
    remove_files(directory, (str(path.relative_to(directory)) for path in stale_paths))
    missing_instances = [instance for instance, path in paths.items() if not path.exists()]
    with ThreadPoolExecutor(_DOWNLOAD_THREAD_COUNT) as pool:
        results = pool.map(download_instance, missing_instances, buffersize=_DOWNLOAD_THREAD_COUNT)
        for _ in track_progress(results, "Downloads", len(missing_instances)):
            pass


def _store_results(client: ArchiveClient, output_directory: Path) -> None:
    entries = read_json(output_directory / JSON_NAME, version=FORMAT_VERSION)["images"]
    paths = [output_directory / entry[key] for entry in entries for key in STORED_FORMATS if entry[key]]
    counts: Counter[str] = Counter()
    for path in track_progress(paths, "Uploads"):
        try:
            counts["stored" if client.store_instance(path) else "present"] += 1
        except DicomWebError as error:
            if error.affects_all_requests:
                raise
            counts["failed"] += 1
            logger.warning("%s: %s", path, error)
    logger.info(
        "Stored %d SEG and SR objects at %s; %d were already there.", counts["stored"], client.host, counts["present"]
    )
    if counts["failed"]:
        raise SonolesionError(
            f"{counts['failed']} of {len(paths)} objects were not stored; repeat the command to retry"
        )


def _get_file_version(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_ino, path.stat().st_mtime_ns) if path.exists() else None
