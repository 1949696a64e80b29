"""Test images, and writers for each supported encoding."""

import io

import av
import imagecodecs
import nibabel
import numpy as np
import pytest
from PIL import Image
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate

from sonolesion import read_scan
from tests.helpers import make_dicom, make_texture, save_dicom

IMAGE = make_texture()
CINE = np.stack([make_texture(seed) for seed in range(3)])
RGB_IMAGE = np.moveaxis(CINE, 0, -1).copy()
RGB_LUMA = RGB_IMAGE @ [0.299, 0.587, 0.114]

FRAME_ENCODERS = {
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEGLosslessSV1: lambda frame: imagecodecs.jpeg8_encode(
        frame,
        lossless=True,
        predictor=1,
        bitspersample=8 * frame.itemsize,
        **({"colorspace": "RGB", "outcolorspace": "RGB"} if frame.ndim == 3 else {}),
    ),
    uid.JPEG2000Lossless: lambda frame: imagecodecs.jpeg2k_encode(frame, codecformat="J2K", reversible=True, mct=False),
    uid.HTJ2KLossless: lambda frame: imagecodecs.htj2k_encode(frame, reversible=True),
}
LOSSLESS_SYNTAXES = [uid.ExplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.RLELossless, *FRAME_ENCODERS]

parametrize_syntax = pytest.mark.parametrize("syntax", LOSSLESS_SYNTAXES, ids=lambda syntax: syntax.keyword)


def write_and_read(directory, dataset, **options):
    return read_scan(save_dicom(directory / "scan.dcm", dataset), **options)


def make_item(**attributes):
    item = Dataset()
    item.update(attributes)
    return item


def make_encoded_dicom(frames, syntax, photometric="MONOCHROME2", *, fragments_per_frame=1, **attributes):
    """Return a data set whose ``frames`` are stored in ``syntax``. ``attributes`` may contradict them."""
    if syntax == uid.JPEGLosslessSV1:
        pytest.importorskip("gdcm")
    dataset = make_dicom(frames if len(frames) > 1 else frames[0], photometric, 8 * frames.itemsize)
    if syntax == uid.RLELossless:
        dataset.compress(syntax, encoding_plugin="pydicom")
    elif syntax in FRAME_ENCODERS:
        streams = [bytes(FRAME_ENCODERS[syntax](np.ascontiguousarray(frame))) for frame in frames]
        dataset.PixelData = encapsulate(streams, fragments_per_frame, has_bot=fragments_per_frame == 1)
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.update(attributes)
    return dataset


def make_jpeg_dicom(streams, photometric, **attributes):
    """Return a lossy JPEG data set with the size of ``IMAGE``."""
    dataset = make_dicom(IMAGE) if photometric == "MONOCHROME2" else make_dicom(RGB_IMAGE, "RGB")
    dataset.update({"PhotometricInterpretation": photometric, "PixelData": encapsulate(streams), **attributes})
    dataset.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
    return dataset


def encode_jpeg(samples, *, marker=None, mode="RGB", **options):
    """Return a JPEG stream. ``marker`` replaces its first segment, which is JFIF or Adobe."""
    buffer = io.BytesIO()
    Image.frombytes(mode, samples.shape[1::-1], samples.tobytes()).save(buffer, "JPEG", quality=98, **options)
    stream = buffer.getvalue()
    return stream if marker is None else stream[:2] + marker + stream[4 + int.from_bytes(stream[4:6], "big") :]


def write_nifti(path, array, zooms=(1, 1), unit="mm"):
    image = nibabel.Nifti1Image(array, np.diag([*zooms, 1, 1]))
    image.header.set_xyzt_units(unit)
    image.to_filename(path)
    return path


def convert_to_rgb(gray):
    return np.stack([gray] * 3, axis=-1)


def convert_to_ybr(gray):
    return np.stack([gray, np.full_like(gray, 128), np.full_like(gray, 128)], axis=-1)


def pack_422(gray):
    return np.pad(gray.reshape(-1, 2), [(0, 0), (0, 2)], constant_values=128).tobytes()


def scale_to_bit_depth(gray, bit_depth):
    """Return ``gray`` scaled to ``bit_depth`` bits, in a 16-bit container."""
    return np.rint(gray * ((2**bit_depth - 1) / 255)).astype(np.uint16)


def encode_video(frames, container_format="mp4", codec="libx264", *, pixel_format="yuv420p", rotation=0, **options):
    """Return a video file of the gray or RGB ``frames``. ``options`` are the encoder's."""
    content = io.BytesIO()
    with av.open(content, "w", container_format) as container:
        stream = container.add_stream(codec, 25, options=options)
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        stream.cctx.pix_fmt, stream.cctx.bit_rate = pixel_format, 8_000_000
        if rotation:
            stream.set_display_rotation(rotation)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24" if frame.ndim == 3 else "gray")))
        container.mux(stream.encode())
    return content.getvalue()


def make_mpeg_dicom(frames, syntax=uid.MPEG4HP41, video=None, *, fragment_count=1, **attributes):
    """Return a cine whose pixel data is ``video``, by default the gray ``frames`` as H.264 in MP4."""
    dataset = make_dicom(np.stack([frames] * 3, axis=-1), "RGB", SOPClassUID=uid.UltrasoundMultiFrameImageStorage)
    pixel_data = encapsulate([video or encode_video(frames)], fragment_count, has_bot=False)
    dataset.update({"PhotometricInterpretation": "YBR_PARTIAL_420", "PixelData": pixel_data, **attributes})
    dataset.file_meta.TransferSyntaxUID = syntax
    return dataset
