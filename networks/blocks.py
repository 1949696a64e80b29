"""Blocks that several architectures share."""

import torch.nn.functional as F
from torch import Tensor, nn


def build_conv_block(in_channels: int, out_channels: int, *, kernel_size: int = 3, dilation: int = 1) -> nn.Sequential:
    """Build a size-preserving convolution followed by batch norm and ReLU. Batch norm supplies the bias."""
    padding = dilation * (kernel_size // 2)
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel_size, padding=padding, dilation=dilation, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )


def pad_to_multiple(x: Tensor, multiple: int) -> Tensor:
    """Zero-pad the bottom and right of ``x`` until its height and width are divisible by ``multiple``."""
    return F.pad(
        x, [0, (multiple - x.shape[-1] % multiple) % multiple, 0, (multiple - x.shape[-2] % multiple) % multiple]
    )
