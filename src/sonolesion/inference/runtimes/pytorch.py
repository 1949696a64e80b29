"""The PyTorch runtime: any network on any device. Its float32 output is the reference for the other runtimes."""

import threading
from typing import Any

import torch

from ...transforms.arrays import Maps, to_array
from .base import Runtime, get_thread_count

_MAX_GPU_WORKER_COUNT = 4  # more threads only contend for the interpreter lock


class PyTorchRuntime(Runtime):
    """One batch is in the network at a time. The other workers preprocess and postprocess meanwhile."""

    def __init__(self, network: torch.nn.Module, precision: str, batch_size: int) -> None:
        self.network = network.eval()
        self.device = next(network.buffers()).device
        self.use_bfloat16 = precision == "bfloat16"
        self.batch_size = batch_size
        self.worker_count = 2 if self.device.type == "cpu" else max(min(get_thread_count(), _MAX_GPU_WORKER_COUNT), 2)
        self._lock = threading.Lock()

    def run_inferer(self, inferer: Any, images: Maps, **options: Any) -> Any:
        with torch.no_grad(), torch.autocast(self.device.type, torch.bfloat16, enabled=self.use_bfloat16):
            if getattr(inferer, "accepts_arrays", False):
                return inferer(images, self.run_network, **options)
            with self._lock:
                outputs = inferer(torch.as_tensor(images, device=self.device), self.network, **options)
                return outputs.cpu() if torch.is_tensor(outputs) else outputs

    def run_network(self, images: Maps, *arguments: Any) -> Maps:
        with self._lock, torch.no_grad():
            return to_array(self.network(torch.as_tensor(images, device=self.device), *arguments))
