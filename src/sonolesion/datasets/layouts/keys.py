"""Reduce file names to the keys by which images, masks and table rows are matched."""

import re
from collections.abc import Sequence

from ...scans.masks import MASK_SUFFIXES
from .directory import PAIRED_DIRECTORY


def remove_extension(name: str) -> str:
    """Remove only a known image or mask extension, because the dots in a DICOM UID are part of the name."""
    return next((name.removesuffix(suffix) for suffix in MASK_SUFFIXES if name.endswith(suffix)), name)


def remove_mask_suffix(stem: str) -> str:
    """Remove a suffix such as ``_mask_2``, and the image's extension before it."""
    return remove_extension(re.sub(r"[-_. ](mask|label|seg|segmentation|gt)([-_ ]?\d+)?$", "", stem))


def remove_channel_suffix(stem: str, parents: Sequence[str]) -> str:
    """Remove nnU-Net's suffix for the first channel, if one of ``parents`` is a directory such as ``imagestr``."""
    is_nnunet = any((match := PAIRED_DIRECTORY.fullmatch(parent)) and match["subset"] for parent in parents)
    return stem.removesuffix("_0000") if is_nnunet else stem
