"""Anisotropic diffusion (Perona and Malik 1990)."""

from typing import Any

import torch
from monai.config import NdarrayOrTensor
from monai.transforms import Transform

from .arrays import diffuse_image
from .base import DictionaryTransform, copy_metadata, to_float_tensor


class AnisotropicDiffusion(Transform):
    """Apply edge-preserving smoothing to the last two axes of an image or batch, on the input's device.

    Each iteration adds ``strength / 4 * sum(exp(-(d / threshold) ** 2) * d)`` to a pixel, over its four neighbors,
    with ``d`` the neighbor minus the pixel. The flux across the border is zero, so the mean is preserved.

    Args:
        iterations: number of diffusion steps.
        threshold: intensity difference, in the image's units, above which an edge is preserved.
        strength: step size in (0, 1]. The scheme is unstable above 1.

    Example:
        >>> diffusion = AnisotropicDiffusion(iterations=1, threshold=2**20, strength=1)
        >>> diffusion(torch.tensor([[[0.0, 4, 0]]])).round(decimals=4).tolist()
        [[[1.0, 2.0, 1.0]]]
    """

    def __init__(self, *, iterations: int = 10, threshold: float = 0.1, strength: float = 0.6) -> None:
        if not 0 < strength <= 1 or threshold <= 0:
            raise ValueError(f"strength must be in (0, 1] and threshold above 0, got {strength} and {threshold}")
        self.iterations = iterations
        self.threshold = threshold
        self.strength = strength

    def __call__(self, data: NdarrayOrTensor) -> torch.Tensor:
        if data.ndim > 3 and data.shape[-1] == 1:
            raise ValueError(f"the shape {tuple(data.shape)} is a single-slice volume: remove its last axis first")
        settings: dict[str, Any] = {
            "iterations": self.iterations,
            "threshold": self.threshold,
            "strength": self.strength,
        }
        return copy_metadata(diffuse_image(to_float_tensor(data).detach(), **settings, library=torch), data)


class AnisotropicDiffusiond(DictionaryTransform):
    """Dictionary form of :class:`AnisotropicDiffusion`."""

    array_transform_class = AnisotropicDiffusion
