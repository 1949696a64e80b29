import numpy as np
import pytest
from pydicom import uid

from sonolesion import read_scan
from sonolesion.errors import BadFileError
from tests.helpers import make_dicom, save_image
from tests.scans.builders import (
    CINE,
    IMAGE,
    RGB_IMAGE,
    convert_to_rgb,
    convert_to_ybr,
    encode_jpeg,
    make_encoded_dicom,
    make_jpeg_dicom,
    pack_422,
    parametrize_syntax,
    scale_to_bit_depth,
    write_and_read,
)


@parametrize_syntax
@pytest.mark.parametrize("declared_count", [None, 0, 1, 2, 7])
def test_frame_count_follows_the_pixel_data(tmp_path, syntax, declared_count):
    scan = write_and_read(tmp_path, make_encoded_dicom(CINE, syntax, NumberOfFrames=declared_count))
    assert np.array_equal(scan.pixels, CINE)
    assert scan.header.NumberOfFrames == 3


@pytest.mark.parametrize("frame_count", [1, 3])
@pytest.mark.parametrize("declared_count", [None, 4, 12])
def test_fragments_are_not_counted_as_frames(tmp_path, frame_count, declared_count):
    dataset = make_encoded_dicom(
        CINE[:frame_count], uid.JPEGLSLossless, fragments_per_frame=4, NumberOfFrames=declared_count
    )
    assert np.array_equal(write_and_read(tmp_path, dataset).pixels, CINE[:frame_count])


def test_lossy_jpeg_cine_without_number_of_frames(tmp_path):
    scan = write_and_read(tmp_path, make_jpeg_dicom([encode_jpeg(frame, mode="L") for frame in CINE], "MONOCHROME2"))
    assert scan.shape == CINE.shape
    assert np.abs(scan.pixels.astype(int) - CINE).mean() < 1


def test_partial_last_frame_raises(tmp_path):
    with pytest.raises(BadFileError, match="truncated in frame 3 of 3"):
        _ = write_and_read(tmp_path, make_dicom(CINE, PixelData=CINE.tobytes()[:-1000])).pixels


NATIVE_LAYOUTS = {
    "RGB": lambda gray: convert_to_rgb(gray).tobytes(),
    "YBR": lambda gray: convert_to_ybr(gray).tobytes(),
    "planar RGB": lambda gray: np.moveaxis(convert_to_rgb(gray), -1, 1).tobytes(),
    "planar YBR": lambda gray: np.moveaxis(convert_to_ybr(gray), -1, 1).tobytes(),
    "4:2:2": pack_422,
    "monochrome": np.ndarray.tobytes,
}


@pytest.mark.parametrize("layout", NATIVE_LAYOUTS)
@pytest.mark.parametrize("photometric", ["RGB", "YBR_FULL", "YBR_FULL_422"])
@pytest.mark.parametrize("planar_configuration", [0, 1])
def test_native_sample_layout_follows_the_pixel_data(tmp_path, layout, photometric, planar_configuration):
    for frames in (CINE[:1], CINE[:2], CINE):
        dataset = make_encoded_dicom(convert_to_rgb(frames), uid.ExplicitVRLittleEndian, "RGB")
        dataset.PhotometricInterpretation, dataset.PlanarConfiguration = photometric, planar_configuration
        dataset.PixelData = NATIVE_LAYOUTS[layout](frames)
        assert np.array_equal(write_and_read(tmp_path, dataset).pixels, frames), len(frames)


@pytest.mark.parametrize("layout", ["YBR", "planar RGB", "4:2:2"])
@pytest.mark.parametrize("photometric", ["RGB", "YBR_FULL_422"])
def test_stale_layout_without_number_of_frames(tmp_path, layout, photometric):
    for frames in (CINE[:2], CINE):
        dataset = make_dicom(
            RGB_IMAGE, "RGB", PhotometricInterpretation=photometric, PixelData=NATIVE_LAYOUTS[layout](frames)
        )
        assert np.array_equal(write_and_read(tmp_path, dataset).pixels, frames), len(frames)


def test_rgb_data_under_a_monochrome_header(tmp_path):
    scan = write_and_read(tmp_path, make_dicom(IMAGE, PixelData=convert_to_rgb(IMAGE).tobytes()))
    assert np.array_equal(scan.pixels, IMAGE[None])


def test_16_bit_data_under_an_8_bit_header_raises(tmp_path):
    with pytest.raises(BadFileError, match="BitsAllocated=8"):
        write_and_read(tmp_path, make_dicom(IMAGE, PixelData=scale_to_bit_depth(IMAGE, 12).tobytes()))


@pytest.mark.parametrize("planar_configuration", [0, 1])
@pytest.mark.parametrize(
    "rgb",
    [np.full_like(RGB_IMAGE, (200, 30, 30)), (IMAGE[..., None] * [1, 0.8, 0.5]).astype(np.uint8)],
    ids=["uniform", "tinted"],
)
def test_valid_color_header_is_not_overridden(tmp_path, rgb, planar_configuration):
    data = (np.moveaxis(rgb, -1, 0) if planar_configuration else rgb).tobytes()
    scan = write_and_read(tmp_path, make_dicom(rgb, "RGB", PlanarConfiguration=planar_configuration, PixelData=data))
    assert np.abs(scan.pixels[0] - rgb @ [0.299, 0.587, 0.114]).max() < 1


@parametrize_syntax
@pytest.mark.parametrize(
    ("convert", "photometric"),
    [(convert_to_ybr, "RGB"), (convert_to_rgb, "YBR_FULL"), (convert_to_ybr, "YBR_FULL_422")],
)
def test_color_space_follows_the_samples(tmp_path, syntax, convert, photometric):
    dataset = make_encoded_dicom(convert(CINE), syntax, "RGB", PhotometricInterpretation=photometric)
    assert np.array_equal(write_and_read(tmp_path, dataset).pixels, CINE)


@pytest.mark.parametrize("photometric", ["RGB", "YBR_FULL"])
@pytest.mark.parametrize("convert", [convert_to_rgb, convert_to_ybr])
@pytest.mark.parametrize(
    "options", [{}, {"keep_rgb": True}, {"mode": "YCbCr", "marker": b""}], ids=["JFIF", "marked RGB", "unmarked"]
)
def test_jpeg_color_space_follows_the_samples(tmp_path, photometric, convert, options):
    dataset = make_jpeg_dicom([encode_jpeg(convert(IMAGE), subsampling="4:4:4", **options)], photometric)
    # If YCbCr is compressed as RGB, luma is recovered from the more coarsely quantized chroma.
    max_error = 2 if convert is convert_to_ybr and not options else 1
    assert np.abs(write_and_read(tmp_path, dataset).pixels[0].astype(int) - IMAGE).mean() < max_error


@pytest.mark.parametrize(
    "dataset",
    [
        make_dicom(CINE.astype(np.uint16), bits=12),
        make_dicom(CINE.astype(np.int16), bits=16),
        make_dicom(CINE.astype(np.uint16), bits=16, WindowCenter=32768, WindowWidth=65536),
        make_dicom(CINE.astype(np.uint16), bits=16, RescaleSlope=2, RescaleIntercept=-100),
        make_dicom(scale_to_bit_depth(CINE, 12).astype(np.int16) - 2048, bits=16),
        make_dicom(scale_to_bit_depth(CINE, 12) << 4, bits=16, BitsStored=12),
        make_dicom(scale_to_bit_depth(CINE, 12), bits=12, HighBit=15),
        make_dicom(65535 - CINE.astype(np.uint16), "MONOCHROME1", 16),
    ],
    ids=["8 in 12", "signed 8", "full window", "rescale", "signed 12", "left-aligned", "stale HighBit", "inverted"],
)
def test_bit_depth_follows_the_samples(tmp_path, dataset):
    assert np.array_equal(write_and_read(tmp_path, dataset).pixels, CINE)


def test_bit_depth_is_shared_by_all_frames(tmp_path):
    frames = np.stack([IMAGE // 32, IMAGE])
    scan = write_and_read(tmp_path, make_dicom(scale_to_bit_depth(frames, 12), bits=16))
    assert np.array_equal(next(scan.frames([0])), frames[0])


@pytest.mark.parametrize(("bit_depth", "text_value"), [(8, 4095), (8, 65535), (12, 65535)])
def test_saturated_text_does_not_determine_the_bit_depth(tmp_path, bit_depth, text_value):
    samples, expected = scale_to_bit_depth(IMAGE, bit_depth), IMAGE.copy()
    samples[2:8, 4:40], expected[2:8, 4:40] = text_value, 255
    assert np.array_equal(write_and_read(tmp_path, make_dicom(samples, bits=16)).pixels[0], expected)
    assert np.array_equal(read_scan(save_image(tmp_path / "a.png", samples)).pixels[0], expected)
