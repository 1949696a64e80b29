"""The standard codes of the BI-RADS descriptors (PS3.16 CID 6004, 6006, 6152, 6155 and 6341)."""

from highdicom import sr
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from ...findings.descriptors.lexicon import Descriptors

# Descriptor name -> its concept, and the code of each value.
_CODES: dict[str, tuple[Code, dict[str, Code]]] = {
    "shape": (
        codes.SCT.Shape,
        {"oval": codes.CID6004.OvoidShapeOval, "round": codes.CID6004.RoundShape, "irregular": codes.CID6004.Irregular},
    ),
    "orientation": (
        codes.DCM.Orientation,
        {"parallel": codes.CID6152.Parallel, "not_parallel": codes.CID6152.NotParallel},
    ),
    "margin": (
        codes.DCM.Margins,
        {
            "circumscribed": codes.CID6006.CircumscribedLesion,
            "not_circumscribed": codes.CID6341.NonCircumscribedMargin,  # CID 6006 has only the subtypes
        },
    ),
    "posterior_features": (
        codes.DCM.PosteriorAcousticFeatures,
        {
            "none": codes.CID6155.NoPosteriorAcousticFeatures,
            "enhancement": codes.CID6155.PosteriorEnhancement,
            "shadowing": codes.CID6155.PosteriorShadowing,
            "combined": codes.CID6155.CombinedPosteriorEnhancementAndShadowing,
        },
    ),
}


def build_descriptor_evaluations(descriptors: Descriptors) -> list[sr.QualitativeEvaluation]:
    """Return a coded entry for each descriptor that is known."""
    return [
        sr.QualitativeEvaluation(_CODES[name][0], _CODES[name][1][value])
        for name, value in descriptors.to_json().items()
        if value is not None
    ]
