"""The base class of formats that store samples without a display window."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..color import convert_to_grayscale
from ..grayscale import DisplayRange, GrayscaleImage, infer_display_range, scale_to_uint8
from ..scan import Scan


class SampleScan(Scan):
    """A scan whose display range is inferred from its samples, once for all frames."""

    _is_min_white = False

    @abstractmethod
    def _iter_samples(self, indices: Sequence[int]) -> Iterator[NDArray[Any]]:
        """Yield the frames at ``indices`` at their stored bit depth, as ``(rows, columns, 1 or 3)``."""

    @cached_property
    def _display_range(self) -> DisplayRange:
        return infer_display_range(self._iter_samples(range(self.shape[0])), inverted=self._is_min_white)

    def _decode_frames(self, indices: Sequence[int]) -> Iterator[GrayscaleImage]:
        return (convert_to_grayscale(self._scale_samples(samples)) for samples in self._iter_samples(indices))

    def _scale_samples(self, samples: NDArray[Any]) -> NDArray[np.uint8]:
        if samples.dtype == np.uint8:
            return 255 - samples if self._is_min_white else samples
        return scale_to_uint8(samples, *self._display_range)
