"""Uncompressed DICOM pixel data, whose length and content take precedence over a stale header."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.pixels import as_pixel_options, get_decoder

from ..color import classify_gray_pixels
from .pixel_data import PixelData, PixelDataLocation

_MONOCHROME, _SUBSAMPLED, _FULL_COLOR = 1, 2, 3  # stored samples per pixel
_DIFFERENCE_RATIO = 0.8  # another layout overrides the declared one below this ratio of their sample differences
_COLOR_FRACTION_RATIO = 0.25  # likewise for a planar configuration and its fraction of non-gray pixels
_MIN_COLOR_FRACTION = 0.005  # a smaller difference between two such fractions is no evidence


class NativePixelData(PixelData):
    """Random access to uncompressed frames.

    Attributes:
        frame_count: the number of frames that the element's length holds.
    """

    def __init__(self, location: PixelDataLocation, header: Dataset, declared_count: int) -> None:
        self._location, self._header = location, header
        self._pixel_count = header.Rows * header.Columns
        self._sample_count = self._infer_sample_count(declared_count)
        self.frame_count = self._count_frames(self._sample_count, declared_count)

    def read_frame(self, index: int) -> tuple[NDArray[Any], bool]:
        """Return the samples of frame ``index``, and whether the header declares them as YCbCr."""
        photometric = str(self._header.PhotometricInterpretation)
        options = as_pixel_options(
            self._header,
            number_of_frames=self.frame_count,
            pixel_keyword="PixelData",
            pixel_vr=self._location.vr,
            samples_per_pixel=1 if self._sample_count == _MONOCHROME else 3,
            photometric_interpretation=("MONOCHROME2", "YBR_FULL_422", "RGB")[self._sample_count - 1],
            planar_configuration=int(self._is_planar),
            bits_stored=self._header.BitsStored + self._bit_shift,
        )
        syntax = uid.ExplicitVRLittleEndian if self._header.original_encoding[1] else uid.ExplicitVRBigEndian
        with self._location.open() as file:
            if file.seek(0, 2) < self._location.offset + (index + 1) * self._get_frame_bits(self._sample_count) // 8:
                raise ValueError(f"the file is truncated in frame {index + 1} of {self.frame_count}")
            file.seek(self._location.offset)
            samples, _ = get_decoder(syntax).as_array(file, index=index, raw=True, **options)
        is_ybr = self._sample_count == _SUBSAMPLED or photometric in ("YBR_FULL", "YBR_FULL_422", "YBR_PARTIAL_422")
        return samples >> self._bit_shift, is_ybr

    def _get_frame_bits(self, sample_count: int) -> int:
        return self._pixel_count * sample_count * self._header.BitsAllocated

    def _has_length_of(self, sample_count: int, frame_count: int) -> bool:
        """Return whether the element holds exactly ``frame_count`` frames, allowing for padding to an even length."""
        return 0 <= 8 * (self._location.length or 0) - frame_count * self._get_frame_bits(sample_count) < 16

    def _count_whole_frames(self, sample_count: int) -> int:
        return 8 * (self._location.length or 0) // self._get_frame_bits(sample_count)

    def _count_frames(self, sample_count: int, declared_count: int) -> int:
        """A partial last frame below ``declared_count`` means lost data, so reading that frame must fail."""
        stored_count = self._count_whole_frames(sample_count)
        if self._has_length_of(sample_count, declared_count) or not stored_count:
            return declared_count
        return stored_count if self._has_length_of(sample_count, stored_count) else max(stored_count, declared_count)

    def _infer_sample_count(self, declared_count: int) -> int:
        """Return the stored samples per pixel. If the length fits several values, the smoothest image decides."""
        is_color = self._header.get("SamplesPerPixel", 1) > 1
        is_subsampled = str(self._header.PhotometricInterpretation).endswith("_422")
        declared = _SUBSAMPLED if is_subsampled else _FULL_COLOR if is_color else _MONOCHROME
        if self._has_length_of(declared, declared_count):
            return declared
        candidates = [
            count
            for count in (_FULL_COLOR, _SUBSAMPLED, _MONOCHROME)
            if self._count_whole_frames(count) and self._has_length_of(count, self._count_whole_frames(count))
        ]
        if not is_color and _SUBSAMPLED in candidates:
            # The high and low bytes of 16-bit samples alternate, so bytes at a lag of 2 are the more similar ones.
            if self._compute_difference(2) < _DIFFERENCE_RATIO * self._compute_difference(1):
                raise ValueError(f"PixelData has twice the bit depth of BitsAllocated={self._header.BitsAllocated}")
            candidates.remove(_SUBSAMPLED)
        default = _FULL_COLOR if is_subsampled and self._has_length_of(_FULL_COLOR, declared_count) else declared
        differences = {
            count: self._compute_difference(count * self._header.Columns) for count in (default, *candidates)
        }
        best_count = min(differences, key=differences.__getitem__)
        if differences[best_count] >= _DIFFERENCE_RATIO * differences[default]:
            return default
        # Color planes have the row stride of monochrome frames.
        is_planar = is_color and best_count == _MONOCHROME and not self._has_length_of(_MONOCHROME, declared_count)
        return _FULL_COLOR if is_planar else best_count

    def _read_raw_samples(self, count: int) -> NDArray[Any]:
        dtype = np.dtype(
            f"{'<' if self._header.original_encoding[1] else '>'}u{max(self._header.BitsAllocated // 8, 1)}"
        )
        with self._location.open() as file:
            data = file.read(min(count * dtype.itemsize, self._location.length or 0))
        return np.frombuffer(data, dtype, len(data) // dtype.itemsize)

    def _compute_difference(self, lag: int) -> float:
        """Return the mean absolute difference of samples that are ``lag`` apart. It is low at the true row stride."""
        samples = self._read_raw_samples(_FULL_COLOR * self._pixel_count).astype(np.float32)
        return float(np.abs(samples[lag:] - samples[:-lag]).mean()) if len(samples) > lag else np.inf

    @cached_property
    def _bit_shift(self) -> int:
        """The unused low bits that ``HighBit`` declares, if they are zero in the first frame."""
        shift = (self._header.get("HighBit") or 0) + 1 - self._header.BitsStored
        if not 0 < shift <= self._header.BitsAllocated - self._header.BitsStored:
            return 0
        return 0 if (self._read_raw_samples(self._pixel_count) % 2**shift).any() else shift

    @cached_property
    def _is_planar(self) -> bool:
        """``PlanarConfiguration``, unless the first frame is gray only in the other configuration."""
        if self._sample_count != _FULL_COLOR:
            return False
        is_declared_planar = bool(self._header.get("PlanarConfiguration"))
        samples = self._read_raw_samples(_FULL_COLOR * self._pixel_count)
        if samples.dtype != np.uint8 or len(samples) < _FULL_COLOR * self._pixel_count:
            return is_declared_planar
        step = self._pixel_count // 10_000 | 1
        interleaved = _compute_color_fraction(samples.reshape(-1, 3)[::step])
        if is_declared_planar:  # smooth planes also look gray when interleaved, but then at any byte offset
            misaligned = _compute_color_fraction(samples[1:-2].reshape(-1, 3)[::step])
            return interleaved + _MIN_COLOR_FRACTION >= _COLOR_FRACTION_RATIO * misaligned
        planar = _compute_color_fraction(samples.reshape(3, -1).T[::step])
        # Uniform interleaved color also has three equal thirds, but it repeats with a period of three samples.
        return planar < _COLOR_FRACTION_RATIO * interleaved and self._compute_difference(1) <= self._compute_difference(
            3
        )


def _compute_color_fraction(pixels: NDArray[np.uint8]) -> float:
    return 1 - max(float(is_gray.mean()) for is_gray in classify_gray_pixels(pixels))
