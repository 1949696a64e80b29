"""A disk cache for what is derived from a ``model.pt``, so that a later process needs no PyTorch to use the weights.

An entry is written atomically and starts with a checksum, so a concurrent, damaged or unwritable cache only costs time.
"""

import hashlib
import logging
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..datasets.cache import compute_cache_key, get_cache_directory
from ..files import write_atomically

logger = logging.getLogger(__name__)

MAX_CACHE_BYTES = 2**31

_CHECKSUM_BYTES = 32


def load_or_build(key_inputs: Sequence[Any], build: Callable[[], bytes]) -> bytes:
    """Return the entry for the JSON-serializable ``key_inputs``. Without an intact one, call ``build`` and store it."""
    key = compute_cache_key(*key_inputs)
    path = get_cache_directory().with_name("models") / f"{key}.bin"
    with suppress(OSError), path.open("rb") as file:
        checksum, content = file.read(_CHECKSUM_BYTES), file.read()
        if checksum == _compute_checksum(key, content):
            with suppress(OSError):
                os.utime(path)  # eviction removes the least recently used entries
            return content
    content = build()
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as output:
            output.writelines([_compute_checksum(key, content), content])
        _evict_entries(path.parent)
    except OSError as error:
        logger.debug("The model cache in %s was not updated: %s", path.parent, error)
    return content


def _compute_checksum(key: str, content: bytes) -> bytes:
    hasher = hashlib.sha256(key.encode())
    hasher.update(content)
    return hasher.digest()


def _evict_entries(directory: Path) -> None:
    total_bytes = 0
    for path in sorted(directory.glob("*.bin"), key=os.path.getmtime, reverse=True):
        total_bytes += path.stat().st_size
        if total_bytes > MAX_CACHE_BYTES:
            path.unlink(missing_ok=True)
