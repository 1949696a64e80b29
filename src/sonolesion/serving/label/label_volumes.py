"""The NRRD and NIfTI files that clients send. A label is mapped onto its scan through physical coordinates."""

import math
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import nrrd
import numpy as np
import SimpleITK
from numpy.typing import NDArray

from ...errors import BadFileError, wrap_file_errors
from ...scans.mask_nrrd import NRRD_SUFFIXES, get_segment_definitions
from ...scans.masks import Mask
from ...scans.readers import NIFTI_SUFFIXES
from .geometry import Affine, Grid, is_same_mapping, resample_plane
from .volumes import Volume

VOLUME_SUFFIXES = NRRD_SUFFIXES + NIFTI_SUFFIXES

_NON_LESION_SEGMENT = re.compile(r"background|(fore|back)ground_scribbles")  # the names that Slicer's plugin omits
_MAX_SIZE_RATIO = 64  # stored values of a label per voxel of its scan: layers, times any oversampling
_MAX_SCAN_VALUES = 2**31
_MAX_OVERHANG_VOXELS = [1.5, 1.5, 0.5]  # from the center of the scan's outermost column, row and frame


class LabelVolume:
    """A submitted label map or Slicer segmentation.

    Args:
        parameters: those of the submission. Slicer's plugin sends ``label_info``, which names each value in order.

    Attributes:
        segment_names: the names of the segments that are not empty.
    """

    def __init__(self, path: Path, volume: Volume, parameters: Mapping[str, Any]) -> None:
        self.path, self.volume = path, volume
        with wrap_file_errors(path, "cannot be read as a mask"):
            header = _read_nrrd_header(path) if path.name.endswith(NRRD_SUFFIXES) else {}
            self.grid, layers = _read_layers(path, volume)
            segments = [(layer, value, name) for layer, value, _, name in get_segment_definitions(header)]
            self.is_segmentation, self.is_from_slicer = bool(segments), bool(segments) or "label_info" in parameters
            if not segments:
                segments = [(0, value, item["name"]) for value, item in enumerate(parameters.get("label_info", ()), 1)]
            self.mask, self.segment_names = self._merge_segments(layers, segments)

    def _merge_segments(self, layers: NDArray[Any], segments: list[tuple[int, int, str]]) -> tuple[Mask, set[str]]:
        if self.is_segmentation:
            mask = np.zeros(layers.shape[:3], bool)
        else:  # a probability map is thresholded at one half
            mask = (layers > (min(layers.max(), 1) / 2 if layers.dtype.kind == "f" else 0)).any(axis=-1)
        names = set()
        for layer, value, name in segments:
            if not _NON_LESION_SEGMENT.fullmatch(name) and (segment_mask := layers[..., layer] == value).any():
                mask |= segment_mask
                names.add(name.strip().lower())
        return mask, names

    @property
    def pixel_to_index(self) -> Affine:
        """From the scan's ``(x, y, frame)`` to the label's voxel index."""
        return np.linalg.solve(self.grid.affine, self.volume.geometry.pixel_affine)

    @property
    def is_pixel_array(self) -> bool:
        """Whether a script wrote the scan's pixel array with default geometry, or ``predict`` with its calibration."""
        geometry, size = self.volume.geometry, self.volume.shape[::-1]
        is_on_grid = is_same_mapping(np.linalg.solve(self.grid.affine, geometry.grid.affine), np.eye(4), size)
        if self.is_from_slicer or self.grid.size != size or (is_on_grid and self.grid.size == geometry.grid.size):
            return False
        spacings = [(1.0, 1.0)]
        if self.path.name.endswith(NIFTI_SUFFIXES):
            spacings += [region.spacing_mm for region in self.volume.scans[0].regions if region.spacing_mm]
        return any(np.allclose(np.abs(self.grid.affine), np.diag([*spacing, 1, 1]), rtol=1e-4) for spacing in spacings)

    def iter_masks(self) -> Iterator[Mask]:
        """Return the label's mask on each frame of the scan.

        Raises:
            BadFileError: the geometry shows that the label was not drawn on this scan.
        """
        affine = np.eye(4) if self.is_pixel_array else self._validate_placement()
        frame_count, *shape = self.volume.shape
        return (resample_plane(self.mask, affine, tuple(shape), index) for index in range(frame_count))

    def _validate_placement(self) -> Affine:
        """Return :attr:`pixel_to_index`, if it neither rescales the scan's own grid nor cuts off a lesion."""
        affine, size, scan_grid = self.pixel_to_index, self.volume.shape[::-1], self.volume.geometry.grid
        scales = np.linalg.norm(affine[:3, :3], axis=0)
        is_rescaled = not is_same_mapping(np.diag([*scales, 1]), np.eye(4), size)
        if is_rescaled and sorted(self.grid.size) == sorted(size):
            raise self._build_error("has the size of its scan, but another spacing")
        is_at_origin = is_same_mapping(np.linalg.solve(self.grid.affine, scan_grid.affine), np.eye(4), size)
        has_default_geometry = np.allclose(np.abs(self.grid.affine), np.eye(4))
        if self.grid.size != scan_grid.size and not self.is_segmentation and (is_at_origin or has_default_geometry):
            raise self._build_error("has another size than its scan")
        index_to_pixel, center = np.linalg.inv(affine), np.subtract(size, 1) / 2
        for frame_index in np.flatnonzero(self.mask.any(axis=(1, 2))):
            rows, columns = np.nonzero(self.mask[frame_index])
            pixels = np.column_stack(np.broadcast_arrays(columns, rows, frame_index, 1)) @ index_to_pixel[:3].T
            if (np.abs(pixels - center) > center + _MAX_OVERHANG_VOXELS).any():
                raise self._build_error("marks voxels outside its scan")
        return affine

    def _build_error(self, cause: str) -> BadFileError:
        expected = _format_grid(self.volume.geometry.grid)
        return BadFileError(self.path, f"{cause}: it has {_format_grid(self.grid)}, and ITK gives the scan {expected}")


@contextmanager
def convert_nrrd_scan(path: Path) -> Iterator[Path]:
    """Yield ``path``, or a temporary NIfTI copy if it is NRRD. Slicer uploads a scan in its format for labels."""
    if not path.name.lower().endswith(NRRD_SUFFIXES):
        yield path
        return
    with tempfile.TemporaryDirectory() as directory:
        with wrap_file_errors(path, "cannot be read as a scan"):
            SimpleITK.WriteImage(_read_itk_image(path, _MAX_SCAN_VALUES), nifti_path := Path(directory, "scan.nii.gz"))
        yield nifti_path


def _read_nrrd_header(path: Path) -> dict[str, Any]:
    header: dict[str, Any] = nrrd.read_header(str(path))
    if "data file" in header or "datafile" in header:
        raise BadFileError(path, "refers to a separate data file: save it as a single .nrrd file")
    return header


def _read_itk_image(path: Path, max_value_count: int) -> SimpleITK.Image:
    """Read a self-contained NRRD or NIfTI file of at most ``max_value_count`` values."""
    if path.name.lower().endswith(NRRD_SUFFIXES):
        _read_nrrd_header(path)
    reader = SimpleITK.ImageFileReader()
    reader.SetImageIO("NrrdImageIO" if path.name.lower().endswith(NRRD_SUFFIXES) else "NiftiImageIO")
    reader.SetFileName(path)
    try:
        reader.ReadImageInformation()
        if (value_count := math.prod(reader.GetSize()) * reader.GetNumberOfComponents()) > max_value_count:
            raise BadFileError(path, f"has {value_count:,} values, past the limit of {max_value_count:,}")
        return reader.Execute()
    except RuntimeError as error:  # the earlier lines of the message name ITK's source files
        raise BadFileError(path, f"cannot be read by ITK ({str(error).strip().splitlines()[-1]})") from error


def _read_layers(path: Path, volume: Volume) -> tuple[Grid, NDArray[Any]]:
    """Return the label's grid, and its values as ``(frames, rows, columns, layers)``."""
    image = _read_itk_image(path, _MAX_SIZE_RATIO * math.prod(volume.shape))
    if image.GetDimension() == 4 and image.GetSize()[2] == 1:  # a NIfTI cine whose frames are on the time axis
        image = image[:, :, 0, :]
    grid = Grid.from_itk(image)
    if grid.dimension == 2:  # it lies in the plane of the scan's first frame
        affine = volume.geometry.grid.affine.copy()
        affine[:2, [0, 1, 3]] = grid.affine[:2, [0, 1, 3]]
        grid = replace(grid, affine=grid.affine if np.allclose(np.abs(grid.affine), np.eye(4)) else affine)
    return grid, SimpleITK.GetArrayFromImage(image).reshape(*grid.size[::-1], -1)


def _format_grid(grid: Grid) -> str:
    rows = grid.size, np.linalg.norm(grid.affine[:3, :3], axis=0), grid.affine[:3, 3]
    size, spacing, origin = (", ".join(f"{value:.6g}" for value in row) for row in rows)
    return f"the size ({size}), the spacing ({spacing}) and the origin ({origin})"
