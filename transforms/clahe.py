"""Contrast-limited adaptive histogram equalization (Zuiderveld 1994)."""

import torch
from monai.config import NdarrayOrTensor
from monai.transforms import Transform

from .arrays import equalize_contrast, to_array
from .base import DictionaryTransform, copy_metadata, to_image_tensor


class CLAHE(Transform):
    """Equalize the histogram of each channel of ``(C, H, W)`` per tile, at 256 gray levels.

    Args:
        clip_limit: maximum height of a histogram bin, as a multiple of the mean height. It bounds the contrast gain.
        tiles: number of tiles along each axis.
        white: maximum intensity of input and output. An input outside ``[0, white]`` raises ``ValueError``.

    Example:
        >>> low_contrast = torch.linspace(0.4, 0.6, 64).repeat(1, 64, 1)
        >>> bool(CLAHE(tiles=1)(low_contrast).std() > 2 * low_contrast.std())
        True
    """

    def __init__(self, *, clip_limit: float = 2.0, tiles: int = 8, white: float = 1.0) -> None:
        self.clip_limit = clip_limit
        self.tiles = tiles
        self.white = white

    def __call__(self, data: NdarrayOrTensor) -> torch.Tensor:
        image = to_image_tensor(data)
        equalized = equalize_contrast(to_array(image), clip_limit=self.clip_limit, tiles=self.tiles, white=self.white)
        return copy_metadata(torch.from_numpy(equalized).to(image), data)


class CLAHEd(DictionaryTransform):
    """Dictionary form of :class:`CLAHE`."""

    array_transform_class = CLAHE
