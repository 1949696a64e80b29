""":func:`sonolesion.read_scan` as a MONAI ``ImageReader``."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from monai.config import PathLike
from monai.data import ImageReader
from monai.utils import MetaKeys, ensure_tuple

from ..errors import SonolesionError
from .readers import read_scan


class ScanReader(ImageReader):
    """Loads a still as ``(rows, columns)`` and a cine as ``(frames, rows, columns)``, in grayscale from 0 to 255.

    Depth is the row axis: unlike MONAI's readers, it does not transpose. The affine holds the pixel spacing
    if ``meta["calibrated"]`` is true, and is the identity otherwise. ``meta["tissue_boxes"]`` has a row
    ``[x0, y0, x1, y1)`` for each tissue region.

    Example: ``LoadImaged("image", reader=ScanReader(), ensure_channel_first=True)``.

    Args:
        include_secondary_captures: as for :func:`sonolesion.read_scan`.
    """

    def __init__(self, *, include_secondary_captures: bool = False) -> None:
        self.include_secondary_captures = include_secondary_captures

    def verify_suffix(self, filename: Sequence[PathLike] | PathLike) -> bool:
        """Accept any file name, because scanners write DICOM without an extension."""
        return True

    def read(self, data: Sequence[PathLike] | PathLike, **kwargs: Any) -> list[Path]:
        """Return the paths unopened: ``LoadImage`` catches exceptions from this method and tries another reader."""
        return [Path(path) for path in ensure_tuple(data)]

    def get_data(self, img: list[Path]) -> tuple[np.ndarray, dict]:
        """Decode the single path in ``img``, and return its pixels and metadata."""
        if len(img) != 1:
            raise SonolesionError(f"ScanReader expected 1 path, but received {len(img)}")
        scan = read_scan(img[0], include_secondary_captures=self.include_secondary_captures)
        pixels = scan.pixels[0] if scan.shape[0] == 1 else scan.pixels
        x, y = scan.spacing_mm or (1.0, 1.0)
        affine = np.diag([y, x, 1, 1] if pixels.ndim == 2 else [1, y, x, 1])
        return pixels, {
            MetaKeys.AFFINE: affine,
            MetaKeys.ORIGINAL_AFFINE: affine.copy(),
            MetaKeys.SPATIAL_SHAPE: np.array(pixels.shape),
            MetaKeys.ORIGINAL_CHANNEL_DIM: float("nan"),
            "calibrated": scan.spacing_mm is not None,
            "tissue_boxes": np.array([region.box for region in scan.regions]),
        }
