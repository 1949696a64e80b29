"""Quantize the weights of a network's large linear layers to int8. It needs no images from outside.

Synthetic images supply the mean and covariance of each layer's input. They equalize its channels (SmoothQuant, Xiao et
al. 2023), and guide the rounding of its weights (GPTQ, Frantar et al. 2023).
"""

from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from ...transforms.arrays import Maps, to_array

_MIN_WEIGHT_COUNT = 2**16
_PROBE_COUNT, _PROBE_SIZE = 6, 126
_MAX_WEIGHT = 127
_DAMPING = 0.05  # of the variances: the synthetic images are few, and differ from real ones
_BLOCK_SIZE = 64
_EPSILON = np.float32(1e-12)


class Int8Layer(NamedTuple):
    """Approximates ``x @ weights.T`` by ``((x - means) * gains) @ (levels * scales).T + weights @ means``."""

    weights: Maps
    means: Maps
    gains: Maps
    levels: NDArray[np.int8]
    scales: Maps


def quantize_linear_layers(network: torch.nn.Module) -> list[Int8Layer]:
    """Return the int8 form of each large linear layer that ``network`` applies to a grayscale image."""
    inputs: dict[torch.nn.Linear, Maps] = {}
    hooks = [
        module.register_forward_pre_hook(lambda layer, arguments: inputs.update({layer: to_array(arguments[0])}))
        for module in network.modules()
        if isinstance(module, torch.nn.Linear) and module.weight.numel() >= _MIN_WEIGHT_COUNT
    ]
    # One thread fixes the order of each sum, and so the result.
    with threadpool_limits(1), torch.no_grad():
        try:
            network.eval()(torch.from_numpy(_build_probe_images()))
        finally:
            for hook in hooks:
                hook.remove()
        return [
            quantize_layer(to_array(layer.weight), tokens.reshape(-1, layer.in_features))
            for layer, tokens in inputs.items()
        ]


def _build_probe_images() -> Maps:
    """Return a batch of images with speckle, tissue layers, attenuation and a dark ellipse."""
    generator, size = np.random.default_rng(0), (_PROBE_SIZE, _PROBE_SIZE)
    y, x = np.indices(size) / _PROBE_SIZE
    images = np.zeros((_PROBE_COUNT, 1, *size), np.float32)
    for image in images:
        speckle = cv2.GaussianBlur(cv2.resize(generator.rayleigh(1, (size[0], size[1] // 2)), size), (0, 0), 0.7)
        layers = np.exp(cv2.resize(generator.normal(0, 0.5, (20, 5)), size, interpolation=cv2.INTER_CUBIC))
        center_x, center_y, radius = generator.uniform([0.3, 0.3, 0.1], [0.7, 0.6, 0.3])
        is_lesion = np.hypot((x - center_x) / 1.4, y - center_y) < radius
        image[0] = (0.3 * speckle * layers * (1 - 0.85 * is_lesion) * (1.2 - y)).clip(0, 1)
    return images


def quantize_layer(weights: Maps, tokens: Maps) -> Int8Layer:
    """Quantize ``weights`` of shape ``(outputs, inputs)`` for inputs that resemble the rows of ``tokens``."""
    means = tokens.mean(axis=0)
    input_spreads, weight_spreads = (
        spreads + 0.5 * spreads.mean() + _EPSILON for spreads in (tokens.std(axis=0), weights.std(axis=0))
    )
    gains: Any = np.sqrt(weight_spreads / input_spreads)
    return Int8Layer(weights, means, gains, *_round_weights(weights / gains, (tokens - means) * gains))


def _round_weights(weights: Maps, centered_tokens: Maps) -> tuple[NDArray[np.int8], Maps]:
    """Return int8 ``weights`` and the scale of each row.

    Each input channel is rounded so that it compensates the errors of the preceding ones on ``centered_tokens``.
    """
    # Without VNNI, x86 adds the products of two adjacent channels in 16 bits, so their weights' sum must fit 8 bits.
    pair_sums = weights[:, : weights.shape[1] // 2 * 2 : 2] + weights[:, 1::2]
    scales = np.abs(np.hstack([weights, pair_sums])).max(axis=1, keepdims=True).clip(min=_EPSILON) / _MAX_WEIGHT

    covariance = centered_tokens.T @ centered_tokens
    variances = covariance.diagonal()
    covariance += np.diag(_DAMPING * (variances + 0.1 * variances.mean()) + _EPSILON)
    factor = np.linalg.cholesky(covariance[::-1, ::-1])[::-1, ::-1]
    feedback = np.ascontiguousarray((factor / factor.diagonal()).T)  # row i weights the errors of the channels below i

    channels = np.ascontiguousarray((weights / scales).T)
    errors = np.zeros_like(channels)
    for start in range(0, len(channels), _BLOCK_SIZE):
        block = slice(start, start + _BLOCK_SIZE)
        for index, target in enumerate(channels[block] + feedback[block, :start] @ errors[:start], start):
            errors[index] = channels[index] - np.rint(target + feedback[index, start:index] @ errors[start:index])
    return np.rint(channels - errors).clip(-_MAX_WEIGHT, _MAX_WEIGHT).astype(np.int8).T.copy(), scales
