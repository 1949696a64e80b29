"""The training recipe of the default model. Whole batches are augmented on the training device."""

from .builders import IndexDataset, build_prepare_batch, load_teacher
from .optimizer import build_layerwise_adamw

__all__ = ["IndexDataset", "build_layerwise_adamw", "build_prepare_batch", "load_teacher"]
