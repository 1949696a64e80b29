"""The default model's loss."""

from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor, nn

from ...networks.channels import LESION, MALIGNANCY, OTHER_ORGAN, PRESENCE
from ..grids import resize_maps
from ..inferers.zoom_training import ZoomOutput

_EDGE_KERNEL_SIZE = 15
_ORGAN_WEIGHT = 0.1


class ZoomTargets(NamedTuple):
    """The labels of a batch. Each attribute but ``masks`` has one value for each image.

    Attributes:
        masks: of shape ``(N, 1, S, S)``, from 0 to 1.
        diagnosis_sign: 1 for malignant, -1 for benign, and 0 if the diagnosis is not known.
        is_labeled: 0 for an image that only trains the organ logit, and otherwise 1.
        is_other_organ: 1 or 0.
    """

    masks: Tensor
    diagnosis_sign: Tensor
    is_labeled: Tensor
    is_other_organ: Tensor


class ZoomLoss(nn.Module):
    """The sum, over both passes, of the losses on the mask, malignancy and presence, plus the loss on the organ.

    The mask loss is Dice on the images that have a lesion, plus a cross-entropy that weights pixels near an edge up to
    ``1 + edge_weight`` times (Wei et al. 2020, F3Net). Malignancy is the mean logit within the true lesion.

    Args:
        class_weight: the weight of the malignancy and presence losses.
        zoom_weight: the weight of the second pass.
        teacher_weight: the interpolation weight of the teacher's probability in each target, if there is a teacher.
    """

    def __init__(
        self,
        *,
        edge_weight: float = 5,
        class_weight: float = 0.3,
        zoom_weight: float = 0.6,
        teacher_weight: float = 0.6,
    ) -> None:
        super().__init__()
        self.edge_weight = edge_weight
        self.class_weight = class_weight
        self.zoom_weight = zoom_weight
        self.teacher_weight = teacher_weight

    def forward(self, output: ZoomOutput, targets: ZoomTargets) -> Tensor:
        full_masks = resize_maps(targets.masks, output.full_logits.shape[-1])
        zoomed_masks = output.windows.crop(targets.masks, output.zoom_logits.shape[-1])
        full_loss = self._compute_pass_loss(output.full_logits, full_masks, targets, output.teacher_full_logits)
        zoom_loss = self._compute_pass_loss(output.zoom_logits, zoomed_masks, targets, output.teacher_zoom_logits)
        organ_logits = output.full_logits[:, OTHER_ORGAN, 0, 0].float()
        organ_loss = F.binary_cross_entropy_with_logits(organ_logits, 0.01 + 0.98 * targets.is_other_organ)
        return full_loss + self.zoom_weight * zoom_loss + _ORGAN_WEIGHT * organ_loss

    def _compute_pass_loss(
        self, logits: Tensor, masks: Tensor, targets: ZoomTargets, teacher_logits: Tensor | None
    ) -> Tensor:
        logits, masks = logits.float(), masks[:, 0]
        sign, is_labeled = targets.diagnosis_sign[: len(masks)], targets.is_labeled[: len(masks)]
        area = masks.sum(dim=(1, 2))
        has_lesion, pooling = (area >= 1) * is_labeled, masks / area.clamp(min=1)[:, None, None]
        mask_target, class_target, presence_target = masks, 0.5 + 0.45 * sign, 0.02 + 0.96 * has_lesion
        if teacher_logits is not None:
            teacher = resize_maps(teacher_logits.float(), masks.shape[-1])
            teacher_malignancy = (teacher[:, MALIGNANCY] * pooling).sum(dim=(1, 2))
            mask_target = mask_target.lerp(teacher[:, LESION].sigmoid(), self.teacher_weight)
            class_target = class_target.lerp(teacher_malignancy.sigmoid(), self.teacher_weight)
            presence_target = presence_target.lerp(teacher[:, PRESENCE, 0, 0].sigmoid(), self.teacher_weight)

        padding = _EDGE_KERNEL_SIZE // 2
        local_mean = F.avg_pool2d(masks, (_EDGE_KERNEL_SIZE, 1), 1, (padding, 0), count_include_pad=False)
        local_mean = F.avg_pool2d(local_mean, (1, _EDGE_KERNEL_SIZE), 1, (0, padding), count_include_pad=False)
        pixel_weights = (1 + self.edge_weight * (local_mean - masks).abs()) * is_labeled[:, None, None]
        probability = logits[:, LESION].sigmoid()
        overlap, total = (probability * mask_target).sum(dim=(1, 2)), (probability + mask_target).sum(dim=(1, 2))
        mask_loss = F.binary_cross_entropy_with_logits(logits[:, LESION], mask_target, pixel_weights)
        mask_loss = mask_loss + ((1 - 2 * overlap / total.clamp(min=1)) * has_lesion).mean()

        malignancy = (logits[:, MALIGNANCY] * pooling).sum(dim=(1, 2))
        class_loss = F.binary_cross_entropy_with_logits(malignancy, class_target, sign.abs() * has_lesion)
        presence_loss = F.binary_cross_entropy_with_logits(logits[:, PRESENCE, 0, 0], presence_target, is_labeled)
        return mask_loss + self.class_weight * (class_loss + presence_loss)
