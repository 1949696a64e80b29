"""The interface of a runtime."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from ...transforms.arrays import Maps


def get_thread_count() -> int:
    """Return ``$OMP_NUM_THREADS``, which PyTorch also follows, or else the CPU count of this process."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return (int(limit) if limit.isdecimal() else 0) or os.process_cpu_count() or 1


class Runtime(ABC):
    """Executes a network. It is thread-safe.

    Attributes:
        batch_size: the number of images to pass together.
        worker_count: the number of batches to process concurrently.
    """

    batch_size: int
    worker_count: int

    @abstractmethod
    def run_inferer(self, inferer: Any, images: Maps, **options: Any) -> Sequence[Any]:
        """Call ``inferer`` with the batch ``images`` and the network, and return each image's output on the CPU."""
