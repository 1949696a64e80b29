"""A feature pyramid network on an ImageNet encoder (Lin et al. 2017)."""

from collections.abc import Sequence
from typing import Any

import timm
import torch
import torch.nn.functional as F
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torchvision.ops import FeaturePyramidNetwork
from torchvision.ops.feature_pyramid_network import LastLevelP6P7


class _ExplicitlyPaddedP6P7(LastLevelP6P7):
    """Pyramid levels P6 and P7, with ``F.pad`` instead of the convolutions' ``padding`` argument.

    In bfloat16 on a CPU, PyTorch 2.14 leaves uninitialized memory in the weight gradient of a padded stride-2
    convolution whose input is one pixel wide.
    """

    def __init__(self, channels: int) -> None:
        super().__init__(channels, channels)
        self.p6.padding = self.p7.padding = (0, 0)

    def forward(self, p: list[Tensor], c: list[Tensor], names: list[str]) -> tuple[list[Tensor], list[str]]:
        p6 = self.p6(F.pad(p[-1], [1, 1, 1, 1]))
        p7 = self.p7(F.pad(p6.relu(), [1, 1, 1, 1]))
        p.extend([p6, p7])
        names.extend(["p6", "p7"])
        return p, names


class FeaturePyramid(nn.Module):
    """Maps a grayscale batch in [0, 1] to feature maps, ordered from the highest resolution to the lowest.

    Args:
        encoder: the name of a timm model. Its weights are random until :meth:`load_pretrained`.
        stages: indices of the encoder's feature maps to use. Stage ``n`` has stride ``2 ** (n + 1)``.
        out_channels: number of channels of each output.
        extra_levels: append the levels P6 and P7, which FCOS uses.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, encoder: str, *, stages: Sequence[int], out_channels: int, extra_levels: bool = False) -> None:
        super().__init__()
        if not timm.is_model(encoder):
            raise ValueError(f"encoder {encoder!r} is not a timm model, such as 'resnet18.a1_in1k'")
        self.encoder_name = encoder
        self.stages = list(stages)
        self.out_channels = out_channels
        self.encoder = self._build_encoder(pretrained=False)
        extra_blocks = _ExplicitlyPaddedP6P7(out_channels) if extra_levels else None
        self.pyramid = FeaturePyramidNetwork(self.encoder.feature_info.channels(), out_channels, extra_blocks)
        self.register_buffer("mean", torch.tensor(IMAGENET_DEFAULT_MEAN).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(IMAGENET_DEFAULT_STD).view(3, 1, 1), persistent=False)

    def _build_encoder(self, *, pretrained: bool) -> Any:
        return timm.create_model(self.encoder_name, pretrained, features_only=True, out_indices=self.stages)

    def load_pretrained(self) -> None:
        """Load the encoder's ImageNet weights, which timm downloads from huggingface.co on first use."""
        self.encoder.load_state_dict(self._build_encoder(pretrained=True).state_dict())

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        rgb_image = ((image - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        features: list[Tensor] = self.encoder(rgb_image)
        return self.pyramid({str(level): feature for level, feature in enumerate(features)})
