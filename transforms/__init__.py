"""Transforms in array and dictionary form. They import nothing else of sonolesion and work in any MONAI pipeline."""

from .boundary import MaskToBoundary, MaskToBoundaryd
from .boxes import MaskToBoxes, MaskToBoxesd
from .clahe import CLAHE, CLAHEd
from .diffusion import AnisotropicDiffusion, AnisotropicDiffusiond
from .enhancement import SegmentationEnhance, SegmentationEnhanced
from .filters import RandScannerFilters, RandScannerFiltersd
from .gain import RandGainField, RandGainFieldd
from .marks import RandMarks, RandMarksd
from .resize import SmoothResize, SmoothResized
from .zero_pad_scale import RandZeroPadScale, RandZeroPadScaled, ZeroPadScale, ZeroPadScaled

__all__ = [
    "CLAHE",
    "AnisotropicDiffusion",
    "AnisotropicDiffusiond",
    "CLAHEd",
    "MaskToBoundary",
    "MaskToBoundaryd",
    "MaskToBoxes",
    "MaskToBoxesd",
    "RandGainField",
    "RandGainFieldd",
    "RandMarks",
    "RandMarksd",
    "RandScannerFilters",
    "RandScannerFiltersd",
    "RandZeroPadScale",
    "RandZeroPadScaled",
    "SegmentationEnhance",
    "SegmentationEnhanced",
    "SmoothResize",
    "SmoothResized",
    "ZeroPadScale",
    "ZeroPadScaled",
]
