"""Parsing and sanitization of scan ids and client file names."""

import re

from ...scans.readers import IMAGE_SUFFIXES, VIDEO_SUFFIXES

_SUFFIXES = (".seg.nrrd", ".nrrd", *IMAGE_SUFFIXES, *VIDEO_SUFFIXES, ".mrk.json", ".json", ".bin")
_MAX_FILENAME_LENGTH = 60


def get_suffix(name: str) -> str:
    """Return the scan or label suffix of ``name`` in lower case, such as ``.nii.gz``, or an empty string."""
    return next((suffix for suffix in _SUFFIXES if name.lower().endswith(suffix)), "")


def remove_suffix(name: str) -> str:
    return name[: len(name) - len(get_suffix(name))]


def sanitize_filename(text: str) -> str:
    """Return ``text`` as a single path component that is neither empty nor hidden."""
    return re.sub(r"[^\w.-]", "_", text)[-_MAX_FILENAME_LENGTH:].lstrip(".") or "_"
