"""The reader for video files, and the decoder for the video streams of MPEG DICOM. Both use FFmpeg, through PyAV."""

import io
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.video import VideoFrame, VideoStream

from ...errors import NotUltrasoundError, wrap_file_errors
from ..exam import ExamMetadata
from ..grayscale import GrayscaleImage
from ..scan import MAX_FRAMES, MAX_PIXELS, Scan

# Other demuxers, such as those for playlists, would open the files and URLs that the content names.
_CONTAINER_OPTIONS = {
    "format_whitelist": "mov,avi,matroska,asf,mpeg,mpegts,mpegvideo,m4v,h264,hevc",
    "protocol_whitelist": "none",
    "max_pixels": str(MAX_PIXELS),
}
_UNKNOWN_RIFF_SIZE = 0xFFFFFFFF  # of a file that was written to a pipe


class NoVideoStreamError(ValueError):
    """A container that holds only audio, for example."""


class _Packet(NamedTuple):
    """One compressed frame. A discarded one is needed for decoding, but an edit list hides it."""

    pts: int | None
    is_keyframe: bool
    is_discarded: bool


class VideoDecoder:
    """Decodes the first video stream of the file that ``open_file`` returns, one frame at a time.

    Attributes:
        frame_count: the number of frames, counted from the packets. Counting stops above ``MAX_FRAMES``.
        frame_shape: ``(rows, columns)`` as stored.
        rotation: the counterclockwise quarter turns with which the frames are displayed.
        pixel_aspect: the displayed height of a stored pixel divided by its width, or None if it is square.
    """

    def __init__(self, open_file: Callable[[], BinaryIO]) -> None:
        self._open_file = open_file
        with self._open_stream() as (container, stream):
            with open_file() as file:
                _require_complete_file(file, stream)
            packets: list[_Packet] = []
            first_frame = None
            for packet in container.demux(stream):
                if first_frame is None:
                    first_frame = next(iter(stream.decode(packet)), None)
                if packet.size:
                    packets.append(_Packet(packet.pts, packet.is_keyframe, packet.is_discard))
                if packet.is_corrupt:
                    raise ValueError(f"the video is truncated or damaged in frame {len(packets)}")
                if len(packets) > MAX_FRAMES:
                    break
            if first_frame is None:
                raise ValueError("the video has no frames")
            shown_packets = [packet for packet in packets if not packet.is_discarded]
            self.frame_count = len(shown_packets)
            self.frame_shape = first_frame.height, first_frame.width
            self.rotation = round(first_frame.rotation / 90) % 4
            self.pixel_aspect = None if stream.sample_aspect_ratio in (None, 0, 1) else 1 / stream.sample_aspect_ratio
            # Only these containers have an index and presentation times with which a seek is exact.
            is_seekable = "mov" in container.format.name and all(packet.pts is not None for packet in packets)
        shown_packets = sorted(shown_packets) if is_seekable else []
        self._timestamps = [packet.pts or 0 for packet in shown_packets]
        self._keyframe_indices = [index for index, packet in enumerate(shown_packets) if packet.is_keyframe]

    def iter_frames(self, indices: Sequence[int]) -> Iterator[GrayscaleImage]:
        """Yield the full-range luma of the frames at the ascending ``indices``. Stop early if the video ends."""
        with self._open_stream() as (container, stream):
            frames, next_index = container.decode(stream), 0
            for index in indices:
                keyframe_position = bisect_right(self._keyframe_indices, index)
                if keyframe_position and (keyframe_index := self._keyframe_indices[keyframe_position - 1]) > next_index:
                    frames, next_index = _seek(container, stream, self._timestamps[keyframe_index]), keyframe_index
                while next_index <= index:
                    if (frame := next(frames, None)) is None:
                        return
                    if frame.is_corrupt:
                        raise ValueError(f"the video is damaged in frame {next_index + 1}")
                    next_index += 1
                assert frame is not None
                yield np.array(frame.to_ndarray(format="gray"), np.uint8, order="C")

    @contextmanager
    def _open_stream(self) -> Iterator[tuple[InputContainer, VideoStream]]:
        with (
            self._open_file() as file,
            av.open(file, "r", options=_CONTAINER_OPTIONS) as container,
        ):
            streams = [item for item in container.streams.video if not item.disposition & item.disposition.attached_pic]
            if not streams:
                raise NoVideoStreamError("it has no video stream")
            yield container, streams[0]


def _require_complete_file(file: BinaryIO, stream: VideoStream) -> None:
    """Raise ``ValueError`` if the file is shorter than its index or RIFF header says. FFmpeg ends such a clip early."""
    prefix = file.read(8)
    riff_size = int.from_bytes(prefix[4:], "little") if prefix.startswith(b"RIFF") else 0
    ends = [entry.pos + entry.size for entry in stream.index_entries[-1:]]
    ends.append(0 if riff_size == _UNKNOWN_RIFF_SIZE else riff_size)
    if (file_size := file.seek(0, io.SEEK_END)) < max(ends):
        raise ValueError(f"the video is truncated: it has {file_size:,} of at least {max(ends):,} bytes")


def _seek(container: InputContainer, stream: VideoStream, timestamp: int) -> Iterator[VideoFrame]:
    container.seek(timestamp, stream=stream)
    return (frame for frame in container.decode(stream) if (frame.pts or 0) >= timestamp)


class VideoScan(Scan):
    """A clip in MP4, MOV, AVI or another container, with its display rotation applied. It has no calibration."""

    def __init__(self, path: Path) -> None:
        with wrap_file_errors(path, "is not a readable video"):
            try:
                self._decoder = decoder = VideoDecoder(lambda: path.open("rb"))
            except NoVideoStreamError:
                raise NotUltrasoundError(path, "has no video stream") from None
        is_transposed = decoder.rotation % 2
        rows, columns = decoder.frame_shape[::-1] if is_transposed else decoder.frame_shape
        super().__init__(path, (decoder.frame_count, rows, columns))
        if decoder.pixel_aspect:
            self.exam = ExamMetadata(pixel_aspect=float(decoder.pixel_aspect ** (-1 if is_transposed else 1)))

    def _decode_frames(self, indices: Sequence[int]) -> Iterator[GrayscaleImage]:
        return (
            np.ascontiguousarray(np.rot90(frame, self._decoder.rotation))
            for frame in self._decoder.iter_frames(indices)
        )
