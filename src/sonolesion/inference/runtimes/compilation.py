"""Compile an OpenVINO model for this CPU, and load the compiled form."""

from functools import cache
from typing import Any

import numpy as np

from ...compat import import_openvino


@cache
def _get_core() -> Any:
    return import_openvino().Core()


def describe_platform() -> list[Any]:
    """Return what a compiled model depends on. A virtual CPU's name alone does not tell its instructions."""
    properties = [_get_core().get_property("CPU", name) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
    return [import_openvino().get_version(), *properties, np.show_config("dicts")["SIMD Extensions"]]


def import_model(content: bytes, precision: str, thread_count: int, stream_count: int) -> Any:
    """Return the ``openvino.CompiledModel`` that :func:`compile_model` serialized."""
    return _get_core().import_model(content, "CPU", _build_properties(precision, thread_count, stream_count))


def compile_model(model: Any, precision: str) -> bytes:
    """Compile for one thread, so that the cached model does not depend on the thread count of this process."""
    return _get_core().compile_model(model, "CPU", _build_properties(precision, 1, 1)).export_model().getvalue()


def _build_properties(precision: str, thread_count: int, stream_count: int) -> dict[str, Any]:
    return {
        "INFERENCE_PRECISION_HINT": "bf16" if precision == "bfloat16" else "f32",  # the default depends on the CPU
        "INFERENCE_NUM_THREADS": thread_count,
        "NUM_STREAMS": str(stream_count),
        "ENABLE_CPU_PINNING": False,  # pinned streams of different models would share a core
        "ENABLE_HYPER_THREADING": True,
        "CPU_DENORMALS_OPTIMIZATION": True,
    }
