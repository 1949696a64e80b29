"""Replace the linear layers of an OpenVINO model with int8 products.

Each token is quantized over its own range when the model runs, so no input can saturate.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...compat import import_openvino
from .quantization import Int8Layer

_MAX_LEVEL = np.float32(255)
_MIN_STEP = np.float32(1e-12)


def replace_linear_layers(model: Any, layers: Sequence[Int8Layer]) -> None:
    """Modify ``model`` in place. A product is replaced if its constant operand equals the weights of a layer."""
    for node in model.get_ordered_ops():
        if (
            node.get_type_name() == "MatMul"
            and (operand := node.input_value(1).get_node()).get_type_name() == "Constant"
        ):
            weights = operand.data if node.get_attributes()["transpose_b"] else operand.data.T
            for layer in layers:
                if np.array_equal(layer.weights[0], weights[0]) and np.array_equal(layer.weights, weights):
                    node.output(0).replace(_build_product(node.input_value(0), layer).output(0))
                    break
    model.validate_nodes_and_infer_types()


def _build_product(inputs: Any, layer: Int8Layer) -> Any:
    """Return the node of ``inputs @ layer.weights.T``, as a 1x1 convolution: with AVX2 that kernel is twice as fast."""
    ops, output_width, input_width = import_openvino().opset13, *layer.weights.shape
    equalized = ops.multiply(ops.subtract(inputs, layer.means), layer.gains)
    low, high = ops.reduce_min(equalized, [-1], True), ops.reduce_max(equalized, [-1], True)
    step = ops.maximum(ops.divide(ops.subtract(high, low), _MAX_LEVEL), _MIN_STEP)
    limits = [np.float32(0), _MAX_LEVEL]
    levels = ops.fake_quantize(ops.divide(ops.subtract(equalized, low), step), *limits, *limits, 256)

    maps = ops.transpose(ops.reshape(levels, [1, 1, -1, input_width], False), [0, 3, 1, 2])
    kernel = ops.convert(ops.constant(layer.levels[..., None, None]), np.float32)
    kernel = ops.multiply(kernel, layer.scales[..., None, None])
    products = ops.transpose(ops.convolution(maps, kernel, [1, 1], [0, 0], [0, 0], [1, 1]), [0, 2, 3, 1])
    products = ops.reshape(products, [*list(inputs.get_shape())[:-1], output_width], False)
    offsets = ops.multiply(low, (layer.levels * layer.scales).sum(axis=1))
    return ops.add(ops.add(ops.multiply(products, step), offsets), (layer.weights * layer.means).sum(axis=1))
