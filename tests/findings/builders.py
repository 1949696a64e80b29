"""Scans and findings with known values, for tests that run no network."""

from pathlib import Path

import numpy as np
from pydicom import Dataset, uid

from sonolesion import Lesion, ScanFindings, read_scan
from sonolesion.findings.lesions import FrameFindings, find_components
from sonolesion.findings.model_info import ModelInfo
from sonolesion.findings.risk import Assessment, RiskScale
from sonolesion.scans.exam import read_exam_metadata
from sonolesion.scans.regions import Box, Region
from sonolesion.scans.scan import Scan
from tests.helpers import make_box_mask, make_dicom, make_region, make_texture, save_dicom

MODEL = ModelInfo("test_model", "1.2.3", "0123456789abcdef" * 4)
SCALE = RiskScale(0.5, (0.05, 0.3, 0.7))
SHAPE = (67, 91)  # the pixel count is not a multiple of 8, so SEG frames are not byte-aligned
FIRST_MASK, SECOND_MASK = make_box_mask(SHAPE, (10, 10, 30, 25)), make_box_mask(SHAPE, (50, 30, 60, 60))
_TEXTURE = make_texture(0, (120, 160))
EMPTY_MASK = np.zeros(SHAPE, bool)
CINE_MASKS = [EMPTY_MASK, FIRST_MASK, make_box_mask(SHAPE, (10, 10, 36, 25)) | SECOND_MASK, SECOND_MASK]


def write_source(directory, frame_count=1, name="a.dcm", **attributes):
    """Write a DICOM scan of ``SHAPE`` with 0.1 by 0.2 mm pixels. ``attributes`` override its header."""
    defaults = {
        "StudyInstanceUID": uid.generate_uid(),
        "SeriesInstanceUID": uid.generate_uid(),
        "SpecificCharacterSet": "ISO_IR 100",
        "PatientName": "Simulé^Secret",
        "PatientID": "SECRET-7",
        "SequenceOfUltrasoundRegions": [make_region((0, 4, 91, 67), (0.01, 0.02))],
    }
    if frame_count > 1:
        defaults["SOPClassUID"] = uid.UltrasoundMultiFrameImageStorage
    pixels = np.squeeze([make_texture(seed, SHAPE) for seed in range(frame_count)])
    return save_dicom(directory / name, make_dicom(pixels, **defaults | attributes))


def make_code_sequence(meaning, value="1"):
    item = Dataset()
    item.CodeMeaning, item.CodeValue, item.CodingSchemeDesignator = meaning, value, "99TEST"
    return [item]


def build_findings(path, masks, *, assessments=None, category=None, has_masks=True, spacing_mm=None):
    """Return findings with one mask a frame. Each lesion has confidence 0.9, malignancy 0.25 and ``category``."""
    findings = ScanFindings(read_scan(path), spacing_mm)
    region = findings.regions[0]
    for index, (mask, assessment) in enumerate(zip(masks, assessments or [Assessment()] * len(masks), strict=True)):
        lesions = [
            Lesion(
                index,
                box,
                0.9,
                0.25,
                component if has_masks else None,
                region.spacing_mm,
                region.box.y0,
                risk_category=category,
            )
            for box, component in find_components(mask)
        ]
        probability = mask if has_masks else None
        findings.add_frame(FrameFindings(index, mask, findings.regions, lesions, [], probability, assessment))
    return findings


def build_scored_findings(frames, *, pixels=None, threshold=None, is_breast=True, **attributes):
    """Return the findings of a DICOM data set, as a model with ``SCALE`` would rate it.

    Args:
        frames: for each frame, the ``(box, confidence, malignancy)`` of each candidate.
        pixels: the image of every frame. The default is one texture.
        threshold: the minimum confidence to list. The default lists the significant candidates.
        attributes: of the header, which has pixels of 0.1 by 0.1 mm.
    """
    pixels = _TEXTURE if pixels is None else pixels
    findings = ScanFindings(_HeaderScan(len(frames), pixels, attributes))
    for index, candidates in enumerate(frames):
        lesions, rejected, risks = [], [], [0]
        for box, confidence, malignancy in candidates:
            risks.append(SCALE.compute_risk(confidence, malignancy))
            mask, category = np.ones((box[3] - box[1], box[2] - box[0]), bool), SCALE.categorize(risks[-1])
            lesion = Lesion(index, Box(*box), confidence, malignancy, mask, (0.1, 0.1), risk_category=category)
            is_listed = SCALE.is_significant(confidence, malignancy) if threshold is None else confidence >= threshold
            (lesions if is_listed else rejected).append(lesion)
        rating = (max(risks), SCALE.categorize(max(risks))) if is_breast else (None, None)
        assessment = Assessment(is_breast, *rating, SCALE)
        findings.add_frame(FrameFindings(index, pixels, findings.regions, lesions, rejected, pixels, assessment))
    return findings


class _HeaderScan(Scan):
    """A scan with the metadata of a DICOM header. It is much faster to build than a file."""

    def __init__(self, frame_count, pixels, attributes):
        super().__init__(Path("scan.dcm"), (frame_count, *pixels.shape))
        header = Dataset()
        header.update(attributes)
        self.exam, self._pixels = read_exam_metadata(header), pixels
        self.regions = (Region(Box(0, 0, *pixels.shape[::-1]), (0.1, 0.1)),)

    def _decode_frames(self, indices):
        return (self._pixels for _ in indices)
