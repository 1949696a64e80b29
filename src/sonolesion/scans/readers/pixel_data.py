"""The Pixel Data element of a DICOM file (PS3.5 section 7.1)."""

import io
import struct
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import pydicom
from numpy.typing import NDArray
from pydicom import Dataset, uid

from ..dicom_warnings import suppress_value_warnings

_PIXEL_DATA_TAG = (0x7FE0, 0x0010)
_UNDEFINED_LENGTH = 0xFFFFFFFF


@dataclass(frozen=True)
class PixelDataLocation:
    """Where the value of the Pixel Data element is.

    Attributes:
        source: the file, its content, or the inflated value of a deflated file.
        offset: the position of the value in ``source``.
        length: its declared length in bytes, or None if it is encapsulated.
        vr: its value representation.
    """

    source: Path | bytes
    offset: int
    length: int | None
    vr: str

    def open(self) -> BinaryIO:
        """Open ``source`` at ``offset``."""
        file = open_source(self.source)
        file.seek(self.offset)
        return file


class PixelData(ABC):
    """The frames of a Pixel Data element.

    Attributes:
        frame_count: the number of stored frames.
    """

    frame_count: int

    @abstractmethod
    def read_frame(self, index: int) -> tuple[NDArray[Any], bool]:
        """Return the samples of frame ``index``, and whether they are declared as YCbCr."""

    def iter_frames(self, indices: Sequence[int]) -> Iterator[tuple[NDArray[Any], bool]]:
        """Yield :meth:`read_frame` for each of the ascending ``indices``."""
        for index in indices:
            with suppress_value_warnings():
                frame = self.read_frame(index)
            yield frame


def open_source(source: Path | bytes) -> BinaryIO:
    """Open a file, or the content of one, for reading."""
    return source.open("rb") if isinstance(source, Path) else io.BytesIO(source)


def locate_pixel_data(source: Path | bytes, header: Dataset, header_length: int) -> PixelDataLocation:
    """Parse the Pixel Data element's header, which starts at byte ``header_length`` of ``source``."""
    if header.file_meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
        with open_source(source) as file:
            element = pydicom.dcmread(file, force=True)["PixelData"]
        return PixelDataLocation(element.value, 0, len(element.value), element.VR)
    with open_source(source) as file:
        file.seek(header_length)
        prefix = file.read(12)
    byte_order = "<" if header.original_encoding[1] else ">"
    if len(prefix) < 12 or struct.unpack_from(f"{byte_order}HH", prefix) != _PIXEL_DATA_TAG:
        raise ValueError("the file is truncated or has no PixelData")
    has_explicit_vr = prefix[4:8] in (b"OB\0\0", b"OW\0\0", b"UN\0\0")
    value_offset = 12 if has_explicit_vr else 8
    (length,) = struct.unpack_from(f"{byte_order}L", prefix, value_offset - 4)
    vr = prefix[4:6].decode() if has_explicit_vr else "OW"
    return PixelDataLocation(source, header_length + value_offset, None if length == _UNDEFINED_LENGTH else length, vr)


def validate_frame_size(size: tuple[int, int], header: Dataset) -> None:
    """Raise ``ValueError`` if the ``(columns, rows)`` of a compressed frame differ from those of ``header``."""
    if size != (header.Columns, header.Rows):
        raise ValueError(f"a compressed frame has size {size}, but the header gives {(header.Columns, header.Rows)}")
