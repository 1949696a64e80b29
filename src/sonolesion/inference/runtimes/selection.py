"""Select the runtime and the precision of a pipeline from its settings."""

import platform
from typing import NamedTuple

from ... import networks
from ...bundle.devices import is_cpu_selected
from ...bundle.pipeline import Pipeline
from ...errors import SonolesionError
from ...task import Task
from .base import Runtime


class RuntimeChoice(NamedTuple):
    runtime: str
    precision: str


def select_runtime(pipeline: Pipeline) -> RuntimeChoice:
    """Resolve ``auto`` in the settings ``runtime`` and ``precision``. A bundle without the latter uses float32."""
    runtime, precision = pipeline.settings.runtime, getattr(pipeline.settings, "precision", "float32")
    # The model cache's key covers the code of this package's networks only.
    is_built_in = pipeline.lazy_network.summary["class_names"][0].startswith(f"{networks.__name__}.")
    is_convertible = is_built_in and pipeline.task is Task.SEGMENTATION and is_cpu_selected(pipeline.settings.device)
    if runtime == "openvino" and not is_convertible:
        raise SonolesionError("runtime=openvino needs device=cpu and one of sonolesion's segmentation networks")
    is_openvino = is_convertible and runtime != "pytorch"
    if precision == "int8" and not is_openvino:
        raise SonolesionError("precision=int8 needs OpenVINO: use device=cpu and runtime=auto")
    if precision == "auto":
        precision = "int8" if is_openvino and platform.machine().lower() in ("x86_64", "amd64") else "float32"
    return RuntimeChoice("openvino" if is_openvino else "pytorch", precision)


def create_runtime(pipeline: Pipeline) -> Runtime:
    """Return the runtime that :func:`select_runtime` selects. Only that one's library is imported."""
    runtime, precision = select_runtime(pipeline)
    if runtime == "openvino":
        from .openvino import OpenVINORuntime

        return OpenVINORuntime(pipeline.lazy_network, precision)
    from .pytorch import PyTorchRuntime

    return PyTorchRuntime(pipeline.network, precision, pipeline.settings.batch_size)
