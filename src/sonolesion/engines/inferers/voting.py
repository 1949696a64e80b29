"""Voting over zero-pad scales (Hoang et al. 2023), for any segmentation network."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...errors import SonolesionError
from ...transforms.arrays import SCALES, Maps, crop_and_upscale, downscale_and_pad, to_array
from ..arrays import convert_like, convert_output

FUSIONS = ("dominant", "and", "or", "single")


class ScaleVotingInferer:
    """Run a network at several zero-pad scales, restore each output to the input's geometry, and fuse by voting.

    The result is a logit map: at each pixel, the order statistic of the outputs that decides the vote. A sigmoid and
    a threshold therefore give exactly the fused mask, and the probabilities remain available.

    Args:
        fusion: a pixel is lesion in more than half of the outputs (``dominant``), in all (``and``) or in any (``or``).
            ``single`` runs the network once, at scale 1.
        skip_empty: exclude outputs without a lesion pixel from the vote, as the paper does. A false positive in a
            single output then decides the vote on a normal image.
        scales: factors in (0, 1].

    Example:
        >>> import torch
        >>> ScaleVotingInferer(fusion="and")(torch.ones(1, 1, 20, 20), torch.nn.Identity()).shape
        torch.Size([1, 1, 20, 20])
    """

    accepts_arrays = True

    def __init__(
        self, *, fusion: str = "dominant", skip_empty: bool = False, scales: Sequence[float] = (1.0, *SCALES)
    ) -> None:
        if str(fusion).lower() not in FUSIONS:
            raise SonolesionError(f"fusion is {fusion!r}, not one of {', '.join(FUSIONS)}")
        self.fusion = fusion.lower()
        self.skip_empty = skip_empty
        self.scales = scales

    def __call__(self, inputs: Any, network: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self.fusion == "single":
            return network(inputs, *args, **kwargs)
        images = to_array(inputs)

        def run_at_scale(scale: float) -> Maps:
            scaled = np.stack([downscale_and_pad(image, scale) for image in images])
            outputs = to_array(network(convert_like(scaled, inputs), *args, **kwargs))
            if outputs.ndim != inputs.ndim:
                raise SonolesionError(
                    "scale voting requires segmentation logits, but the network output is a box table"
                )
            return np.stack([crop_and_upscale(maps, scale) for maps in outputs])

        logits = np.stack([run_at_scale(scale) for scale in self.scales])
        is_included = logits.max(axis=(-2, -1), keepdims=True) > 0
        is_included |= ~is_included.any(axis=0) | (not self.skip_empty)
        vote_count = is_included.sum(axis=0, keepdims=True)
        rank = {"or": vote_count * 0, "dominant": vote_count // 2, "and": vote_count - 1}[self.fusion]
        sorted_logits = np.sort(np.where(is_included, logits, -np.inf), axis=0)[::-1]
        return convert_output(np.take_along_axis(sorted_logits, rank, axis=0)[0], inputs)
