"""Measure how exams, manifests, clips and arrays scale, and write ``exam_scaling.csv``.

    OMP_NUM_THREADS=1 python benchmarks/exam_scaling.py

The method is that of ``scaling.py``. No network runs: its time for a frame does not depend on the size of the job.
"""

import io
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import av
import numpy as np
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate
from scaling import Benchmarks, Task, run_scaling_benchmarks

from sonolesion import Lesion, ScanFindings, read_scan
from sonolesion.datasets.exam_manifest import ManifestRow, read_exam_manifest
from sonolesion.datasets.phantoms import Mass, simulate_phantom
from sonolesion.findings.exams import ExamImage, build_exams
from sonolesion.findings.lesions import FrameFindings, find_components
from sonolesion.findings.model_info import ModelInfo
from sonolesion.findings.risk import Assessment, RiskCategory, RiskScale
from sonolesion.scans.exam import ExamMetadata
from sonolesion.scans.pose import Pose
from sonolesion.scans.readers.memory import convert_to_scan
from sonolesion.writers.entries import Entry, create_empty_output_files, create_entry
from sonolesion.writers.index import write_index

MIN_CPU_SECONDS = 1
COUNTS = (300, 3_000)
PHANTOM = simulate_phantom(np.random.default_rng(0), Mass((18, 12), (7, 4)), spacing_mm=(0.2, 0.2))
SCALE = RiskScale(0.5, (0.05, 0.3, 0.7))


def check_count(name: str, actual: int, expected: int) -> None:
    if actual != expected:
        raise RuntimeError(f"the task gave {actual} {name}, expected {expected}")


def build_findings(frame_count: int) -> ScanFindings:
    """Return the findings of an array of ``frame_count`` frames that all show the phantom's lesion."""
    frames = np.broadcast_to(PHANTOM.image, (frame_count, *PHANTOM.image.shape))
    findings, ((box, mask),) = ScanFindings(convert_to_scan(frames), PHANTOM.spacing_mm), find_components(PHANTOM.mask)
    assessment = Assessment(True, 0.4, RiskCategory.SUSPICIOUS, SCALE)
    for index, pixels in enumerate(findings.scan.frames()):
        lesions = [Lesion(index, box, 0.9, 0.4, mask, PHANTOM.spacing_mm, risk_category=assessment.risk_category)]
        findings.add_frame(FrameFindings(index, pixels, findings.regions, lesions, assessment=assessment))
    return findings


def build_entries(count: int) -> list[Entry]:
    entry = create_entry(Path(), build_findings(1), create_empty_output_files())
    return [{**entry, "source": f"{index}.dcm", "lesions": [entry["lesions"][0].copy()]} for index in range(count)]


def prepare_cine(frame_count: int, _: Path) -> Task:
    return lambda: check_count("rows", len(build_findings(frame_count).to_dataframe(per_frame=True)), frame_count)


def prepare_sweep(has_positions: bool, frame_count: int, _: Path) -> Task:
    """The lesion is missing from 10 of every 30 frames, so each 30 frames have their own."""
    thumbnail, images = bytes(range(256)).hex(), []
    for index, entry in enumerate(build_entries(frame_count)):
        pose = Pose((0, 0, index), (1, 0, 0), (0, 1, 0)) if has_positions else None
        metadata = ExamMetadata(study="1", series="1", instance_number=index, frame_of_reference="1", pose=pose)
        entry["lesions"] *= index % 30 < 20
        images.append(ExamImage(index, entry["source"], entry, metadata, scale=SCALE, thumbnail=thumbnail))
    return lambda: check_count(
        "lesions", len(build_exams([replace(image) for image in images])[0]["lesions"]), frame_count // 30
    )


def prepare_labeled_views(image_count: int, directory: Path) -> Task:
    entries = build_entries(image_count)

    def write_exams() -> None:
        images = [
            ExamImage(index, entry["source"], entry, manifest_row=ManifestRow(str(index // 2), lesion="1"), scale=SCALE)
            for index, entry in enumerate(entries)
        ]
        exams = build_exams(images)
        check_count("lesions", sum(len(exam["lesions"]) for exam in exams), image_count // 2)
        write_index(directory, entries, ModelInfo("bundle", "1", "0"), exams, SCALE)

    return write_exams


def prepare_manifest(row_count: int, directory: Path) -> Task:
    images = [directory / f"export/{index}/IM0001" for index in range(row_count)]
    rows = [f"{index}/IM0001,{index // 2},L,1" for index in range(row_count)]
    (path := directory / "manifest.csv").write_text("\n".join(["image,patient,side,lesion", *rows]))
    return lambda: check_count("rows", len(read_exam_manifest(path, images)), row_count)


def prepare_clip(is_dicom: bool, frame_count: int, directory: Path) -> Task:
    video, path = io.BytesIO(), directory / "clip"
    with av.open(video, "w", "mp4") as container:
        stream = container.add_stream("libx264", 25, options={"preset": "ultrafast"})
        stream.cctx.height, stream.cctx.width = PHANTOM.image.shape
        for index in range(frame_count):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(PHANTOM.image, index, 1), "gray")))
        container.mux(stream.encode())
    if is_dicom:
        dataset = Dataset()
        dataset.SOPClassUID = uid.UltrasoundMultiFrameImageStorage
        dataset.set_pixel_data(PHANTOM.image, "MONOCHROME2", 8)
        dataset.PixelData, dataset.NumberOfFrames = encapsulate([video.getvalue()]), frame_count
        dataset.file_meta.TransferSyntaxUID = uid.MPEG4HP41
        dataset.save_as(path, enforce_file_format=True)
    else:
        path.write_bytes(video.getvalue())
    return lambda: check_count("frames", sum(1 for _ in read_scan(path).frames()), frame_count)


BENCHMARKS: Benchmarks = {
    "Frames of an array, to tracks and a table": (prepare_cine, COUNTS),
    "Files of a sweep with positions": (partial(prepare_sweep, True), COUNTS),
    "Files of a sweep without positions": (partial(prepare_sweep, False), COUNTS),
    "Labeled views, to exams and their tables": (prepare_labeled_views, COUNTS),
    "Rows of a manifest": (prepare_manifest, COUNTS),
    "Frames of an MP4 clip": (partial(prepare_clip, False), COUNTS),
    "Frames of MPEG DICOM": (partial(prepare_clip, True), COUNTS),
}

if __name__ == "__main__":
    sys.exit(run_scaling_benchmarks(BENCHMARKS, Path(__file__).with_suffix(".csv"), MIN_CPU_SECONDS))
