"""Read a DICOM Segmentation (PS3.3 A.51) as a mask."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.misc import is_dicom
from pydicom.pixels import pixel_array

from ..errors import BadFileError
from .dicom_warnings import suppress_value_warnings
from .mask_labels import Segment
from .mask_shapes import validate_mask_shape
from .readers import DicomScan
from .scan import Scan


@suppress_value_warnings()
def is_segmentation(path: Path) -> bool:
    return is_dicom(path) and pydicom.dcmread(path, specific_tags=["Modality"]).get("Modality") == "SEG"


def read_dicom_segments(path: Path, scan: Scan, frame_indices: Sequence[int]) -> Iterator[list[Segment]]:
    """Yield the segments on each of the ``frame_indices`` of ``scan``. A frame that the SEG omits has none."""
    with suppress_value_warnings():
        segmentation = pydicom.dcmread(path)
        validate_mask_shape(path, (scan.shape[0], segmentation.Rows, segmentation.Columns), scan)
        stored_indices = _map_stored_frames(path, segmentation, scan)
        names = {item.SegmentNumber: str(item.get("SegmentLabel") or "") for item in segmentation.SegmentSequence}
        identifications = _get_functional_groups(segmentation, "SegmentIdentificationSequence")
        segment_numbers = [items[0].ReferencedSegmentNumber if items else 1 for items in identifications]
    for frame_index in frame_indices:
        yield [
            Segment(mask, str(number), names.get(number, ""))
            for index in stored_indices[frame_index]
            for number, mask in _decode_stored_frame(segmentation, index, segment_numbers[index]).items()
            if mask.any()
        ]


@suppress_value_warnings()
def _decode_stored_frame(segmentation: Dataset, index: int, segment_number: int) -> dict[int, NDArray[np.bool_]]:
    """Return the masks in the stored frame at ``index`` by segment number. Only a label map has several."""
    values = pixel_array(segmentation, index=index)
    if segmentation.SegmentationType == "LABELMAP":
        return {number: values == number for number in np.unique(values[values > 0]).tolist()}
    threshold = segmentation.MaximumFractionalValue / 2 if segmentation.SegmentationType == "FRACTIONAL" else 0
    return {segment_number: values > threshold}


def _get_functional_groups(segmentation: Dataset, keyword: str) -> list[Sequence[Dataset]]:
    """Return the sequence ``keyword`` for each stored frame, from its own or from the shared functional groups."""
    shared = (segmentation.get("SharedFunctionalGroupsSequence") or [Dataset()])[0]
    return [
        groups.get(keyword) or shared.get(keyword) or [] for groups in segmentation.PerFrameFunctionalGroupsSequence
    ]


def _map_stored_frames(path: Path, segmentation: Dataset, scan: Scan) -> dict[int, list[int]]:
    """Map each frame index of ``scan`` to the indices of the frames of ``segmentation`` that reference it."""
    references = [
        (stored_index, source)
        for stored_index, derivations in enumerate(_get_functional_groups(segmentation, "DerivationImageSequence"))
        for derivation in derivations
        for source in derivation.get("SourceImageSequence") or []
    ]
    source_uids = {source.ReferencedSOPInstanceUID for _, source in references}
    scan_uid = scan.header.get("SOPInstanceUID") if isinstance(scan, DicomScan) else None
    if not source_uids:
        raise BadFileError(path, "has no SourceImageSequence, so the image of each of its frames is unknown")
    if scan_uid not in source_uids and (scan_uid or len(source_uids) > 1):
        raise BadFileError(path, f"references another image than {scan.path.name}")
    frame_count = scan.shape[0]
    stored_indices: dict[int, list[int]] = defaultdict(list)
    for stored_index, source in references:
        if scan_uid in (None, source.ReferencedSOPInstanceUID):
            frame_numbers = np.ravel(source.get("ReferencedFrameNumber") or ([1] if frame_count == 1 else [])).tolist()
            if not frame_numbers or not all(1 <= number <= frame_count for number in frame_numbers):
                raise BadFileError(path, f"its frame {stored_index + 1} references no frame of {scan.path.name}")
            for number in frame_numbers:
                stored_indices[number - 1].append(stored_index)
    return stored_indices
