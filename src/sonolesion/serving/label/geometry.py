"""The physical coordinates in which ITK, and therefore 3D Slicer, places an image."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import SimpleITK
from numpy.typing import NDArray
from PIL import ExifTags, Image
from pydicom.uid import MPEGTransferSyntaxes
from scipy import ndimage
from tifffile import TiffFile

from ...scans.readers import DicomScan, RasterScan
from ...scans.readers.raster import FIRST_TRANSPOSED_ORIENTATION
from ...scans.readers.tiff import TiffScan
from ...scans.scan import Scan

type Affine = NDArray[np.float64]
"""A 4 x 4 matrix that maps ``(column, row, frame, 1)`` to other coordinates."""

# For each EXIF orientation, the axes of the upright image that are reversed after any transposition: 0 is x, 1 is y.
_REVERSED_AXES = {2: (0,), 3: (0, 1), 4: (1,), 6: (0,), 7: (0, 1), 8: (1,)}
_TOLERANCE_VOXELS = 0.1


@dataclass(frozen=True, eq=False)
class Grid:
    """The voxels of an image.

    Attributes:
        size: the numbers of columns, rows and frames.
        affine: from a voxel's index to its center in LPS coordinates.
        dimension: 2 or 3. ITK resamples only between images of the same dimension.
    """

    size: tuple[int, ...]
    affine: Affine
    dimension: int

    @classmethod
    def from_itk(cls, image: SimpleITK.Image | SimpleITK.ImageFileReader) -> Self:
        dimension, affine = image.GetDimension(), np.eye(4)
        if dimension not in (2, 3):
            raise RuntimeError(f"the image has {dimension} dimensions; expected 2 or 3")
        affine[:dimension, :dimension] = np.reshape(image.GetDirection(), (dimension, -1)) * image.GetSpacing()
        affine[:dimension, 3] = image.GetOrigin()
        return cls((*image.GetSize(), 1)[:3], affine, dimension)

    @classmethod
    def from_file(cls, path: Path) -> Self:
        """Read the header of ``path``. Raises ``RuntimeError`` if ITK cannot."""
        reader = SimpleITK.ImageFileReader()
        reader.SetFileName(path)
        reader.ReadImageInformation()
        return cls.from_itk(reader)


@dataclass(frozen=True, eq=False)
class ScanGeometry:
    """The grid on which a viewer displays a scan.

    Attributes:
        index_to_pixel: from an index of ``grid`` to the scan's ``(x, y, frame)``. ITK ignores the EXIF orientation,
            which :func:`sonolesion.read_scan` applies; otherwise this is the identity.
        is_native: False if ITK cannot read the source's frames. Viewers then get a converted copy on ``grid``.
    """

    grid: Grid
    index_to_pixel: Affine
    is_native: bool

    @property
    def pixel_affine(self) -> Affine:
        """From the scan's ``(x, y, frame)`` to LPS coordinates."""
        return self.grid.affine @ np.linalg.inv(self.index_to_pixel)

    def orient_plane[Plane: NDArray](self, plane: Plane) -> Plane:
        """Convert one ``(rows, columns)`` frame of the scan to the corresponding frame of ``grid``."""
        return resample_plane(plane[None], self.index_to_pixel, self.grid.size[1::-1], 0)  # type: ignore[return-value]


def read_scan_geometry(scan: Scan) -> ScanGeometry:
    """Return the geometry that ITK gives the scan's file, or a unit grid if ITK does not read the same frames."""
    size = scan.shape[::-1]
    unit_geometry = ScanGeometry(Grid(size, np.eye(4), 2 if size[2] == 1 else 3), np.eye(4), is_native=False)
    if not _is_decoded_by_itk(scan):
        return unit_geometry
    try:
        grid = Grid.from_file(scan.path)
    except RuntimeError, TypeError:  # SimpleITK raises TypeError for a file name that is not UTF-8
        return unit_geometry
    index_to_pixel = _read_exif_affine(scan)
    if not np.array_equal(np.abs(index_to_pixel[:3, :3]) @ grid.size, size):
        return unit_geometry
    return ScanGeometry(grid, index_to_pixel, is_native=True)


def is_same_mapping(first: Affine, second: Affine, size: tuple[int, ...]) -> bool:
    """Return whether two affines with voxels as their unit agree on every voxel of a grid of ``size``."""
    return bool((np.abs(first - second) @ [*np.subtract(size, 1), 1] < _TOLERANCE_VOXELS).all())


def resample_plane(volume: NDArray, affine: Affine, shape: tuple[int, ...], frame_index: int) -> NDArray:
    """Return one frame of ``shape``, by nearest neighbor, and zero outside ``volume``.

    Args:
        volume: ``(frames, rows, columns)``.
        affine: from an index of the output to an index of ``volume``.
    """
    if shape == volume.shape[1:] and frame_index < len(volume) and np.allclose(affine, np.eye(4)):
        return volume[frame_index]
    matrix, offset = affine[2::-1, 2::-1], (affine @ [0, 0, frame_index, 1])[2::-1]
    return ndimage.affine_transform(volume, matrix, offset, (1, *shape), order=0, mode="grid-constant")[0]


def _is_decoded_by_itk(scan: Scan) -> bool:
    """Return False for the files whose header ITK reads, but whose pixels it cannot decode or does not transpose."""
    if isinstance(scan, DicomScan):
        return scan.header.file_meta.get("TransferSyntaxUID") not in MPEGTransferSyntaxes
    if isinstance(scan, TiffScan):
        with TiffFile(scan.path) as tiff:
            return int(tiff.pages.first.tags.valueof("Orientation", 1)) < FIRST_TRANSPOSED_ORIENTATION
    return True


def _read_exif_affine(scan: Scan) -> Affine:
    """Return the mapping from stored to upright pixel indices. ITK applies the orientation of a TIFF itself."""
    affine = np.eye(4)
    if isinstance(scan, RasterScan) and not isinstance(scan, TiffScan):
        with Image.open(scan.path) as image:
            orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        if orientation in range(FIRST_TRANSPOSED_ORIENTATION, 9):
            affine = affine[[1, 0, 2, 3]]
        for axis in _REVERSED_AXES.get(orientation, ()):
            affine[axis] *= -1
            affine[axis, 3] = scan.shape[2 - axis] - 1
    return affine
