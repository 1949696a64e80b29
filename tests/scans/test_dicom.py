import csv
import math
import sys

import imagecodecs
import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate, generate_frames
from pydicom.pixels import convert_color_space

from sonolesion import read_scan
from sonolesion.errors import BadFileError, NotUltrasoundError
from tests.helpers import make_dicom, save_dicom
from tests.scans.builders import (
    CINE,
    IMAGE,
    LOSSLESS_SYNTAXES,
    RGB_IMAGE,
    RGB_LUMA,
    convert_to_rgb,
    encode_jpeg,
    make_encoded_dicom,
    make_item,
    make_jpeg_dicom,
    pack_422,
    parametrize_syntax,
    scale_to_bit_depth,
    write_and_read,
)


def test_public_files_match_their_manifest(real_data):
    with (real_data / "dicom/manifest.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 15
    for row in rows:
        scan = read_scan(real_data / "dicom/scans" / row["file"])
        assert scan.pixels.shape == (int(row["frames"]), int(row["rows"]), int(row["columns"])), row["file"]
        assert scan.pixels[0].mean() == pytest.approx(float(row["mean_luma"]), abs=0.5), row["file"]
        if row["mm_per_px_x"] and int(row["box_overshoot_px"]) <= 1:
            assert scan.spacing_mm == pytest.approx((float(row["mm_per_px_x"]), float(row["mm_per_px_y"])), abs=1e-6)
        else:
            assert scan.spacing_mm is None, row["file"]
            assert all(region.spacing_mm is None for region in scan.regions)


def test_caliper_distance_matches_scanner_measurement(real_data):
    x, y = read_scan(real_data / "dicom/scans/philips_palette.dcm").spacing_mm
    assert math.hypot((498 - 459) * x, (301 - 290) * y) == pytest.approx(10.6, abs=0.05)


@pytest.mark.parametrize(
    "names",
    [("philips_palette", "philips_palette_bigendian"), ("aloka_palette16_split_screen", "aloka_palette16_bigendian")],
)
def test_byte_order_does_not_change_pixels(real_data, names):
    little_endian, big_endian = (read_scan(real_data / f"dicom/scans/{name}.dcm").pixels for name in names)
    assert np.array_equal(little_endian, big_endian)


@parametrize_syntax
def test_lossless_cine_is_decoded_exactly(tmp_path, syntax):
    scan = write_and_read(tmp_path, make_encoded_dicom(CINE, syntax))
    assert np.array_equal(scan.pixels, CINE)
    assert np.array_equal(next(scan.frames([2])), CINE[2])


ADOBE_YBR = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x01"


@pytest.mark.parametrize(
    ("stream", "photometric", "planar"),
    [
        (encode_jpeg(RGB_IMAGE, subsampling="4:2:2"), "YBR_FULL_422", 0),
        (encode_jpeg(RGB_IMAGE, subsampling="4:2:2"), "YBR_FULL_422", 1),
        (encode_jpeg(RGB_IMAGE, subsampling="4:2:2", marker=ADOBE_YBR), "YBR_FULL_422", 0),
        (encode_jpeg(RGB_IMAGE, subsampling="4:2:2", marker=b""), "YBR_FULL_422", 0),
        (encode_jpeg(RGB_IMAGE, subsampling="4:2:2", marker=b""), "RGB", 0),
        (encode_jpeg(RGB_IMAGE, subsampling="4:4:4"), "RGB", 0),
        (encode_jpeg(RGB_IMAGE, keep_rgb=True), "RGB", 0),
        (encode_jpeg(RGB_IMAGE, mode="YCbCr", subsampling="4:4:4", marker=b""), "RGB", 0),
        (encode_jpeg(np.rint(RGB_IMAGE * (219 / 255) + 16).astype(np.uint8)), "YBR_PARTIAL_422", 0),
    ],
    ids=["JFIF", "planar", "Adobe", "unmarked", "subsampled RGB", "JFIF RGB", "marked RGB", "unmarked RGB", "partial"],
)
def test_jpeg_color_is_converted_exactly_once(tmp_path, stream, photometric, planar):
    dataset = make_jpeg_dicom([stream] * 2, photometric, PlanarConfiguration=planar, NumberOfFrames=2)
    assert np.abs(write_and_read(tmp_path, dataset).pixels - RGB_LUMA).mean() < 1


@pytest.mark.parametrize("stream_bit_depth", [8, 12])
def test_extended_jpeg(tmp_path, stream_bit_depth):
    samples = IMAGE if stream_bit_depth == 8 else scale_to_bit_depth(IMAGE, 12)
    stream = bytes(imagecodecs.jpeg8_encode(samples, level=100, bitspersample=stream_bit_depth))
    dataset = make_jpeg_dicom([stream], "MONOCHROME2", BitsAllocated=16, BitsStored=12, HighBit=11)
    dataset.file_meta.TransferSyntaxUID = uid.JPEGExtended12Bit
    assert np.abs(write_and_read(tmp_path, dataset).pixels[0].astype(int) - IMAGE).max() <= 1


@pytest.mark.parametrize("syntax", LOSSLESS_SYNTAXES[2:], ids=lambda syntax: syntax.keyword)
def test_planar_configuration_is_ignored_for_compressed_data(tmp_path, syntax):
    dataset = make_encoded_dicom(RGB_IMAGE[None], syntax, "RGB", PlanarConfiguration=1)
    assert np.abs(write_and_read(tmp_path, dataset).pixels[0] - RGB_LUMA).max() < 1


def test_8_bit_palette_with_4096_entries(tmp_path):
    dataset = make_dicom(IMAGE.astype(np.uint16) * 16 + 100, "PALETTE COLOR", 16)
    for channel in ("Red", "Green", "Blue"):
        dataset.add_new(f"{channel}PaletteColorLookupTableDescriptor", "US", [4096, 100, 8])
        dataset.add_new(f"{channel}PaletteColorLookupTableData", "OW", np.arange(256, dtype="u1").repeat(16).tobytes())
    assert np.array_equal(write_and_read(tmp_path, dataset).pixels[0], IMAGE)


@pytest.mark.parametrize(
    "dataset",
    [
        make_dicom(RGB_IMAGE, "RGB"),
        make_dicom(RGB_IMAGE, "RGB", PlanarConfiguration=1, PixelData=CINE.tobytes()),
        make_dicom(convert_color_space(RGB_IMAGE, "RGB", "YBR_FULL"), "YBR_FULL"),
        make_dicom(RGB_IMAGE.astype(np.uint16) * 257, "RGB", 16),
    ],
    ids=["rgb", "planar", "ybr", "rgb16"],
)
def test_color_is_converted_to_luma(tmp_path, dataset):
    assert np.abs(write_and_read(tmp_path, dataset).pixels[0] - RGB_LUMA).max() <= 1.5


@pytest.mark.parametrize(
    "dataset",
    [
        make_dicom(255 - IMAGE, "MONOCHROME1"),
        make_dicom(IMAGE.astype(np.uint16) * 257, bits=16),
        make_dicom(np.rint(IMAGE * (4095 / 255)).astype(np.uint16), bits=12),
        make_dicom((IMAGE.astype(np.int32) * 257 - 32768).astype(np.int16), bits=16),
        make_dicom(IMAGE.astype(np.uint16) + 1000, bits=16, WindowCenter=1128, WindowWidth=256),
        make_dicom(
            IMAGE.astype(np.int16), bits=16, RescaleSlope=2, RescaleIntercept=-10, WindowCenter=245.5, WindowWidth=511
        ),
        make_dicom(IMAGE, WindowCenter=[128, 40], WindowWidth=[256, 80]),
        make_dicom(
            IMAGE, WindowCenter=128, WindowWidth=256, VOILUTFunction=None, RescaleSlope=None, RescaleIntercept=None
        ),
    ],
    ids=["monochrome1", "16 bits", "12 bits", "signed", "window", "rescale", "two windows", "empty elements"],
)
def test_monochrome_is_converted_to_display_values(tmp_path, dataset):
    assert np.array_equal(write_and_read(tmp_path, dataset).pixels[0], IMAGE)


@pytest.mark.parametrize(
    ("bit_depth", "keyword", "data"),
    [
        (16, "{}", (np.arange(256)[::-1] * 257).astype("<u2")),
        (16, "{}", np.arange(256)[::-1].astype("<u2")),
        (8, "{}", np.arange(256)[::-1].astype("u1")),
        (16, "Segmented{}", np.array([0, 1, 65535, 1, 255, 0], "<u2")),
    ],
    ids=["16 bits", "8 bits in words", "8 bits", "segmented"],
)
def test_palettes_are_applied(tmp_path, bit_depth, keyword, data):
    dataset = make_dicom(255 - IMAGE, "PALETTE COLOR")
    for channel in ("Red", "Green", "Blue"):
        dataset.add_new(f"{channel}PaletteColorLookupTableDescriptor", "US", [256, 0, bit_depth])
        dataset.add_new(keyword.format(f"{channel}PaletteColorLookupTableData"), "OW", data.tobytes())
    assert np.array_equal(write_and_read(tmp_path, dataset).pixels[0], IMAGE)


def test_data_set_without_preamble_or_extension(tmp_path):
    dataset = Dataset(make_dicom(IMAGE, ImageType=["ORIGINAL", "PRIMARY"] * 8))
    pydicom.dcmwrite(tmp_path / "IM0001", dataset, implicit_vr=True, little_endian=True)
    assert (tmp_path / "IM0001").read_bytes()[128:132] != b"DICM"
    assert np.array_equal(read_scan(tmp_path / "IM0001").pixels[0], IMAGE)


def test_inverse_presentation_lut_is_applied(tmp_path):
    scan = write_and_read(tmp_path, make_dicom(255 - IMAGE, PresentationLUTShape="INVERSE"))
    assert np.array_equal(scan.pixels[0], IMAGE)


def make_window_group(offset):
    return make_item(FrameVOILUTSequence=[make_item(WindowCenter=offset + 128, WindowWidth=256)])


def test_enhanced_volume_uses_each_frames_window_and_rescale(tmp_path):
    offsets = [300, 1000, 9000]
    groups = [make_window_group(300), make_item(), make_window_group(0)]
    groups[2].PixelValueTransformationSequence = [make_item(RescaleSlope=1, RescaleIntercept=-9000)]
    dataset = make_dicom(
        (CINE + np.reshape(offsets, (3, 1, 1))).astype(np.uint16),
        bits=16,
        SOPClassUID=uid.EnhancedUSVolumeStorage,
        SharedFunctionalGroupsSequence=[make_window_group(1000)],
        PerFrameFunctionalGroupsSequence=groups,
    )
    scan = write_and_read(tmp_path, dataset)
    assert np.array_equal(scan.pixels, CINE)
    assert np.array_equal(next(scan.frames([2])), CINE[2])


def test_other_dicom_is_not_ultrasound(tmp_path):
    for sop_class in (uid.CTImageStorage, uid.SecondaryCaptureImageStorage):
        with pytest.raises(NotUltrasoundError, match="modality CT"):
            write_and_read(
                tmp_path, make_dicom(IMAGE, Modality="CT", SOPClassUID=sop_class), include_secondary_captures=True
            )
    report = make_dicom(IMAGE, SOPClassUID=uid.ComprehensiveSRStorage)
    del report.Rows, report.Columns, report.PixelData
    with pytest.raises(NotUltrasoundError, match="Comprehensive SR"):
        write_and_read(tmp_path, report)


def test_secondary_capture_of_modality_us_is_ultrasound(tmp_path):
    dataset = make_dicom(IMAGE, SOPClassUID=uid.SecondaryCaptureImageStorage)
    assert np.array_equal(write_and_read(tmp_path, dataset).pixels[0], IMAGE)


@pytest.mark.parametrize("modality", ["OT", "SC", "UNKNOWN", None])
def test_unspecified_modality_is_read_only_with_the_option_that_the_error_names(tmp_path, modality):
    dataset = make_dicom(IMAGE, SOPClassUID=uid.SecondaryCaptureImageStorage, Modality=modality)
    with pytest.raises(NotUltrasoundError, match="--include-secondary-captures"):
        write_and_read(tmp_path, dataset)
    assert np.array_equal(write_and_read(tmp_path, dataset, include_secondary_captures=True).pixels[0], IMAGE)


@pytest.mark.parametrize(
    "attributes", [{"Rows": 60000, "Columns": 60000}, {"Rows": 1, "Columns": 60000}, {"NumberOfFrames": 10**6}]
)
def test_limits_are_checked_from_the_header(tmp_path, attributes):
    with pytest.raises(BadFileError, match="past the limit"):
        write_and_read(tmp_path, make_dicom(IMAGE, **attributes))


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.RLELossless], ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize("kept_fraction", [0, 0.004, 0.011, 0.5, 0.95])
def test_truncated_file_raises_with_its_name(tmp_path, syntax, kept_fraction):
    path = save_dicom(tmp_path / "truncated.dcm", make_encoded_dicom(CINE, syntax))
    data = path.read_bytes()
    path.write_bytes(data[: int(kept_fraction * len(data))])
    with pytest.raises(BadFileError, match=r"truncated\.dcm") as error_info:
        _ = read_scan(path).pixels
    assert not isinstance(error_info.value, NotUltrasoundError)


def test_file_truncated_between_compressed_frames_raises(tmp_path):
    path = save_dicom(tmp_path / "a.dcm", make_encoded_dicom(CINE, uid.RLELossless))
    data = path.read_bytes()
    path.write_bytes(data[: data.rindex(b"\xfe\xff\x00\xe0")])
    with pytest.raises(BadFileError, match="truncated in frame 3 of 3"):
        _ = read_scan(path).pixels


@parametrize_syntax
def test_corrupted_bytes_give_pixels_or_a_single_line_error(tmp_path, syntax):
    original = save_dicom(tmp_path / "original.dcm", make_encoded_dicom(IMAGE[None], syntax)).read_bytes()

    @given(st.lists(st.tuples(st.integers(132, 1200), st.integers(0, 255)), min_size=1, max_size=20))
    def check_corruption(replacements):
        data = bytearray(original)
        for offset, value in replacements:
            data[offset] = value
        (tmp_path / "corrupted.dcm").write_bytes(data)
        try:
            scan = read_scan(tmp_path / "corrupted.dcm")
            is_valid = scan.pixels.shape == scan.shape and scan.pixels.dtype == np.uint8
        except BadFileError as error:
            is_valid = "corrupted.dcm" in str(error) and "\n" not in str(error)
        assert is_valid

    check_corruption()


def test_lossless_jpeg_failure_does_not_affect_other_files(tmp_path):
    dataset = make_encoded_dicom(IMAGE[None], uid.JPEGLosslessSV1)
    valid_path = save_dicom(tmp_path / "valid.dcm", dataset)
    stream = next(generate_frames(dataset.PixelData, number_of_frames=1))
    precision_offset = stream.index(b"\xff\xc3") + 4
    for corrupted in (
        stream[:precision_offset] + b"\x40" + stream[precision_offset + 1 :],
        stream[:3000] + b"\xff\xd9",
    ):
        dataset.PixelData = encapsulate([corrupted])
        with pytest.raises(BadFileError, match="cannot be decoded"):
            _ = write_and_read(tmp_path, dataset).pixels
        assert np.array_equal(read_scan(valid_path).pixels[0], IMAGE)


@pytest.mark.parametrize(("photometric", "black", "white"), [("YBR_FULL_422", 0, 255), ("YBR_PARTIAL_422", 16, 235)])
def test_uncompressed_subsampled_cine(tmp_path, photometric, black, white):
    luma = np.rint(black + CINE * ((white - black) / 255)).astype(np.uint8)
    dataset = make_dicom(convert_to_rgb(CINE), "RGB", PhotometricInterpretation=photometric, PixelData=pack_422(luma))
    scan = write_and_read(tmp_path, dataset)
    assert np.abs(scan.pixels.astype(int) - CINE).max() <= 1
    assert np.array_equal(list(scan.frames([1, 2])), scan.pixels[1:])


def test_lossless_jpeg_without_gdcm_names_the_library_and_the_python_version(tmp_path, monkeypatch):
    dataset = make_dicom(IMAGE)
    dataset.file_meta.TransferSyntaxUID, dataset.PixelData = uid.JPEGLosslessSV1, encapsulate([b"\xff\xd8\xff\xd9"])
    monkeypatch.setitem(sys.modules, "gdcm", None)
    with pytest.raises(BadFileError, match=r"scan\.dcm: lossless JPEG needs python-gdcm.*use Python 3\.14"):
        next(write_and_read(tmp_path, dataset).frames())
