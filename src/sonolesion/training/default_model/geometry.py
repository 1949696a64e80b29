"""Geometric augmentation, and synthetic normal images that decorrelate the scanner's appearance from the label."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ...engines.grids import BatchBoxes, build_coordinates, compute_boxes, sample_bernoulli, sample_grid, sample_uniform

_STRIP_MARGIN = 0.12  # between a lesion and a lesion-free strip; coordinates span 2
_MIN_STRIP_WIDTH = 0.45
_BLEND_WIDTH = 0.2


def sample_smooth_noise(batch: Tensor, rows: int, columns: int, *, channels: int = 1) -> Tensor:
    """Return standard normal noise on a grid of ``rows`` by ``columns``, interpolated to the size of ``batch``."""
    noise = torch.randn(len(batch), channels, rows, columns, device=batch.device)
    return F.interpolate(noise, batch.shape[2:], mode="bilinear", align_corners=True)


def augment_geometry(images: Tensor, masks: Tensor, log_aspects: Tensor) -> tuple[Tensor, Tensor, BatchBoxes]:
    """Apply a random mirroring, zoom, aspect ratio, rotation, shift and elastic deformation in one resampling.

    Some images are tiled from a lesion-free strip of themselves, which gives a normal image from the same scanner.
    Others are tiled from a strip that holds the lesion, so that tiling does not imply a normal image.

    Args:
        log_aspects: the log of each source's width over its height. Sources were resized to a square, so this lets
            every source appear at the same range of aspect ratios.

    Returns:
        The images, the masks, and the box of each lesion without its reflections.
    """
    x, y = build_coordinates(images.shape[-1], images.device)
    log_stretch = (sample_uniform(images, math.log(0.8), math.log(1.6)) - log_aspects).clamp(-0.5, 0.5)
    log_stretch = torch.where(sample_bernoulli(images, 0.6), log_stretch, sample_uniform(images, -0.15, 0.15))
    log_scale = sample_uniform(images, -0.42, 0.35, 0.75) - log_stretch.abs() / 4
    scale_x, scale_y = (log_scale + log_stretch / 2).exp(), (log_scale - log_stretch / 2).exp().clamp(max=1.3)
    angle, mirrored_x = sample_uniform(images, -0.22, 0.22, 0.5), x * torch.where(sample_bernoulli(images, 0.5), -1, 1)
    deformation = sample_smooth_noise(images, 6, 6, channels=2) * sample_uniform(images, 0, 0.04, 0.4)
    shift_x = sample_uniform(images, -1, 1) * ((1 - scale_x).abs() + 0.08)
    shift_y = scale_y - 1 + sample_uniform(images, 0, 1).square() * (2 * (1 - scale_y).clamp(min=0) + 0.1) - 0.03
    source_x = scale_x * (mirrored_x * angle.cos() - y * angle.sin()) + shift_x + deformation[:, :1]
    source_y = scale_y * (mirrored_x * angle.sin() + y * angle.cos()) + shift_y + deformation[:, 1:]

    start, width = _sample_strips(compute_boxes(masks))
    is_original = (source_x >= start) & (source_x <= start + width) & (source_y.abs() <= 1)
    is_visible = sample_bernoulli(images, 0.6) | ((source_x.abs() <= 1) & (source_y.abs() <= 1))
    source_x = start + width - ((source_x - start) % (2 * width) - width).abs()
    images, masks = (sample_grid(torch.cat([images, masks], dim=1), source_x, source_y) * is_visible).split(1, dim=1)
    return images, masks, compute_boxes(masks * is_original)


def _sample_strips(boxes: BatchBoxes) -> tuple[Tensor, Tensor]:
    """Return the start and the width of the columns to tile from. For most images that is all of them."""
    is_left = boxes.x0 + boxes.x1 > 0
    free_start = torch.where(is_left, -1, boxes.x1 + _STRIP_MARGIN)
    free_width = torch.where(is_left, boxes.x0 + 1, 1 - boxes.x1) - _STRIP_MARGIN
    lesion_start = (boxes.x0 - sample_uniform(boxes.x0, 0.15, 0.5)).clamp(min=-1)
    lesion_width = (boxes.x1 + sample_uniform(boxes.x0, 0.15, 0.5)).clamp(max=1) - lesion_start
    choice = sample_uniform(boxes.x0, 0, 1)
    use_free = boxes.is_valid & (choice < 0.14) & (free_width > _MIN_STRIP_WIDTH)
    use_lesion = boxes.is_valid & (choice > 0.92)
    start = torch.where(use_free, free_start, torch.where(use_lesion, lesion_start, -1))
    return start, torch.where(use_free, free_width, torch.where(use_lesion, lesion_width, 2))


def transplant_columns(images: Tensor, masks: Tensor, boxes: BatchBoxes, is_labeled: Tensor) -> tuple[Tensor, Tensor]:
    """Blend the columns around some lesions into a normal image of the batch, with their shadows.

    Random columns of normal images are blended the same way, so that a seam does not imply a lesion.
    """
    is_normal = (masks.amax((1, 2, 3), keepdim=True) == 0) & is_labeled
    partner_indices = (torch.rand(len(images), len(images), device=images.device) * is_normal.flatten()).argmax(dim=1)
    backgrounds = images[partner_indices]
    gain = images.mean((2, 3), keepdim=True) / backgrounds.mean((2, 3), keepdim=True).clamp(min=0.02)
    random_center = sample_uniform(images, -0.6, 0.6)
    start = torch.where(boxes.is_valid, boxes.x0, random_center - 0.25) - sample_uniform(images, 0.05, 0.3)
    stop = torch.where(boxes.is_valid, boxes.x1, random_center + 0.25) + sample_uniform(images, 0.05, 0.3)
    x = build_coordinates(images.shape[-1], images.device)[0]
    is_selected = sample_bernoulli(images, 0.15) & is_labeled & is_normal.any()
    background_weight = (torch.maximum(start - x, x - stop) / _BLEND_WIDTH).clamp(0, 1) * is_selected
    return images.lerp((backgrounds * gain).clamp(max=1), background_weight), masks * (background_weight < 0.5)
