"""Segmentation-based enhancement, SBE (Wang and Yao 2022)."""

from collections.abc import Hashable, Mapping
from typing import Any

import torch
from monai.config import KeysCollection, NdarrayOrTensor
from monai.transforms import MapTransform, Transform

from .base import copy_metadata, to_float_tensor


def attenuate_background(image: torch.Tensor, mask: torch.Tensor, background: float) -> torch.Tensor:
    """Multiply ``image`` by ``background`` where the boolean ``mask`` is False. TorchScript can compile this."""
    return torch.where(mask, image, image * background)


class SegmentationEnhance(Transform):
    """Compute ``image * (1 if mask > 0.5 else background)`` for each pixel.

    Use a mask predicted by a segmenter that was not trained on the image: a ground-truth mask leaks the label.

    Args:
        background: factor applied outside the mask.

    Example:
        >>> SegmentationEnhance(background=0.5)(torch.tensor([[[4.0, 4]]]), torch.tensor([[[1, 0]]])).tolist()
        [[[4.0, 2.0]]]
    """

    def __init__(self, *, background: float = 0.6) -> None:
        self.background = background

    def __call__(self, data: NdarrayOrTensor, mask: NdarrayOrTensor) -> torch.Tensor:  # type: ignore[override]
        image, foreground = to_float_tensor(data), to_float_tensor(mask) > 0.5
        size_pairs = zip(foreground.shape[::-1], image.shape[::-1], strict=False)
        is_broadcastable = all(mask_size in (1, image_size) for mask_size, image_size in size_pairs)
        if not is_broadcastable or foreground.ndim > image.ndim or foreground.shape[-2:] != image.shape[-2:]:
            raise ValueError(f"mask shape {tuple(foreground.shape)} does not match image shape {tuple(image.shape)}")
        return copy_metadata(attenuate_background(image, foreground.to(image.device), self.background), data)


class SegmentationEnhanced(MapTransform):
    """Dictionary form of :class:`SegmentationEnhance`, with the mask under ``mask_key``."""

    def __init__(
        self, keys: KeysCollection, *, mask_key: str, background: float = 0.6, allow_missing_keys: bool = False
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.mask_key = mask_key
        self.transform = SegmentationEnhance(background=background)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return {**data, **{key: self.transform(data[key], data[self.mask_key]) for key in self.key_iterator(data)}}
