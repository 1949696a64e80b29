"""A lesion with a compressed mask, so that the findings of a long cine take little memory."""

import zlib
from dataclasses import fields

import numpy as np

from ..scans.grayscale import Mask
from .lesions import Lesion


class PackedLesion(Lesion):
    """A :class:`Lesion` whose ``mask`` is decompressed on each access."""

    @classmethod
    def from_lesion(cls, lesion: Lesion) -> PackedLesion:
        return cls(**{field.name: getattr(lesion, field.name) for field in fields(lesion)})

    @property
    def mask(self) -> Mask | None:
        if (packed_mask := vars(self)["_packed_mask"]) is None:
            return None
        bits = np.unpackbits(np.frombuffer(zlib.decompress(packed_mask), np.uint8), count=self.box.area)
        return bits.view(bool).reshape(self.box.height, self.box.width)

    @mask.setter
    def mask(self, mask: Mask | None) -> None:
        """Only ``__init__`` can call this, because the class is frozen."""
        vars(self)["_packed_mask"] = None if mask is None else zlib.compress(np.packbits(mask).data, 1)
        vars(self)["_pixel_count"] = self.box.area if mask is None else int(np.count_nonzero(mask))

    @property
    def pixel_count(self) -> int:
        return int(vars(self)["_pixel_count"])
