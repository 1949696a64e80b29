"""Batching for MONAI's engines."""

from collections.abc import Sequence
from typing import Any

import torch
from monai.utils import convert_to_tensor

_STACKED_KEYS = ("image", "label")


def collate_batch(items: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Stack ``image`` and ``label`` as plain tensors, and collect the other values in lists.

    A ``MetaTensor`` would copy its metadata at every layer of the network.
    """
    batch: dict[str, Any] = {key: [item[key] for item in items] for key in items[0]}
    for key in batch.keys() & _STACKED_KEYS:
        batch[key] = torch.stack([convert_to_tensor(value, track_meta=False) for value in batch[key]])
    if "truth" in batch:  # its size differs between items
        batch["truth"] = [torch.as_tensor(mask) for mask in batch["truth"]]
    return batch
