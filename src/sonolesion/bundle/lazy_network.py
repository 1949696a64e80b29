"""A network that is instantiated only if PyTorch has to run it, or to convert it."""

import hashlib
import json
import threading
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np

from .fingerprint import compute_fingerprint
from .model_cache import load_or_build

if TYPE_CHECKING:
    from ..networks.base import LesionNetwork


class NetworkSummary(TypedDict):
    """What a pipeline reads from its network, other than the output.

    Attributes:
        class_names: the qualified names of its class and of the base classes.
        digest: of its modules, their arguments and their weights.
        buffers: the values of its own buffers, which hold the thresholds and the calibration.
    """

    class_names: list[str]
    digest: str
    buffers: dict[str, Any]


class LazyNetwork:
    """A proxy for the network that ``load`` returns. Reading one of its buffers gives an array from ``summary``.

    Args:
        key_inputs: all that determines the network. If given, ``summary`` is stored in the model cache under it.
    """

    def __init__(self, load: Callable[[], LesionNetwork], key_inputs: Sequence[Any] | None = None) -> None:
        self._load, self._key_inputs = load, key_inputs
        self._lock = threading.Lock()
        self._module: LesionNetwork | None = None

    def load_module(self) -> LesionNetwork:
        with self._lock:
            if self._module is None:
                self._module = self._load()
            return self._module

    @cached_property
    def summary(self) -> NetworkSummary:
        if self._key_inputs is None:
            return self._build_summary()
        return json.loads(load_or_build(self._key_inputs, lambda: json.dumps(self._build_summary()).encode()))

    def _build_summary(self) -> NetworkSummary:
        module = self.load_module()
        hasher = hashlib.sha256(compute_fingerprint(module).encode())
        for tensor in module.state_dict().values():
            hasher.update(tensor.float().contiguous().numpy(force=True))
        return NetworkSummary(
            class_names=[f"{base.__module__}.{base.__name__}" for base in type(module).__mro__],
            digest=hasher.hexdigest(),
            buffers={name: buffer.tolist() for name, buffer in module.named_buffers(recurse=False)},
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "summary":
            raise AttributeError(name)
        buffers = self.summary["buffers"]
        return np.array(buffers[name]) if name in buffers else getattr(self.load_module(), name)
