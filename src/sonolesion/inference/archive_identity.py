"""Detection of a second archive that is predicted into the output directory of the first."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ..datasets.signatures import match_signatures
from ..errors import BadFileError
from ..files import compute_file_digest
from .inputs import open_input
from .result_cache import ResultCache, compute_record_id, compute_scan_signature, locate_source

_SAMPLE_SIZE = 64  # sources that are compared with the inputs by content


class _CachedSource(NamedTuple):
    """The input of a cached result. Only these fields of a record are kept in memory."""

    path: Path
    digest: str
    signature: str
    has_study: bool


def find_conflicting_source(result_cache: ResultCache, inputs: Mapping[str, Path]) -> Path | None:
    """Return the source of a cached result that belongs to another archive than ``inputs``, or None.

    An archive keeps its identity when it is moved or copied, and when files are added, removed or changed, unless
    most of its scans are exchanged for others. A file that is rewritten with the same image is the same scan.

    Args:
        inputs: the input paths by output name.
    """
    sources = {
        record_id: _CachedSource(
            Path(record.source_path), record.source_digest, record.signature, record.study is not None
        )
        for record_id in result_cache.list_record_ids()
        if (record := result_cache.load_record(record_id))
    }
    if not sources:
        return None
    comparison = _ArchiveComparison(
        sources, {compute_record_id(name): Path(locate_source(path)) for name, path in inputs.items()}
    )
    return (
        comparison.find_overwritten_source() or comparison.find_omitted_source() or comparison.find_superseded_source()
    )


class _ArchiveComparison:
    """Each method tests one condition, and returns a source that violates it. Both arguments are keyed by record id."""

    def __init__(self, sources: Mapping[str, _CachedSource], inputs: Mapping[str, Path]) -> None:
        self._sources, self._inputs = sources, inputs
        self._input_paths = set(inputs.values())
        self._common_paths = self._input_paths.intersection(source.path for source in sources.values())
        self._paths_by_name: dict[str, list[Path]] = defaultdict(list)
        for path in inputs.values():
            self._paths_by_name[path.name].append(path)
        self._get_digest = cache(_compute_digest_if_readable)

    def find_overwritten_source(self) -> Path | None:
        """A file with another path and other content has taken a source's output name.

        That is accepted only as a changed file of a moved archive: the source no longer exists, and either at least as
        many scans were moved, or an earlier run has already processed the file's new directory.
        """
        common_directories = {path.parent for path in self._common_paths}
        moved_count, changed_paths = 0, []
        for record_id, source in self._sources.items():
            if source.path in self._input_paths or (input_path := self._inputs.get(record_id)) is None:
                continue
            if self._get_digest(input_path) in (source.digest, None):
                moved_count += 1
            elif source.path.exists():
                return source.path
            elif _has_signature(input_path, source.signature):
                moved_count += 1
            elif input_path.parent not in common_directories:
                changed_paths.append(source.path)
        return changed_paths[0] if len(changed_paths) > moved_count else None

    def find_omitted_source(self) -> Path | None:
        """No input has an earlier path, and a source that still exists would be dropped from the index."""
        if self._common_paths:
            return None
        omitted_paths = (source.path for record_id, source in self._sources.items() if record_id not in self._inputs)
        return next(filter(Path.exists, omitted_paths), None)

    def find_superseded_source(self) -> Path | None:
        """Other scans have taken most of the reused names, or most sources are missing and most inputs are new.

        That is the case when another disc is mounted at the same path. A single changed file is accepted. If there are
        DICOM sources, only they count: discs from one vendor share images such as the viewer's logo.
        """
        record_ids = [record_id for record_id, source in self._sources.items() if source.has_study]
        record_ids = record_ids or list(self._sources)
        if len(record_ids) == 1 and self._sources[record_ids[0]].path in self._common_paths:
            return None
        paired_ids = [record_id for record_id in record_ids if self._get_paired_input(record_id)]
        sample_ids = (paired_ids or record_ids)[:_SAMPLE_SIZE]  # ids are hashes, so this is a random sample
        missing_ids = [record_id for record_id in sample_ids if not self._is_among_inputs(record_id)]
        if 2 * len(missing_ids) > len(sample_ids):
            return self._sources[missing_ids[0]].path
        if 0 < 2 * len(paired_ids) < len(record_ids) and self._has_mostly_new_scans():
            return self._sources[min(set(record_ids).difference(paired_ids))].path
        return None

    def _get_paired_input(self, record_id: str) -> Path | None:
        """Return the input that has the source's path, or else its output name."""
        path = self._sources[record_id].path
        return path if path in self._common_paths else self._inputs.get(record_id)

    def _is_among_inputs(self, record_id: str) -> bool:
        """Return whether an input has the source's bytes or its image. An unavailable file at its path also counts."""
        source = self._sources[record_id]
        if (path := self._get_paired_input(record_id)) is None:
            return any(self._get_digest(path) == source.digest for path in self._paths_by_name[source.path.name])
        if (digest := self._get_digest(path)) is None:
            return path in self._common_paths
        return digest == source.digest or _has_signature(path, source.signature)

    def _has_mostly_new_scans(self) -> bool:
        new_paths = [path for record_id, path in self._inputs.items() if record_id not in self._sources]
        known_count = len(self._inputs) - len(new_paths)
        return next(islice(filter(_is_scan, new_paths), known_count, None), None) is not None


def _has_signature(path: Path, signature: str) -> bool:
    with suppress(BadFileError):
        scan = open_input(path, include_secondary_captures=True)
        return bool(match_signatures([compute_scan_signature(scan)], [signature]))
    return False


def _is_scan(path: Path) -> bool:
    with suppress(BadFileError):
        open_input(path)
        return True
    return False


def _compute_digest_if_readable(path: Path) -> str | None:
    try:
        return compute_file_digest(path) if path.is_file() else None  # opening a FIFO would block
    except OSError:
        return None
