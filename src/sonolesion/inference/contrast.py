"""The contrast preprocessing of Wang and Yao 2022, for R2AttU-Net and the detector."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from ..engines.chain import TransformChain
from ..transforms.arrays import diffuse_image, equalize_contrast, to_array


class EnhanceContrastd:
    """Apply CLAHE and then anisotropic diffusion to ``image``. ``keep_original`` appends the unfiltered channel."""

    def __init__(self, *, keep_original: bool) -> None:
        self.keep_original = keep_original
        self.clahe: dict[str, Any] = {"clip_limit": 2.0, "tiles": 8, "white": 1.0}
        self.diffusion: dict[str, Any] = {"iterations": 10, "threshold": 0.1, "strength": 0.6}

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        image = to_array(data["image"])
        filtered = diffuse_image(equalize_contrast(image, **self.clahe), **self.diffusion)
        return {**data, "image": np.concatenate([filtered, image]) if self.keep_original else filtered}


def build_contrast_enhancement(*, enhancement: str, sbe_image: str = "original") -> TransformChain:
    """Return :class:`EnhanceContrastd`, unless ``enhancement`` is ``none``.

    With ``enhancement="sbe"`` and ``sbe_image="original"``, the unfiltered image is appended as a second channel,
    which :class:`~sonolesion.networks.SBEFCOS` enhances.
    """
    keep_original = (enhancement, sbe_image) == ("sbe", "original")
    return TransformChain([] if enhancement == "none" else [EnhanceContrastd(keep_original=keep_original)])
