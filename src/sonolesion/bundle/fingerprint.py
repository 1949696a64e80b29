"""Digests of instantiated config components and of source code, for cache keys."""

import hashlib
import sys
from collections.abc import Mapping
from enum import Enum
from functools import cache, partial
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from .. import networks, transforms
from ..files import compute_file_digest

_MAX_DESCRIBED_ELEMENTS = 16  # a larger tensor is a weight, which the checkpoint's digest covers


def compute_fingerprint(*components: Any, excluded: Any = None) -> str:
    """Return a digest of the types and attribute values of ``components`` that is equal across processes.

    The object ``excluded`` is described as None wherever it occurs.
    """
    return hashlib.sha256(repr(_describe_value(components, {id(excluded): None})).encode()).hexdigest()


@cache
def compute_code_digest(directory: Path = Path(__file__).parents[1]) -> str:
    """Return a digest of the code in ``networks``, ``transforms`` and ``directory``, by default the whole package."""
    directories = [directory, Path(networks.__file__).parent, Path(transforms.__file__).parent]
    return compute_fingerprint(
        [compute_file_digest(path) for root in directories for path in sorted(root.rglob("*.py"))]
    )


def _describe_value(value: Any, visited: dict[int, Any]) -> Any:
    if value is None or isinstance(value, str | bytes | int | float | np.generic | Enum | PurePath | range | slice):
        return value
    if isinstance(value, np.ndarray):
        return value.tolist()
    if type(value).__module__ == "torch" and type(value).__name__ == "dtype":
        return repr(value)
    if hasattr(type(value), "data_ptr"):  # a tensor
        return value.tolist() if value.numel() <= _MAX_DESCRIBED_ELEMENTS else (tuple(value.shape), value.dtype)
    if isinstance(value, list | tuple):
        return [_describe_value(element, visited) for element in value]
    if isinstance(value, set | frozenset):
        return sorted(repr(_describe_value(element, visited)) for element in value)
    if isinstance(value, Mapping):
        return _describe_value(list(value.items()), visited)
    if isinstance(value, type):
        return repr(value)
    if id(value) in visited:
        return None if visited[id(value)] is None else type(value).__qualname__
    visited[id(value)] = value  # the reference prevents reuse of the id
    return type(value).__qualname__, _describe_value(_get_attributes(value), visited)


def _get_attributes(value: Any) -> Any:
    match value:
        case partial():
            return value.func, value.args, value.keywords
        case MethodType():
            return value.__func__, value.__self__
        case FunctionType():
            return value.__qualname__, value.__code__, value.__defaults__
        case CodeType():
            return value.co_code, value.co_consts, value.co_names
    if type(value).__module__.partition(".")[0] in sys.stdlib_module_names:  # locks, loggers, modules, built-ins
        return getattr(value, "__name__", None)
    return {name: attribute for name, attribute in getattr(value, "__dict__", {}).items() if name != "training"}
