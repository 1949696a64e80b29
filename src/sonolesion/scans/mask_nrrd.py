"""NRRD masks: plain label maps, and 3D Slicer's layered ``.seg.nrrd``."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import nrrd
import numpy as np
from numpy.typing import NDArray

from ..errors import BadFileError
from .mask_labels import Segment
from .mask_pixels import split_into_segments
from .mask_shapes import validate_mask_shape
from .scan import Scan

NRRD_SUFFIXES = (".seg.nrrd", ".nrrd")

_SPATIAL_KINDS = ("domain", "space", "time")
_MAX_LAYER_COUNT = 64


def read_nrrd_segments(path: Path, scan: Scan, frame_indices: Sequence[int]) -> Iterator[list[Segment]]:
    """Yield the segments of each frame in ``frame_indices``. The spatial axes are columns, rows and frames."""
    header, volume, (x, y, first_frame) = _read_volume(path, scan)
    definitions = get_segment_definitions(header)
    is_color = "color" in " ".join(header.get("kinds", ()))
    for frame_index in frame_indices:
        planes = np.zeros((*scan.shape[1:], len(volume)), volume.dtype)
        if 0 <= frame_index - first_frame < volume.shape[3]:
            planes[y : y + volume.shape[2], x : x + volume.shape[1]] = volume[..., frame_index - first_frame].T
        if definitions:
            segments = [Segment(planes[..., layer] == value, label, name) for layer, value, label, name in definitions]
        elif is_color or len(volume) == 1:
            segments = split_into_segments(planes[..., :3], path)
        else:
            segments = [Segment(planes[..., layer] > 0, str(layer + 1)) for layer in range(len(volume))]
        yield [segment for segment in segments if segment.mask.any()]


def _read_volume(path: Path, scan: Scan) -> tuple[dict[str, Any], NDArray[Any], list[int]]:
    """Return the header, a ``(layers, columns, rows, frames)`` array, and its ``(x, y, frame)`` offset in ``scan``."""
    with path.open("rb") as file:
        header = nrrd.read_header(file)
        if "data file" in header or "datafile" in header:
            raise BadFileError(path, "refers to a separate data file: save the mask as a single .nrrd file")
        sizes = [int(size) for size in header["sizes"]]
        kinds = header.get("kinds") or ["list"] * (len(sizes) - 3) + ["domain"] * min(len(sizes), 3)
        layer_axis = next((axis for axis, kind in enumerate(kinds) if kind not in _SPATIAL_KINDS), None)
        layer_count = 1 if layer_axis is None else sizes.pop(layer_axis)
        if len(sizes) not in (2, 3) or layer_count > _MAX_LAYER_COUNT:
            expected = f"2 or 3 spatial axes and at most {_MAX_LAYER_COUNT} layers"
            raise BadFileError(path, f"has the sizes {header['sizes'].tolist()}, but a mask has {expected}")
        sizes = [*sizes, 1][:3]
        # Slicer can crop the volume to the extent of its segments, and then records the offset.
        offset = [int(value) for value in header.get("Segmentation_ReferenceImageExtentOffset", "").split()]
        if not any(offset) or min(offset) < 0 or (np.add(offset, sizes) > scan.shape[::-1]).any():
            validate_mask_shape(path, sizes[::-1], scan)
            offset = [0, 0, 0]
        volume = nrrd.read_data(header, file, str(path))
    return header, (volume if layer_axis is None else np.moveaxis(volume, layer_axis, 0)).reshape(-1, *sizes), offset


def get_segment_definitions(header: dict[str, Any]) -> list[tuple[int, int, str, str]]:
    """Return the layer, stored value, label and name of each Slicer segment.

    Files from before Slicer 4.11 have one layer per segment. If values repeat across layers, they identify no
    segment, and the label is the segment's position from 1.
    """
    numbers = sorted({int(match[1]) for key in header if (match := re.fullmatch(r"Segment(\d+)_(ID|Name)", key))})
    values = [int(header.get(f"Segment{number}_LabelValue", 1)) for number in numbers]
    labels = values if len(set(values)) == len(values) else [number + 1 for number in numbers]
    layers = [header.get(f"Segment{n}_Layer", 0 if f"Segment{n}_LabelValue" in header else n) for n in numbers]
    return [
        (int(layer), value, str(label), header.get(f"Segment{number}_Name", ""))
        for number, layer, value, label in zip(numbers, layers, values, labels, strict=True)
    ]
