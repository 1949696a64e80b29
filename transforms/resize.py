"""Antialiased, invertible resizing."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch
from monai.config import NdarrayOrTensor
from monai.data import MetaTensor
from monai.transforms import InvertibleTransform
from monai.utils import TraceKeys, ensure_tuple_rep, look_up_option

from .arrays import RESIZE_MODES, binarize_mask, resize_array, to_array
from .base import DictionaryTransform, copy_metadata, to_image_tensor, update_affine


def _resize_image(data: NdarrayOrTensor, size: Sequence[int], mode: str, *, binary: bool) -> torch.Tensor:
    image = to_image_tensor(data)
    resized = resize_array(to_array(image), size, mode)
    result = copy_metadata(torch.from_numpy(binarize_mask(resized) if binary else resized).to(image.device), data)
    return update_affine(result, [source / target for source, target in zip(image.shape[1:], size, strict=True)])


class SmoothResize(InvertibleTransform):
    """Resize ``(C, H, W)`` with a filter whose support scales with the downsampling factor, as Pillow does.

    MONAI's ``Resize`` either aliases, so that the result depends on the source resolution, or blurs at full size
    first, which is slow and darkens the border. The output is clipped to the input's value range. ``inverse`` and
    MONAI's ``Invertd`` restore the source size and affine.

    Args:
        size: ``(rows, columns)``, or one number for a square.
        mode: ``"bicubic"``, ``"bilinear"``, or ``"nearest"``, which does not filter.
        binary: round the result, for a mask of zeros and ones.

    Example:
        >>> stripes = torch.tensor([0.0, 1.0]).repeat(1, 60, 30)
        >>> resize = SmoothResize(size=12)
        >>> round(resize(stripes)[0, 6, 6].item(), 1)
        0.5
        >>> resize.inverse(resize(stripes)).shape
        torch.Size([1, 60, 60])
    """

    def __init__(self, *, size: int | tuple[int, int], mode: str = "bicubic", binary: bool = False) -> None:
        self.size = ensure_tuple_rep(size, 2)
        self.mode = look_up_option(mode, RESIZE_MODES)
        self.binary = binary

    def __call__(self, data: NdarrayOrTensor) -> torch.Tensor:
        result = _resize_image(data, self.size, self.mode, binary=self.binary)
        if isinstance(result, MetaTensor) and self.tracing:
            # push_transform() would copy the metadata twice more. Invertd(nearest_interp=True) overwrites "mode".
            operation = {TraceKeys.ORIG_SIZE: tuple(data.shape[1:]), TraceKeys.EXTRA_INFO: {"mode": self.mode}}
            result.applied_operations = [*result.applied_operations, self.get_transform_info() | operation]
        return result

    def inverse(self, data: torch.Tensor) -> torch.Tensor:
        operation = self.pop_transform(data)
        mode = operation[TraceKeys.EXTRA_INFO]["mode"]
        return _resize_image(data, operation[TraceKeys.ORIG_SIZE], mode, binary=self.binary)


class SmoothResized(DictionaryTransform, InvertibleTransform):
    """Dictionary form of :class:`SmoothResize`."""

    array_transform_class = SmoothResize

    def inverse(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        inverted = dict(data)
        for key in self.new_keys:
            if key in data or not self.allow_missing_keys:
                inverted[key] = self.transform.inverse(data[key])
        return inverted
