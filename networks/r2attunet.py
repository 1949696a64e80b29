"""R2AttU-Net (Wang and Yao 2022, Scientific Reports): an R2U-Net encoder with an Attention U-Net decoder."""

from collections.abc import Sequence

import torch
from monai.networks.nets.attentionunet import AttentionBlock
from torch import Tensor, nn

from .unet import Concatenate, ConfigurableUNet, build_double_conv

_RECURRENCE_COUNT = 2


class RecurrentConvolution(nn.Module):
    """Iterate ``state = relu(norm(conv(x + state)))`` with shared convolution weights.

    Each step has a separate batch norm. The statistics differ between steps, so shared running statistics would give
    incorrect outputs in eval mode.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.norms = nn.ModuleList(nn.BatchNorm2d(width) for _ in range(_RECURRENCE_COUNT + 1))

    def forward(self, x: Tensor) -> Tensor:
        state = x
        for step, norm in enumerate(self.norms):
            state = torch.relu_(norm(self.convolution(x if step == 0 else x + state)))
        return state


class RecurrentResidual(nn.Module):
    """A 1x1 projection, followed by two recurrent convolutions with an identity shortcut."""

    def __init__(self, level: int, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.project = nn.Conv2d(in_channels, out_channels, 1)
        self.recur = nn.Sequential(RecurrentConvolution(out_channels), RecurrentConvolution(out_channels))

    def forward(self, x: Tensor) -> Tensor:
        x = self.project(x)
        return x + self.recur(x)


class GatedSkip(nn.Module):
    """A skip connection weighted per pixel by an attention gate, with the upsampled features as gating signal."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate = AttentionBlock(spatial_dims=2, f_int=max(width // 2, 1), f_g=width, f_l=width)

    def forward(self, skip: Tensor, upsampled: Tensor) -> Tensor:
        return torch.cat([self.gate(upsampled, skip), upsampled], dim=1)


class R2AttUNet(ConfigurableUNet):
    """A U-Net with recurrent residual encoder blocks and attention gates on the skip connections.

    Args:
        in_channels: number of input channels.
        widths: number of channels at each level.
        recurrent: False uses standard encoder blocks, which is the paper's Attention U-Net baseline.
        attention: False omits the attention gates, which is the paper's R2U-Net baseline.

    Example:
        >>> R2AttUNet(widths=(4, 8)).eval()(torch.zeros(1, 1, 50, 70)).shape
        torch.Size([1, 1, 50, 70])
    """

    def __init__(
        self,
        *,
        in_channels: int = 1,
        widths: Sequence[int] = (16, 32, 64, 128, 256),
        recurrent: bool = True,
        attention: bool = True,
    ) -> None:
        super().__init__(
            in_channels=in_channels,
            widths=widths,
            build_encoder_block=RecurrentResidual if recurrent else build_double_conv,
            build_decoder_block=build_double_conv,
            build_merge=GatedSkip if attention else lambda width: Concatenate(),
        )
