"""Helpers of the components that compute on arrays, and that also accept tensors from MONAI's engines."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_MAX_LOGIT = 80  # exp overflows float32 at 88.7


def apply_sigmoid[Float: np.floating](logits: NDArray[Float]) -> NDArray[Float]:
    """Return ``1 / (1 + exp(-logits))``. Importing SciPy for its ``expit`` would take longer than a prediction."""
    return 1 / (1 + np.exp(-logits.clip(min=-_MAX_LOGIT)))


def convert_like(array: NDArray[Any], reference: Any, device: Any = None) -> Any:
    """Return ``array``, as a tensor if ``reference`` is one. ``device`` defaults to that of ``reference``."""
    if isinstance(reference, np.ndarray):
        return array
    import torch

    return torch.as_tensor(array, device=device or reference.device)


def convert_output(array: NDArray[Any], inputs: Any) -> Any:
    """Return an inferer's output in the type of its ``inputs``. ``Invertd`` needs a ``MetaTensor`` to stay one."""
    if not hasattr(inputs, "meta"):
        return convert_like(array, inputs)
    from ..transforms.base import copy_metadata

    return copy_metadata(convert_like(array, inputs), inputs)
