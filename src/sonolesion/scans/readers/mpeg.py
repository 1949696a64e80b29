"""DICOM pixel data that is an MPEG-2, H.264 or HEVC video stream (PS3.5 A.4.5 to A.4.7)."""

import io
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain
from typing import Any, BinaryIO, cast

from numpy.typing import NDArray
from pydicom import Dataset

from .encapsulated import index_frames
from .pixel_data import PixelData, PixelDataLocation, validate_frame_size
from .video import VideoDecoder


class MpegPixelData(PixelData):
    """The fragments, concatenated, are one video file. Its frame count takes precedence over ``NumberOfFrames``."""

    def __init__(self, location: PixelDataLocation, header: Dataset) -> None:
        with location.open() as file:
            fragments = list(chain.from_iterable(index_frames(file, one_fragment_per_frame=True)))
            if not fragments or sum(fragments[-1]) > file.seek(0, io.SEEK_END):
                raise ValueError("the file is truncated in its video stream")
        self._decoder = VideoDecoder(lambda: cast(BinaryIO, _FragmentFile(location.open(), fragments)))
        validate_frame_size(self._decoder.frame_shape[::-1], header)
        self.frame_count = self._decoder.frame_count

    def read_frame(self, index: int) -> tuple[NDArray[Any], bool]:
        return next(self.iter_frames([index]))

    def iter_frames(self, indices: Sequence[int]) -> Iterator[tuple[NDArray[Any], bool]]:
        return ((frame, False) for frame in self._decoder.iter_frames(indices))


class _FragmentFile(io.RawIOBase):
    """The concatenation of the ``(offset, length)`` ranges of ``file``, read on demand."""

    def __init__(self, file: BinaryIO, fragments: Sequence[tuple[int, int]]) -> None:
        self._file, self._fragments = file, fragments
        self._starts = [0, *accumulate(length for _, length in fragments)]
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._starts[-1])[whence], 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._starts[-1]:
            return 0
        index = bisect_right(self._starts, self._position) - 1
        self._file.seek(self._fragments[index][0] + self._position - self._starts[index])
        content = self._file.read(min(len(buffer), self._starts[index + 1] - self._position))
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)

    def close(self) -> None:
        self._file.close()
        super().close()
