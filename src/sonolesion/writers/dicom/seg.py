"""A DICOM Segmentation with a segment for each lesion."""

import math
from collections.abc import Iterable
from copy import deepcopy

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.tag import Tag

from ...findings.lesions import Lesion, rasterize_lesions
from ...findings.scans import ScanFindings
from ..style import RISK_COLORS
from .geometry import Geometry, read_geometry
from .source import NO_LESION_LABEL, SourceImage, derive_uid


def build_segmentation(findings: ScanFindings, source: SourceImage) -> Dataset:
    """Return a SEG with a segment for each lesion, or with one empty segment if there is no lesion.

    It stores the frames that have a lesion, and the first and the last, from which dcmqi takes the extent of a cine.
    highdicom rejects a cine without a frame of reference, so frames are added to a one-frame object.
    """
    shape, tracks = findings.scan.shape[1:], findings.tracks
    frames: dict[tuple[int, int], list[Lesion]] = {(1, 0): [], (1, findings.scan.shape[0] - 1): []}
    frames |= {(number, lesion.frame): [lesion] for number, track in tracks.items() for lesion in track}
    frames = dict(sorted(frames.items()))
    is_binary = _can_pack_bits(shape[0] * shape[1], len(frames))
    seg = hd.seg.Segmentation(
        [source.header],
        np.zeros((1, *shape), bool),
        "BINARY" if is_binary else "FRACTIONAL",
        [_describe_segment(source)],
        fractional_type="OCCUPANCY",
        max_fractional_value=1,
        omit_empty_frames=False,
        **source.build_series_arguments(9001, "Lesion segmentation"),
    )
    seg.SegmentSequence = [
        _describe_segment(source, lesion) for lesion in findings.largest_occurrences.values()
    ] or seg.SegmentSequence
    geometry = read_geometry(source.scan.header)
    seg.FrameOfReferenceUID = geometry.frame_of_reference_uid or derive_uid("frame", source.header.SOPInstanceUID)
    seg.PositionReferenceIndicator = seg.ContentCreatorName = None
    if source.is_multiframe:
        time_dimension = deepcopy(seg.DimensionIndexSequence[0])
        time_dimension.DimensionIndexPointer = Tag("TemporalPositionIndex")
        time_dimension.FunctionalGroupPointer = Tag("FrameContentSequence")
        time_dimension.DimensionDescriptionLabel = "Frame of the source"
        seg.DimensionIndexSequence.append(time_dimension)
    derivation = seg.PerFrameFunctionalGroupsSequence[0].DerivationImageSequence
    seg.SharedFunctionalGroupsSequence = [_build_shared_groups(geometry)]
    seg.PerFrameFunctionalGroupsSequence = [
        _build_functional_groups(
            segment_number, frame + 1 if source.is_multiframe else None, geometry.compute_position(frame), derivation
        )
        for segment_number, frame in frames
    ]
    seg.NumberOfFrames = len(frames)
    masks = (rasterize_lesions(lesions, shape) for lesions in frames.values())
    encoded_frames = (np.packbits(mask, bitorder="little") if is_binary else mask for mask in masks)
    seg.add_new("PixelData", "OB", b"".join(frame.tobytes() for frame in encoded_frames))
    return seg


def _describe_segment(source: SourceImage, lesion: Lesion | None = None) -> hd.seg.SegmentDescription:
    """Describe the segment of ``lesion``, or the empty segment of a scan without lesions."""
    tracking_id, tracking_uid = source.get_tracking_identifiers(lesion.id) if lesion else (None, None)
    return hd.seg.SegmentDescription(
        lesion.id if lesion else 1,
        tracking_id or NO_LESION_LABEL,
        codes.SCT.MorphologicallyAbnormalStructure,
        codes.SCT.Lesion,
        "AUTOMATIC",
        hd.AlgorithmIdentificationSequence(
            source.model_name,
            codes.DCM.ArtificialIntelligence,
            source.model_version,
            parameters={"weights_sha256": source.model.weights_sha256},
        ),
        tracking_id=tracking_id,
        tracking_uid=tracking_uid,
        display_color=hd.color.CIELabColor.from_rgb(*RISK_COLORS[lesion.risk_category if lesion else None]),
    )


def _build_shared_groups(geometry: Geometry) -> Dataset:
    groups, orientation, measures = Dataset(), Dataset(), Dataset()
    orientation.ImageOrientationPatient = _format_decimals(geometry.orientation)
    measures.PixelSpacing = _format_decimals(geometry.pixel_spacing)
    measures.SliceThickness = measures.SpacingBetweenSlices = _format_decimals([abs(geometry.frame_offset)])
    groups.PlaneOrientationSequence, groups.PixelMeasuresSequence = [orientation], [measures]
    return groups


def _format_decimals(values: Iterable[float]) -> list[str]:
    """Return ``values`` as decimal strings, which have at most 16 characters."""
    return [f"{value:.9g}" for value in values]


def _build_functional_groups(
    segment_number: int, frame_number: int | None, position: Iterable[float], derivation: Iterable[Dataset]
) -> Dataset:
    groups, segment, content, plane = Dataset(), Dataset(), Dataset(), Dataset()
    plane.ImagePositionPatient, groups.PlanePositionSequence = _format_decimals(position), [plane]
    segment.ReferencedSegmentNumber = content.DimensionIndexValues = segment_number
    groups.SegmentIdentificationSequence, groups.FrameContentSequence = [segment], [content]
    groups.DerivationImageSequence = deepcopy(derivation)
    if frame_number:
        content.DimensionIndexValues, content.TemporalPositionIndex = [segment_number, frame_number], frame_number
        groups.DerivationImageSequence[0].SourceImageSequence[0].ReferencedFrameNumber = frame_number
    return groups


def _can_pack_bits(pixel_count: int, frame_count: int) -> bool:
    """Return whether viewers read ``frame_count`` frames of ``pixel_count`` pixels at one bit for each pixel.

    PS3.5 8.1.1 packs frames without padding, and pads the total to an even length. OHIF's loader rejects that padding
    byte, and may assume that each frame starts on a byte.
    """
    return (frame_count == 1 or pixel_count % 8 == 0) and math.ceil(pixel_count * frame_count / 8) % 2 == 0
