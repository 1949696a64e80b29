"""A random gain field: speckle at a fine scale, time-gain compensation and shadowing at a coarse scale."""

import torch
import torch.nn.functional as F
from monai.config import NdarrayOrTensor
from monai.transforms import RandomizableTransform

from .base import RandomDictionaryTransform, copy_metadata, to_float_tensor


class RandGainField(RandomizableTransform):
    """Compute ``clip(image * exp(s * n), 0, 1)`` on ``(C, H, W)``; ``n`` is upsampled standard normal noise.

    Args:
        prob: probability of applying the field.
        cells: minimum and maximum size of the noise grid. Its height and width are sampled independently.
        strength: ``s`` is sampled uniformly from 0 to this value.

    Example:
        >>> RandGainField(prob=1.0)(torch.zeros(1, 8, 8)).max().item()  # anechoic regions stay zero
        0.0
    """

    def __init__(self, *, prob: float = 0.5, cells: tuple[int, int] = (2, 6), strength: float = 0.3) -> None:
        super().__init__(prob)
        self.cells = cells
        self.strength = strength

    def __call__(self, data: NdarrayOrTensor) -> torch.Tensor:
        image = to_float_tensor(data)
        self.randomize(None)
        if self._do_transform:
            grid_size = self.R.randint(self.cells[0], self.cells[1] + 1, size=2)
            noise = to_float_tensor(self.R.normal(0, self.R.uniform(0, self.strength), (1, 1, *grid_size))).to(
                image.device
            )
            image = (image * F.interpolate(noise, image.shape[1:], mode="bilinear")[0].exp()).clamp(0, 1)
        return copy_metadata(image, data)


class RandGainFieldd(RandomDictionaryTransform):
    """Dictionary form of :class:`RandGainField`. The field is sampled independently for each key."""

    array_transform_class = RandGainField
