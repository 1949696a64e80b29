"""U-Net with increasing kernel sizes and squeeze-and-excitation (Akin-Olayemi et al. 2024).

doi:10.22214/ijraset.2024.59592
"""

from collections.abc import Sequence

from monai.networks.blocks import ChannelSELayer
from torch import nn

from .unet import ConfigurableUNet

_REDUCTION_RATIO = 4


def _build_convolution(
    in_channels: int, out_channels: int, kernel_size: int, *, separable: bool, batch_norm: bool
) -> nn.Module:
    layers: list[nn.Module] = []
    if separable:
        depthwise = nn.Conv2d(
            in_channels, in_channels, kernel_size, padding=kernel_size // 2, groups=in_channels, bias=False
        )
        nn.init.kaiming_normal_(depthwise.weight, nonlinearity="linear")
        layers, kernel_size = [depthwise], 1
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, padding=kernel_size // 2, bias=not batch_norm)
    layers.append(convolution)
    if batch_norm:
        layers.append(nn.BatchNorm2d(out_channels))
    else:  # PyTorch's default initialization reduces the activation variance at each of the 18 layers
        nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
    return nn.Sequential(*layers, nn.ReLU(inplace=True))


class SEUNet(ConfigurableUNet):
    """A U-Net with two convolutions per level, whose kernel size increases with depth in encoder and decoder.

    Args:
        in_channels: number of input channels.
        widths: number of channels at each level.
        kernels: odd kernel size of each level.
        squeeze: add squeeze-and-excitation after the penultimate encoder level, where the skip connection takes its
            output, and between the two bottleneck convolutions.
        separable: make the two bottleneck convolutions depthwise-separable.
        normalise: add batch norm, which the paper does not use.

    Example:
        >>> round(sum(parameter.numel() for parameter in SEUNet().parameters()) / 1e6, 2)
        7.36
    """

    def __init__(
        self,
        *,
        in_channels: int = 1,
        widths: Sequence[int] = (16, 32, 64, 128, 256),
        kernels: Sequence[int] = (3, 5, 7, 9, 11),
        squeeze: bool = True,
        separable: bool = True,
        normalise: bool = False,
    ) -> None:
        if len(kernels) != len(widths) or not all(kernel_size % 2 for kernel_size in kernels):
            raise ValueError(f"kernels must be odd, one for each of the widths {list(widths)}; got {list(kernels)}")
        bottleneck_level = len(widths) - 1

        def build_block(level: int, input_width: int, output_width: int) -> nn.Sequential:
            options = {"separable": separable and level == bottleneck_level, "batch_norm": normalise}
            return nn.Sequential(
                _build_convolution(input_width, output_width, kernels[level], **options),
                _build_convolution(output_width, output_width, kernels[level], **options),
            )

        def build_encoder_block(level: int, input_width: int, output_width: int) -> nn.Module:
            layers = list(build_block(level, input_width, output_width))
            if squeeze and level >= bottleneck_level - 1:
                index = 1 if level == bottleneck_level else 2
                layers.insert(index, ChannelSELayer(2, output_width, r=_REDUCTION_RATIO))
            return nn.Sequential(*layers)

        super().__init__(
            in_channels=in_channels,
            widths=widths,
            build_encoder_block=build_encoder_block,
            build_decoder_block=build_block,
        )
