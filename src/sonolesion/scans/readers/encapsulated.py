"""Compressed DICOM pixel data (PS3.5 A.4), whose fragments take precedence over ``NumberOfFrames``."""

import struct
from typing import Any, BinaryIO

import openjpeg
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate, parse_basic_offsets, parse_fragments
from pydicom.pixels import as_pixel_options, get_decoder

from ...errors import require_library
from .jpeg import decode_jpeg
from .lossless import decode_lossless_jpeg
from .pixel_data import PixelData, PixelDataLocation, validate_frame_size

_ITEM_HEADER = struct.Struct("<4sL")
_SEQUENCE_DELIMITER = b"\xfe\xff\xdd\xe0"
_START_MARKERS = (b"\xff\xd8\xff", b"\xff\x4f\xff\x51", b"\0\0\0\x0cjP  ")  # JPEG and JPEG-LS, JPEG 2000, JP2
_END_MARKER = b"\xff\xd9"
_LOSSY_JPEG_SYNTAXES = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
_LOSSLESS_JPEG_SYNTAXES = (uid.JPEGLossless, uid.JPEGLosslessSV1)
# pydicom would try GDCM first for most of these, and GDCM can abort the process on a damaged stream.
_DECODING_PLUGINS = {
    uid.RLELossless: "pydicom",
    uid.JPEGLSLossless: "pyjpegls",
    uid.JPEGLSNearLossless: "pyjpegls",
    uid.JPEG2000Lossless: "pylibjpeg",
    uid.JPEG2000: "pylibjpeg",
    uid.HTJ2KLossless: "pylibjpeg",
    uid.HTJ2KLosslessRPCL: "pylibjpeg",
    uid.HTJ2K: "pylibjpeg",
}


class EncapsulatedPixelData(PixelData):
    """Random access to compressed frames.

    Attributes:
        frame_count: the number of stored frames. For a truncated file it is at least the declared number, so that
            reading the missing frames fails.
    """

    def __init__(self, location: PixelDataLocation, header: Dataset, declared_count: int) -> None:
        self._location, self._header = location, header
        self._syntax = uid.UID(header.file_meta.get("TransferSyntaxUID") or "")
        if self._syntax not in (*_LOSSY_JPEG_SYNTAXES, *_LOSSLESS_JPEG_SYNTAXES, *_DECODING_PLUGINS):
            raise ValueError(f"encapsulated pixel data in the transfer syntax '{self._syntax.name}' is not supported")
        with location.open() as file:
            self._frame_fragments = index_frames(file, one_fragment_per_frame=self._syntax == uid.RLELossless)
            is_complete = file.read(4) == _SEQUENCE_DELIMITER
        stored_count = len(self._frame_fragments)
        self.frame_count = stored_count if is_complete else max(stored_count, declared_count)

    def read_frame(self, index: int) -> tuple[NDArray[Any], bool]:
        """Return the samples of frame ``index``, and whether they are declared as YCbCr."""
        stream = self._read_stream(index)
        if self._syntax in _LOSSY_JPEG_SYNTAXES:
            return decode_jpeg(stream, self._header)
        options = as_pixel_options(self._header, number_of_frames=1, extended_offsets=None, planar_configuration=0)
        is_ybr = str(self._header.PhotometricInterpretation).startswith(("YBR_FULL", "YBR_PARTIAL"))
        if self._header.SamplesPerPixel > 1:  # decoders return three full samples; RGB disables their conversions
            options["photometric_interpretation"] = "RGB"
        if self._syntax in _LOSSLESS_JPEG_SYNTAXES:
            require_library("gdcm", "python-gdcm", "lossless JPEG")
            return decode_lossless_jpeg(stream, self._syntax, options), is_ybr
        if self._syntax in uid.JPEG2000TransferSyntaxes:  # a damaged size would be allocated before it is checked
            parameters = openjpeg.get_parameters(stream)
            validate_frame_size((int(parameters["columns"]), int(parameters["rows"])), self._header)
        samples, _ = get_decoder(self._syntax).as_array(
            encapsulate([stream]), raw=True, decoding_plugin=_DECODING_PLUGINS[self._syntax], **options
        )
        return samples, is_ybr

    def _read_stream(self, index: int) -> bytes:
        fragments = self._frame_fragments[index] if index < len(self._frame_fragments) else []
        with self._location.open() as file:
            if not fragments or sum(fragments[-1]) > file.seek(0, 2):
                raise ValueError(f"the file is truncated in frame {index + 1} of {self.frame_count}")
            return b"".join(_read_range(file, offset, length) for offset, length in fragments)


def index_frames(file: BinaryIO, *, one_fragment_per_frame: bool) -> list[list[tuple[int, int]]]:
    """Return the ``(offset, length)`` of each frame's fragments, and leave ``file`` after the last fragment.

    Frames are delimited by their start and end markers, because offset tables are optional and can be stale.
    """
    parse_basic_offsets(file)
    frames: list[list[tuple[int, int]]] = []
    is_frame_complete = True
    for item_offset in parse_fragments(file)[1]:
        _, length = _ITEM_HEADER.unpack(_read_range(file, item_offset, _ITEM_HEADER.size))
        if not length:
            continue
        offset = item_offset + _ITEM_HEADER.size
        if is_frame_complete or file.read(8).startswith(_START_MARKERS):
            frames.append([])
        frames[-1].append((offset, length))
        suffix = _read_range(file, offset + length - 3, 3)  # the end marker and an optional padding byte
        is_frame_complete = one_fragment_per_frame or _END_MARKER in suffix
    return frames


def _read_range(file: BinaryIO, offset: int, length: int) -> bytes:
    file.seek(offset)
    return file.read(length)
