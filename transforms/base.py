"""Base classes for dictionary transforms, and tensor conversions that the transforms share."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import torch
from monai.config import KeysCollection, NdarrayOrTensor
from monai.data import MetaTensor, get_track_meta
from monai.transforms import MapTransform, Randomizable, Transform
from monai.utils import convert_to_dst_type, convert_to_tensor, ensure_tuple


class DictionaryTransform(MapTransform):
    """Apply the subclass's ``array_transform_class`` to the value of each key.

    Args:
        keys: keys of the values to transform.
        new_keys: keys under which to store the results, one for each of ``keys``. The default replaces the inputs.
        allow_missing_keys: skip absent keys instead of raising ``KeyError``.
        settings: arguments of ``array_transform_class``.
    """

    array_transform_class: ClassVar[Callable[..., Transform]]
    transform: Any

    def __init__(
        self,
        keys: KeysCollection,
        *,
        new_keys: KeysCollection | None = None,
        allow_missing_keys: bool = False,
        **settings: Any,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.new_keys = self.keys if new_keys is None else ensure_tuple(new_keys)
        if len(self.new_keys) != len(self.keys):
            raise ValueError(f"new_keys is {self.new_keys}; expected one key for each of keys {self.keys}")
        self.transform = type(self).array_transform_class(**settings)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        key_pairs = self.key_iterator(data, self.new_keys)
        return {**data, **{new_key: self.transform(data[key]) for key, new_key in key_pairs}}


class RandomDictionaryTransform(DictionaryTransform, Randomizable):
    """A :class:`DictionaryTransform` of a random transform, which samples new parameters for each key."""

    def set_random_state(self, seed: int | None = None, state: np.random.RandomState | None = None) -> Self:
        self.transform.set_random_state(seed, state)
        return self

    def randomize(self, data: Any) -> None:
        """Do nothing: the array transform samples its parameters on each call."""


def to_float_tensor(image: NdarrayOrTensor) -> torch.Tensor:
    """Convert ``image`` to a float32 tensor without metadata, on the same device."""
    return convert_to_tensor(image, dtype=torch.float32, track_meta=False)


def to_image_tensor(image: NdarrayOrTensor) -> torch.Tensor:
    """Check that ``image`` is ``(C, H, W)``, and convert it as :func:`to_float_tensor` does."""
    if image.ndim != 3:
        raise ValueError(f"expected one channel-first 2D image, (C, H, W), but got the shape {tuple(image.shape)}")
    return to_float_tensor(image)


def update_affine(image: torch.Tensor, spacing: Sequence[float], origin: Sequence[float] = (0, 0)) -> torch.Tensor:
    """Update the affine of a resampled ``image`` in place, if it has one, and return ``image``.

    Args:
        image: the resampled image, with the source's affine.
        spacing: size of an output pixel in source pixels, for each axis.
        origin: position of the output's top-left corner in source pixels.
    """
    if isinstance(image, MetaTensor):
        resampling = torch.eye(len(image.affine), dtype=image.affine.dtype)
        for axis in range(2):
            resampling[axis, axis], resampling[axis, -1] = spacing[axis], origin[axis] + (spacing[axis] - 1) / 2
        image.affine = image.affine @ resampling
    return image


def copy_metadata(result: torch.Tensor, source: NdarrayOrTensor) -> torch.Tensor:
    """Return ``result`` with the metadata of ``source``, as MONAI's transforms do."""
    return convert_to_dst_type(result, convert_to_tensor(source, track_meta=get_track_meta()), dtype=result.dtype)[0]
