"""The completed results in an output directory, which a later run reuses."""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ..bundle.fingerprint import compute_code_digest
from ..datasets.signatures import compute_signature
from ..errors import BadFileError
from ..files import RESULT_CACHE_DIRECTORY, compute_file_digest, read_json, remove_files, write_json
from ..findings import descriptors
from ..findings.model_info import ModelInfo
from ..findings.risk import RiskScale
from ..scans.regions import compute_bounding_box
from ..scans.scan import Scan
from ..writers.entries import Entry, list_output_files
from ..writers.report import Preview

FORMAT_VERSION = 2


@dataclass
class Result:
    """One input's entry in ``findings.json``, its data for the report, and the attributes of its ``ExamImage``."""

    entry: Entry
    preview: Preview | None = None
    scale: RiskScale = field(default_factory=RiskScale)
    thumbnail: str = ""

    @property
    def files(self) -> list[str]:
        """The paths of its outputs, relative to the output directory."""
        return list_output_files(self.entry) + (self.preview["images"] if self.preview else [])


@dataclass
class Record:
    """A cached result.

    Attributes:
        source_path: the :func:`locate_source` of the input.
        source_digest: the SHA-256 digest of the input.
        study: the digest of the input's study UID, if it has one.
        cache_key: see :func:`compute_cache_key`.
        file_sizes: the size in bytes of each output, by relative path.
        signature: see :func:`compute_scan_signature`. Empty in a record of format version 1.
    """

    source_path: str
    source_digest: str
    study: str | None
    cache_key: str
    formats: list[str]
    file_sizes: dict[str, int]
    result: Result
    signature: str = ""


def compute_scan_signature(scan: Scan) -> str:
    """Return a perceptual hash of the first frame, which identifies a scan after its file is rewritten."""
    return compute_signature(next(scan.frames([0])), compute_bounding_box(scan.regions))


def locate_source(path: Path) -> str:
    """Return the absolute ``path`` with its directories resolved. A symbolic link to a file is not followed."""
    return str(path.parent.resolve() / path.name)


def compute_record_id(name: str) -> str:
    """Return the id of the record for the output name ``name``."""
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:24]


def compute_cache_key(config: dict[str, Any], model: ModelInfo) -> str:
    """Return a digest of all that determines a result besides its input: ``model``, ``config`` and the source code."""
    descriptor_weights = sorted(Path(descriptors.__file__).parent.glob("*.json"))
    digests = [compute_code_digest(), *map(compute_file_digest, descriptor_weights)]
    content = json.dumps([asdict(model), config, digests], default=str)
    return hashlib.sha256(content.encode()).hexdigest()


class ResultCache:
    """One JSON file for each completed input. It is written after the input's outputs."""

    def __init__(self, output_directory: Path) -> None:
        self._output_directory = output_directory
        self._directory = output_directory / RESULT_CACHE_DIRECTORY

    def load_record(self, record_id: str) -> Record | None:
        """Return the record, or None if it is missing or malformed."""
        with suppress(BadFileError, KeyError, TypeError, ValueError):
            content = read_json(self._get_path(record_id), version=FORMAT_VERSION)
            if "recipe" in content:
                return _migrate_version_1(content)
            result = content.pop("result")
            return Record(result=Result(**result | {"scale": RiskScale(**result.get("scale", {}))}), **content)
        return None

    def list_record_ids(self) -> list[str]:
        return sorted(path.parent.name + path.stem for path in self._directory.glob("??/[!.]*.json"))

    def save_record(self, record_id: str, record: Record) -> None:
        result = vars(record.result) | {"scale": asdict(record.result.scale)}  # asdict would copy every lesion
        write_json(self._get_path(record_id), vars(record) | {"result": result}, version=FORMAT_VERSION)

    def invalidate_record(self, record_id: str, record: Record) -> None:
        """Delete the record and its outputs."""
        # The outputs are deleted first: after an interruption the record still lists the remaining ones.
        remove_files(self._output_directory, record.file_sizes)
        self._get_path(record_id).unlink(missing_ok=True)

    def has_intact_outputs(self, record: Record) -> bool:
        with suppress(OSError):
            return self.get_file_sizes(record.result) == record.file_sizes
        return False

    def get_file_sizes(self, result: Result) -> dict[str, int]:
        return {path: (self._output_directory / path).stat().st_size for path in result.files}

    def _get_path(self, record_id: str) -> Path:
        return self._directory / record_id[:2] / f"{record_id[2:]}.json"


def _migrate_version_1(content: dict[str, Any]) -> Record:
    """Convert a record of release 0.4.0.

    It identifies the input and lists the outputs to replace. Its cache key never matches, so its result, which has no
    risk categories, is never reused.
    """
    entry, preview = content["result"]["entry"], content["result"]["preview"] or {}
    files = list_output_files(entry) + preview.get("pictures", [])
    return Record(
        source_path=locate_source(Path(entry["source"])),
        source_digest=content["source"],
        study=preview.get("study"),
        cache_key=content["recipe"],
        formats=content["formats"],
        file_sizes=dict(zip(files, content["sizes"], strict=True)),
        result=Result(entry),
    )
