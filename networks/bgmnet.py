"""Boundary-guided multiscale network (Wu et al. 2021, doi:10.3389/fmolb.2021.698334)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .base import LesionNetwork
from .blocks import build_conv_block, pad_to_multiple
from .pyramid import FeaturePyramid

_STAGES = (1, 2, 3, 4)


class BoundaryEnhancement(nn.Module):
    """Boundary-guided feature enhancement (BGFE). Returns the enhanced features and the boundary logits."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.to_x = build_conv_block(width, width)
        self.to_y = build_conv_block(width, width, kernel_size=1)
        self.to_boundary = nn.Conv2d(width, 1, 1)
        self.to_z = build_conv_block(width, width)
        self.mix = build_conv_block(2 * width, width, kernel_size=1)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        x = self.to_x(features)
        y = self.to_y(x)
        boundary = self.to_boundary(y)
        return self.mix(torch.cat([x, self.to_z(y) * boundary.sigmoid()], dim=1)), boundary


def _resize_bilinear(x: Tensor, size: list[int]) -> Tensor:
    return F.interpolate(x, size, mode="bilinear")


class BGMNet(LesionNetwork):
    """Maps ``(N, 1, H, W)`` to logits ``(N, 1, H, W)``.

    In training mode the output has further channels for the loss: the fine and the coarse lesion map, which make
    ``lesion_map_count`` lesion maps in total, and then the fine pass's boundary map of each BGFE module.

    Args:
        encoder: name of a timm model. The constructor downloads nothing.
        width: number of channels of the feature pyramid.
        boundary: False omits the BGFE modules.
        multiscale: False omits the coarse pass and the fusion. With ``boundary=False`` this is the FPN baseline.
        coarse_scale: ratio of the coarse pass's size to the input size. Both passes use the same weights.

    Example:
        >>> BGMNet(encoder="resnet10t", width=8).eval()(torch.zeros(1, 1, 50, 70)).shape
        torch.Size([1, 1, 50, 70])
    """

    def __init__(
        self,
        *,
        encoder: str = "densenet121.tv_in1k",
        width: int = 128,
        boundary: bool = True,
        multiscale: bool = True,
        coarse_scale: float = 320 / 416,
    ) -> None:
        super().__init__()
        self.coarse_scale = coarse_scale
        self.lesion_map_count = 3 if multiscale else 1
        self.pyramid = FeaturePyramid(encoder, stages=_STAGES, out_channels=width)
        self.enhancements = nn.ModuleList(BoundaryEnhancement(width) for _ in _STAGES if boundary)
        self.head = nn.Sequential(build_conv_block(len(_STAGES) * width, width, kernel_size=1), nn.Conv2d(width, 1, 1))
        self.fusion = nn.Conv2d(2, 1, 1, bias=False) if multiscale else None
        if self.fusion is not None:
            nn.init.constant_(self.fusion.weight, 0.5)

    def _predict_single_scale(self, image: Tensor, include_boundaries: bool) -> Tensor:
        """Return the lesion logits at the size of ``image``, optionally followed by the boundary logits."""
        padded = pad_to_multiple(image, 32)
        levels = list(self.pyramid(padded).values())
        boundaries: list[Tensor] = []
        for index, enhance in enumerate(self.enhancements):
            levels[index], boundary = enhance(levels[index])
            if include_boundaries:
                boundaries.append(boundary)
        lesion = self.head(torch.cat([_resize_bilinear(level, list(levels[0].shape[2:])) for level in levels], dim=1))
        outputs = [lesion] + boundaries  # noqa: RUF005 (TorchScript cannot unpack a list)
        maps = [_resize_bilinear(logits, list(padded.shape[2:])) for logits in outputs]
        return torch.cat(maps, dim=1)[:, :, : image.shape[2], : image.shape[3]]

    def forward(self, image: Tensor) -> Tensor:
        maps = self._predict_single_scale(image, self.training)
        if self.fusion is not None:
            size = list(image.shape[2:])
            coarse_image = _resize_bilinear(image, [max(int(side * self.coarse_scale + 0.5), 1) for side in size])
            coarse = _resize_bilinear(self._predict_single_scale(coarse_image, False), size)
            fine_and_coarse = torch.cat([maps[:, :1], coarse], dim=1)
            maps = torch.cat([self.fusion(fine_and_coarse), fine_and_coarse, maps[:, 1:]], dim=1)
        return maps if self.training else maps[:, :1]
