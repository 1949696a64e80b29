import nibabel
import numpy as np
import pytest
import tifffile
from monai.transforms import LoadImage
from PIL import Image

from sonolesion import ScanReader, read_scan
from sonolesion.errors import BadFileError, NotUltrasoundError
from sonolesion.scans.masks import read_mask
from tests.helpers import make_box_mask, make_dicom, make_region, make_texture, save_dicom, save_image
from tests.scans.builders import CINE, IMAGE, RGB_IMAGE, RGB_LUMA, convert_to_rgb, convert_to_ybr, write_nifti


@pytest.mark.parametrize("suffix", ["png", "bmp", "tif", "webp", "avif", "jpg"])
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_print_resolution_is_not_calibration(tmp_path, suffix, mode):
    Image.fromarray(IMAGE).convert(mode).save(
        tmp_path / f"a.{suffix}", dpi=(254, 254), **({} if suffix == "tif" else {"quality": 100})
    )
    scan = read_scan(tmp_path / f"a.{suffix}")
    assert np.abs(scan.pixels[0].astype(int) - IMAGE).mean() < 1
    assert scan.spacing_mm is None


@pytest.mark.parametrize(
    ("suffix", "mode"),
    [("png", "P"), ("png", "LA"), ("tif", "RGBA"), ("tif", "LA"), ("tif", "CMYK"), ("tif", "I"), ("jpg", "CMYK")],
)
def test_pillow_modes(tmp_path, suffix, mode):
    Image.fromarray(IMAGE).convert(mode).save(tmp_path / f"a.{suffix}", **({"quality": 100} if suffix == "jpg" else {}))
    assert np.abs(read_scan(tmp_path / f"a.{suffix}").pixels[0].astype(int) - IMAGE).max() <= (suffix == "jpg")


@pytest.mark.parametrize("suffix", ["png", "tif", "bmp"])
def test_ybr_samples_saved_as_rgb(tmp_path, suffix):
    assert np.array_equal(read_scan(save_image(tmp_path / f"a.{suffix}", convert_to_ybr(IMAGE))).pixels[0], IMAGE)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif"])
def test_exif_orientation_is_applied(tmp_path, suffix):
    stored_images = [IMAGE, IMAGE[:, ::-1], IMAGE[::-1, ::-1], IMAGE[::-1]]
    stored_images += [IMAGE.T, np.rot90(IMAGE), IMAGE[::-1, ::-1].T, np.rot90(IMAGE, -1)]
    for orientation, stored_image in enumerate(stored_images, 1):
        exif = Image.Exif()
        exif[0x0112] = orientation
        Image.fromarray(stored_image).save(
            tmp_path / f"a.{suffix}", exif=exif, **({} if suffix == "tif" else {"quality": 100})
        )
        assert np.abs(read_scan(tmp_path / f"a.{suffix}").pixels[0].astype(int) - IMAGE).mean() < 1, orientation


@pytest.mark.parametrize("suffix", ["png", "tif", "gif", "jp2", "pgm"])
@pytest.mark.parametrize("name", ["scan", "scan.dcm", "SCAN.JPG"])
def test_format_is_detected_from_the_content(tmp_path, suffix, name):
    path = save_image(tmp_path / f"a.{suffix}", IMAGE).rename(tmp_path / name)
    assert np.array_equal(read_scan(path).pixels[0], IMAGE)


def test_apng_default_image_is_not_a_frame(tmp_path):
    frames = [Image.fromarray(frame) for frame in CINE]
    Image.fromarray(255 - IMAGE).save(tmp_path / "a.png", save_all=True, append_images=frames, default_image=True)
    assert np.array_equal(read_scan(tmp_path / "a.png").pixels, CINE)


@pytest.mark.parametrize("is_flagged", [True, False])
@pytest.mark.parametrize("thumbnail_index", [0, 1, 3])
def test_tiff_thumbnail_is_not_a_frame(tmp_path, is_flagged, thumbnail_index):
    pages = [(frame, 0) for frame in CINE]
    pages.insert(thumbnail_index, (convert_to_rgb(IMAGE[::4, ::4]), int(is_flagged)))
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        for samples, subfile_type in pages:
            writer.write(samples, subfiletype=subfile_type)
    assert np.array_equal(read_scan(tmp_path / "a.tif").pixels, CINE)


def test_tiff_image_in_a_sub_ifd_of_its_thumbnail(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        writer.write(IMAGE[::4, ::4], subfiletype=1, subifds=1)
        writer.write(IMAGE)
    assert np.array_equal(read_scan(tmp_path / "a.tif").pixels, IMAGE[None])


def test_tiff_pages_of_different_sizes_raise(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        writer.write(IMAGE)
        writer.write(IMAGE[:80])
    with pytest.raises(BadFileError, match=r"different sizes \(128x80, 128x96\)"):
        read_scan(tmp_path / "a.tif")


def test_jpeg_compressed_tiff(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", RGB_IMAGE, compression="jpeg", compressionargs={"level": 98})
    assert np.abs(read_scan(tmp_path / "a.tif").pixels[0] - RGB_LUMA).mean() < 1


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.uint16, np.float64])
def test_min_is_white_and_float_tiff_masks(tmp_path, dtype):
    mask, scan = make_box_mask(), read_scan(save_image(tmp_path / "a.png", IMAGE))
    tifffile.imwrite(tmp_path / "label.tif", mask.astype(dtype), photometric="minisblack")
    white = np.iinfo(dtype).max if np.issubdtype(dtype, np.integer) else 1
    tifffile.imwrite(tmp_path / "inverted.tif", (~mask * white).astype(dtype), photometric="miniswhite")
    for name in ("label.tif", "inverted.tif"):
        assert np.array_equal(read_mask((tmp_path / name,), scan), mask), name


@pytest.mark.parametrize("suffix", ["tif", "nii"])
@pytest.mark.parametrize(
    ("scale", "offset", "outliers", "expected_outliers"),
    [
        (1 / 255, 0, [-0.02, 1.03], [0, 255]),
        (1, 0, [-3, 259], [0, 255]),
        (1 / 255, 0, [np.nan, np.inf], [0, 255]),
        (4 / 255, 0, [0, 4], [0, 255]),
        (1e-7, 0, [0, 255e-7], [0, 255]),
        (60 / 255, -60, [-60, 0], [0, 255]),
    ],
    ids=["unit overshoot", "byte overshoot", "non-finite", "0 to 4", "tiny scale", "decibels"],
)
def test_float_display_range(tmp_path, suffix, scale, offset, outliers, expected_outliers):
    samples, expected = (IMAGE * float(scale) + offset).astype(np.float32), IMAGE.copy()
    samples[0, :2], expected[0, :2] = outliers, expected_outliers
    path = tmp_path / f"a.{suffix}"
    if suffix == "tif":
        tifffile.imwrite(path, samples)
    else:
        write_nifti(path, samples.T)
    assert np.array_equal(read_scan(path).pixels[0], expected)


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (IMAGE.T, IMAGE[None]),
        (IMAGE.T.astype(np.int16), IMAGE[None]),
        (IMAGE.T.astype(np.uint16) * 257, IMAGE[None]),
        (IMAGE.T / np.float32(255), IMAGE[None]),
        (CINE.T, CINE),
        (CINE.T[:, :, None], CINE),
        (np.repeat(IMAGE.T[..., None, None, None], 3, axis=-1), IMAGE[None]),
        (np.rec.fromarrays([IMAGE.T] * 3, names="R,G,B").view(np.ndarray), IMAGE[None]),
    ],
    ids=["uint8", "int16", "uint16", "float32", "cine in axis 3", "cine in axis 4", "vector", "rgb"],
)
def test_nifti_layouts(tmp_path, array, expected):
    assert np.array_equal(read_scan(write_nifti(tmp_path / "a.nii.gz", array)).pixels, expected)


@pytest.mark.parametrize(
    ("name", "content", "error_type", "cause"),
    [
        ("a.png", b"", BadFileError, "is empty"),
        ("a.png", b"not an image", BadFileError, "not a readable image"),
        ("a.tif", b"II*\0" + bytes(4), BadFileError, "no TIFF page"),
        ("a.dcm", b"not DICOM", BadFileError, "is not DICOM"),
        ("a.nii.gz", b"not NIfTI", BadFileError, "not readable NIfTI"),
        ("a.txt", b"BMI 22", NotUltrasoundError, "is not an image"),
        ("a.png", None, BadFileError, "No such file"),
    ],
)
def test_errors_name_the_file_and_the_cause(tmp_path, name, content, error_type, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(BadFileError, match=f"{name}: .*{cause}") as error_info:
        read_scan(tmp_path / name)
    assert type(error_info.value) is error_type


@pytest.mark.parametrize("pixels", [IMAGE, CINE], ids=["still", "cine"])
def test_monai_reader_keeps_orientation_and_calibration(tmp_path, pixels):
    path = save_dicom(
        tmp_path / "a", make_dicom(pixels, SequenceOfUltrasoundRegions=[make_region((0, 0, 128, 96), (0.01, 0.02))])
    )
    image = LoadImage(ScanReader(), ensure_channel_first=True)(path)
    assert np.array_equal(image.numpy(), pixels[None])
    assert image.affine.diagonal()[pixels.ndim - 2 : pixels.ndim].tolist() == [0.2, 0.1]
    assert image.meta["calibrated"]


def test_monai_reader_propagates_errors(tmp_path):
    path = save_dicom(tmp_path / "ct.dcm", make_dicom(IMAGE, Modality="CT", SOPClassUID="1.2.840.10008.5.1.4.1.1.2"))
    with pytest.raises(NotUltrasoundError, match=r"ct\.dcm"):
        LoadImage(ScanReader())(path)


@pytest.mark.parametrize("suffix", ["png", "tif", "bmp", "nii.gz"])
@pytest.mark.parametrize("shape", [(7100, 7100), (1, 200_000), (200_000, 1)])
def test_size_limits_are_checked_from_the_header(tmp_path, suffix, shape):
    path = tmp_path / f"a.{suffix}"
    if suffix == "nii.gz":
        nibabel.Nifti2Image(np.zeros(shape, np.uint8), np.eye(4)).to_filename(path)
    else:
        Image.new("1", shape).save(path)
    with pytest.raises(BadFileError, match="past the limit"):
        read_scan(path)


def test_extreme_aspect_ratio_raises_before_decoding(tmp_path):
    path = save_image(tmp_path / "a.png", make_texture(0, (2, 9000)))
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(BadFileError, match="aspect ratio limit"):
        _ = read_scan(path).regions


def test_monai_reader_includes_secondary_captures_on_request(tmp_path):
    path = save_dicom(tmp_path / "a.dcm", make_dicom(IMAGE, Modality="OT", SOPClassUID="1.2.840.10008.5.1.4.1.1.7"))
    assert np.array_equal(LoadImage(ScanReader(include_secondary_captures=True))(path).numpy(), IMAGE)


def test_gzipped_nifti_cine_is_opened_once_for_all_frames(tmp_path):
    path = write_nifti(tmp_path / "a.nii.gz", CINE.T)
    frames = read_scan(path).frames()
    first_frame = next(frames)
    path.unlink()  # reopening, which decompresses from the start, would now fail
    assert np.array_equal([first_frame, *frames], CINE)
