"""Intensity augmentation: what differs between scanners, their settings and their operators."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ...engines.grids import BatchBoxes, build_coordinates, sample_bernoulli, sample_uniform
from .geometry import sample_smooth_noise


def augment_intensity(images: Tensor) -> Tensor:
    """Vary the filters, speckle, gain and gray curve of ``(N, 1, S, S)``, and keep its range of 0 to 1."""
    size = images.shape[-1]
    x, y = build_coordinates(size, images.device)
    blurred = F.avg_pool2d(images, (5, 1), 1, (2, 0), count_include_pad=False)
    blurred = F.avg_pool2d(blurred, (1, 5), 1, (0, 2), count_include_pad=False)
    laterally_blurred = F.avg_pool2d(blurred, (1, 9), 1, (0, 4), count_include_pad=False)
    images = images.lerp(blurred, sample_uniform(images, -1, 1, 0.55))
    images = images.lerp(laterally_blurred, sample_uniform(images, 0.3, 1, 0.12))

    # Adaptive gain removes part of the contrast of large structures, such as shadows.
    local_mean = F.interpolate(F.adaptive_avg_pool2d(images, 7), size, mode="bilinear") + 0.05
    images = images * (images.mean((2, 3), keepdim=True).clamp(min=0.01) / local_mean) ** sample_uniform(
        images, 0, 0.7, 0.25
    )
    depth_gain = (y + 1) * sample_uniform(images, -0.5, 0.2, 0.3)
    images = images * (sample_smooth_noise(images, 5, 3) * sample_uniform(images, 0, 0.28, 0.6) + depth_gain).exp()
    images = images.clamp(1e-4, 1) ** sample_uniform(images, -0.55, 0.4, 0.8).exp()

    # Speckle is multiplicative on most displays, and additive on an unfiltered log-compressed envelope.
    rows, columns = (int(torch.randint(size // divisor + 2, size * 3 // divisor + 3, ())) for divisor in (4, 8))
    envelope = sample_smooth_noise(images, rows, columns, channels=2).square().sum(dim=1, keepdim=True)
    speckle = (envelope + 0.01).log()
    speckle = (speckle - speckle.mean()) / speckle.std()
    deviation, noise_floor = images.std((2, 3), keepdim=True), sample_uniform(images, 0.15, 0.65, 0.22)
    multiplicative = sample_uniform(images, 0, 0.2, 0.35) * (noise_floor == 0)
    images = images * (1 + speckle * multiplicative) + deviation * noise_floor * (1.5 + speckle)

    gain = sample_uniform(images, -0.4, 0.35, 0.6).exp().clamp(max=0.55 / images.mean((2, 3), keepdim=True))
    images = (images - deviation * sample_uniform(images, 0, 0.6, 0.3)) * gain
    # A linear probe's trapezoid mode leaves black upper corners.
    is_visible = x.abs() <= 1 - sample_uniform(images, 0.05, 0.2, 0.08) * (1 - y)
    return images.clamp(0, 1) * is_visible


def draw_annotations(images: Tensor, boxes: BatchBoxes, random_marks: Tensor) -> Tensor:
    """Burn in calipers on some lesions of any diagnosis, and one of ``random_marks`` on some images of any kind."""
    x, y = build_coordinates(images.shape[-1], images.device)
    center_x, center_y = (boxes.x0 + boxes.x1) / 2, (boxes.y0 + boxes.y1) / 2
    points_x = torch.cat([boxes.x0, boxes.x1, center_x, center_x], dim=1)
    points_y = torch.cat([center_y, center_y, boxes.y0, boxes.y1], dim=1)
    distance_x, distance_y = (
        (axis - p - 0.02 * torch.randn_like(p)).abs() for axis, p in ((x, points_x), (y, points_y))
    )
    arm_length, half_thickness = sample_uniform(images, 0.015, 0.035), sample_uniform(images, 0.003, 0.006)
    horizontal = (distance_x < arm_length) & (distance_y < half_thickness)
    vertical = (distance_x < half_thickness) & (distance_y < arm_length)
    calipers = (horizontal | vertical).any(dim=1, keepdim=True) & (boxes.is_valid & sample_bernoulli(images, 0.1))
    marks = random_marks[torch.randint(len(random_marks), (len(images),), device=images.device)]
    opacity = torch.maximum(marks * sample_bernoulli(images, 0.25), calipers)
    return images.lerp(sample_uniform(images, 0.8, 1), opacity)
