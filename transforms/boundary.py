"""Boundary maps from masks."""

import cv2
import numpy as np
import torch
from monai.config import NdarrayOrTensor
from monai.transforms import Transform

from .base import DictionaryTransform, copy_metadata, to_image_tensor


class MaskToBoundary(Transform):
    """Compute the binary Canny edge map of each channel of a ``(C, H, W)`` mask. The image border is not an edge.

    Example:
        >>> mask = torch.zeros(1, 3, 6)
        >>> mask[:, :, 3:] = 1
        >>> MaskToBoundary()(mask)[0, 1].int().tolist()
        [0, 0, 1, 0, 0, 0]
    """

    def __call__(self, data: NdarrayOrTensor) -> torch.Tensor:
        mask = to_image_tensor(data)
        edges = [cv2.Canny(channel * np.uint8(255), 100, 200) > 0 for channel in (mask > 0).cpu().numpy()]
        return copy_metadata(torch.from_numpy(np.stack(edges)).to(mask), data)


class MaskToBoundaryd(DictionaryTransform):
    """Dictionary form of :class:`MaskToBoundary`. Set ``new_keys`` to keep the masks."""

    array_transform_class = MaskToBoundary
