"""The input files of an inference run, and the base name of each file's outputs."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from ..errors import BadFileError, NotUltrasoundError
from ..files import RESULT_CACHE_DIRECTORY, walk_files
from ..scans.mask_files import reject_mask_file
from ..scans.readers import read_scan
from ..scans.scan import Scan
from ..writers.index import INDEX_NAMES
from ..writers.report import REPORT_NAME

DOWNLOAD_ERROR_SUFFIX = ".download_error"
"""The suffix of a file that replaces an instance that an archive failed to send. It holds the error message."""

_RESERVED_NAMES = (*INDEX_NAMES, REPORT_NAME)
_MAX_NAME_BYTES = 230  # file systems allow 255, and each output appends a suffix
_OUTPUT_NAME_PATTERN = re.compile(r"^[0-9a-f]{18}\.\d+\.jpg$|\.(mask\.(png|tiff|nii\.gz)|overlay\.png|s(eg|r)\.dcm)$")
_CONTAINER_SUFFIXES = (".zip", ".7z", ".rar", ".iso", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".zst")


def is_output_name(file_name: str) -> bool:
    """Return whether an inference run writes files with names like ``file_name``."""
    return file_name in _RESERVED_NAMES or bool(_OUTPUT_NAME_PATTERN.search(file_name))


def list_inputs(roots: Sequence[Path], output_directory: Path) -> dict[str, Path]:
    """Return the files under ``roots`` by output name, excluding the outputs in ``output_directory``.

    The output name is the path relative to the root, prefixed by the root's name if there are several roots. Names are
    unique under case folding, so outputs cannot collide on a case-insensitive file system.
    """
    inputs: dict[str, Path] = {}
    used_names: set[str] = set()
    collision_counts: Counter[str] = Counter()
    for root in dict.fromkeys(roots):
        if root.is_dir() and root.resolve() == output_directory.resolve():
            raise BadFileError(root, "is both an input and the output directory: use another output directory")
        for path in walk_files(root) if root.is_dir() else [root]:
            if is_output_name(path.name) and path.resolve().is_relative_to(output_directory.resolve()):
                continue
            parts = path.relative_to(root).parts or (root.name,)
            if root.is_dir() and len(roots) > 1:
                parts = (root.resolve().name, *parts)
            if parts[0].casefold() in _RESERVED_NAMES:  # a subdirectory of that name would collide with the file
                parts = (f"{parts[0]}~", *parts[1:])
            name = base_name = PurePosixPath(*parts[:-1], _shorten_name(parts[-1])).as_posix()
            while name.casefold() in used_names:
                collision_counts[base_name.casefold()] += 1
                name = f"{base_name}~{collision_counts[base_name.casefold()] + 1}"
            used_names.add(name.casefold())
            inputs[name] = path
    return inputs


def _shorten_name(name: str) -> str:
    encoded = name.encode(errors="surrogateescape")
    return name if len(encoded) <= _MAX_NAME_BYTES else f"{name[:40]}~{hashlib.sha256(encoded).hexdigest()[:12]}"


def open_input(path: Path, *, include_secondary_captures: bool = False) -> Scan:
    """Call :func:`read_scan`, and also raise :class:`NotUltrasoundError` for masks and for outputs of earlier runs."""
    if path.suffix == DOWNLOAD_ERROR_SUFFIX:
        raise BadFileError(path, path.read_text(encoding="utf-8", errors="replace"))
    if is_output_name(path.name) and any(
        (directory / RESULT_CACHE_DIRECTORY).is_dir() for directory in path.absolute().parents
    ):
        raise NotUltrasoundError(path, "is the output of an earlier run")
    try:
        scan = read_scan(path, include_secondary_captures=include_secondary_captures)
    except NotUltrasoundError as error:
        if path.suffix.lower() not in _CONTAINER_SUFFIXES:
            raise
        cause = f"is a {path.suffix.lower()} archive: extract it, and give the extracted directory as the input"
        raise NotUltrasoundError(path, cause) from error
    reject_mask_file(scan)
    return scan
