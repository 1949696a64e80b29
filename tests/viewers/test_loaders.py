"""Our SEG and SR in the loaders behind OHIF (@cornerstonejs/adapters) and 3D Slicer (dcmqi)."""

import json
import shutil
import sysconfig
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from sonolesion import ScanFindings
from tests.findings.builders import CINE_MASKS, EMPTY_MASK, FIRST_MASK, SECOND_MASK, build_findings, write_source
from tests.helpers import make_region, run_process, save_dicom
from tests.scans.builders import make_mpeg_dicom
from tests.writers.test_dicom import list_validator_errors, write_objects

pytestmark = pytest.mark.integration

AXIAL_ORIENTATION = [1, 0, 0, 0, 1, 0]
UNCALIBRATED = {"SequenceOfUltrasoundRegions": []}
POSE = {
    "ImageOrientationPatient": [0, 1, 0, 0, 0, -1],
    "ImagePositionPatient": [5, -6, 7],
    "FrameOfReferenceUID": "1.2",
}
SPLIT_SCREEN = {
    "SequenceOfUltrasoundRegions": [make_region((0, 0, 45, 67)), make_region((45, 0, 91, 67), (0.02, 0.02))]
}
STILL = [FIRST_MASK | SECOND_MASK]


def pad_masks(masks, shape):
    return [np.pad(mask, [(0, shape[0] - mask.shape[0]), (0, shape[1] - mask.shape[1])]) for mask in masks]


# Name -> the masks, the source's attributes, and the expected spacing of the SEG in x and y.
CASES = {
    "still": (STILL, {}, (0.1, 0.2)),
    "empty still": ([EMPTY_MASK], {}, (0.1, 0.2)),
    "uncalibrated still": (STILL, UNCALIBRATED, (1, 1)),
    "split screen": (STILL, SPLIT_SCREEN, (1, 1)),
    "positioned still": (STILL, UNCALIBRATED | POSE | {"PixelSpacing": [0.3, 0.4]}, (0.4, 0.3)),
    "degenerate geometry": (STILL, UNCALIBRATED | {"ImageOrientationPatient": [0] * 6, "PixelSpacing": [0, 0]}, (1, 1)),
    "cine": ([*CINE_MASKS, EMPTY_MASK], {}, (0.1, 0.2)),
    "uncalibrated cine": ([FIRST_MASK] * 3 + [EMPTY_MASK] * 2 + [SECOND_MASK] * 3, UNCALIBRATED, (1, 1)),
    "empty cine": ([EMPTY_MASK] * 3, {}, (0.1, 0.2)),
    # The size above needs 8 bits for each pixel. These cover the other combinations of alignment and length.
    "binary still": (pad_masks(STILL, (72, 96)), {}, (0.1, 0.2)),
    "binary cine": (pad_masks([*CINE_MASKS, EMPTY_MASK], (72, 96)), {}, (0.1, 0.2)),
    "binary unaligned still": (pad_masks([FIRST_MASK], (69, 95)), {}, (0.1, 0.2)),
    "binary MPEG cine": (pad_masks(CINE_MASKS, (72, 96)), {}, (0.1, 0.2)),
    "aligned cine of odd length": (pad_masks([FIRST_MASK] * 3, (72, 91)), {}, (0.1, 0.2)),
    "cine of ambiguous length": (pad_masks([FIRST_MASK] * 2, (67, 93)), {}, (0.1, 0.2)),
}


class Result(NamedTuple):
    findings: ScanFindings
    seg_path: Path
    sr_path: Path

    @property
    def labels(self):
        """The lesion id of each pixel."""
        labels = np.zeros(self.findings.scan.shape, np.uint8)
        for lesion in self.findings.lesions:
            labels[lesion.frame][lesion.box.slices][lesion.mask] = lesion.id
        return labels


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    results = {}
    for name, (masks, attributes, _) in CASES.items():
        directory = tmp_path_factory.mktemp("loaders")
        rows, columns = masks[0].shape
        pixel_data = bytes([100]) * (rows * columns * len(masks))
        path = write_source(directory, len(masks), Rows=rows, Columns=columns, PixelData=pixel_data, **attributes)
        if "MPEG" in name:
            header = pydicom.dcmread(path)
            keywords = ("StudyInstanceUID", "SeriesInstanceUID", "SequenceOfUltrasoundRegions")
            save_dicom(
                path, make_mpeg_dicom(header.pixel_array, **{keyword: header.get(keyword) for keyword in keywords})
            )
        findings = build_findings(path, masks)
        results[name] = Result(findings, *write_objects(findings, directory))
        assert np.array_equal(results[name].labels > 0, masks)
    return results


def run_dcmqi(program, *arguments):
    path = shutil.which(program, path=sysconfig.get_path("scripts")) or shutil.which(program)
    assert path, "install dcmqi"
    process = run_process([path, *arguments])
    assert process.returncode == 0, process.stdout + process.stderr


def combine_segments(images):
    return sum(number * (sitk.GetArrayFromImage(image) > 0) for number, image in images.items())


def test_cornerstone_puts_each_segment_on_its_frame_and_pixels(results):
    requests = [
        {
            "segPath": str(result.seg_path),
            "instanceUid": result.findings.scan.header.SOPInstanceUID,
            "shape": result.findings.scan.shape,
            "orientation": POSE["ImageOrientationPatient"] if name == "positioned still" else AXIAL_ORIENTATION,
        }
        for name, result in results.items()
    ]
    process = run_process(["node", Path(__file__).with_name("load_segmentations.js")], input=json.dumps(requests))
    assert process.returncode == 0, process.stderr
    for name, result in results.items():
        labels = np.fromfile(f"{result.seg_path}.labels", np.uint8).reshape(result.findings.scan.shape)
        assert np.array_equal(labels, result.labels), name


@pytest.mark.parametrize("name", CASES)
def test_dcmqi_puts_each_segment_on_its_frame_and_pixels(results, name, tmp_path):
    result = results[name]
    assert list_validator_errors(result.seg_path) == list_validator_errors(result.sr_path) == []
    assert pydicom.dcmread(result.seg_path).SegmentationType == ("BINARY" if "binary" in name else "FRACTIONAL")
    run_dcmqi("segimage2itkimage", "--inputDICOM", result.seg_path, "--outputDirectory", tmp_path)
    images = {int(path.stem): sitk.ReadImage(path) for path in tmp_path.glob("*.nrrd")}
    assert np.array_equal(combine_segments(images), result.labels)
    assert images[1].GetSpacing() == pytest.approx((*CASES[name][2], 1))
    if name in ("uncalibrated still", "split screen", "positioned still", "uncalibrated cine"):
        source, nearest = sitk.ReadImage(result.findings.scan.path), sitk.sitkNearestNeighbor
        resampled = {number: sitk.Resample(image, source, interpolator=nearest) for number, image in images.items()}
        assert np.array_equal(combine_segments(resampled), result.labels)


@pytest.mark.parametrize("name", ["cine", "uncalibrated cine"])
def test_dcmqi_reads_millimeters_only_from_the_report_of_a_calibrated_scan(results, name, tmp_path):
    run_dcmqi("tid1500reader", "--inputDICOM", results[name].sr_path, "--outputMetadata", tmp_path / "sr.json")
    groups = json.loads((tmp_path / "sr.json").read_text())["Measurements"]
    assert [group["TrackingIdentifier"] for group in groups] == ["Lesion 1", "Lesion 2"]
    units = {item["units"]["CodeValue"] for group in groups for item in group["measurementItems"]}
    assert units == ({"%", "mm", "mm2"} if name == "cine" else {"%"})
