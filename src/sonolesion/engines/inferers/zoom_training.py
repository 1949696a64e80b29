"""The training form of :class:`ZoomInferer`: both passes unblended, with no host synchronization."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from monai.inferers import Inferer
from torch import Tensor

from ...networks.channels import LESION
from ..grids import (
    BatchBoxes,
    build_coordinates,
    compute_boxes,
    resize_maps,
    sample_bernoulli,
    sample_grid,
    sample_uniform,
)
from ..precision import select_autocast_dtype
from .zoom import MIN_WINDOW_SIDE, WINDOW_CONTEXT, compute_candidate_level

_TRUE_WINDOW_PROBABILITY = 0.8


def autocast_on_gpu(inputs: Tensor) -> torch.autocast:
    """Return the context for a forward pass that needs no gradient: mixed precision on CUDA, float32 elsewhere."""
    return torch.autocast("cuda", select_autocast_dtype(inputs.device), enabled=inputs.is_cuda)


class Windows(NamedTuple):
    """A square window for each of the first images of a batch, in coordinates from -1 to 1."""

    center_x: Tensor
    center_y: Tensor
    half_side: Tensor

    def crop(self, maps: Tensor, size: int) -> Tensor:
        """Return the mirrored windows of ``maps`` at ``size``, sampled at twice that size against aliasing."""
        x, y = build_coordinates(2 * size, maps.device)
        source_x, source_y = self.center_x - self.half_side * x, self.center_y + self.half_side * y
        return resize_maps(sample_grid(maps[: len(self.half_side)], source_x, source_y), size)


class ZoomOutput(NamedTuple):
    """The logits of the whole images and of their ``windows``, and the same from the teacher if there is one."""

    full_logits: Tensor
    zoom_logits: Tensor
    windows: Windows
    teacher_full_logits: Tensor | None = None
    teacher_zoom_logits: Tensor | None = None


class Teacher(NamedTuple):
    """A trained network to distill from, with the input sizes of its two passes."""

    network: torch.nn.Module
    image_size: int
    zoom_size: int


class ZoomTrainingInferer(Inferer):
    """Runs the whole batch, and a randomly displaced window of each image in its first half.

    A window usually surrounds the true lesion. Otherwise, and on a normal image, it surrounds the first pass's
    candidates, which trains the second pass to reject false positives.
    """

    def __init__(self, *, image_size: int, zoom_size: int, teacher: Teacher | None = None) -> None:
        self.image_size = image_size
        self.zoom_size = zoom_size
        self.teacher = teacher

    def __call__(self, inputs: Tensor, network: Callable[..., Any], *args: Any, **kwargs: Any) -> ZoomOutput:
        """The one extra argument is the :class:`BatchBoxes` of the true lesions."""
        (lesion_boxes,) = args
        full_logits = network(resize_maps(inputs, self.image_size), True)
        windows = _sample_windows(full_logits.detach()[: (len(inputs) + 1) // 2, LESION, None].float(), lesion_boxes)
        output = ZoomOutput(full_logits, network(windows.crop(inputs, self.zoom_size), True), windows)
        if self.teacher is None:
            return output
        with torch.no_grad(), autocast_on_gpu(inputs):
            return output._replace(
                teacher_full_logits=self.teacher.network(resize_maps(inputs, self.teacher.image_size)),
                teacher_zoom_logits=self.teacher.network(windows.crop(inputs, self.teacher.zoom_size)),
            )


def _sample_windows(logits: Tensor, lesion_boxes: BatchBoxes) -> Windows:
    candidates = compute_boxes((logits > compute_candidate_level(logits.amax((2, 3), keepdim=True))).float())
    use_truth = lesion_boxes.is_valid[: len(logits)] & sample_bernoulli(logits, _TRUE_WINDOW_PROBABILITY)
    x0, y0, x1, y1 = torch.where(use_truth, torch.stack(lesion_boxes)[:, : len(logits)], torch.stack(candidates))
    half_side = (WINDOW_CONTEXT / 2 * torch.maximum(x1 - x0, y1 - y0)).clamp(min=MIN_WINDOW_SIDE)
    half_side = (half_side * sample_uniform(logits, -0.26, 0.26).exp()).clamp(max=1)
    center_x, center_y = (
        ((start + stop) / 2 + half_side * sample_uniform(logits, -0.2, 0.2)).clamp(half_side - 1, 1 - half_side)
        for start, stop in ((x0, x1), (y0, y1))
    )
    return Windows(center_x, center_y, half_side)
