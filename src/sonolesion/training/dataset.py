"""A cached training set that worker processes can share under any start method."""

import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch
from monai.transforms import Compose
from monai.utils import convert_to_numpy
from torch.utils.data import Dataset, DistributedSampler


class SeededIndex(NamedTuple):
    """The index of an item, and the seed of its augmentation."""

    item_index: int
    seed: int


class EpochSampler(DistributedSampler):
    """Yields this rank's shuffled :class:`SeededIndex` values, which depend only on ``seed`` and the epoch."""

    def __iter__(self) -> Iterator[SeededIndex]:
        seeds = np.random.default_rng([self.seed, self.epoch]).integers(2**32, size=self.total_size).tolist()
        return (SeededIndex(index, seeds[index]) for index in super().__iter__())


class TrainingDataset(Dataset):
    """Applies ``preprocessing`` to each item of ``data`` once, and ``augmentation`` on each access.

    The preprocessed items are serialized into one tensor. PyTorch passes a file descriptor to a worker for each
    tensor, and ``forkserver`` accepts 256 at most, so a cache of separate tensors cannot reach a worker.
    """

    def __init__(
        self, data: Sequence[Mapping[str, Any]], preprocessing: Callable[[Any], Any], augmentation: Compose
    ) -> None:
        def serialize_item(item: Mapping[str, Any]) -> bytes:
            processed = preprocessing(item)
            arrays = {key: convert_to_numpy(value) for key, value in processed.items() if torch.is_tensor(value)}
            return pickle.dumps((processed | arrays, list(arrays)))

        with ThreadPoolExecutor() as pool:
            serialized_items = list(pool.map(serialize_item, data))
        self.offsets = np.cumsum([0, *map(len, serialized_items)])
        self.buffer = torch.from_numpy(np.frombuffer(bytearray().join(serialized_items), np.uint8))
        self.augmentation = augmentation

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int | SeededIndex) -> Any:
        if isinstance(index, SeededIndex):
            self.augmentation.set_random_state(index.seed)
            index = index.item_index
        item, tensor_keys = pickle.loads(self.buffer.numpy()[self.offsets[index] : self.offsets[index + 1]].data)
        return self.augmentation(item | {key: torch.from_numpy(item[key]) for key in tensor_keys})
