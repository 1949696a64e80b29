"""Read lesion masks: binary, multi-label, colored, soft-edged or contours, in any image format, NRRD or DICOM SEG."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import BadFileError, wrap_file_errors
from .dicom_seg import is_segmentation, read_dicom_segments
from .grayscale import Mask
from .mask_contours import fill_contours
from .mask_labels import ALL_LABELS, LabelSelection, Segment, format_ambiguous_labels
from .mask_nrrd import NRRD_SUFFIXES, read_nrrd_segments
from .mask_pixels import get_page_values, premultiply_alpha, split_into_segments
from .mask_shapes import validate_mask_shape
from .readers import IMAGE_SUFFIXES, DicomScan, NiftiScan, RasterScan, read_scan
from .scan import Scan

__all__ = ["ALL_LABELS", "MASK_SUFFIXES", "Mask", "MaskFile", "read_labeled_masks", "read_mask", "read_masks"]

MASK_SUFFIXES = IMAGE_SUFFIXES + NRRD_SUFFIXES

_MAX_BORDER_FRACTION = 0.75  # no lesion covers more of an image's border


@dataclass(frozen=True)
class MaskFile:
    """The path of a mask, and the labels in it that mark lesions.

    Attributes:
        labels: from :func:`.parse_mask_labels`. With None, a file with several labels is rejected, except a DICOM
            SEG, in which every segment is a lesion.
    """

    path: Path
    labels: LabelSelection = None

    def __fspath__(self) -> str:
        return str(self.path)


def read_mask(files: Sequence[Path | MaskFile], scan: Scan, frame: int = 0) -> Mask:
    """Return the union of the masks in ``files`` for one ``frame`` of ``scan``. For a cine, use :func:`read_masks`."""
    return next(read_masks(files, scan, [frame]))


def read_masks(files: Sequence[Path | MaskFile], scan: Scan, frame_indices: Sequence[int]) -> Iterator[Mask]:
    """Yield the union of the masks for each of the ascending ``frame_indices``, opening each file once."""
    return (mask for mask, _ in read_labeled_masks(files, scan, frame_indices))


def read_labeled_masks(
    files: Sequence[Path | MaskFile], scan: Scan, frame_indices: Sequence[int]
) -> Iterator[tuple[Mask, list[str]]]:
    """Like :func:`read_masks`, but also yield the labels that occur in each frame, whether selected or not."""
    mask_files = [file if isinstance(file, MaskFile) else MaskFile(Path(file)) for file in files]
    readers = [_read_file(mask_file, scan, frame_indices) for mask_file in mask_files]
    for _ in frame_indices:
        union, labels = np.zeros(scan.shape[1:], bool), set()
        for mask, file_labels in map(next, readers):
            union |= mask
            labels.update(file_labels)
        yield union, sorted(labels)


def _read_file(file: MaskFile, scan: Scan, frame_indices: Sequence[int]) -> Iterator[tuple[Mask, list[str]]]:
    path, selection = file.path, file.labels
    with wrap_file_errors(path, "cannot be read as a mask"):
        if is_dicom_seg := path.is_file() and is_segmentation(path):
            frames, selection = read_dicom_segments(path, scan, frame_indices), selection or ALL_LABELS
        elif path.name.lower().endswith(NRRD_SUFFIXES):
            frames = read_nrrd_segments(path, scan, frame_indices)
        else:
            frames = (split_into_segments(values, path) for values in _read_values(path, scan, frame_indices))
        seen_segments: list[Segment] = []
        for _, segments in zip(frame_indices, frames, strict=True):
            mask, unselected_mask = np.zeros(scan.shape[1:], bool), np.zeros(scan.shape[1:], bool)
            for segment in segments:
                union = mask if selection is None or segment.is_selected(selection) else unselected_mask
                union |= segment.mask
            if not is_dicom_seg:  # a thin label around another one is a rim, not a contour
                mask |= fill_contours(mask, path) & ~unselected_mask
            border = np.concatenate([mask[0], mask[-1], mask[:, 0], mask[:, -1]])
            if not is_dicom_seg and border.mean() > _MAX_BORDER_FRACTION:
                raise BadFileError(path, "has no black background: save a mask with 0 outside the lesion")
            if selection is None:
                seen_labels = [segment.label for segment in seen_segments]
                seen_segments += [segment for segment in segments if not segment.is_selected(seen_labels)]
                if len(seen_segments) > 1:
                    raise BadFileError(path, format_ambiguous_labels(map(str, seen_segments)))
            # The estimated label of a soft mask varies between files, so it is omitted where it is the only one used.
            reports_estimates = len(segments) > 1 or unselected_mask.any()
            yield mask, [str(segment) for segment in segments if reports_estimates or not segment.tolerance]


def _read_values(path: Path, scan: Scan, frame_indices: Sequence[int]) -> Iterator[NDArray[Any]]:
    """Return the stored values of each frame as ``(rows, columns, channels)``, without display scaling."""
    source = read_scan(path, include_secondary_captures=True)
    if isinstance(source, NiftiScan) and isinstance(scan, NiftiScan):
        source.reorient_like(scan)
    validate_mask_shape(path, source.shape, scan)
    if isinstance(source, NiftiScan):
        return (plane[..., :3] for plane in source.iter_stored_frames(frame_indices))
    if isinstance(source, RasterScan):
        if source.is_16_bit_color:
            return map(premultiply_alpha, source.iter_16_bit_frames(frame_indices))
        return map(get_page_values, source.iter_images(frame_indices))
    frames = source.iter_stored_frames(frame_indices) if isinstance(source, DicomScan) else source.frames(frame_indices)
    return (np.atleast_3d(frame) for frame in frames)
