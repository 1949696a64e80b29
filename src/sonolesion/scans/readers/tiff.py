"""The reader for TIFF and BigTIFF, of any sample type."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG, TiffFile, TiffPage

from ...errors import BadFileError, wrap_file_errors
from ..grayscale import infer_display_range, scale_to_uint8
from ..scan import MAX_FRAMES, Scan
from .raster import FIRST_TRANSPOSED_ORIENTATION, RasterScan

_MAX_PAGES = 2 * (MAX_FRAMES + 1)  # each frame may have a thumbnail
_MAX_THUMBNAIL_AREA_RATIO = 0.3
_GRAY_PHOTOMETRICS = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
_JPEG_COMPRESSIONS = (COMPRESSION.JPEG, COMPRESSION.OJPEG)  # tifffile converts their YCbCr to RGB
# The axes to flip for each value of the Orientation tag, after any transposition.
_FLIPPED_AXES = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}


class TiffScan(RasterScan):
    """A TIFF whose full-resolution pages are the frames. Thumbnails, pyramid levels and masks are skipped."""

    def __init__(self, path: Path) -> None:
        with wrap_file_errors(path, "is not a readable image"), TiffFile(path) as tiff:
            pages = _select_frame_pages(path, tiff)
            self._page_offsets = [page.offset for page in pages]
            rows, columns = pages[0].imagelength, pages[0].imagewidth
            if _get_orientation(pages[0]) >= FIRST_TRANSPOSED_ORIENTATION:
                rows, columns = columns, rows
            self._is_min_white = pages[0].photometric == PHOTOMETRIC.MINISWHITE
        Scan.__init__(self, path, (len(pages), rows, columns))

    def iter_images(self, indices: Sequence[int]) -> Iterator[Image.Image]:
        """Yield the frames at ``indices`` as Pillow images, keeping palette indices, label values and alpha."""
        for page, samples in self._iter_pages(indices):
            if page.photometric == PHOTOMETRIC.PALETTE and samples.dtype == np.uint8:
                image = Image.fromarray(samples[..., 0])
                image.putpalette(_read_palette(page).tobytes())
                yield image
            elif samples.dtype == np.uint8 and page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.MINISBLACK):
                yield Image.fromarray(samples[..., 0] if samples.shape[-1] == 1 else samples[..., :4])
            elif self._is_min_white or page.photometric not in _GRAY_PHOTOMETRICS:
                colors = self._scale_samples(_convert_photometric(page, samples))
                yield Image.fromarray(colors[..., 0] if colors.shape[-1] == 1 else colors)
            else:
                yield Image.fromarray(samples[..., 0].astype(np.float32))

    def _iter_samples(self, indices: Sequence[int]) -> Iterator[NDArray[Any]]:
        return (_convert_photometric(page, samples) for page, samples in self._iter_pages(indices))

    def _iter_pages(self, indices: Sequence[int]) -> Iterator[tuple[TiffPage, NDArray[Any]]]:
        """Yield each page with its oriented samples as ``(rows, columns, channels)``."""
        with TiffFile(self.path) as tiff:
            for index in indices:
                tiff.filehandle.seek(self._page_offsets[index])
                page = TiffPage(tiff, index=index)
                samples = np.moveaxis(page.asarray(squeeze=False, maxworkers=1)[:, 0], 0, -1)
                samples = samples.reshape(page.imagelength, page.imagewidth, -1)
                orientation = _get_orientation(page)
                if orientation >= FIRST_TRANSPOSED_ORIENTATION:
                    samples = samples.swapaxes(0, 1)
                yield page, np.flip(samples, _FLIPPED_AXES.get(orientation, ()))


def _select_frame_pages(path: Path, tiff: TiffFile) -> list[TiffPage]:
    pages = [page.aspage() for page in islice(tiff.pages, _MAX_PAGES)]
    pages += [subpage.aspage() for page in pages if page.is_reduced for subpage in page.pages or ()]
    pages = [page for page in pages if not (page.is_reduced or page.is_mask)] or pages
    if not pages:
        raise BadFileError(path, "is truncated or damaged: it has no TIFF page")
    max_area = max(page.imagelength * page.imagewidth for page in pages)
    # Some programs do not flag their thumbnails.
    pages = [page for page in pages if page.imagelength * page.imagewidth >= _MAX_THUMBNAIL_AREA_RATIO * max_area]
    sizes = sorted({f"{page.imagewidth}x{page.imagelength}" for page in pages})
    if len(sizes) > 1:
        raise BadFileError(path, f"has pages of different sizes ({', '.join(sizes[:3])}): save each as its own file")
    if pages[0].imagedepth > 1:
        raise BadFileError(path, f"has ImageDepth={pages[0].imagedepth}: save each frame as its own page")
    return pages


def _get_orientation(page: TiffPage) -> int:
    return int(page.tags.valueof("Orientation", 1))


def _read_palette(page: TiffPage) -> NDArray[np.uint8]:
    """Return the color map as ``(entries, 3)``. Programs store either 16-bit or 8-bit values in it."""
    colors = np.asarray(page.colormap).T
    if not (colors % 256).any():
        return (colors // 256).astype(np.uint8)
    return scale_to_uint8(colors, *infer_display_range([colors]))


def _convert_photometric(page: TiffPage, samples: NDArray[Any]) -> NDArray[Any]:
    """Convert ``samples`` to one gray channel or three RGB channels."""
    if page.photometric == PHOTOMETRIC.PALETTE:
        return _read_palette(page)[samples[..., 0].astype(np.intp)]
    if isinstance(page.bitspersample, int) and page.bitspersample < 8:
        samples = scale_to_uint8(samples, 0, 2**page.bitspersample - 1)
    if page.photometric in _GRAY_PHOTOMETRICS:
        return samples[..., :1]
    if page.photometric == PHOTOMETRIC.YCBCR:
        is_converted = page.compression in _JPEG_COMPRESSIONS and page.planarconfig == PLANARCONFIG.CONTIG
        return samples[..., : 3 if is_converted else 1]
    if page.photometric == PHOTOMETRIC.RGB:
        return samples[..., :3]
    if page.photometric == PHOTOMETRIC.SEPARATED and samples.shape[-1] >= 4:
        reflectance = 1 - samples[..., :4] / (1 if samples.dtype.kind == "f" else 2**page.bitspersample - 1)
        return scale_to_uint8(reflectance[..., :3] * reflectance[..., 3:], 0, 1)
    raise ValueError(f"the TIFF photometric interpretation {page.photometric!r} is not supported")
