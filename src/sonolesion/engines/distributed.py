"""Helpers for the process group under ``torchrun``. Without one, the world size is 1."""

import atexit
import os
import sys
from datetime import timedelta
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch

_COLLECTIVE_TIMEOUT = timedelta(days=30)  # one rank's shard of an archive may take far longer than another's


def initialize_distributed() -> None:
    """Join the process group that ``torchrun``'s environment variables describe, and select this rank's GPU."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and "RANK" in os.environ and not _get_initialized_backend():
        import torch
        import torch.distributed as dist

        cuda = torch.cuda.is_available()
        if cuda:
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
        dist.init_process_group(
            "cpu:gloo,cuda:nccl" if cuda and dist.is_nccl_available() else "gloo", timeout=_COLLECTIVE_TIMEOUT
        )
        atexit.register(dist.destroy_process_group)


def _get_initialized_backend() -> Any:
    """Return ``torch.distributed`` if a process group exists, and otherwise None, without importing PyTorch."""
    # Another thread may be importing the module, which then lacks the function.
    is_initialized = getattr(backend := sys.modules.get("torch.distributed"), "is_initialized", None)
    return backend if is_initialized and is_initialized() else None


def get_rank() -> int:
    return backend.get_rank() if (backend := _get_initialized_backend()) else 0


def get_world_size() -> int:
    return backend.get_world_size() if (backend := _get_initialized_backend()) else 1


def get_rank_shard[T](items: list[T]) -> list[T]:
    """Return this rank's shard of ``items``. Shards are not padded, so no item is counted twice."""
    return items[get_rank() :: get_world_size()]


def gather_from_ranks[T](value: T) -> list[T]:
    """Return each process's ``value``, in rank order. Every process must call this."""
    values = [value] * get_world_size()
    if get_world_size() > 1:
        _get_initialized_backend().all_gather_object(values, value)
    return values


def synchronize_ranks() -> None:
    gather_from_ranks(None)


def gather_shards[T](shard: list[T]) -> list[T]:
    """Invert :func:`get_rank_shard`, given one result for each item. Every process must call this."""
    shards = gather_from_ranks(shard)
    return [shards[index % len(shards)][index // len(shards)] for index in range(sum(map(len, shards)))]


def convert_sync_batch_norm(network: torch.nn.Module) -> None:
    """Replace the batch norm layers of ``network`` in place. PyTorch's converter drops timm's fused activations."""
    from timm.layers import convert_sync_batchnorm  # importing timm takes seconds

    convert_sync_batchnorm(network)
