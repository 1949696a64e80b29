"""A disk cache for the results of indexing and of the duplicate search.

Keys derive from file content alone, so a cache directory stays valid on another machine. Entries hold digests,
signatures, tissue regions and index pairs: no file names, patient ids or pixels.
"""

import gzip
import hashlib
import json
import logging
import os
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from .. import __version__
from ..files import write_atomically

logger = logging.getLogger(__name__)

CACHE_DIRECTORY_VARIABLE = "SONOLESION_CACHE_DIR"
MAX_ENTRY_COUNT = 512

_CACHE_VERSION = 2
"""Increment it when a reader or the duplicate search changes its results within a release."""


def get_cache_directory() -> Path:
    """Return ``datasets/`` under ``$SONOLESION_CACHE_DIR``, or under the platform's user cache directory."""
    return Path(os.environ.get(CACHE_DIRECTORY_VARIABLE) or user_cache_path("sonolesion")).expanduser() / "datasets"


def compute_cache_key(*inputs: Any) -> str:
    """Hash the JSON-serializable ``inputs`` together with the release and the cache version."""
    return hashlib.sha256(json.dumps([__version__, _CACHE_VERSION, *inputs]).encode()).hexdigest()


def read_cache_entry(key: str) -> Any:
    """Return the value stored under ``key``, or None if the entry is missing, unreadable or fails its checksum."""
    path = _get_entry_path(key)
    try:
        value = json.loads(gzip.decompress(path.read_bytes()))[key]
    except OSError, EOFError, zlib.error, ValueError, KeyError, TypeError:
        return None
    with suppress(OSError):
        os.utime(path)  # eviction removes the least recently used entries
    return value


def write_cache_entry(key: str, value: Any) -> None:
    """Store the JSON-serializable ``value`` atomically, with owner-only permissions. A failure is only logged."""
    path = _get_entry_path(key)
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with write_atomically(path) as temporary_path:
            temporary_path.touch(mode=0o600)
            temporary_path.write_bytes(gzip.compress(json.dumps({key: value}).encode(), compresslevel=1))
        entry_paths = sorted(path.parent.glob("[!.]*.json.gz"), key=os.path.getmtime)
        for evicted_path in entry_paths[:-MAX_ENTRY_COUNT]:
            evicted_path.unlink(missing_ok=True)
    except OSError as error:
        logger.debug("The data set cache in %s was not updated: %s", path.parent, error)


def _get_entry_path(key: str) -> Path:
    return get_cache_directory() / f"{key}.json.gz"
