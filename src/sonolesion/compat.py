"""Every use of another library's private API. Each function imports its library on first call."""

import sys
from functools import cache
from importlib import import_module
from typing import Any


def is_avx512_bfloat16_supported() -> bool:
    """Return whether the CPU has AVX-512 BF16 instructions. PyTorch has no public query for this."""
    import torch

    return bool(torch.cpu._is_avx512_bf16_supported())


def alias_pydicom_storage_uids() -> None:
    """Register the private module that pydicom 3 removed and that pydicom-seg, a MONAI Label dependency, imports."""
    import pydicom.uid

    sys.modules.setdefault("pydicom._storage_sopclass_uids", pydicom.uid)


@cache
def import_openvino() -> Any:
    """Import ``openvino`` without its conversion tool, whose import sends a telemetry event.

    ``openvino/__init__.py`` tolerates the tool's absence. ``openvino.convert_model`` then imports it on first access.
    """
    tool_name = "openvino.tools.ovc"
    if "openvino" in sys.modules:
        return import_module("openvino")
    sys.modules[tool_name] = None  # type: ignore[assignment]
    try:
        openvino: Any = import_module("openvino")
    finally:
        del sys.modules[tool_name]

    def get_tool_attribute(name: str) -> Any:
        if name != "convert_model":
            raise AttributeError(f"module 'openvino' has no attribute {name!r}")
        return import_module(tool_name).convert_model

    openvino.__getattr__ = get_tool_attribute
    return openvino


def convert_torchscript_to_openvino(traced_function: Any, example_input: Any) -> Any:
    """Return the ``openvino.Model`` of a traced function. The public ``convert_model`` would send telemetry."""
    frontend = import_openvino().frontend.FrontEndManager().load_by_framework("pytorch")
    decoder_class = import_module("openvino.frontend.pytorch.ts_decoder").TorchScriptPythonDecoder
    decoder = decoder_class(traced_function, example_input=example_input, skip_freeze=True)
    return frontend.convert(frontend.load(decoder))  # the loaded model does not keep the decoder alive
