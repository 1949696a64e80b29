"""The augmentation that the ``strong_augmentation`` setting enables."""

from collections.abc import Hashable, Mapping
from typing import Any

from monai.transforms import Compose, RandomizableTransform

from ..transforms.base import to_float_tensor
from .affine import RandWarpd


class RandGammaGaind(RandomizableTransform):
    """Compute ``gain * image ** gamma``, with ``gamma`` from 0.7 to 1.4 and ``gain`` from 0.75 to 1.25.

    Each is applied with probability 0.6. Unlike with MONAI's ``RandAdjustContrastd``, the result in one channel does
    not depend on the range of the others.
    """

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        image = to_float_tensor(data["image"])
        if self.R.rand() < 0.6:
            image = image.clamp(min=0) ** self.R.uniform(0.7, 1.4)
        if self.R.rand() < 0.6:
            image = image * self.R.uniform(0.75, 1.25)
        return {**data, "image": image}


def build_scanner_augmentation(*, enabled: bool = True) -> Compose:
    """Vary gamma, gain, scale, aspect ratio, shear, rotation and position, as they vary between examinations."""
    if not enabled:
        return Compose()
    warp = RandWarpd(prob=0.8, max_rotation=0.2, max_shear=0.1, max_translation=(12, 20), scale_range=(0.75, 1.25))
    return Compose([RandGammaGaind(), warp])
