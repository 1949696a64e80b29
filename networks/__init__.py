"""Network architectures for any PyTorch or MONAI pipeline. Of sonolesion they import only ``transforms``."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .lesion_vit import LesionViT
from .r2attunet import R2AttUNet
from .resunet import ResUNet
from .se_unet import SEUNet
from .skunet import SKUNet

if TYPE_CHECKING:
    from .bgmnet import BGMNet
    from .sbe_fcos import SBEFCOS

__all__ = ["SBEFCOS", "BGMNet", "LesionViT", "R2AttUNet", "ResUNet", "SEUNet", "SKUNet"]

_LAZY_MODULES = {"BGMNet": ".bgmnet", "SBEFCOS": ".sbe_fcos"}


def __getattr__(name: str) -> Any:
    """Import the networks that depend on timm on first access, because importing timm takes several seconds."""
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY_MODULES[name], __name__), name)
