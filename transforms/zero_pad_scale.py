"""Zero-pad scaling (Hoang et al. 2023): downscale an image, and zero-pad it to its original size."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection, NdarrayOrTensor
from monai.transforms import InvertibleTransform, MapTransform, RandomizableTransform
from monai.utils import TraceKeys, ensure_tuple_rep

from .arrays import SCALES, Maps, compute_scaled_window, crop_and_upscale, downscale_and_pad, to_array
from .base import copy_metadata, to_image_tensor, update_affine


def _compute_scale_and_offset(size: Sequence[int], scale: float) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each axis, the scale after rounding to whole pixels and the offset of the downscaled image."""
    starts, stops = np.array([(side.start, side.stop) for side in compute_scaled_window(size, scale)]).T
    return (stops - starts) / np.array(size), starts


def _resample_image(function: Callable[..., Maps], data: NdarrayOrTensor, scale: float, mode: str) -> torch.Tensor:
    image = to_image_tensor(data)
    return copy_metadata(torch.from_numpy(function(to_array(image), scale, mode)).to(image.device), data)


class ZeroPadScale(InvertibleTransform):
    """Downscale ``(C, H, W)`` about its center, and zero-pad it to ``(H, W)``. The transform is invertible.

    Args:
        scale: factor in (0, 1].
        mode: ``"bilinear"``, or ``"nearest-exact"`` for a mask.

    Example:
        >>> ZeroPadScale(scale=0.5)(torch.ones(1, 4, 4))[0].int().tolist()
        [[0, 0, 0, 0], [0, 1, 1, 0], [0, 1, 1, 0], [0, 0, 0, 0]]
    """

    def __init__(self, *, scale: float = 1.0, mode: str = "bilinear") -> None:
        self.scale = scale
        self.mode = mode

    def __call__(self, data: NdarrayOrTensor, scale: float | None = None) -> torch.Tensor:
        scale = self.scale if scale is None else scale
        result = _resample_image(downscale_and_pad, data, scale, self.mode)
        axis_scales, offsets = _compute_scale_and_offset(result.shape[1:], scale)
        result = update_affine(result, (1 / axis_scales).tolist(), (-offsets / axis_scales).tolist())
        if hasattr(result, "applied_operations"):
            # Invertd(nearest_interp=True) overwrites "mode".
            self.push_transform(result, extra_info={"scale": scale, "mode": self.mode})
        return result

    def inverse(self, data: torch.Tensor) -> torch.Tensor:
        parameters = self.pop_transform(data)[TraceKeys.EXTRA_INFO]
        axis_scales, offsets = _compute_scale_and_offset(data.shape[1:], parameters["scale"])
        result = _resample_image(crop_and_upscale, data, parameters["scale"], parameters["mode"])
        return update_affine(result, axis_scales.tolist(), offsets.tolist())


class RandZeroPadScale(RandomizableTransform, ZeroPadScale):
    """Apply :class:`ZeroPadScale` with a random scale. By default all six scales, 1 included, are equally likely.

    Args:
        scales: factors to sample from uniformly.
        prob: probability of scaling; otherwise the scale is 1.
        mode: ``"bilinear"``, or ``"nearest-exact"`` for a mask.

    Example:
        >>> RandZeroPadScale(scales=[0.5], prob=1)(torch.ones(1, 4, 4)).sum().item()
        4.0
    """

    def __init__(self, *, scales: Sequence[float] = SCALES, prob: float = 5 / 6, mode: str = "bilinear") -> None:
        RandomizableTransform.__init__(self, prob)
        ZeroPadScale.__init__(self, mode=mode)
        self.scales = scales

    def randomize(self, data: Any = None) -> None:
        super().randomize(None)
        self.scale = float(self.R.choice(self.scales)) if self._do_transform else 1.0

    def __call__(self, data: NdarrayOrTensor, scale: float | None = None) -> torch.Tensor:
        if scale is None:
            self.randomize()
        return ZeroPadScale.__call__(self, data, scale)


class ZeroPadScaled(MapTransform, InvertibleTransform):
    """Dictionary form of :class:`ZeroPadScale`. ``mode`` may differ from key to key."""

    def __init__(
        self,
        keys: KeysCollection,
        *,
        scale: float = 1.0,
        mode: str | Sequence[str] = "bilinear",
        allow_missing_keys: bool = False,
    ) -> None:
        MapTransform.__init__(self, keys, allow_missing_keys)
        self.scale = scale
        self.scalers = [ZeroPadScale(mode=key_mode) for key_mode in ensure_tuple_rep(mode, len(self.keys))]

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return {**data, **{key: scaler(data[key], self.scale) for key, scaler in self.key_iterator(data, self.scalers)}}

    def inverse(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return {**data, **{key: scaler.inverse(data[key]) for key, scaler in self.key_iterator(data, self.scalers)}}


class RandZeroPadScaled(RandomizableTransform, ZeroPadScaled):
    """Dictionary form of :class:`RandZeroPadScale`. All keys share one scale."""

    def __init__(
        self,
        keys: KeysCollection,
        *,
        scales: Sequence[float] = SCALES,
        prob: float = 5 / 6,
        mode: str | Sequence[str] = "bilinear",
        allow_missing_keys: bool = False,
    ) -> None:
        RandomizableTransform.__init__(self, prob)
        ZeroPadScaled.__init__(self, keys, mode=mode, allow_missing_keys=allow_missing_keys)
        self.scale_sampler = RandZeroPadScale(scales=scales, prob=prob)

    def set_random_state(self, seed: int | None = None, state: np.random.RandomState | None = None) -> Any:
        self.scale_sampler.set_random_state(seed, state)
        return self

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        self.scale_sampler.randomize()
        self.scale = self.scale_sampler.scale
        return ZeroPadScaled.__call__(self, data)
