"""The reader for the image formats that Pillow decodes. They have no calibration: their DPI is a print resolution."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from ...errors import wrap_file_errors
from .samples import SampleScan

_FORMATS = ("PNG", "JPEG", "BMP", "WEBP", "GIF", "AVIF", "JPEG2000", "PPM")
FIRST_TRANSPOSED_ORIENTATION = 5
"""EXIF and TIFF orientations from this value on swap rows and columns."""


class RasterScan(SampleScan):
    """An image with its EXIF orientation applied. An animation is a cine.

    Attributes:
        is_16_bit_color: whether this is a PNG with several 16-bit channels, of which Pillow keeps only the high byte.
    """

    is_16_bit_color = False

    def __init__(self, path: Path) -> None:
        with wrap_file_errors(path, "is not a readable image"), Image.open(path, formats=_FORMATS) as image:
            columns, rows = image.size
            # Without the first condition, Pillow decodes an entire PNG to search for trailing EXIF data.
            has_exif = "exif" in image.info
            if has_exif and image.getexif().get(ExifTags.Base.Orientation, 1) >= FIRST_TRANSPOSED_ORIENTATION:
                columns, rows = rows, columns
            self._frame_range = get_frame_range(image)
            self.is_16_bit_color = image.format == "PNG" and len(image.getbands()) > 1 and ";16" in str(image.tile)
        super().__init__(path, (len(self._frame_range), rows, columns))

    def iter_images(self, indices: Sequence[int]) -> Iterator[Image.Image]:
        """Yield the frames at ``indices`` as Pillow images."""
        with Image.open(self.path, formats=_FORMATS) as image:
            for index in indices:
                image.seek(self._frame_range[index])
                yield ImageOps.exif_transpose(image)

    def iter_16_bit_frames(self, indices: Sequence[int]) -> Iterator[NDArray[Any]]:
        """Yield the RGB or RGBA samples of the frames at ``indices``, if ``is_16_bit_color``."""
        for samples in self._decode_with_opencv(indices, cv2.IMREAD_UNCHANGED):
            yield samples[..., [2, 1, 0, 3][: samples.shape[-1]]]

    def _decode_with_opencv(self, indices: Sequence[int], flags: int) -> Iterator[NDArray[Any]]:
        content = np.memmap(self.path, mode="r")
        return (np.atleast_3d(cv2.imdecodemulti(content, flags, range=(index, index + 1))[1][0]) for index in indices)

    def _iter_samples(self, indices: Sequence[int]) -> Iterator[NDArray[Any]]:
        if not self.is_16_bit_color:
            return map(extract_samples, self.iter_images(indices))
        return self._decode_with_opencv(indices, cv2.IMREAD_ANYDEPTH)


def get_frame_range(image: Image.Image) -> range:
    """An APNG's default image is not part of its animation, and an MPO's further images are previews."""
    first_index = int(bool(image.info.get("default_image")))
    return range(first_index, 1 if image.format == "MPO" else getattr(image, "n_frames", 1))


def extract_samples(image: Image.Image) -> NDArray[Any]:
    """Return the current frame of ``image`` as ``(rows, columns, 1 or 3)``."""
    if image.mode == "L" or image.mode.startswith(("I", "F")):
        return np.asarray(image)[..., None]
    return np.asarray(image.convert("RGBA"))[..., :3]
