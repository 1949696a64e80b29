"""The OpenVINO runtime: a network that is converted once for each input shape, and then read from the model cache."""

import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...bundle.fingerprint import compute_code_digest
from ...bundle.lazy_network import LazyNetwork
from ...bundle.model_cache import load_or_build
from ...engines.arrays import convert_like
from ...transforms.arrays import Maps, to_array
from .base import Runtime, get_thread_count
from .compilation import describe_platform, import_model

if TYPE_CHECKING:
    from .conversion import NetworkConverter

logger = logging.getLogger(__name__)

_MAX_STREAM_COUNT = 8

# OpenVINO's bindings initialize C++ statics on first use, and release the GIL meanwhile. A second thread then waits for
# the static while it holds the GIL, which is a deadlock. So a model is loaded, and first run, under this lock.
_FIRST_USE_LOCK = threading.Lock()


class Signature(NamedTuple):
    """What distinguishes the compiled models of one network.

    Attributes:
        shape: of one image.
        arguments: the network's other arguments.
    """

    shape: tuple[int, ...]
    arguments: tuple[Any, ...]
    precision: str


class _RequestPool:
    """The idle inference requests of a compiled model. A request serves one thread at a time."""

    def __init__(self, compiled_model: Any) -> None:
        self._compiled_model = compiled_model
        self._idle_requests: SimpleQueue[Any] = SimpleQueue()
        self._has_run = False

    def infer_image(self, image: Maps) -> Maps:
        with nullcontext() if self._has_run else _FIRST_USE_LOCK:
            output = self._run_request(image)
            self._has_run = True
        return output

    def _run_request(self, image: Maps) -> Maps:
        try:
            request = self._idle_requests.get_nowait()
        except Empty:
            request = self._compiled_model.create_infer_request()
        output = request.infer(np.ascontiguousarray(image[None]))[0][0]
        self._idle_requests.put(request)
        return output


class OpenVINORuntime(Runtime):
    """Runs images one at a time, in parallel streams, so that a result depends on no other image of its batch.

    With the precision ``int8``, only a zoom pass multiplies in int8, and any other pass in float32.
    """

    batch_size = 1

    def __init__(self, network: LazyNetwork, precision: str) -> None:
        self.network, self.precision = network, precision
        self.thread_count = get_thread_count()
        self.stream_count = min(self.thread_count, max(self.thread_count // 2, 2), _MAX_STREAM_COUNT)
        self.worker_count = min(self.thread_count, 2 * self.stream_count)
        self._functions: dict[Signature, Callable[[Maps], Maps]] = {}

    def run_inferer(self, inferer: Any, images: Maps, **options: Any) -> Sequence[Any]:
        if getattr(inferer, "accepts_zoom_network", False):
            options["zoom_network"] = partial(self._run_network, is_zoom_pass=True)
        if getattr(inferer, "accepts_arrays", False):
            return inferer(images, self._run_network, **options)
        import torch

        return inferer(torch.from_numpy(images), self._run_network, **options)

    def _run_network(self, inputs: Any, *arguments: Any, is_zoom_pass: bool = False) -> Any:
        images = to_array(inputs)
        precision = "float32" if self.precision == "int8" and not is_zoom_pass else self.precision
        infer_image = self._get_function(Signature(images.shape[1:], arguments, precision))
        return convert_like(np.stack([infer_image(image) for image in images]), inputs)

    def _get_function(self, signature: Signature) -> Callable[[Maps], Maps]:
        if signature not in self._functions:
            with _FIRST_USE_LOCK:
                if signature not in self._functions:
                    self._functions[signature] = self._load_function(signature)
        return self._functions[signature]

    def _load_function(self, signature: Signature) -> Callable[[Maps], Maps]:
        try:
            return _RequestPool(self._load_model(signature)).infer_image
        except Exception as error:  # an encoder of timm may have an operation that OpenVINO lacks
            from .pytorch import PyTorchRuntime

            fallback = PyTorchRuntime(self.network.load_module(), "float32", self.batch_size)
            logger.warning("OpenVINO cannot run this network (%s), so PyTorch runs it.", type(error).__name__)
            logger.debug("The cause:", exc_info=True)
            return lambda image: fallback.run_network(image[None], *signature.arguments)[0]

    @cached_property
    def _converter(self) -> NetworkConverter:
        from .conversion import NetworkConverter

        return NetworkConverter(self.network.load_module())

    def _load_model(self, signature: Signature) -> Any:
        def build_entry() -> bytes:
            logger.debug("Converting the network to OpenVINO for inputs of shape %s.", signature.shape)
            return self._converter.convert_network(*signature)

        versions = describe_platform(), compute_code_digest(Path(__file__).parent)
        key_inputs = ["openvino", self.network.summary["digest"], signature, *versions]
        return import_model(
            load_or_build(key_inputs, build_entry), signature.precision, self.thread_count, self.stream_count
        )
