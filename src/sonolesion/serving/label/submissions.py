"""Conversion and validation of submitted labels."""

import math
from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from ...datasets.cases import CLASSES
from ...errors import BadFileError, SonolesionError
from ...scans.masks import ALL_LABELS, Mask, MaskFile, read_masks
from ...scans.regions import Box
from ...scans.scan import Scan
from ...writers.nifti import write_nifti
from .label_volumes import VOLUME_SUFFIXES, LabelVolume
from .markups import MARKUPS_SUFFIX, read_markup_boxes
from .volumes import Volume

_BUFFER_SUFFIX = ".bin"  # OHIF's plugin submits the voxels of its label map without a header


def convert_submission(path: Path, volume: Volume, parameters: Mapping[str, Any]) -> tuple[list[Path | None], set[str]]:
    """Write the label at ``path`` beside it, as a mask on the pixels of each scan of ``volume``.

    Returns:
        The mask file of each scan, and the names of the segments that are not empty. A format without geometry, such
        as PNG, is its own mask file. In a series with a lesion, an empty still counts as not annotated, and has None.
    """
    segment_names: set[str] = set()
    if path.name.endswith(VOLUME_SUFFIXES):
        label = LabelVolume(path, volume, parameters)
        masks, segment_names = label.iter_masks(), label.segment_names
    elif path.suffix == MARKUPS_SUFFIX and len(volume.scans) == 1:
        masks = _rasterize_boxes(read_markup_boxes(path, volume), volume.shape)
    elif path.suffix == _BUFFER_SUFFIX:
        masks = _read_buffer(path, volume.shape)
    elif len(volume.scans) == 1:
        return [path], segment_names
    else:
        raise BadFileError(path, f"labels a series of {len(volume.scans)} stills; expected NRRD or NIfTI")
    stem = path.name.partition(".")[0]
    mask_paths = [path.with_name(f"{stem}.{index}.mask.nii.gz") for index in range(len(volume.scans))]
    has_lesion = []
    for scan, mask_path in zip(volume.scans, mask_paths, strict=True):
        write_nifti(mask_path, islice(masks, scan.shape[0]), scan, scan.regions)
        has_lesion.append(len(volume.scans) == 1 or next(read_label_masks(mask_path, scan)).any())
    is_annotated = has_lesion if any(has_lesion) else [True] * len(mask_paths)
    return [
        mask_path if flag else None for mask_path, flag in zip(mask_paths, is_annotated, strict=True)
    ], segment_names


def read_label_masks(mask_path: Path, scan: Scan) -> Iterator[Mask]:
    """Yield the masks that training reads from ``mask_path``, in which every segment is a lesion."""
    return read_masks((MaskFile(mask_path, ALL_LABELS),), scan, range(scan.shape[0]))


def validate_label(
    mask_path: Path,
    scan: Scan,
    info: dict[str, Any],
    previous_info: dict[str, Any],
    segment_names: Collection[str] = (),
) -> dict[str, Any]:
    """Check that the mask matches ``scan`` and ``info["diagnosis"]``, and return the label's parameters.

    ``patient`` defaults to its value in ``previous_info``. ``diagnosis`` defaults to the worst one among
    ``segment_names``, and then to its previous value if that is consistent with the mask.
    """
    lesion_frame_count = sum(frame.any() for frame in read_label_masks(mask_path, scan))  # validates every frame
    valid_diagnoses = CLASSES if lesion_frame_count else ("normal",)
    if (diagnosis := info.get("diagnosis")) and diagnosis not in valid_diagnoses:
        raise SonolesionError(f"diagnosis is {diagnosis!r}; expected {' or '.join(valid_diagnoses)} for this mask")
    inherited_keys = ["patient", "diagnosis"] if previous_info.get("diagnosis") in valid_diagnoses else ["patient"]
    defaults = {key: previous_info[key] for key in inherited_keys if key in previous_info}
    if named_diagnoses := [name for name in CLASSES if name in segment_names and lesion_frame_count]:
        defaults["diagnosis"] = named_diagnoses[-1]
    return defaults | info


def _rasterize_boxes(boxes: list[tuple[range, Box]], shape: tuple[int, ...]) -> Iterator[Mask]:
    for frame_index in range(shape[0]):
        mask = np.zeros(shape[1:], bool)
        for frame_indices, box in boxes:
            mask[box.slices] |= frame_index in frame_indices
        yield mask


def _read_buffer(path: Path, shape: tuple[int, ...]) -> Iterator[Mask]:
    """Read the 8-bit label map of OHIF 3, or the 16-bit one of OHIF 2."""
    voxel_count, byte_count = math.prod(shape), path.stat().st_size
    if byte_count not in (voxel_count, 2 * voxel_count):
        raise BadFileError(path, f"has {byte_count:,} bytes; expected 1 or 2 for each of {voxel_count:,} voxels")
    return (np.asarray(plane > 0) for plane in np.memmap(path, f"u{byte_count // voxel_count}", "r", shape=shape))
