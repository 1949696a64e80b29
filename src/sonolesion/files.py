"""Directory traversal, atomic writes and versioned JSON files."""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .errors import BadFileError, SonolesionError, wrap_file_errors

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

RESULT_CACHE_DIRECTORY = ".finished"
"""The subdirectory that identifies its parent as the output directory of an inference run."""

TEMPORARY_NAME_PATTERN = re.compile(r"\.[0-9a-f]{12}\.(?P<target>.+)", re.DOTALL)
"""The name of a temporary file of :func:`write_atomically`. ``target`` is the end of the destination's name."""


def resolve_paths(paths: Paths | None, setting: str = "dataset_dir") -> list[Path]:
    """Convert one path or several to a list. Each must exist. ``setting`` is the option to name if there is none."""
    values = paths if isinstance(paths, list | tuple) else [] if paths in (None, "") else [paths]
    if not values:
        raise SonolesionError(f"no input was given: add --{setting} PATH")
    resolved_paths = [Path(str(value)).expanduser() for value in values]  # Fire parses a name such as 2024 as an int
    for path in resolved_paths:
        if not path.exists():
            raise BadFileError(path, "does not exist")
    return resolved_paths


def resolve_output_directory(output_dir: str | Path | None) -> Path:
    """Return the ``output_dir`` setting as a path. The directory is not created.

    Raises:
        SonolesionError: ``output_dir`` is empty, or its nearest existing ancestor is not a writable directory.
    """
    if output_dir in (None, ""):
        raise SonolesionError("output_dir is not set: add --output_dir PATH")
    path = Path(str(output_dir)).expanduser()
    existing_path = next(candidate for candidate in (path, *path.absolute().parents) if candidate.exists())
    if not existing_path.is_dir() or not os.access(existing_path, os.W_OK):
        raise BadFileError(existing_path, "is not a writable directory")
    return path


def walk_files(root: Path) -> Iterator[Path]:
    """Yield every entry under ``root`` that is neither hidden nor a directory, in a deterministic order.

    Symbolic links are followed, and each directory is visited once. A directory that cannot be listed is yielded
    itself, so that the caller reports the error when it opens the path.
    """
    visited = set()
    pending = [root]
    while pending:
        directory = pending.pop()
        if directory.resolve() in visited:
            continue
        visited.add(directory.resolve())
        try:
            entries = sorted(entry for entry in directory.iterdir() if not entry.name.startswith("."))
        except OSError:
            yield directory
            continue
        subdirectories = [entry for entry in entries if entry.is_dir()]
        yield from sorted(set(entries) - set(subdirectories))
        pending.extend(reversed(subdirectories))


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside ``path``, and rename it to ``path`` if the block raises no exception."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex[:12]}.{path.name[-50:]}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def remove_files(directory: Path, relative_paths: Iterable[str]) -> None:
    """Delete the files at ``relative_paths``. Missing files, and paths that leave ``directory``, are ignored."""
    for path in (directory / relative_path for relative_path in relative_paths):
        if path.is_file() and path.resolve().is_relative_to(directory.resolve()):
            path.unlink()


def compute_file_digest(path: Path) -> str:
    """Return the SHA-256 digest of the file's content, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_json(path: Path, content: Mapping[str, Any], *, version: int) -> None:
    """Write ``content`` atomically, with ``version`` as its ``format_version``."""
    with write_atomically(path) as temporary_path, temporary_path.open("w", encoding="utf-8") as file:
        json.dump({"format_version": version, **content}, file, indent=1, allow_nan=False)
        file.write("\n")


def read_json(path: Path, *, version: int) -> dict[str, Any]:
    """Return the content of a file from :func:`write_json`, without its ``format_version``.

    Raises:
        BadFileError: the file cannot be parsed, or its ``format_version`` is above ``version``.
    """
    with wrap_file_errors(path, "cannot be read"):
        content: dict[str, Any] = json.loads(path.read_text(encoding="utf-8-sig"))
        check_format_version(path, content.pop("format_version"), version)
    return content


def check_format_version(path: Path, file_version: int, max_version: int) -> None:
    """Raise :class:`BadFileError` for ``path`` if ``file_version`` is above ``max_version``."""
    if file_version > max_version:
        raise BadFileError(
            path, f"has format version {file_version}, but this release reads up to {max_version}: upgrade sonolesion"
        )
