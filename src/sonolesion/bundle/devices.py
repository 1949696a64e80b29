"""Resolve the ``device`` setting."""

import ctypes
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import SonolesionError

if TYPE_CHECKING:
    import torch


def select_device(name: str | torch.device = "auto") -> torch.device:
    """Return the device ``name``. ``auto`` selects CUDA if it is available, and otherwise the CPU."""
    import torch

    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, TypeError) as error:
        raise SonolesionError(f"--device {name} is not available here: {str(error).splitlines()[0]}") from error


def is_cpu_selected(name: str) -> bool:
    """Return whether :func:`select_device` would return the CPU. Without a GPU driver, PyTorch is not imported."""
    return name == "cpu" or (name == "auto" and not _has_gpu_driver()) or select_device(name).type == "cpu"


def _has_gpu_driver() -> bool:
    """PyTorch's ``cuda`` device needs NVIDIA's driver library, or AMD's kernel driver."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return Path("/dev/kfd").exists() or Path("/dev/dxg").exists()
    return True
