"""The first transform of every bundle: crop a frame to the tissue that is the network's input."""

import os
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .regions import Box, Region


@dataclass(frozen=True)
class View:
    """The origin of a network input: a tissue ``region`` of the frame at index ``frame``, whose size is ``shape``."""

    frame: int
    region: Region
    shape: tuple[int, ...]

    @classmethod
    def from_shape(cls, shape: tuple[int, ...]) -> View:
        """Return the view of a still whose tissue fills the frame."""
        return cls(0, Region(Box(0, 0, *shape[::-1])), shape)

    def crop_tissue(self, frame: NDArray[Any]) -> NDArray[Any]:
        """Return the region's pixels of ``frame``, flipped if necessary so that the skin is at row 0."""
        tissue = frame[self.region.box.slices]
        return tissue[::-1] if self.region.skin_at_bottom else tissue


class LoadTissued:
    """Replace ``image`` with the tissue of one view, as a ``(1, rows, columns)`` array from 0 to 1.

    ``image`` is either a decoded frame, accompanied by its ``view``, or a path. With a path, the optional ``frame``
    and ``region`` select the view (by default the first of each), which is stored in ``view``. The optional ``label``
    lists mask files: it is replaced with their union, cropped like ``image``, and ``truth`` is set to that union at
    the size and in the orientation of the frame.
    """

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        item = dict(data)
        if isinstance(item["image"], str | os.PathLike):
            from .labeled_frames import read_labeled_frame  # the mask readers import SciPy

            frame_index, label = item.pop("frame", 0), item.get("label", ())
            mask_files = tuple(label) if isinstance(label, list | tuple) else (label,)
            scan, item["image"], mask = read_labeled_frame(Path(item["image"]), mask_files, frame_index)
            view = item["view"] = View(frame_index, item.pop("region", None) or scan.regions[0], scan.shape[1:])
            if "label" in item:
                item["label"] = view.crop_tissue(mask)[None].astype(np.float32)
                for region in scan.regions:  # each side of a split screen is scored on its own lesions only
                    if region.box != view.region.box and view.region.box not in region.occluded_boxes:
                        mask[region.box.slices] = False
                item["truth"] = mask[None]
        item["image"] = item["view"].crop_tissue(item["image"])[None] / np.float32(255)
        return item
