"""The default model's network: a DINOv2 encoder, and a convolutional decoder that also reads the image."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .base import LesionNetwork
from .blocks import pad_to_multiple
from .channels import UNFITTED_MALIGNANCY
from .dinov2 import PATCH_SIZE, DINOv2


def _build_conv(in_channels: int, out_channels: int, *, stride: int = 1) -> nn.Sequential:
    """Return a convolution and ReLU, unnormalized because full images and zoom windows differ in statistics."""
    conv = nn.Conv2d(in_channels, out_channels, 3, stride, padding=1)
    nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")
    return nn.Sequential(conv, nn.ReLU(inplace=True))


def _resize_like(maps: Tensor, reference: Tensor) -> Tensor:
    return F.interpolate(maps, reference.shape[2:], mode="bilinear")


class LesionViT(LesionNetwork):
    """Maps a grayscale batch ``(N, 1, H, W)`` to logits ``(N, 3, H, W)``. It standardizes each image itself.

    The output channels are: the pixel is lesion; the lesion at the pixel is malignant; and, constant over the image,
    a lesion is present. With ``with_organ=True`` a fourth constant channel follows: the image shows another organ.

    The input may have three more channels, which are prompts: a Gaussian at each positive point, a Gaussian at each
    negative point, and a filled box. All-zero prompts give the same output as none.

    Args:
        depth: the number of encoder blocks.
        variant: the encoder's size, ``small`` or ``base``.

    Attributes:
        confidence_fit: logistic regression weights from a candidate's features to its confidence, intercept last.
        malignancy_fit: the same from its mean malignancy logit. ``UNFITTED_MALIGNANCY`` until trained on diagnoses.
        confidence_threshold: the confidence from which every candidate is reported.
        risk_thresholds: the malignancy at which each risk category above ``low`` starts. Zeros until calibrated.
        organ_threshold: the probability of another organ from which an image is not rated. Zero until trained on
            other organs.

    Example:
        >>> LesionViT(depth=1).eval()(torch.zeros(1, 1, 50, 70)).shape
        torch.Size([1, 3, 50, 70])
    """

    confidence_fit: Tensor
    malignancy_fit: Tensor
    confidence_threshold: Tensor
    risk_thresholds: Tensor
    organ_threshold: Tensor

    def __init__(self, *, depth: int = 10, variant: str = "small") -> None:
        super().__init__()
        self.patch_size = PATCH_SIZE
        self.encoder = DINOv2(variant=variant, depth=depth)
        width = self.encoder.width
        self.feature_block_indices = [depth * 2 // 5, (depth - 1) * 3 // 4, depth - 1]
        # These attribute names are keys of model.pt.
        self.coarse = nn.Sequential(nn.Conv2d(3 * width, 4 * 64, 1), nn.PixelShuffle(2), nn.GELU(), _build_conv(64, 64))
        self.coarse_lesion = nn.Conv2d(64, 1, 1)
        self.narrow = nn.Conv2d(64, 24, 1)
        self.half_size, self.quarter_size = _build_conv(1, 8, stride=2), _build_conv(8, 24, stride=2)
        self.at_quarter = nn.Sequential(_build_conv(48, 32), nn.Conv2d(32, 8, 1))
        self.at_half = nn.Sequential(_build_conv(16, 16), nn.Conv2d(16, 1, 1))
        self.malignancy = nn.Linear(2 * width, 1)
        self.presence = nn.Linear(2 * width, 1)
        self.other_organ = nn.Linear(2 * width, 1)
        self.encoder_prompts = nn.Conv2d(3, width, PATCH_SIZE, stride=PATCH_SIZE, bias=False)
        self.decoder_prompts = nn.Conv2d(3, 8, 3, stride=2, padding=1, bias=False)
        nn.init.zeros_(self.encoder_prompts.weight)
        nn.init.zeros_(self.decoder_prompts.weight)
        self.register_buffer("confidence_fit", torch.tensor([1.0, 0.0, 0.0, 0.0, 0.0]))
        self.register_buffer("malignancy_fit", torch.tensor(UNFITTED_MALIGNANCY))
        self.register_buffer("confidence_threshold", torch.tensor(0.5))
        self.register_buffer("risk_thresholds", torch.zeros(3))
        self.register_buffer("organ_threshold", torch.tensor(0.0))

    def forward(self, image: Tensor, with_organ: bool = False) -> Tensor:
        centered = image[:, :1] - image[:, :1].mean(dim=(2, 3), keepdim=True)
        deviation = (centered.square().mean(dim=(2, 3), keepdim=True) + 1e-3).sqrt()
        standardized = pad_to_multiple(centered / deviation, self.patch_size)
        grid_size = [standardized.shape[2] // self.patch_size, standardized.shape[3] // self.patch_size]
        stride2_features = self.half_size(standardized)
        if image.shape[1] > 1:
            prompts = pad_to_multiple(image[:, 1:], self.patch_size)
            stride2_features = stride2_features + self.decoder_prompts(prompts)
            block_outputs = self.encoder(standardized, self.encoder_prompts(prompts).flatten(2).transpose(1, 2))
        else:
            block_outputs = self.encoder(standardized)
        features = [F.layer_norm(block_outputs[i], block_outputs[i].shape[2:]) for i in self.feature_block_indices]

        coarse = self.coarse(torch.cat(features, dim=2)[:, 1:].transpose(1, 2).unflatten(2, grid_size))
        coarse_logits = self.coarse_lesion(coarse) - 2  # the prior: few pixels are lesion
        stride4_features = self.quarter_size(stride2_features)
        stride4_features = self.at_quarter(
            torch.cat([stride4_features, _resize_like(self.narrow(coarse), stride4_features)], dim=1)
        )
        lesion = _resize_like(coarse_logits, stride2_features) + self.at_half(
            torch.cat([stride2_features, _resize_like(stride4_features, stride2_features)], dim=1)
        )

        class_token, patches = features[-1][:, :1], features[-1][:, 1:]
        malignancy = self.malignancy(torch.cat([class_token.expand_as(patches), patches], dim=2))
        attention = F.max_pool2d(coarse_logits.detach(), 2).flatten(2).softmax(dim=2)
        presence = self.presence(torch.cat([class_token, attention @ patches], dim=2))
        maps = [
            _resize_like(lesion, standardized),
            _resize_like(malignancy.transpose(1, 2).unflatten(2, grid_size), standardized),
            presence[..., None].expand_as(standardized),
        ]
        if with_organ:
            other_organ = self.other_organ(torch.cat([class_token, patches.mean(dim=1, keepdim=True)], dim=2))
            maps.append(other_organ[..., None].expand_as(standardized))
        return torch.cat(maps, dim=1)[..., : image.shape[2], : image.shape[3]]
