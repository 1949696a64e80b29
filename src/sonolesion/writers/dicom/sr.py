"""A TID 1500 measurement report, with a planar measurement group for each lesion and a group for the whole image."""

import numpy as np
from highdicom import sr
from pydicom import Dataset, uid
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from ...findings.lesions import Lesion, round_significant
from ...findings.risk import Assessment, RiskCategory
from ...findings.scans import ScanFindings
from ...scans.regions import compute_bounding_box
from .descriptor_codes import build_descriptor_evaluations
from .source import NO_LESION_LABEL, SourceImage

type _MeasurementGroup = sr.PlanarROIMeasurementsAndQualitativeEvaluations | sr.MeasurementsAndQualitativeEvaluations

_PERCENT = Code("%", "UCUM", "Percent")

# The risk categories are not BI-RADS assessments and have no standard codes, so they use a private coding scheme.
_PRIVATE_SCHEME = "99SONOLESION"
_RISK_CATEGORY = Code("risk_category", _PRIVATE_SCHEME, "Risk category")
_IS_BREAST = Code("is_breast", _PRIVATE_SCHEME, "Image shows breast tissue")

# Attribute name -> concept, unit, and the conversion factor to that unit.
_MEASUREMENTS = {
    "longest_diameter_mm": (codes.SCT.LongAxis, codes.UCUM.Millimeter, 1),
    "perpendicular_diameter_mm": (codes.SCT.PerpendicularAxis, codes.UCUM.Millimeter, 1),
    "area_mm2": (codes.SCT.Area, codes.UCUM.SquareMillimeter, 1),
    "depth_mm": (codes.DCM.ROIDepth, codes.UCUM.Millimeter, 1),
    "confidence": (codes.DCM.CertaintyOfFinding, _PERCENT, 100),
    "malignancy": (codes.DCM.ProbabilityOfCancer, _PERCENT, 100),
}


def build_structured_report(findings: ScanFindings, source: SourceImage, seg: Dataset | None = None) -> Dataset:
    """Return an SR with each lesion measured in its largest frame. ``seg``, if given, is listed as evidence."""
    groups: list[_MeasurementGroup] = [
        _build_lesion_group(lesion, source) for lesion in findings.largest_occurrences.values()
    ]
    if not groups:  # TID 1500 requires a measurement group
        groups.append(_build_image_group(NO_LESION_LABEL, Assessment(), findings, source))
    if findings.assessment != Assessment():
        groups.append(_build_image_group("Whole image", findings.assessment, findings, source))
    device = sr.DeviceObserverIdentifyingAttributes(
        uid=uid.generate_uid(entropy_srcs=["sonolesion", source.model.bundle]),
        name="sonolesion",
        model_name=source.model.bundle,
    )
    content = sr.MeasurementReport(
        observation_context=sr.ObservationContext(observer_device_context=sr.ObserverContext(codes.DCM.Device, device)),
        procedure_reported=codes.SCT.DiagnosticUltrasonography,
        imaging_measurements=groups,
    )
    evidence = [source.header] if seg is None else [source.header, seg]
    series_arguments = source.build_series_arguments(
        9002, "Lesion measurements", *(item.SOPInstanceUID for item in evidence)
    )
    return sr.ComprehensiveSR(evidence, content, is_complete=True, **series_arguments)


def _build_lesion_group(lesion: Lesion, source: SourceImage) -> sr.PlanarROIMeasurementsAndQualitativeEvaluations:
    label, tracking_uid = source.get_tracking_identifiers(lesion.id)
    image = _reference_frame(source, lesion.frame)
    vertices = lesion.polygon
    return sr.PlanarROIMeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(uid=tracking_uid, identifier=label),
        referenced_region=sr.ImageRegion("POLYLINE", np.vstack([vertices, vertices[:1]]), image),
        finding_type=codes.SCT.Lesion,
        algorithm_id=_identify_algorithm(source),
        measurements=_build_measurements(lesion),
        qualitative_evaluations=_build_risk_evaluations(lesion.risk_category)
        + build_descriptor_evaluations(lesion.descriptors),
    )


def _build_image_group(
    label: str, assessment: Assessment, findings: ScanFindings, source: SourceImage
) -> sr.MeasurementsAndQualitativeEvaluations:
    """Return a group about the whole scan. It has the tissue's box: OHIF fails on a group without coordinates."""
    evaluations = _build_risk_evaluations(assessment.risk_category)
    if assessment.is_breast is not None:
        evaluations.append(
            sr.QualitativeEvaluation(_IS_BREAST, codes.SCT.Yes if assessment.is_breast else codes.SCT.No)
        )
    group = sr.MeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(uid=source.derive_uid(label), identifier=label),
        algorithm_id=_identify_algorithm(source),
        measurements=_build_measurements(assessment),
        qualitative_evaluations=evaluations,
        source_images=[sr.SourceImageForMeasurementGroup(source.header.SOPClassUID, source.header.SOPInstanceUID)],
    )
    x0, y0, x1, y1 = compute_bounding_box(findings.regions)
    corners = np.array([[x0, y0], [x1, y0], [x1, y1], [x0, y1], [x0, y0]], float)
    box = sr.ScoordContentItem(codes.DCM.SourceOfMeasurement, "POLYLINE", corners, relationship_type="CONTAINS")
    box.ContentSequence = sr.ContentSequence([_reference_frame(source, findings.key_frame)])
    group[0].ContentSequence.append(box)
    return group


def _reference_frame(source: SourceImage, frame_index: int) -> sr.SourceImageForRegion:
    frame_numbers = [frame_index + 1] if source.is_multiframe else None
    return sr.SourceImageForRegion(source.header.SOPClassUID, source.header.SOPInstanceUID, frame_numbers)


def _build_measurements(subject: Lesion | Assessment) -> list[sr.Measurement]:
    """Return a measurement for each attribute of ``_MEASUREMENTS`` that ``subject`` has and that is not None."""
    return [
        sr.Measurement(concept, round_significant(factor * value), unit)
        for name, (concept, unit, factor) in _MEASUREMENTS.items()
        if (value := getattr(subject, name, None)) is not None
    ]


def _build_risk_evaluations(category: RiskCategory | None) -> list[sr.QualitativeEvaluation]:
    if category is None:
        return []
    return [sr.QualitativeEvaluation(_RISK_CATEGORY, Code(str(category), _PRIVATE_SCHEME, category.capitalize()))]


def _identify_algorithm(source: SourceImage) -> sr.AlgorithmIdentification:
    model = source.model
    return sr.AlgorithmIdentification(model.bundle, model.version, [f"weights_sha256={model.weights_sha256}"])
