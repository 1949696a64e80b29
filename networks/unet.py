"""A U-Net with configurable blocks (Ronneberger et al. 2015)."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from .base import LesionNetwork
from .blocks import build_conv_block, pad_to_multiple


class Concatenate(nn.Module):
    """Concatenate the skip connection and the upsampled features along the channel axis."""

    def forward(self, skip: Tensor, upsampled: Tensor) -> Tensor:
        return torch.cat([skip, upsampled], dim=1)


class DecoderLevel(nn.Module):
    """A 2x2 transposed convolution, ``merge`` with the skip connection, and then ``block``."""

    def __init__(self, in_channels: int, out_channels: int, merge: nn.Module, block: nn.Module) -> None:
        super().__init__()
        self.upsample = nn.ConvTranspose2d(in_channels, out_channels, 2, stride=2)
        self.merge = merge
        self.block = block

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        return self.block(self.merge(skip, self.upsample(x)))


class ConfigurableUNet(LesionNetwork):
    """Maps ``(N, in_channels, H, W)`` to logits ``(N, 1, H, W)``, for any ``H`` and ``W``.

    Args:
        in_channels: number of input channels.
        widths: number of channels at each level, from the highest resolution to the lowest.
        build_encoder_block: called with ``(level, in_channels, out_channels)``.
        build_decoder_block: called with the same arguments; ``in_channels`` is twice the level's width.
        build_merge: called with the level's width; returns the module that merges skip and upsampled features.
    """

    def __init__(
        self,
        *,
        in_channels: int,
        widths: Sequence[int],
        build_encoder_block: Callable[[int, int, int], nn.Module],
        build_decoder_block: Callable[[int, int, int], nn.Module],
        build_merge: Callable[[int], nn.Module] = lambda width: Concatenate(),
    ) -> None:
        super().__init__()
        if len(widths) < 2:
            raise ValueError(f"widths is {list(widths)}; expected at least two levels")
        input_widths = [in_channels, *widths]
        self.stride = 2 ** (len(widths) - 1)
        self.pool = nn.MaxPool2d(2)
        self.contraction = nn.ModuleList(
            build_encoder_block(level, input_widths[level], width) for level, width in enumerate(widths)
        )
        self.expansion = nn.ModuleList(
            DecoderLevel(widths[level + 1], width, build_merge(width), build_decoder_block(level, 2 * width, width))
            for level, width in reversed(list(enumerate(widths[:-1])))
        )
        self.head = nn.Conv2d(widths[0], 1, 1)

    def forward(self, image: Tensor) -> Tensor:
        return self.compute_logits(image)

    def compute_logits(self, image: Tensor) -> Tensor:
        """Run the network. Subclasses call this method, because TorchScript cannot compile ``super().forward``."""
        x = pad_to_multiple(image, self.stride)
        skips: list[Tensor] = []
        for level, block in enumerate(self.contraction):
            if level > 0:
                skips.append(x)
                x = self.pool(x)
            x = block(x)
        for decoder_level in self.expansion:
            x = decoder_level(x, skips.pop())
        return self.head(x)[:, :, : image.shape[-2], : image.shape[-1]]


def build_double_conv(level: int, in_channels: int, out_channels: int) -> nn.Module:
    """Build the standard U-Net block: two 3x3 convolutions, each with batch norm and ReLU."""
    return nn.Sequential(build_conv_block(in_channels, out_channels), build_conv_block(out_channels, out_channels))
