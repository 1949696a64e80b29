from importlib.util import find_spec

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pydicom import uid

from sonolesion import read_scan
from tests.helpers import make_texture, save_dicom, save_image
from tests.scans.builders import (
    LOSSLESS_SYNTAXES,
    convert_to_rgb,
    convert_to_ybr,
    make_encoded_dicom,
    scale_to_bit_depth,
    write_nifti,
)

HAS_GDCM = find_spec("gdcm") is not None
BIT_DEPTHS = st.sampled_from([8, 10, 12, 14, 16])
FLOAT_TYPES = [np.float32, np.float64]
PALETTE = np.random.default_rng(0).permutation(256).astype(np.uint8)


def write_dicom_file(directory, frames, draw):
    syntax = draw(
        st.sampled_from([syntax for syntax in LOSSLESS_SYNTAXES if HAS_GDCM or syntax != uid.JPEGLosslessSV1])
    )
    photometric = draw(st.sampled_from(["MONOCHROME2", "MONOCHROME1", "RGB", "YBR_FULL", "PALETTE COLOR"]))
    if photometric == "YBR_FULL":
        return save_dicom(directory / "a.dcm", make_encoded_dicom(convert_to_ybr(frames), syntax, photometric))
    if photometric == "PALETTE COLOR":
        dataset = make_encoded_dicom(np.argsort(PALETTE).astype(np.uint8)[frames], syntax, photometric)
        entries = scale_to_bit_depth(PALETTE, draw(BIT_DEPTHS)).tobytes()
        for channel in ("Red", "Green", "Blue"):
            dataset.add_new(f"{channel}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
            dataset.add_new(f"{channel}PaletteColorLookupTableData", "OW", entries)
        return save_dicom(directory / "a.dcm", dataset)
    samples = draw_samples(255 - frames if photometric == "MONOCHROME1" else frames, draw)
    samples = convert_to_rgb(samples) if photometric == "RGB" else samples
    return save_dicom(directory / "a.dcm", make_encoded_dicom(samples, syntax, photometric))


def write_tiff_file(directory, frames, draw):
    photometric = draw(st.sampled_from(["minisblack", "miniswhite", "rgb", "separated", "palette", "ycbcr"]))
    options = {"photometric": photometric, "compression": draw(st.sampled_from([None, "lzw", "zlib", "packbits"]))}
    if photometric == "palette":
        samples = np.argsort(PALETTE).astype(np.uint8)[frames]
        options["colormap"] = np.stack([PALETTE.astype(np.uint16) * draw(st.sampled_from([1, 256, 257]))] * 3)
    elif photometric == "separated":
        samples = np.stack([np.zeros_like(frames)] * 3 + [255 - frames], axis=-1)
    elif photometric == "ycbcr":
        samples, options["subsampling"] = convert_to_ybr(frames), (1, 1)
    else:
        samples = draw_samples(
            255 - frames if photometric == "miniswhite" else frames, draw, [*FLOAT_TYPES, np.float16]
        )
        samples = convert_to_rgb(samples) if photometric == "rgb" else samples
    if samples.ndim == 4 and draw(st.booleans()):
        samples, options["planarconfig"] = np.moveaxis(samples, -1, 1), "separate"
    path = directory / "a.tif"
    with tifffile.TiffWriter(path, bigtiff=draw(st.booleans()), byteorder=draw(st.sampled_from("<>"))) as writer:
        for page in samples:
            writer.write(page, **options)
    return path


def write_nifti_file(directory, frames, draw):
    array = draw_samples(frames, draw, FLOAT_TYPES).T
    return write_nifti(directory / "a.nii.gz", convert_to_rgb(array[..., None]) if draw(st.booleans()) else array)


def write_animation_file(directory, frames, draw):
    path = directory / draw(st.sampled_from(["a.png", "a.gif", "a.webp"]))
    mode = draw(st.sampled_from(["L", "RGB"] if path.suffix == ".gif" else ["L", "RGB", "RGBA"]))
    first, *others = (Image.fromarray(frame).convert(mode) for frame in frames)
    first.save(path, save_all=True, append_images=others, lossless=True)
    return path


def write_still_file(directory, frames, draw):
    suffix = draw(st.sampled_from(["png", "bmp", "jp2", "j2k", "ppm"]))
    path = directory / f"a.{suffix}"
    if suffix == "png":
        cv2.imwrite(path, np.dstack([draw_samples(frames[0], draw)] * draw(st.sampled_from([1, 3]))))
        return path
    return save_image(path, frames[0], draw(st.sampled_from(["L", "RGB", "P"] if suffix == "bmp" else ["L", "RGB"])))


def draw_samples(gray, draw, float_types=()):
    """Return ``gray`` in a drawn sample type and bit depth."""
    dtype = draw(st.sampled_from([np.uint8, np.uint16, *float_types]))
    if dtype == np.uint16:
        return scale_to_bit_depth(gray, draw(BIT_DEPTHS))
    return gray if dtype == np.uint8 else (gray / draw(st.sampled_from([1, 255]))).astype(dtype)


@pytest.mark.parametrize(
    "write_file", [write_dicom_file, write_tiff_file, write_nifti_file, write_animation_file, write_still_file]
)
def test_every_lossless_encoding_gives_the_same_pixels(tmp_path, write_file):
    @settings(max_examples=100)
    @given(st.integers(0, 1000), st.integers(1, 3), st.integers(33, 48), st.integers(33, 48), st.data())
    def check_encoding(seed, frame_count, rows, columns, data):
        frame_count = 1 if write_file is write_still_file else frame_count
        frames = np.stack([make_texture(seed + index, (rows, columns)) for index in range(frame_count)])
        assert np.array_equal(read_scan(write_file(tmp_path, frames, data.draw)).pixels, frames)

    check_encoding()
