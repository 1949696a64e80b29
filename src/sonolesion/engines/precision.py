"""Numeric precision, and the process-wide performance settings that entry points apply."""

import ctypes
import platform
import re
from pathlib import Path
from typing import TYPE_CHECKING

from ..compat import is_avx512_bfloat16_supported

if TYPE_CHECKING:
    import torch

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def has_bfloat16() -> bool:
    """Return whether the CPU has bfloat16 instructions. Emulation is far slower than float32."""
    return is_avx512_bfloat16_supported()


def select_autocast_dtype(device: torch.device) -> torch.dtype | None:
    """Return the mixed-precision type for ``device``, or None if it should compute in float32."""
    import torch

    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if device.type == "cpu" and has_bfloat16() else None


def get_device_name(device: torch.device) -> str:
    """Return the model name of the GPU or CPU."""
    if device.type == "cuda":
        import torch

        return torch.cuda.get_device_name(device)
    return get_cpu_name()


def get_cpu_name() -> str:
    cpu_info = Path("/proc/cpuinfo")
    match = re.search(r"^model name\s*: (.+)", cpu_info.read_text() if cpu_info.exists() else "", re.MULTILINE)
    return match[1] if match else platform.processor() or platform.machine()


def configure_cuda() -> None:
    """Enable TF32 matrix products and cuDNN autotuning for the whole process."""
    import torch

    torch.backends.cuda.matmul.allow_tf32 = True
    torch.backends.cudnn.benchmark = True


def configure_allocator() -> None:
    """Make glibc reuse freed memory in the whole process. Page faults otherwise take a fifth of a training step."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
