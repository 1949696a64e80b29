"""From cached images to the inputs and targets of a training step."""

import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import torch
from monai.engines import PrepareBatch
from torch import Tensor

from ...engines.grids import compute_boxes, resize_maps, sample_bernoulli
from ...engines.inferers.zoom_training import autocast_on_gpu
from ...engines.losses.zoom import ZoomTargets
from ...networks.channels import LESION
from ...transforms import RandMarks
from .geometry import augment_geometry, transplant_columns
from .intensity import augment_intensity, draw_annotations
from .prompts import add_corrective_points, sample_prompts

_DIAGNOSIS_SIGNS = {"benign": -1.0, "malignant": 1.0}
_MARK_MAP_COUNT = 128
_LABELED_PER_ORGAN_IMAGE = 8
_CORRECTION_STRIDE = 8  # corrective clicks are simulated for every eighth image


class ImageCache(NamedTuple):
    """Preprocessed images on the training device.

    Attributes:
        pixels: ``(N, 2, S, S)`` as uint8: each image and its mask.
        attributes: ``(N, 4)``: the log aspect ratio of the source, then the three per-image fields of ``ZoomTargets``.
    """

    pixels: Tensor
    attributes: Tensor


def build_image_cache(
    items: Sequence[Mapping[str, Any]], preprocessing: Callable[..., Any], device: torch.device, *, use_diagnosis: bool
) -> ImageCache:
    """Preprocess ``items``. One with an ``is_other_organ`` key has no mask, and only trains the organ logit."""

    def encode_item(item: Mapping[str, Any]) -> tuple[Tensor, list[float]]:
        processed = preprocessing(item)
        image, box = torch.as_tensor(processed["image"]), processed["view"].region.box
        pixels = torch.cat([image, torch.as_tensor(processed.get("label", 0 * image))])
        sign = _DIAGNOSIS_SIGNS.get(item.get("diagnosis") or "", 0.0) * use_diagnosis
        log_aspect = math.log((box.x1 - box.x0) / (box.y1 - box.y0))
        attributes = [log_aspect, sign, "is_other_organ" not in item, item.get("is_other_organ", False)]
        return (pixels * 255).round().to(torch.uint8).as_subclass(Tensor), attributes

    with ThreadPoolExecutor() as pool:
        pixels, attributes = zip(*pool.map(encode_item, items), strict=True)
    return ImageCache(torch.stack(pixels).to(device), torch.tensor(attributes, dtype=torch.float32, device=device))


class PrepareZoomBatch(PrepareBatch):
    """Turns a batch of ``index`` values into augmented images with prompt channels, and their :class:`ZoomTargets`.

    Args:
        cache: the labeled images at indices below ``labeled_count``, then any that only train the organ logit. Each
            batch includes one organ-only image per eight labeled images.
        network: the network in training, whose errors determine the corrective clicks.
        image_size: the input size of its first pass.
        strong_augmentation: if False, mirroring is the only augmentation.
    """

    def __init__(
        self,
        *,
        cache: ImageCache,
        labeled_count: int,
        network: torch.nn.Module,
        image_size: int,
        strong_augmentation: bool,
    ) -> None:
        self.cache = cache
        self.labeled_count = labeled_count
        self.network = network
        self.image_size = image_size
        self.strong_augmentation = strong_augmentation
        draw_marks, empty_image = RandMarks(prob=1.0), torch.zeros(1, *cache.pixels.shape[2:])
        draw_marks.set_random_state(0)
        marks = [
            draw_marks(empty_image).as_subclass(Tensor) for _ in range(_MARK_MAP_COUNT if strong_augmentation else 1)
        ]
        self.random_marks = torch.stack(marks).to(cache.pixels.device)

    @torch.no_grad()
    def __call__(
        self, batchdata: dict[str, Any], device: Any = None, non_blocking: bool = False, **kwargs: Any
    ) -> tuple[Tensor, ZoomTargets, tuple[Any, ...], dict[str, Any]]:
        indices = torch.as_tensor(batchdata["index"])
        if len(self.cache.pixels) > self.labeled_count:
            count = math.ceil(len(indices) / _LABELED_PER_ORGAN_IMAGE)
            indices = torch.cat([indices, torch.randint(self.labeled_count, len(self.cache.pixels), (count,))])
        indices = indices.to(self.cache.pixels.device, non_blocking=True)
        pixels = self.cache.pixels[indices] / 255
        log_aspects, signs, is_labeled, is_other_organ = self.cache.attributes[indices].unbind(dim=1)
        if self.strong_augmentation:
            images, masks, boxes = augment_geometry(pixels[:, :1], pixels[:, 1:], log_aspects.view(-1, 1, 1, 1))
            images, masks = transplant_columns(images, masks, boxes, is_labeled.view(-1, 1, 1, 1) > 0)
            images = draw_annotations(augment_intensity(images), boxes, self.random_marks)
        else:
            images, masks = torch.where(sample_bernoulli(pixels, 0.5), pixels.flip(-1), pixels).split(1, dim=1)
            boxes = compute_boxes(masks)
        inputs = torch.cat([images, sample_prompts(masks, boxes)], dim=1)
        corrected = inputs[::_CORRECTION_STRIDE]
        with autocast_on_gpu(inputs):
            logits = self.network(resize_maps(corrected, self.image_size))[:, LESION, None].float()
        corrected[:, 1:] = add_corrective_points(corrected[:, 1:], masks[::_CORRECTION_STRIDE], logits)
        return inputs, ZoomTargets(masks, signs, is_labeled, is_other_organ), (boxes,), {}
