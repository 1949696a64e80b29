"""Selective-kernel U-Net (Byra et al. 2020, Biomedical Signal Processing and Control)."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .blocks import build_conv_block
from .unet import ConfigurableUNet, build_double_conv


class VectorBatchNorm(nn.BatchNorm1d):
    """Batch norm that uses its running statistics when a training batch has size 1 and therefore no variance."""

    def forward(self, input: Tensor) -> Tensor:
        use_batch_statistics = self.training and input.shape[0] > 1
        return F.batch_norm(
            input, self.running_mean, self.running_var, self.weight, self.bias, use_batch_statistics, 0.1, self.eps
        )


class SelectiveKernel(nn.Module):
    """Compute ``a * dilated + (1 - a) * plain``, with one attention weight ``a`` for each image and channel."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        hidden_width = max(out_channels // 2, 1)
        self.plain = build_conv_block(in_channels, out_channels)
        self.dilated = build_conv_block(in_channels, out_channels, dilation=2)
        self.attention = nn.Sequential(
            nn.Linear(out_channels, hidden_width, bias=False),
            VectorBatchNorm(hidden_width),
            nn.ReLU(),
            nn.Linear(hidden_width, out_channels),
            nn.Sigmoid(),
        )

    def forward(self, x: Tensor) -> Tensor:
        plain, dilated = self.plain(x), self.dilated(x)
        attention = self.attention(F.adaptive_avg_pool2d(plain + dilated, 1).flatten(1))
        return torch.lerp(plain, dilated, attention[:, :, None, None].to(plain.dtype))


def _build_selective_block(level: int, in_channels: int, out_channels: int) -> nn.Module:
    return nn.Sequential(SelectiveKernel(in_channels, out_channels), SelectiveKernel(out_channels, out_channels))


class SKUNet(ConfigurableUNet):
    """A U-Net with two selective-kernel blocks per level.

    Args:
        in_channels: number of input channels.
        widths: number of channels at each level.
        selective: False replaces each selective-kernel block by a 3x3 convolution, which is the paper's baseline.

    Example:
        >>> SKUNet().eval()(torch.zeros(1, 1, 50, 70)).shape
        torch.Size([1, 1, 50, 70])
    """

    def __init__(
        self, *, in_channels: int = 1, widths: Sequence[int] = (16, 32, 64, 128, 256), selective: bool = True
    ) -> None:
        build_block = _build_selective_block if selective else build_double_conv
        super().__init__(
            in_channels=in_channels, widths=widths, build_encoder_block=build_block, build_decoder_block=build_block
        )
