"""FCOS with segmentation-based enhancement, SBE (Wang and Yao 2022, Scientific Reports)."""

from collections.abc import Sequence
from typing import Optional

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.models.detection.fcos import FCOS, FCOSHead
from torchvision.models.detection.image_list import ImageList

from ..transforms.enhancement import attenuate_background
from .base import LesionNetwork
from .blocks import pad_to_multiple
from .fcos_loss import compute_fcos_losses
from .pyramid import FeaturePyramid
from .r2attunet import R2AttUNet

ENHANCEMENTS = ("none", "clahe", "sbe")
_CLASS_COUNT = 2


class _FirstChannelSegmenter(R2AttUNet):
    """An R2AttU-Net that accepts the detector's input and segments its first channel."""

    def forward(self, image: Tensor) -> Tensor:
        return self.compute_logits(image[:, :1])


def _get_box_scale(image: Tensor) -> Tensor:
    """Return ``(width, height, width, height)`` of a batch, without a blocking copy from the host."""
    is_horizontal = torch.arange(4, device=image.device) % 2 == 0
    return torch.where(is_horizontal, image.shape[3], image.shape[2])


class SBEFCOS(LesionNetwork):
    """FCOS on an image whose background, as predicted by a frozen R2AttU-Net, is attenuated.

    The input is ``(N, 1, H, W)`` or ``(N, 2, H, W)``. The segmenter receives the first channel, and the last channel
    is attenuated and passed to FCOS.

    In eval mode the output is ``(N, 20, 6)``: rows of ``x0, y0, x1, y1, class, score`` in descending order of score,
    padded with zeros. Coordinates are normalized to [0, 1]. Class 0 is benign and 1 is malignant. In training mode
    ``boxes`` is required, as rows of ``x0, y0, x1, y1, class`` with class -1 for padding, and the output is FCOS's
    three losses.

    Args:
        size: length of the longer side of FCOS's input.
        enhancement: ``"sbe"`` adds the segmenter; ``"none"`` and ``"clahe"`` omit it. CLAHE is a preprocessing step.
        background: factor applied outside the predicted mask.
        encoder: name of a timm model. The constructor downloads nothing.
        width: number of channels of the pyramid and the heads; a multiple of 64.
        head_depth: number of convolutions in each head.
        segmenter_widths: ``widths`` of the :class:`R2AttUNet`.
        recurrent: ``recurrent`` of the :class:`R2AttUNet`.
        attention: ``attention`` of the :class:`R2AttUNet`.

    Attributes:
        score_threshold: minimum score of a reported box. Training sets it from the validation images.

    Example:
        >>> SBEFCOS(size=64, encoder="resnet10t", width=64).eval()(torch.zeros(1, 2, 50, 70)).shape
        torch.Size([1, 20, 6])
    """

    score_threshold: Tensor

    def __init__(
        self,
        *,
        size: int = 224,
        enhancement: str = "sbe",
        background: float = 0.6,
        encoder: str = "resnet50.tv_in1k",
        width: int = 256,
        head_depth: int = 4,
        segmenter_widths: Sequence[int] = (16, 32, 64, 128, 256),
        recurrent: bool = True,
        attention: bool = True,
    ) -> None:
        super().__init__()
        if enhancement not in ENHANCEMENTS:
            raise ValueError(f"enhancement is {enhancement!r}, not one of {', '.join(ENHANCEMENTS)}")
        if width % 64:
            raise ValueError(f"width is {width}, but the heads' group norm needs a multiple of 64")
        self.size = size
        self.background = background
        self.max_detections = 20
        self.register_buffer("score_threshold", torch.tensor(0.5))
        # Built before the segmenter, so that a seed gives the same initial detector for every value of enhancement.
        detector = FCOS(
            FeaturePyramid(encoder, stages=(2, 3, 4), out_channels=width, extra_levels=True),
            num_classes=_CLASS_COUNT,
            min_size=size,
            max_size=size,
            image_mean=[0.0],
            image_std=[1.0],
            head=FCOSHead(width, 1, _CLASS_COUNT, head_depth),
            score_thresh=0.05,
            nms_thresh=0.5,
            detections_per_img=self.max_detections,
        )
        self.segmenter = None
        if enhancement == "sbe":
            self.segmenter = _FirstChannelSegmenter(widths=segmenter_widths, recurrent=recurrent, attention=attention)
            self.segmenter.requires_grad_(False).eval()
        self.detector = detector  # registered last: stored optimizer states depend on the parameter order

    def train(self, mode: bool = True) -> SBEFCOS:
        """Set the training mode, but keep the segmenter in eval mode, which freezes its batch norm statistics."""
        super().train(mode)
        if self.segmenter is not None:
            self.segmenter.eval()
        return self

    def forward(self, image: Tensor, boxes: Optional[Tensor] = None) -> Tensor:  # noqa: UP045 (TorchScript)
        enhanced = image[:, -1:]
        if self.segmenter is not None:
            mask = self.segmenter(image).sigmoid() > self.segmenter.mask_threshold
            enhanced = attenuate_background(enhanced, mask, self.background)
        if torch.jit.is_scripting():  # a scripted torchvision detector returns (losses, detections)
            detections = self.detector(enhanced.unbind())[1]
        elif self.training:
            return self._compute_losses(enhanced, boxes)
        else:
            detections = self.detector(enhanced.unbind())
        scale = _get_box_scale(image)
        tables = [torch.column_stack([item["boxes"] / scale, item["labels"], item["scores"]]) for item in detections]
        return torch.stack([F.pad(table, [0, 0, 0, self.max_detections - len(table)]) for table in tables])

    @torch.jit.unused
    def _compute_losses(self, image: Tensor, boxes: Optional[Tensor]) -> Tensor:  # noqa: UP045
        if boxes is None:
            raise ValueError("boxes is None; in training mode the detector requires the ground-truth boxes")
        if (longer_side := max(image.shape[2:])) != self.size:
            image = F.interpolate(image, [side * self.size // longer_side for side in image.shape[2:]], mode="bilinear")
        pixel_boxes = torch.cat([boxes[..., :4] * _get_box_scale(image), boxes[..., 4:]], dim=-1)
        padded = pad_to_multiple(image, self.detector.transform.size_divisible)
        features = list(self.detector.backbone(padded).values())
        # All images have the same anchors. The generator takes its dtype from the features.
        first_image = ImageList(padded[:1], [(image.shape[2], image.shape[3])])
        anchors = self.detector.anchor_generator(first_image, [level[:1, :1].float() for level in features])[0]
        level_sizes = [level.shape[2] * level.shape[3] for level in features]
        return compute_fcos_losses(self.detector.head(features), anchors, level_sizes, pixel_boxes)
