"""The buffers that every network stores beside its weights, which make a flat ``model.pt`` self-contained."""

import json
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from .model_settings import decode_settings as decode_settings

FORMAT_VERSION = 2
_SETTINGS_BYTES = 1024  # constant, because a strict load requires the buffer's shape before it reads the file


class LesionNetwork(nn.Module):
    """Base class of the bundles' networks.

    Attributes:
        format_version: version of the state dict's format.
        mask_threshold: probability above which a pixel is classified as lesion.
        settings: the bundle name and model settings of the weights, as UTF-8 JSON padded with spaces.
    """

    format_version: Tensor
    mask_threshold: Tensor
    settings: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("format_version", torch.tensor(FORMAT_VERSION))
        self.register_buffer("mask_threshold", torch.tensor(0.5))
        self.register_buffer("settings", encode_settings({}))


def encode_settings(settings: Mapping[str, Any]) -> Tensor:
    """Serialize ``settings`` to the fixed-size ``uint8`` tensor that :attr:`LesionNetwork.settings` holds."""
    encoded = json.dumps(dict(settings)).encode()
    if len(encoded) > _SETTINGS_BYTES:
        raise ValueError(f"settings take {len(encoded)} bytes as JSON; expected at most {_SETTINGS_BYTES}")
    return torch.tensor(list(encoded.ljust(_SETTINGS_BYTES)), dtype=torch.uint8)
