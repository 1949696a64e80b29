"""Infer patients from the directory structure."""

import re
from collections.abc import Sequence

from ..cases import DIAGNOSES

PathKey = tuple[str, ...]
"""The components of a relative path. In the paired layout, the directory of images or masks is replaced by its
nnU-Net subset and the empty string."""

_PATIENT_NAME = re.compile(
    r"(patient|subject)(?!s[-_ ]|[-_ ]?(data|images|scans|studies))[-_ ]?(\D*\d.*|[a-rt-z])"
    r"|(pat|pt|p|subj|sub)[-_ ]?\d+",
    re.IGNORECASE,
)
_GENERIC_WORDS = (
    *DIAGNOSES,
    *("abnormal", "positive", "negative", "cancer", "tumou?rs?", "lesions?", "cysts?", "fibroadenomas?", "carcinomas?"),
    *("train(ing)?", "val(id(ation)?)?", "test(ing)?", "eval(uation)?", "hold_?out", "internal", "external"),
    *("all", "data", "set", "folder", "images?", "imgs?", "scans", "cases", "patients?", "subjects?", "studies"),
    *("left", "right", "breast", "ultrasound", "raw", "original", "resized", "cropped"),
    *("png", "jpe?g", "dicom", "nifti"),
)
_GENERIC_WORD = f"({'|'.join(_GENERIC_WORDS)})"
_NON_PATIENT_NAME = re.compile(
    rf"{_GENERIC_WORD}([-_ ]?{_GENERIC_WORD})*([-_ ]?v\d+)?"
    r"|(train(ing)?|val(id(ation)?)?|test(ing)?|patients|subjects|(patient|subject)[-_ ]?(data|images|scans))[-_ ]?\d+"
    r"|(fold|split|site|hospital|clinic|cent(er|re)|scanner|batch)([-_ ]?\d+|[-_ ].+|[a-e])",
    re.IGNORECASE,
)


def find_patient_directories(keys: Sequence[PathKey]) -> dict[PathKey, str]:
    """Map each path in ``keys`` to the directory that identifies its patient, if it has one.

    That is its first directory with a name such as ``patient_7``. Otherwise it is its first directory, not counting
    known names such as ``train``, ``left`` or ``benign`` and directories that enclose the whole data set. An unknown
    name counts as a patient, because grouping too much causes an error at worst, and grouping too little leaks.
    """
    common_length = _count_enclosing_directories(keys)
    patients = {}
    for key in keys:
        names = _list_directories(key[common_length:])
        unknown_names = (name for name in names if not _NON_PATIENT_NAME.fullmatch(name))
        if patient := find_named_patient_directory(key) or next(unknown_names, None):
            patients[key] = patient
    return patients


def find_named_patient_directory(key: PathKey) -> str | None:
    """Return the first directory in ``key`` that has a name such as ``patient_7`` or ``p7``."""
    return next((part for part in key[:-1] if _PATIENT_NAME.fullmatch(part)), None)


def _list_directories(key: PathKey) -> list[str]:
    """Return the directory names in ``key``, without the two components for the directory of images or masks."""
    directories = list(key[:-1])
    if "" in directories:
        end = len(directories) - directories[::-1].index("")
        del directories[max(end - 2, 0) : end]
    return directories


def _count_enclosing_directories(keys: Sequence[PathKey]) -> int:
    """Count the leading directories that all ``keys`` share, except a shared one that directly holds the files."""
    count = 0
    for parts in zip(*(key[:-2] for key in keys), strict=False):
        if len(set(parts)) > 1:
            break
        count += 1
    return count
