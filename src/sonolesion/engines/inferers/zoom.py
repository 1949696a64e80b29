"""Two passes of one network: the whole image, then a mirrored zoom window around each candidate."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...findings.lesions import find_components
from ...networks.channels import LESION, PRESENCE
from ...scans.regions import Box
from ...transforms.arrays import Maps, resize_array, to_array
from ..arrays import convert_like, convert_output
from .motion import estimate_motion, warp_maps

WINDOW_CONTEXT = 1.7
"""A window's side, as a multiple of its candidate's longer side."""

MIN_WINDOW_SIDE = 0.28
"""As a fraction of the image's side."""

_RAMP_FRACTION = 0.15  # of a window's side, over which its blend weight falls to zero
_MIN_PEAK_LOGIT = -3.0  # an image with a lower peak logit has no second pass
_LOGIT_NOISE = 1.0  # between neighboring frames of a cine
_MIN_STABILITY = 0.6


def compute_candidate_level(peak_logits: Any) -> Any:
    """Return the logit above which a pixel belongs to a candidate: 2 below the peak, and at most -0.5."""
    return (peak_logits - 2).clip(max=-0.5)


class ZoomInferer:
    """Takes square images, with optional prompt channels, and returns :class:`LesionViT`'s four logits at that size.

    The lesion and malignancy logits blend both passes. The image-level logits come from the first. Each pass is one
    call of ``network`` for the whole batch. ``network`` receives tensors if ``inputs`` is one, and otherwise arrays.

    Args:
        image_size: the input size of the first pass. ``inputs`` should be larger, so that windows add detail.
        zoom_size: the input size of the second pass.
        max_windows: the maximum window count per image. With 0 there is one pass.
        weight: the weight of the second pass's logits, from 0 to 1.
        key_frame_interval: the number of consecutive frames of a cine that may share one first pass. The runner
            derives ``key_indices`` from it.
    """

    accepts_arrays = accepts_zoom_network = True

    def __init__(
        self, *, image_size: int, zoom_size: int, max_windows: int = 2, weight: float = 0.6, key_frame_interval: int = 1
    ) -> None:
        self.image_size = image_size
        self.zoom_size = zoom_size
        self.max_windows = max_windows
        self.weight = weight
        self.key_frame_interval = key_frame_interval

    def __call__(
        self,
        inputs: Any,
        network: Callable[..., Any],
        key_indices: Sequence[int] | None = None,
        zoom_network: Callable[..., Any] | None = None,
    ) -> Any:
        """Return the logits of the batch ``inputs``.

        Args:
            key_indices: for each image, the batch index of its key frame, which is its own by default.
            zoom_network: a less precise form of ``network`` for the second pass. The first pass needs more precision,
                because a small error there can move a window, which changes the second pass's whole input.
        """

        def run_first_network(images: Sequence[Maps]) -> Maps:
            return to_array(network(convert_like(np.stack(images), inputs), True))

        images, input_size = to_array(inputs), inputs.shape[-1]
        resized = [resize_array(image, self.image_size) for image in images]
        logits = _run_first_pass(resized, run_first_network, key_indices or range(len(images)))
        windows = [
            (index, self._compute_window(candidate, input_size))
            for index, image in enumerate(resized)
            for candidate in self._find_candidates(logits[index][LESION], image[1::2].sum(axis=0))
        ]
        fused = resize_array(np.concatenate(logits), input_size).reshape(len(logits), -1, input_size, input_size)
        if windows:
            crops = [resize_array(images[index, :, *box.slices], self.zoom_size)[..., ::-1] for index, box in windows]
            zoomed = to_array((zoom_network or network)(convert_like(np.stack(crops), inputs)))
            for (index, box), maps in reversed(list(zip(windows, zoomed, strict=True))):
                row_weights = self.weight * _build_blend_ramp(box.y0, box.y1, input_size)
                blend_weight = np.outer(row_weights, _build_blend_ramp(box.x0, box.x1, input_size))
                target = fused[index, :PRESENCE, *box.slices]
                target += blend_weight * (resize_array(maps[:PRESENCE, :, ::-1], blend_weight.shape) - target)
        return convert_output(fused, inputs)

    def _find_candidates(self, logits: Maps, prompted: Maps) -> list[Box]:
        """Return the boxes for the second pass: those with a positive prompt first, then by their summed logits."""
        if logits.max() <= _MIN_PEAK_LOGIT:
            return []
        logit_margins, is_prompted = logits - compute_candidate_level(logits.max()), prompted > 0.5
        ranked = [
            (bool(is_prompted[box.slices][mask].any()), float(logit_margins[box.slices][mask].sum()), box)
            for box, mask in find_components(logit_margins > 0)
        ]
        return [box for _, _, box in sorted(ranked, reverse=True)[: self.max_windows]]

    def _compute_window(self, candidate: Box, input_size: int) -> Box:
        x0, y0, x1, y1 = (corner * input_size / self.image_size for corner in candidate)
        side = round(min(max(WINDOW_CONTEXT * max(x1 - x0, y1 - y0), MIN_WINDOW_SIDE * input_size), input_size))
        x, y = (
            round(min(max((start + stop - side) / 2, 0), input_size - side)) for start, stop in ((x0, x1), (y0, y1))
        )
        return Box(x, y, x + side, y + side)


def _run_first_pass(images: Sequence[Maps], run_network: Callable[..., Maps], key_indices: Sequence[int]) -> list[Maps]:
    """Return each image's logits: its key frame's, warped, if they are stable and motion explains the change."""
    logits: dict[int, Maps] = {}

    def add_own_logits(indices: Sequence[int]) -> None:
        if indices:
            logits.update(zip(indices, run_network([images[index] for index in indices]), strict=True))

    add_own_logits(sorted(set(key_indices)))
    for index, key_index in enumerate(key_indices):
        if index != key_index and _is_stable(logits[key_index][LESION]):
            motion = estimate_motion(images[key_index][0], images[index][0])
            if motion is not None:
                logits[index] = warp_maps(logits[key_index], motion)
    add_own_logits([index for index in range(len(images)) if index not in logits])
    return [logits[index] for index in range(len(images))]


def _is_stable(logits: Maps) -> bool:
    """Return whether a change of ``_LOGIT_NOISE`` would leave the candidates, or their absence, nearly as they are."""
    if logits.max() + _LOGIT_NOISE <= _MIN_PEAK_LOGIT:
        return True
    margins = logits - compute_candidate_level(logits.max())
    return bool(np.count_nonzero(margins > _LOGIT_NOISE) >= _MIN_STABILITY * np.count_nonzero(margins > -_LOGIT_NOISE))


def _build_blend_ramp(start: int, stop: int, input_size: int) -> Maps:
    """Return ones that fall to zero at each end of ``start:stop`` that is not the image's border."""
    ramp = (np.arange(stop - start, dtype=np.float32) / (_RAMP_FRACTION * (stop - start))).clip(max=1)
    return (ramp if start > 0 else np.ones_like(ramp)) * (ramp[::-1] if stop < input_size else 1)
