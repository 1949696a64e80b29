"""One call of the network, on arrays or on tensors."""

from collections.abc import Callable
from typing import Any


class SinglePassInferer:
    """MONAI's ``SimpleInferer``, for a pipeline that imports neither MONAI nor PyTorch."""

    accepts_arrays = True

    def __call__(self, inputs: Any, network: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return network(inputs, *args, **kwargs)
