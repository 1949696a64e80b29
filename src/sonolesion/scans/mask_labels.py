"""The labels of a mask, and the ``mask_labels`` setting that selects the ones that mark lesions."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..errors import SonolesionError

LabelSetting = int | str | Sequence[int | str] | None
"""``mask_labels`` as a user gives it: values, ``#rrggbb`` colors or names, in a sequence or separated by commas."""

LabelSelection = tuple[str, ...] | None
"""A parsed :data:`LabelSetting`. None accepts only masks with a single label."""

ALL_LABELS = ("all",)


@dataclass(frozen=True)
class Segment:
    """The pixels of one label in one frame.

    Attributes:
        label: the stored value, or the color as ``#rrggbb``.
        name: the label's name, in formats that store one.
        tolerance: how far a selected value or color may be from ``label``, which is an estimate in a lossy mask.
    """

    mask: NDArray[np.bool_]
    label: str
    name: str = ""
    tolerance: float = 0

    def __str__(self) -> str:
        return format_label(self.label, self.name)

    def is_selected(self, selection: Sequence[str]) -> bool:
        if is_label_selected(selection, self.label, self.name):
            return True
        color = _parse_color(self.label)
        return any(np.abs(color - _parse_color(label)).max() < self.tolerance for label in selection)


def parse_mask_labels(setting: LabelSetting) -> LabelSelection:
    """Validate and normalize the ``mask_labels`` setting."""
    if setting is None:
        return None
    values = setting if isinstance(setting, list | tuple) else str(setting).strip("[]").split(",")
    labels = tuple(sorted({_normalize_label(str(value)) for value in values}))
    if not labels or "" in labels or any(isinstance(value, bool | float) for value in (setting, *values)):
        raise SonolesionError(
            f"mask_labels is {setting!r}, but must be 'all', or labels such as 1, 1,2, tumor or #ff0000"
        )
    return ALL_LABELS if ALL_LABELS[0] in labels else labels


def is_label_selected(selection: Sequence[str], label: str, name: str = "") -> bool:
    """Return whether ``selection`` includes a label, by its value or by its ``name``."""
    return not {*ALL_LABELS, _normalize_label(label), _normalize_label(name)}.isdisjoint(selection)


def format_label(label: str, name: str) -> str:
    return f"{label} ({name})" if label and name else label or name


def format_ambiguous_labels(labels: Iterable[str]) -> str:
    """Return the cause for an error about a mask that has several ``labels`` and no selection."""
    *leading_labels, last_label = labels
    return (
        f"has the labels {', '.join(leading_labels)} and {last_label}: select those that mark lesions with "
        "--mask_labels, or merge them with --mask_labels all"
    )


def _normalize_label(label: str) -> str:
    return unicodedata.normalize("NFC", label).strip(" '\"").casefold()


def _parse_color(label: str) -> NDArray[np.float64]:
    """Return the channel values of a numeric or ``#rrggbb`` label, and NaN for a name."""
    if re.fullmatch("#[0-9a-f]{6}", label):
        return np.array(list(bytes.fromhex(label[1:])), float)
    return np.array([float(label) if label.isdecimal() else np.nan])
