"""Convert a PyTorch network to OpenVINO. Only a cold model cache needs this module."""

import warnings
from collections.abc import Sequence
from copy import deepcopy
from functools import cached_property
from importlib import import_module
from typing import Any

import torch

from ...compat import convert_torchscript_to_openvino, import_openvino
from .compilation import compile_model
from .int8_graph import replace_linear_layers
from .quantization import Int8Layer, quantize_linear_layers


class NetworkConverter:
    """Converts ``network`` for any number of input shapes, which share their int8 weights."""

    def __init__(self, network: torch.nn.Module) -> None:
        # The weights become constants of a traced function, which must not require gradients.
        self.network = deepcopy(network).eval().requires_grad_(False)

    @cached_property
    def _int8_layers(self) -> list[Int8Layer]:
        return quantize_linear_layers(self.network)

    def convert_network(self, shape: Sequence[int], arguments: Sequence[Any], precision: str) -> bytes:
        """Return the compiled model of ``network(image[None], *arguments)``, for an image of ``shape``."""
        example_input = torch.zeros(1, *shape)
        with torch.no_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore", torch.jit.TracerWarning)  # they concern other input shapes
            warnings.filterwarnings("ignore", "`torch.jit.trace")  # its deprecation
            traced = torch.jit.trace(lambda images: self.network(images, *arguments), example_input, check_trace=False)
        model = convert_torchscript_to_openvino(traced, example_input)
        model.inputs[0].get_node().set_element_type(import_openvino().Type.f32)
        model.reshape([1, *shape])
        if precision == "int8":
            passes = import_module("openvino.passes")
            manager = passes.Manager()
            manager.register_pass(passes.ConstantFolding())
            manager.run_passes(model)
            replace_linear_layers(model, self._int8_layers)
        return compile_model(model, precision)
