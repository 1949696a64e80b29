import io
import tracemalloc

import av
import cv2
import numpy as np
import pytest
from pydicom import uid

from sonolesion import read_scan
from sonolesion.errors import BadFileError, NotUltrasoundError
from sonolesion.scans import scan as scan_module
from tests.helpers import make_region, make_texture, save_dicom
from tests.scans.builders import encode_video, make_mpeg_dicom, write_and_read

SHAPE = (64, 96)
FRAMES = np.stack([cv2.GaussianBlur(make_texture(seed, SHAPE), (0, 0), 2) for seed in range(24)])
SHORT_GROUPS = {"g": "6", "bf": "2"}  # several keyframes, and frames that are stored out of order


def read_video(directory, content, name="clip"):
    (directory / name).write_bytes(content)
    return read_scan(directory / name)


def assert_frames_match(actual, expected):
    """Two different frames differ by about 25 gray levels, and a frame in the wrong range by 5."""
    assert np.shape(actual) == np.shape(expected)
    assert np.abs(np.subtract(actual, expected, dtype=float)).mean(axis=(1, 2)).max() < 2


@pytest.mark.parametrize(
    ("container", "codec", "pixel_format", "options"),
    [
        ("mp4", "libx264", "yuv420p", SHORT_GROUPS),
        ("mp4", "libx264", "yuvj420p", {}),
        ("mp4", "libx264", "yuv420p10le", {}),
        ("mov", "mpeg4", "yuv420p", SHORT_GROUPS),
        ("avi", "mpeg4", "yuv420p", SHORT_GROUPS),
        ("avi", "mjpeg", "yuvj422p", {}),
        ("avi", "rawvideo", "bgr24", {}),
        ("matroska", "ffv1", "gray", {}),
    ],
)
def test_any_selection_of_a_clips_frames_is_decoded(tmp_path, container, codec, pixel_format, options):
    scan = read_video(tmp_path, encode_video(FRAMES, container, codec, pixel_format=pixel_format, **options))
    assert (scan.shape, scan.spacing_mm) == (FRAMES.shape, None)
    assert_frames_match(scan.pixels, FRAMES)
    for indices in ([23], [0, 5, 6, 7, 17], [4, 4, 13], *([index] for index in range(10, 14))):
        assert np.array_equal(list(scan.frames(indices)), scan.pixels[indices])


def test_black_and_white_keep_their_values_and_color_becomes_luma(tmp_path):
    frame = np.zeros((*SHAPE, 3), np.uint8)
    frame[:, 32:64], frame[:, 64:] = 255, (200, 40, 40)
    pixels = read_video(tmp_path, encode_video([frame] * 2)).pixels
    assert pixels[0, 30, [10, 48, 85]] == pytest.approx([0, 255, 88], abs=2)


@pytest.mark.parametrize("rotation", [90, 180, -90])
def test_the_display_rotation_is_applied(tmp_path, rotation):
    scan = read_video(tmp_path, encode_video(FRAMES[:2], rotation=rotation))
    assert_frames_match(scan.pixels, np.rot90(FRAMES[:2], rotation // 90, (1, 2)))


def test_a_clip_that_was_trimmed_without_encoding_has_only_its_visible_frames(tmp_path):
    content = io.BytesIO()
    with av.open(io.BytesIO(encode_video(FRAMES, g="12", bf="0"))) as source, av.open(content, "w", "mp4") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for packet in filter(lambda packet: packet.size, source.demux()):
            packet.pts = packet.dts = packet.pts - 3 * packet.duration  # the muxer writes an edit list
            packet.stream = stream
            target.mux(packet)
    scan = read_video(tmp_path, content.getvalue())
    assert_frames_match(scan.pixels, FRAMES[3:])
    assert_frames_match(list(scan.frames([2, 15])), FRAMES[[5, 18]])


@pytest.mark.parametrize(
    ("syntax", "container", "codec", "fragment_count"),
    [
        (uid.MPEG4HP41, "mp4", "libx264", 1),
        (uid.MPEG4HP41F, "mp4", "libx264", 7),
        (uid.MPEG4HP42STEREO, "mpegts", "libx264", 1),
        (uid.MPEG4HP41BD, "h264", "libx264", 1),
        (uid.MPEG2MPML, "mpeg2video", "mpeg2video", 1),
        (uid.MPEG2MPHLF, "vob", "mpeg2video", 3),
        (uid.HEVCMP51, "mp4", "libx265", 1),
    ],
)
def test_mpeg_dicom_has_its_frames_and_its_calibration(tmp_path, syntax, container, codec, fragment_count):
    video, regions = encode_video(FRAMES, container, codec, **SHORT_GROUPS), [make_region((0, 0, 96, 64))]
    dataset = make_mpeg_dicom(
        FRAMES, syntax, video, fragment_count=fragment_count, NumberOfFrames=25, SequenceOfUltrasoundRegions=regions
    )
    scan = write_and_read(tmp_path, dataset)
    assert (scan.spacing_mm, scan.header.NumberOfFrames) == (pytest.approx((0.1, 0.1)), 24)
    assert_frames_match(scan.pixels, FRAMES)
    assert np.array_equal(list(scan.frames([3, 20])), scan.pixels[[3, 20]])


def test_mpeg_dicom_whose_header_has_another_size_is_refused(tmp_path):
    with pytest.raises(BadFileError, match=r"has size \(96, 64\), but the header gives \(96, 128\)"):
        write_and_read(tmp_path, make_mpeg_dicom(FRAMES, Rows=128))


@pytest.mark.parametrize("kept_fraction", [0, 0.01, 0.3, 0.6, 0.9])
@pytest.mark.parametrize("name", ["clip.mp4", "clip.avi", "clip.dcm"])
def test_a_truncated_clip_is_an_error(tmp_path, name, kept_fraction):
    if name == "clip.dcm":
        content = save_dicom(tmp_path / name, make_mpeg_dicom(FRAMES)).read_bytes()
    else:
        content = encode_video(FRAMES, name[-3:], "mpeg4")
    with pytest.raises(BadFileError) as caught:
        _ = read_video(tmp_path, content[: int(kept_fraction * len(content))], name).pixels
    assert not isinstance(caught.value, NotUltrasoundError)


def test_a_file_without_a_video_stream_is_skipped(tmp_path):
    with av.open(tmp_path / "dictation.mp4", "w") as container:
        stream = container.add_stream("aac", 8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 2048), np.float32), "fltp", "mono")
        frame.sample_rate = 8000
        container.mux(stream.encode(frame) + stream.encode())
    with pytest.raises(NotUltrasoundError, match="has no video stream"):
        read_scan(tmp_path / "dictation.mp4")


def test_a_playlist_is_not_followed_to_another_file(tmp_path):
    (tmp_path / "other.avi").write_bytes(encode_video(FRAMES, "avi", "mpeg4"))
    with pytest.raises(BadFileError, match="is not a readable video"):
        read_video(tmp_path, b"ffconcat version 1.0\nfile other.avi\n", "playlist.avi")


def test_a_clip_past_the_frame_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(scan_module, "MAX_FRAMES", 20)
    with pytest.raises(BadFileError, match="past the limit of 20"):
        read_video(tmp_path, encode_video(FRAMES))


def test_a_clip_is_decoded_one_frame_at_a_time(tmp_path):
    scan = read_video(tmp_path, encode_video(np.tile(FRAMES, (10, 1, 1)), codec="mpeg4"))
    tracemalloc.start()
    frame_count = sum(1 for _ in scan.frames())
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert frame_count == 240
    assert peak_bytes < 30 * FRAMES[0].size


def test_real_clips_have_the_frames_of_their_reference(real_data):
    reference, clip, dicom = (
        read_scan(real_data / "regressions/scans" / name)
        for name in ("reference_cine.dcm", "clip.mp4", "mpeg4_cine.dcm")
    )
    assert_frames_match(clip.pixels, reference.pixels)
    assert_frames_match(dicom.pixels, reference.pixels)
    assert (clip.spacing_mm, dicom.spacing_mm) == (None, reference.spacing_mm)


@pytest.mark.parametrize("name", ["clip.mp4", "clip.avi"])
def test_a_clip_that_is_truncated_between_two_frames_is_an_error(tmp_path, name):
    options = {"movflags": "faststart"} if name == "clip.mp4" else {}  # the index then precedes the frames
    with (
        av.open(io.BytesIO(encode_video(FRAMES, codec="mpeg4"))) as source,
        av.open(tmp_path / name, "w", container_options=options) as target,
    ):
        stream = target.add_stream_from_template(source.streams.video[0])
        for packet in filter(lambda packet: packet.size, source.demux()):
            packet.stream = stream
            target.mux(packet)
    with av.open(tmp_path / name) as container:
        last_end = [packet.pos + packet.size for packet in container.demux() if packet.size][11]
    with pytest.raises(BadFileError, match="truncated"):
        _ = read_video(tmp_path, (tmp_path / name).read_bytes()[:last_end], name).pixels
