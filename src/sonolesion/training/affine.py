"""Random affine augmentation with OpenCV, which needs a fraction of the CPU time of MONAI's ``RandAffined``."""

from collections.abc import Hashable, Mapping
from typing import Any

import cv2
import numpy as np
import torch
from monai.transforms import RandomizableTransform
from numpy.typing import NDArray

from ..transforms.base import to_image_tensor

_INTERPOLATION = {"image": cv2.INTER_LINEAR, "label": cv2.INTER_NEAREST}


class RandWarpd(RandomizableTransform):
    """Apply one random affine map to ``image`` (bilinear) and ``label`` (nearest neighbor), with zero padding.

    An output pixel at ``p``, relative to the image center, samples the input at ``R @ H @ (S @ p + t)``, as in MONAI's
    ``RandAffined``. The outputs carry no metadata, so this transform is for training only.

    Args:
        prob: probability of applying the map.
        max_rotation: ``R`` rotates by up to this many radians in either direction.
        max_shear: bound on the magnitude of the off-diagonal entries of ``H``.
        max_translation: bound on the magnitude of ``t`` in pixels, as ``(rows, columns)``.
        scale_range: range of each diagonal entry of ``S``. Values below 1 magnify.
    """

    def __init__(
        self,
        *,
        prob: float,
        max_rotation: float = 0,
        max_shear: float = 0,
        max_translation: tuple[float, float] = (0, 0),
        scale_range: tuple[float, float] = (1, 1),
    ) -> None:
        super().__init__(prob)
        self.max_rotation = max_rotation
        self.max_shear = max_shear
        self.max_translation = np.array(max_translation[::-1])
        self.scale_range = scale_range

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        result = dict(data)
        self.randomize(None)
        if self._do_transform:
            size = tuple(data["image"].shape[:0:-1])
            matrix = self._sample_matrix(center=(np.array(size) - 1) / 2)
            for key, interpolation in _INTERPOLATION.items():
                flags = interpolation | cv2.WARP_INVERSE_MAP
                channels = to_image_tensor(data[key]).numpy()
                warped = [cv2.warpAffine(channel, matrix, size, flags=flags) for channel in channels]
                result[key] = torch.from_numpy(np.stack(warped))
        return result

    def _sample_matrix(self, center: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the 2x3 matrix that maps output ``(x, y)`` coordinates to input coordinates."""
        angle = self.R.uniform(-self.max_rotation, self.max_rotation)
        rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        shear = np.eye(2) + np.fliplr(np.diag(self.R.uniform(-self.max_shear, self.max_shear, 2)))
        translation = rotation @ shear @ self.R.uniform(-self.max_translation, self.max_translation)
        linear = rotation @ shear @ np.diag(self.R.uniform(*self.scale_range, 2))
        return np.column_stack([linear, center + translation - linear @ center])
