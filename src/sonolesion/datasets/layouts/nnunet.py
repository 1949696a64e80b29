"""The label names in the ``dataset.json`` of nnU-Net and of the Medical Segmentation Decathlon."""

import json
import re
from pathlib import Path

from ...errors import BadFileError, wrap_file_errors
from ...scans.mask_labels import ALL_LABELS, LabelSelection, format_ambiguous_labels, format_label, is_label_selected

_FORMAT_KEYS = rb'"(channel_names|modality|numTraining)"'


def resolve_label_names(path: Path, selection: LabelSelection) -> LabelSelection:
    """Return the label values that ``selection`` denotes according to the ``dataset.json`` at ``path``.

    If ``path`` is missing or has another format, ``selection`` is returned unchanged.

    Raises:
        BadFileError: the file declares several labels and ``selection`` is None.
    """
    labels = _read_labels(path)
    if selection is None and len({value for value, _ in labels}) > 1:
        raise BadFileError(path, format_ambiguous_labels(format_label(value, name) for value, name in labels))
    if not labels or selection is None:
        return selection
    if selection == ALL_LABELS:
        labels = [(value, name) for value, name in labels if name != "ignore"]
    return tuple(sorted({value for value, name in labels if is_label_selected(selection, value, name)})) or selection


def _read_labels(path: Path) -> list[tuple[str, str]]:
    """Return ``(value, name)`` for each foreground label. Version 1 maps values to names, version 2 the reverse."""
    with wrap_file_errors(path, "is not a valid nnU-Net dataset.json"):
        data = path.read_bytes() if path.is_file() else b""
        if not re.search(_FORMAT_KEYS, data):
            return []
        content = json.loads(data, parse_float=lambda text: int(float(text)))
    labels = []
    definitions = content.get("labels") if isinstance(content, dict) else None
    for key, value in definitions.items() if isinstance(definitions, dict) else ():
        name, values = (value, key) if key.isdecimal() else (key, value)
        labels += [(str(item), str(name)) for item in (values if isinstance(values, list) else [values])]
    return [(value, name) for value, name in labels if value != "0"]
