"""Exclusive access to the output directory of an inference run."""

import threading
from collections.abc import Mapping
from pathlib import Path

import filelock

from ..errors import BadFileError
from ..files import RESULT_CACHE_DIRECTORY, TEMPORARY_NAME_PATTERN
from ..writers.index import check_index_paths, remove_index
from ..writers.report import REPORT_NAME, has_report
from .archive_identity import find_conflicting_source
from .inputs import is_output_name
from .result_cache import ResultCache


class OutputDirectory:
    """Maintains the invariant that the index and the report, if they exist, describe the files beside them.

    Attributes:
        had_report: whether the directory had a report when it was acquired.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.result_cache = ResultCache(path)
        self.had_report = False
        self._process_lock = filelock.FileLock(path / RESULT_CACHE_DIRECTORY / "lock", timeout=0, thread_local=False)
        self._index_lock = threading.Lock()
        self._is_index_invalidated = False

    def acquire(self, inputs: Mapping[str, Path]) -> None:
        """Lock the directory for a run on ``inputs``, and delete the temporary files of a killed run.

        Raises:
            BadFileError: another run holds the lock, or this run would overwrite another archive's results or a
                user's file. No result has been modified.
        """
        check_index_paths(self.path)
        try:
            self._process_lock.acquire()
        except filelock.Timeout:
            raise BadFileError(
                self.path, "is locked by another inference run: wait for it to finish, or use another output directory"
            ) from None
        if source_path := find_conflicting_source(self.result_cache, inputs):
            self.release()
            raise BadFileError(
                self.path,
                f"holds the results of other scans, such as {source_path}, which this run would replace: "
                "use another output directory, or delete this one to discard them",
            )
        self.had_report = has_report(self.path)
        self._remove_temporary_files()

    def release(self) -> None:
        self._process_lock.release()

    def invalidate_index(self) -> None:
        """Delete the index and the report. Call this before modifying any output; only the first call has an effect."""
        with self._index_lock:
            if not self._is_index_invalidated:
                remove_index(self.path)
                if has_report(self.path):
                    (self.path / REPORT_NAME).unlink(missing_ok=True)
                self._is_index_invalidated = True

    def _remove_temporary_files(self) -> None:
        for directory, subdirectory_names, file_names in self.path.walk():
            if directory != self.path and RESULT_CACHE_DIRECTORY in subdirectory_names:
                subdirectory_names.clear()  # a nested output directory has its own lock
                continue
            is_cache = directory.parent.name == RESULT_CACHE_DIRECTORY
            for file_name in file_names:
                if (match := TEMPORARY_NAME_PATTERN.fullmatch(file_name)) and (
                    is_cache or is_output_name(match["target"])
                ):
                    (directory / file_name).unlink(missing_ok=True)
