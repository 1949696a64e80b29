"""Residual U-Net (Hoang et al. 2023, KSII Transactions on Internet and Information Systems)."""

from collections.abc import Callable, Sequence

import torch
from monai.networks.blocks import UnetResBlock
from monai.utils import look_up_option
from torch import Tensor, nn

from .blocks import build_conv_block
from .unet import ConfigurableUNet, build_double_conv


class ConcatenatingBlock(nn.Module):
    """Compute ``conv1x1(concatenate(x, f(x)))``, where ``f`` is two 3x3 convolutions."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.convolutions = build_double_conv(0, in_channels, out_channels)
        self.projection = build_conv_block(in_channels + out_channels, out_channels, kernel_size=1)

    def forward(self, x: Tensor) -> Tensor:
        features = self.convolutions(x)
        return self.projection(torch.cat([x.to(features.dtype), features], dim=1))


def _build_additive_block(in_channels: int, out_channels: int) -> nn.Module:
    return UnetResBlock(2, in_channels, out_channels, kernel_size=3, stride=1, norm_name="batch", act_name="relu")


_BLOCK_BUILDERS: dict[str, Callable[[int, int], nn.Module]] = {
    "concatenate": ConcatenatingBlock,
    "add": _build_additive_block,
}


class ResidualSkip(nn.Module):
    """A skip connection that passes through ``block``."""

    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        self.block = block

    def forward(self, skip: Tensor, upsampled: Tensor) -> Tensor:
        return torch.cat([self.block(skip), upsampled], dim=1)


class ResUNet(ConfigurableUNet):
    """A U-Net with a residual block at each level and on each skip connection.

    Args:
        in_channels: number of input channels.
        widths: number of channels at each level.
        shortcut: how a block combines its input with its convolutions' output: ``"concatenate"``, as the paper
            describes, or ``"add"``, as in ResNet.

    Example:
        >>> ResUNet(widths=(4, 8)).eval()(torch.zeros(1, 1, 50, 70)).shape
        torch.Size([1, 1, 50, 70])
    """

    def __init__(
        self, *, in_channels: int = 1, widths: Sequence[int] = (16, 32, 64, 128, 256), shortcut: str = "concatenate"
    ) -> None:
        build_block = look_up_option(shortcut, _BLOCK_BUILDERS)

        def build_level(level: int, input_width: int, output_width: int) -> nn.Module:
            return build_block(input_width, output_width)

        super().__init__(
            in_channels=in_channels,
            widths=widths,
            build_encoder_block=build_level,
            build_decoder_block=build_level,
            build_merge=lambda width: ResidualSkip(build_block(width, width)),
        )
