"""Masks, labels and boxes lie where ITK places their source."""

import json
import re
import shutil

import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from sonolesion import Lesion, read_scan
from sonolesion.scans.regions import Box
from sonolesion.writers.nifti import write_nifti
from tests.helpers import make_box_mask, make_dicom, make_region, make_texture, raises_user_error, save_dicom

pytestmark = pytest.mark.integration
pytest.importorskip("monailabel", reason="run `sonolesion label --install`")

import SimpleITK  # noqa: E402

from sonolesion.serving.label.archives import DirectoryArchive  # noqa: E402
from sonolesion.serving.label.markups import build_markups  # noqa: E402
from sonolesion.serving.label.masks import crop_to_frame, write_result_mask  # noqa: E402
from sonolesion.serving.label.parameters import parse_inference_parameters  # noqa: E402
from sonolesion.serving.label.store import ScanStore  # noqa: E402
from sonolesion.serving.label.submissions import read_label_masks  # noqa: E402
from tests.serving.plugins import build_label_map, convert_to_volume, resample_onto, write_segmentation  # noqa: E402

BOX = Box(30, 20, 60, 50)
STILL = np.where(make_box_mask(box=BOX), 0, np.maximum(make_texture(), 100)).astype(np.uint8)
CINE = np.stack([np.roll(STILL, 8 * index, axis=1) for index in range(3)])
SLICER_PARAMETERS = {"label_info": [{"name": name} for name in ("lesion", "benign", "malignant")]}
SCAN_IDS = [
    *("a.png", "dpi.jpg", "dpi.tif", "a.bmp", "a.webp", "a.gif", "cine.tif", "a.nii.gz", "time.nii.gz"),
    *("uncalibrated", "region.dcm", "spacing.dcm", "oblique.dcm", "cine.dcm"),
    *(f"exif{orientation}.{suffix}" for orientation in range(2, 9) for suffix in ("jpg", "tif")),
]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Scans whose only dark pixels are a box, so that any reader shows where the lesion is."""
    root = tmp_path_factory.mktemp("geometry") / "scans"
    region = {"SequenceOfUltrasoundRegions": [make_region((0, 0, 128, 96), (0.02, 0.03))]}
    position = {"ImagePositionPatient": [12.5, -40, 37], "ImageOrientationPatient": [0.6, 0.8, 0, 0, 0, -1]}
    save_dicom(root / "uncalibrated", make_dicom(STILL))
    save_dicom(root / "region.dcm", make_dicom(STILL, **region))
    save_dicom(root / "spacing.dcm", make_dicom(STILL, PixelSpacing=[0.3, 0.2]))
    save_dicom(root / "oblique.dcm", make_dicom(STILL, PixelSpacing=[0.3, 0.2], **position))
    save_dicom(root / "cine.dcm", make_dicom(CINE, SOPClassUID="1.2.840.10008.5.1.4.1.1.3.1", FrameTime=40, **region))
    image, *other_frames = map(Image.fromarray, CINE)
    for name in ("a.png", "dpi.jpg", "dpi.tif", "a.bmp", "a.webp"):
        image.save(root / name, dpi=(300, 150))
    for name in ("a.gif", "cine.tif"):
        image.save(root / name, save_all=True, append_images=other_frames)
    for name in (name for name in SCAN_IDS if name.startswith("exif")):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = int(name[4])
        image.save(root / name, exif=exif, dpi=(300, 150))
    affine = nibabel.affines.from_matvec(np.array([[0, 0.3, 0], [0.2, 0, 0], [0, 0, 2]]), [5, -7, 3])
    nibabel.save(nibabel.Nifti1Image(CINE.T, affine), root / "a.nii.gz")
    nibabel.save(nibabel.Nifti1Image(CINE.T[:, :, None], affine), root / "time.nii.gz")
    return ScanStore(DirectoryArchive(root), root.with_name("workspace"))


def get_lesion(store, image_id):
    return read_scan(store.fetch_scan(image_id)).pixels < 50


def open_source(store, image_id):
    """Return the ITK image that a viewer opens, and the lesion as it displays it."""
    source = SimpleITK.ReadImage(store.get_image_uri(image_id))
    pixels = SimpleITK.GetArrayFromImage(source)
    pixels = pixels[..., 0] if source.GetNumberOfComponentsPerPixel() > 1 else pixels
    return source, pixels.reshape(-1, source.GetHeight(), source.GetWidth()) < 50


def submit_label(store, image_id, path, parameters=None):
    """Return the masks that training reads."""
    store.save_label(image_id, str(path), "final", parameters or {})
    (label,) = store.database.list_labels(image_id)
    return np.stack(list(read_label_masks(store.workspace / label.mask_path, read_scan(store.fetch_scan(image_id)))))


def write_image(image, path):
    SimpleITK.WriteImage(image, path)
    return path


@pytest.mark.parametrize("extension", [".nrrd", ".seg.nrrd", ".nii.gz"])
@pytest.mark.parametrize("image_id", SCAN_IDS)
def test_a_result_lies_on_the_lesion_and_is_accepted_back(store, image_id, extension, tmp_path):
    lesion, (source, displayed_lesion) = get_lesion(store, image_id), open_source(store, image_id)
    write_result_mask(path := tmp_path / f"mask{extension}", lesion, store.open_volume(image_id).geometry)
    assert displayed_lesion.sum() == BOX.area * len(lesion)
    assert np.array_equal(resample_onto(path, source), displayed_lesion)
    assert np.array_equal(submit_label(store, image_id, path), lesion)
    assert store.get_label(image_id, "final").read() == path.read_bytes()


@pytest.mark.parametrize("image_id", SCAN_IDS)
def test_slicers_label_maps_and_layered_segmentations_lie_on_the_lesion(store, image_id, tmp_path):
    lesion, (source, displayed_lesion) = get_lesion(store, image_id), open_source(store, image_id)
    path = write_image(build_label_map(3 * displayed_lesion, source), tmp_path / "label.nii.gz")
    assert np.array_equal(submit_label(store, image_id, path, SLICER_PARAMETERS), lesion)
    assert store.get_label_info(image_id, "final")["diagnosis"] == "malignant"
    part = displayed_lesion & np.roll(displayed_lesion, 9, axis=2)
    segments = {"benign": part, "lesion": displayed_lesion, "background_scribbles": np.roll(part, 5, axis=1)}
    path = write_segmentation(tmp_path / "label.seg.nrrd", segments, source)
    assert np.array_equal(submit_label(store, image_id, path, SLICER_PARAMETERS), lesion)
    assert store.get_label_info(image_id, "final")["diagnosis"] == "benign"


def test_video_is_served_as_frames_that_itk_reads(real_data, tmp_path):
    video_store = ScanStore(DirectoryArchive(real_data / "regressions/scans"), tmp_path)
    image_ids = [image_id for image_id in video_store.list_images() if re.search("mp4|mpeg|h264", image_id)]
    assert len(image_ids) == 2
    for image_id in image_ids:
        source, dark_pixels = open_source(video_store, image_id)
        assert np.array_equal(dark_pixels, get_lesion(video_store, image_id))
        lesion = np.zeros_like(dark_pixels)
        lesion[-1, *BOX.slices] = True
        write_result_mask(path := tmp_path / "mask.nrrd", lesion, video_store.open_volume(image_id).geometry)
        assert np.array_equal(resample_onto(path, source), lesion)
        assert np.array_equal(submit_label(video_store, image_id, path), lesion)
    assert len(video_store.datalist()) == 2


def test_itk_reads_the_source_itself_wherever_it_can(store):
    converted_ids = [name for name in SCAN_IDS if store.get_image(name).read() != store.fetch_scan(name).read_bytes()]
    assert converted_ids == ["a.webp", "a.gif", "time.nii.gz", *(f"exif{value}.tif" for value in range(5, 9))]
    assert len(list((store.workspace / ".viewer").iterdir())) == 16
    assert {len(list(directory.iterdir())) for directory in (store.workspace / ".viewer").iterdir()} == {1}


@given(
    order=st.permutations(range(3)),
    flips=st.tuples(*[st.booleans()] * 3),
    crop=st.tuples(st.integers(1, 30), st.integers(0, 20)),
    factor=st.integers(1, 3),
)
def test_a_permuted_flipped_cropped_or_oversampled_label_maps_back(store, order, flips, crop, factor):
    source, displayed_lesion = open_source(store, "a.nii.gz")
    image = build_label_map(displayed_lesion, source)[crop[0] :, crop[1] :]
    image = SimpleITK.Expand(image, [factor, factor, 1], SimpleITK.sitkNearestNeighbor)
    path = write_image(SimpleITK.PermuteAxes(SimpleITK.Flip(image, flips), order), store.workspace / "label.nrrd")
    assert np.array_equal(submit_label(store, "a.nii.gz", path), get_lesion(store, "a.nii.gz"))


def test_a_shifted_label_moves_with_its_origin(store, tmp_path):
    source, lesion = open_source(store, "dpi.jpg")
    image = build_label_map(lesion, source)
    image.SetOrigin(image.TransformIndexToPhysicalPoint([7, -4, 0]))
    actual = submit_label(store, "dpi.jpg", write_image(image, tmp_path / "label.nrrd"))
    assert np.array_equal(actual[0], make_box_mask(box=BOX.translate(7, -4)))


@pytest.mark.parametrize(
    ("image_id", "spacing", "origin", "message"),
    [
        ("region.dcm", (0.2, 0.3, 1), (0, 0, 0), "has the size of its scan, but another spacing"),
        ("dpi.jpg", (1, 1, 1), (0, 0, 0), "has the size of its scan, but another spacing"),
        ("a.png", (1, 1, 1), (80, 0, 0), "marks voxels outside its scan"),
        ("a.png", (1, 1, 1), (0, 0, 1), "marks voxels outside its scan"),
    ],
)
def test_a_label_that_slicer_would_display_off_the_lesion_is_rejected(
    store, image_id, spacing, origin, message, tmp_path
):
    image = SimpleITK.GetImageFromArray(get_lesion(store, image_id).astype(np.uint8))
    image.SetSpacing(spacing)
    image.SetOrigin(origin)
    with raises_user_error(message):
        submit_label(store, image_id, write_image(image, tmp_path / "label.nrrd"), SLICER_PARAMETERS)


def test_malformed_labels_are_rejected_with_the_cause(store, tmp_path):
    write_image(SimpleITK.Image(100, 96, SimpleITK.sitkUInt8), tmp_path / "small.nii.gz")
    header = "NRRD0004\ntype: uchar\ndimension: 2\nencoding: raw\n"
    (tmp_path / "huge.nrrd").write_text(f"{header}sizes: 90000 90000\n\n")
    (tmp_path / "detached.nrrd").write_text(f"{header}sizes: 128 96\ndata file: {tmp_path / 'short.bin'}\n\n")
    (tmp_path / "short.bin").write_bytes(bytes(10))
    (tmp_path / "text.nii.gz").write_text("text")
    (tmp_path / "empty.json").write_text("{}")
    expected_errors = {
        "small.nii.gz": "has another size than its scan: it has the size (100, 96, 1)",
        "huge.nrrd": "has 8,100,000,000 values, past the limit",
        "detached.nrrd": "refers to a separate data file",
        "short.bin": "has 10 bytes; expected 1 or 2 for each of 12,288 voxels",
        "text.nii.gz": "cannot be read by ITK",
        "empty.json": "is not a markups file",
    }
    for name, message in expected_errors.items():
        with raises_user_error(f"the label was rejected: it {message}"):
            submit_label(store, "a.png", tmp_path / name)


@pytest.mark.parametrize("image_id", ["dpi.jpg", "region.dcm", "oblique.dcm", "cine.dcm", "a.nii.gz"])
def test_a_pixel_array_is_read_by_index_and_downloaded_on_the_lesion(store, image_id, tmp_path):
    scan, lesion = read_scan(store.fetch_scan(image_id)), get_lesion(store, image_id)
    write_nifti(tmp_path / "predict.nii.gz", lesion, scan, scan.regions)
    nibabel.save(nibabel.Nifti1Image(lesion.T.astype(np.uint8), np.eye(4)), tmp_path / "nibabel.nii")
    write_image(SimpleITK.GetImageFromArray(lesion.squeeze().astype(np.uint8)), tmp_path / "itk.nrrd")
    source, displayed_lesion = open_source(store, image_id)
    for path in tmp_path.iterdir():
        assert np.array_equal(submit_label(store, image_id, path), lesion), path.name
        label = convert_to_volume(SimpleITK.ReadImage(store.get_label_uri(image_id, "final")))
        label_path = write_image(label, store.workspace / "downloaded.nrrd")
        assert np.array_equal(resample_onto(label_path, convert_to_volume(source)), displayed_lesion), path.name


def test_an_earlier_label_with_the_scans_calibration_stays_on_its_pixels(store, tmp_path):
    """Release 0.4.0 served NRRD in the calibrated spacing, and read it back by index from a NIfTI copy."""
    lesion = get_lesion(store, "region.dcm")
    image = SimpleITK.GetImageFromArray(lesion[0].astype(np.uint8))
    submit_label(store, "region.dcm", write_image(image, tmp_path / "label.nrrd"))
    (label,) = store.database.list_labels("region.dcm")
    image.SetSpacing((0.2, 0.3))
    for path in (label.submitted_path, label.mask_path):
        write_image(image, store.workspace / path)
    source, _ = open_source(store, "region.dcm")
    assert np.array_equal(resample_onto(store.get_label_uri("region.dcm", "final"), source), lesion)


def test_one_frame_of_a_cine_lies_on_that_frame(store, tmp_path):
    lesion, (source, _) = get_lesion(store, "a.nii.gz"), open_source(store, "a.nii.gz")
    write_result_mask(tmp_path / "mask.nrrd", lesion[2:], crop_to_frame(store.open_volume("a.nii.gz").geometry, 2))
    assert np.array_equal(resample_onto(tmp_path / "mask.nrrd", source), lesion & (np.arange(3) == 2)[:, None, None])


@pytest.mark.parametrize("image_id", ["dpi.jpg", "oblique.dcm", "a.nii.gz", "exif6.jpg", "exif2.jpg"])
def test_a_markup_encloses_the_lesion_and_trains_only_a_detector(store, image_id, tmp_path):
    lesion, (source, displayed_lesion) = get_lesion(store, image_id), open_source(store, image_id)
    frame = len(lesion) - 1
    (y0, x0), (y1, x1) = (function(np.argwhere(lesion[frame]), axis=0).tolist() for function in (np.min, np.max))
    content = build_markups([Lesion(frame, Box(x0, y0, x1 + 1, y1 + 1), 0.9)], store.open_volume(image_id).geometry)
    (markup,) = content["markups"]
    axes = np.reshape(markup["orientation"], (3, 3))
    corners = [markup["center"] + axes @ markup["size"] * sign for sign in (-0.5, 0.5)]
    indices = [convert_to_volume(source).TransformPhysicalPointToContinuousIndex(corner) for corner in corners]
    voxels = np.argwhere(displayed_lesion[frame:])[:, ::-1] + np.array([0, 0, frame])
    assert np.sort(indices, axis=0) == pytest.approx(np.array([voxels.min(0) - 0.5, voxels.max(0) + 0.5]), abs=1e-3)
    assert np.linalg.det(axes) == pytest.approx(1)

    content["markups"].append({"type": "ROI", "center": [0, 0, 0], "size": [0, 0, 0], "controlPoints": []})
    (path := tmp_path / "boxes.json").write_text(json.dumps(content))
    lesion[:frame] = False
    assert np.array_equal(submit_label(store, image_id, path), lesion)
    assert image_id not in [item["id"] for item in store.datalist()]
    assert image_id in [item["id"] for item in store.datalist(include_boxes=True)]


@pytest.mark.parametrize(
    ("image_id", "parameters", "frame", "arguments"),
    [
        ("a.png", {"foreground": [[40, 30, 0]], "background": [[5, 6, 0]], "slice": 0}, 0, ([[40, 30]], [[5, 6]])),
        ("a.png", {"foreground": [[5, 6, 0]], "background": [[5, 6, 0]]}, 0, ([], [[5, 6]])),
        ("exif6.jpg", {"foreground": [[40, 30, 0]]}, 0, ([[65, 40]], [])),
        ("oblique.dcm", {"roi": [59, 30, 49, 20, 0, 0], "slice": 37}, 0, ([], [], list(BOX))),
        ("cine.dcm", {"foreground": [[1, 2, 0], [3, 4, 2]], "slice": 0}, 0, ([[1, 2]], [])),
        ("cine.dcm", {"foreground": [[1, 2, 0], [3, 4, 2]]}, 2, ([[3, 4]], [])),
        ("cine.dcm", {"roi": [59, 30, 49, 20, 1, 1], "slice": 40}, 1, ([], [], list(BOX))),
        ("cine.dcm", {"foreground": [[3, 4, 2]], "roi": [59, 30, 49, 20, 1, 1], "slice": 2}, 2, ([[3, 4]], [])),
    ],
)
def test_clicks_and_boxes_become_prompts_in_the_scans_pixels(store, image_id, parameters, frame, arguments):
    prompts = parse_inference_parameters(parameters).select_prompts(store.open_volume(image_id))
    assert (prompts.frame_index, tuple(prompts.arguments.values())) == (frame, arguments)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"threshold": "high"}, "threshold has 'high': Input should be a valid number"),
        ({"threshold": 2}, "threshold has 2: Input should be less than or equal to 1"),
        ({"foreground": [[1]]}, "foreground has [1]"),
        ({"roi": [1, 2, 3, 4]}, "roi has [1, 2, 3, 4]"),
        ({"foreground": [[1, 2]]}, "the scan has 3 frames"),
        ({"foreground": [[1, 2, 3]]}, "the prompts are on frame 3; expected 0 to 2"),
    ],
)
def test_invalid_parameters_are_named(store, parameters, message):
    with raises_user_error(message):
        parse_inference_parameters(parameters).select_prompts(store.open_volume("cine.dcm"))


@pytest.mark.parametrize("extension", [".nii.gz", ".nrrd"])
def test_a_volume_that_slicer_uploads_keeps_its_position(store, extension, tmp_path):
    upload_store = ScanStore(DirectoryArchive(tmp_path / "scans"), tmp_path / "workspace")
    source, lesion = open_source(store, "oblique.dcm")
    for _ in range(2):  # the plugin uploads again if a request failed
        image_id = upload_store.add_image("case", str(write_image(source, tmp_path / f"scan{extension}")), {})
    write_result_mask(tmp_path / "mask.nrrd", lesion, upload_store.open_volume(image_id).geometry)
    assert np.array_equal(resample_onto(tmp_path / "mask.nrrd", source), lesion)


def test_a_series_is_stacked_in_ohifs_order_and_its_label_is_split_again(store, tmp_path):
    for series, name, attributes in [
        *(("1.1", f"n{index}", {"InstanceNumber": 10 - index}) for index in range(3)),
        *(
            ("1.2", f"p{index}", {"InstanceNumber": index, "ImagePositionPatient": [0, 0, -index]})
            for index in range(3)
        ),
        ("1.3", "still", {}),
    ]:
        orientation = {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}
        save_dicom(tmp_path / "scans" / name, make_dicom(STILL, SeriesInstanceUID=series, **orientation, **attributes))
    shutil.copy(save_dicom(tmp_path / "cine", make_dicom(CINE, SeriesInstanceUID="1.3")), tmp_path / "scans")
    series_store = ScanStore(DirectoryArchive(tmp_path / "scans"), tmp_path / "workspace")
    assert [scan.path.name for scan in series_store.open_volume("1.1").scans] == ["n2", "n1", "n0"]
    assert [scan.path.name for scan in series_store.open_volume("1.2").scans] == ["p2", "p1", "p0"]
    with raises_user_error("the series 1.3 is ambiguous: its 2 instances are not stills of one size"):
        series_store.open_volume("1.3")

    for expected in ([1, 0, 1], [0, 1, 0], [0, 0, 0]):  # of n2, n1 and n0, whether each has a lesion
        np.multiply.outer(expected, make_box_mask()).astype(np.uint16).tofile(tmp_path / "label.bin")
        series_store.save_label("1.1", str(tmp_path / "label.bin"), "final", {})
        areas = {item["id"]: read_scan(item["label"]).pixels.astype(bool).sum() for item in series_store.datalist()}
        expected_areas = dict(zip(("n2", "n1", "n0"), np.multiply(expected, BOX.area), strict=True))
        assert areas == {name: area for name, area in expected_areas.items() if area or not any(expected)}
