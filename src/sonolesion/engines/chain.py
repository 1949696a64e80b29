"""Sequential composition of transforms, without importing MONAI."""

from collections.abc import Callable, Iterable
from typing import Any

type ItemTransform = Callable[[Any], Any]


class TransformChain(list[ItemTransform]):
    """Applies ``transforms`` in order, as MONAI's ``Compose`` does. It is a list, which MONAI Label also accepts."""

    def __init__(self, transforms: Iterable[ItemTransform] = ()) -> None:
        super().__init__(transforms)

    def __call__(self, item: Any) -> Any:
        for transform in self:
            item = transform(item)
        return item
