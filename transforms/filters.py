"""Random simulation of vendor-specific scanner post-processing."""

import cv2
import torch
import torch.nn.functional as F
from monai.config import NdarrayOrTensor
from monai.transforms import RandomizableTransform
from torch import Tensor

from .base import RandomDictionaryTransform, copy_metadata, to_image_tensor


class RandScannerFilters(RandomizableTransform):
    """Apply up to three random filters to a ``(C, H, W)`` image in [0, 1], and rescale the result to that range.

    1. Gain equalization: ``image * (mean / local_mean) ** g``, with ``g`` from 0 to 0.7.
    2. With probability 0.6, sharpening or smoothing: ``image + w * (blurred - image)``, with ``w`` from -1.5 to 0.6.
    3. With probability 0.6, additive speckled clutter of mean intensity up to 0.15.

    Args:
        prob: probability of applying the filters.

    Example:
        >>> RandScannerFilters(prob=1.0)(torch.rand(1, 64, 64)).max().item() <= 1
        True
    """

    def __init__(self, *, prob: float = 0.5) -> None:
        super().__init__(prob)

    def __call__(self, data: NdarrayOrTensor) -> Tensor:
        image = to_image_tensor(data)
        self.randomize(None)
        if self._do_transform:
            image = self._equalize_gain(image)
            if self.R.rand() < 0.6:
                image = self._adjust_sharpness(image)
            if self.R.rand() < 0.6:
                image = self._add_clutter(image)
            image = image.clamp(min=0) / image.max().clamp(min=1)
        return copy_metadata(image, data)

    def _equalize_gain(self, image: Tensor) -> Tensor:
        pooled = F.adaptive_avg_pool2d(image[None], int(self.R.choice([6, 10, 16, 24])))
        local_mean = F.interpolate(pooled, image.shape[1:], mode="bicubic")[0].clamp(min=0.02) + 0.03
        return image * (image.mean().clamp(min=0) / local_mean) ** self.R.uniform(0, 0.7)

    def _adjust_sharpness(self, image: Tensor) -> Tensor:
        sigma = self.R.uniform(1, 3)
        channels = image.cpu().numpy()
        blurred = torch.stack([torch.from_numpy(cv2.GaussianBlur(channel, (0, 0), sigma)) for channel in channels])
        return image.lerp(blurred.to(image.device), self.R.uniform(-1.5, 0.6))

    def _add_clutter(self, image: Tensor) -> Tensor:
        """Add noise whose lateral correlation length exceeds its axial one, like that of speckle."""
        grid_size = (self.R.uniform([1 / 3, 1 / 5], [1, 1 / 2]) * image.shape[1:]).astype(int) + 1
        noise = to_image_tensor(self.R.normal(1, 0.4, (1, *grid_size))).to(image.device)
        return image + self.R.uniform(0, 0.15) * F.interpolate(noise[None], image.shape[1:], mode="bilinear")[0]


class RandScannerFiltersd(RandomDictionaryTransform):
    """Dictionary form of :class:`RandScannerFilters`. The filters are sampled independently for each key."""

    array_transform_class = RandScannerFilters
