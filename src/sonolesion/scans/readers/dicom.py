"""The reader for ultrasound DICOM."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom import Dataset, uid

from ...errors import BadFileError, NotUltrasoundError, wrap_file_errors
from ..calibration import read_dicom_calibration
from ..color import convert_to_grayscale
from ..dicom_warnings import suppress_value_warnings
from ..exam import read_exam_metadata
from ..grayscale import DisplayRange, GrayscaleImage, infer_display_range, scale_to_uint8
from ..scan import Scan, validate_shape
from .encapsulated import EncapsulatedPixelData
from .lookup import build_lookup_table, get_display_attributes
from .native import NativePixelData
from .pixel_data import PixelData, PixelDataLocation, locate_pixel_data, open_source

logger = logging.getLogger(__name__)

_ULTRASOUND_CLASSES = {
    uid.UltrasoundImageStorage,
    uid.UltrasoundMultiFrameImageStorage,
    uid.EnhancedUSVolumeStorage,
    "1.2.840.10008.5.1.4.1.1.3",  # Ultrasound Multi-frame Image Storage (Retired)
    "1.2.840.10008.5.1.4.1.1.6",  # Ultrasound Image Storage (Retired)
}
_UNSPECIFIED_MODALITIES = ("", "OT", "SC", "UNKNOWN")
_PARTIAL_LUMA_RANGE = (16, 235)


class DicomScan(Scan):
    """A DICOM still or cine.

    Attributes:
        header: the data set without its pixel data. ``NumberOfFrames`` is corrected to match the pixel data.
    """

    def __init__(self, path: Path, *, include_secondary_captures: bool = False, content: bytes | None = None) -> None:
        """If ``content`` is given, it is read instead of the file, and ``path`` only names it in messages."""
        source = path if content is None else content
        with wrap_file_errors(path, "its DICOM header is damaged"), suppress_value_warnings():
            with open_source(source) as file:
                self.header = header = pydicom.dcmread(file, stop_before_pixels=True, force=True)
                header_length = file.tell()
            _parse_elements(header)
            _require_ultrasound(path, header, include_secondary_captures)
            declared_count = max(int(header.get("NumberOfFrames") or 1), 1)
            frame_shape = int(header.Rows), int(header.Columns)
            validate_shape(path, (declared_count, *frame_shape))
            with wrap_file_errors(path, "its pixels cannot be decoded"):
                location = locate_pixel_data(source, header, header_length)
                self._pixel_data = _open_pixel_data(location, header, declared_count)
            if self._pixel_data.frame_count != declared_count:
                logger.warning(
                    "NumberOfFrames does not match the pixel data of a DICOM file; reading all stored frames"
                )
                header.NumberOfFrames = self._pixel_data.frame_count
            super().__init__(
                path,
                (self._pixel_data.frame_count, *frame_shape),
                calibration=read_dicom_calibration(header),
                patient=str(header.get("PatientID") or "").strip() or None,
            )
            self.exam = read_exam_metadata(header)

    def iter_stored_frames(self, indices: Sequence[int]) -> Iterator[NDArray[Any]]:
        """Yield the samples of the frames at ``indices``, before any palette or window. YCbCr yields its luma."""
        for samples, is_ybr in self._pixel_data.iter_frames(indices):
            yield samples[..., 0] if is_ybr and samples.ndim == 3 else samples

    @cached_property
    def _sample_range(self) -> DisplayRange:
        """The stored values that span the display range, which may use fewer bits than ``BitsStored`` declares."""
        value_count = 2**self.header.BitsStored
        low = -value_count // 2 if self.header.get("PixelRepresentation") else 0
        high = low + value_count - 1
        if self.header.BitsStored <= 8:
            return low, high
        frames = (samples for samples, _ in self._pixel_data.iter_frames(range(self.shape[0])))
        minimum, maximum = sorted(
            infer_display_range(frames, inverted=self.header.PhotometricInterpretation == "MONOCHROME1")
        )
        if minimum < 0:
            limit = next(
                2 ** (bits - 1) for bits in (8, 10, 12, 14, 16) if max(-minimum, maximum + 1) <= 2 ** (bits - 1)
            )
            minimum, maximum = -limit, limit - 1
        return max(minimum, low), min(maximum, high)

    def _decode_frames(self, indices: Sequence[int]) -> Iterator[GrayscaleImage]:
        if _is_video(self.header):  # the stream itself declares its color space and range
            yield from (frame for frame, _ in self._pixel_data.iter_frames(indices))
            return
        if self.header.BitsStored > 16:
            raise ValueError(f"BitsStored is {self.header.BitsStored}, but at most 16 is supported")
        table, table_attributes = np.empty(0, np.uint8), None
        for index, (samples, is_ybr) in zip(indices, self._pixel_data.iter_frames(indices), strict=True):
            if samples.ndim == 3:
                luma = convert_to_grayscale(scale_to_uint8(samples, *self._sample_range), declared_ybr=is_ybr)
                is_partial = self.header.PhotometricInterpretation.startswith("YBR_PARTIAL")
                yield scale_to_uint8(luma, *_PARTIAL_LUMA_RANGE) if is_partial else luma
                continue
            with suppress_value_warnings():
                attributes = get_display_attributes(self.header, index)
                if table_attributes is None or attributes != table_attributes:
                    table, table_attributes = build_lookup_table(attributes, lambda: self._sample_range), attributes
            yield table.take(samples, mode="wrap")


def _is_video(header: Dataset) -> bool:
    return header.file_meta.get("TransferSyntaxUID") in uid.MPEGTransferSyntaxes


def _open_pixel_data(location: PixelDataLocation, header: Dataset, declared_count: int) -> PixelData:
    if not _is_video(header):
        return (EncapsulatedPixelData if location.length is None else NativePixelData)(location, header, declared_count)
    from .mpeg import MpegPixelData  # deferred, because importing PyAV is slow

    return MpegPixelData(location, header)


def _parse_elements(dataset: Dataset) -> None:
    """Parse all values eagerly; pydicom would otherwise validate each on first access, outside any suppression."""
    for tag in list(dataset.keys()):
        with suppress(Exception):  # a damaged element raises again on access, and only matters if it is used
            element = dataset[tag]
            for item in element.value if element.VR == "SQ" else []:
                _parse_elements(item)


def _require_ultrasound(path: Path, header: Dataset, include_secondary_captures: bool) -> None:
    sop_class = uid.UID(header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID") or "")
    modality = str(header.get("Modality") or "").upper()
    is_ultrasound = modality == "US" or sop_class in _ULTRASOUND_CLASSES
    if not is_ultrasound and modality not in _UNSPECIFIED_MODALITIES:
        raise NotUltrasoundError(path, f"is DICOM of modality {modality}, not ultrasound")
    if header.get("Rows") is None or header.get("Columns") is None:
        if sop_class in _ULTRASOUND_CLASSES or "Image" in sop_class.name or not sop_class.is_valid:
            raise BadFileError(path, "is truncated or damaged: its DICOM header has no Rows or Columns")
        raise NotUltrasoundError(path, f"is DICOM, but not an ultrasound image ({sop_class.name})")
    if not is_ultrasound and not include_secondary_captures:
        raise NotUltrasoundError(
            path,
            f"is a secondary capture or other DICOM image of modality {modality or 'unspecified'}; if it shows "
            "ultrasound, pass --include-secondary-captures (the setting include_secondary_captures)",
        )
