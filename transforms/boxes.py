"""Boxes from masks."""

import cv2
import torch
from monai.config import NdarrayOrTensor
from monai.transforms import Transform

from .base import DictionaryTransform, to_image_tensor


class MaskToBoxes(Transform):
    """Compute ``[x0, y0, x1, y1)`` for each connected component of a ``(C, H, W)`` mask; ``x`` is the last axis.

    Every channel counts as foreground, so remove the background channel of a one-hot mask first.

    Args:
        stray_pixels: ignore components of at most this area as annotation noise, unless no component is larger.
        rows_first: return ``[y0, x0, y1, x1)``, the axis order that MONAI's box transforms expect.

    Example:
        >>> mask = torch.zeros(1, 8, 8)
        >>> mask[0, 1:3, 2:7] = 1
        >>> MaskToBoxes()(mask).tolist()
        [[2, 1, 7, 3]]
    """

    def __init__(self, *, stray_pixels: int = 10, rows_first: bool = False) -> None:
        self.stray_pixels = stray_pixels
        self.rows_first = rows_first

    def __call__(self, data: NdarrayOrTensor) -> torch.Tensor:
        mask = (to_image_tensor(data) > 0).any(dim=0).to("cpu", torch.uint8).contiguous()
        stats = torch.from_numpy(cv2.connectedComponentsWithStats(mask.numpy())[2][1:]).long()
        is_large = stats[:, cv2.CC_STAT_AREA] > self.stray_pixels
        stats = stats[is_large] if is_large.any() else stats
        boxes = torch.cat([stats[:, :2], stats[:, :2] + stats[:, 2:4]], dim=1)
        return boxes[:, [1, 0, 3, 2]] if self.rows_first else boxes


class MaskToBoxesd(DictionaryTransform):
    """Dictionary form of :class:`MaskToBoxes`. Set ``new_keys`` to keep the masks."""

    array_transform_class = MaskToBoxes
