"""Preprocessing transforms on arrays."""

from collections.abc import Hashable, Mapping
from typing import Any

import cv2
import numpy as np

from ..errors import SonolesionError
from ..transforms.arrays import RESIZE_MODES, binarize_mask, resize_array, to_array


class ResizeViewd:
    """Resize ``image`` with ``mode``, and any binary ``label`` with ``label_mode``, to a square of ``size``."""

    def __init__(self, *, size: int, mode: str = "bicubic", label_mode: str = "bicubic") -> None:
        for name, value in {"mode": mode, "label_mode": label_mode}.items():
            if value not in RESIZE_MODES:
                raise SonolesionError(f"{name} is {value!r}, not one of {', '.join(RESIZE_MODES)}")
        self.size = size
        self.mode = mode
        self.label_mode = label_mode

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        item = {**data, "image": resize_array(data["image"], self.size, self.mode)}
        if "label" in item:
            item["label"] = binarize_mask(resize_array(item["label"], self.size, self.label_mode))
        return item


class MedianFilterd:
    """Apply a 3x3 median to ``image``. The values are those of MONAI's ``MedianSmoothd`` with a radius of 1."""

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return {**data, "image": np.stack([cv2.medianBlur(channel, 3) for channel in to_array(data["image"])])}
