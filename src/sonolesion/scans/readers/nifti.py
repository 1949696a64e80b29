"""The reader for NIfTI, with the axis order that ITK and 3D Slicer write: columns, rows, frames."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import BadFileError, wrap_file_errors
from ..calibration import Calibration, build_uniform_calibration
from ..regions import Box
from .samples import SampleScan

_MILLIMETERS_PER_UNIT = {"mm": 1.0, "meter": 1000.0, "micron": 0.001}
_AFFINE_TOLERANCE = 0.01  # voxels


class NiftiScan(SampleScan):
    """A NIfTI still or cine. The array is read as stored; the affine's directions are not applied."""

    def __init__(self, path: Path) -> None:
        import nibabel  # deferred here and below, because it imports SciPy
        from nibabel.arrayproxy import ArrayProxy

        with wrap_file_errors(path, "is not readable NIfTI"):
            image: Any = nibabel.load(path)
            self.header = image.header
            shape: list[int] = list(image.shape)
            columns, rows, slice_count, time_count, channel_count, *extra_sizes = shape + [1] * 4
            if min(slice_count, time_count) > 1 or channel_count not in (1, 3, 4) or math.prod(extra_sizes) > 1:
                raise BadFileError(path, f"has shape {image.shape}, which is neither a 2D image nor a cine")
            frame_count = slice_count * time_count
            # Each channel keeps its own open file; otherwise every frame of a gzipped cine is decompressed from the
            # start. ArrayProxy.reshape would discard keep_file_open.
            data = image.dataobj
            spec = ((columns, rows, frame_count, channel_count), data.dtype, data.offset, data.slope, data.inter)
            self._channels: list[Any] = [
                ArrayProxy(data.file_like, spec, keep_file_open=True) for _ in range(channel_count)
            ]
            calibration = _read_calibration(image.header, Box(0, 0, columns, rows))
            super().__init__(path, (frame_count, rows, columns), calibration=calibration)

    def reorient_like(self, other: NiftiScan) -> None:
        """Reorient to the axis order of ``other``, if both affines describe the same voxel grid.

        Affines of different grids are ignored, because masks are often saved with an arbitrary affine.
        """
        from nibabel.orientations import apply_orientation, inv_ornt_aff, io_orientation

        source_affine, target_affine = self.header.get_best_affine(), other.header.get_best_affine()
        if not (abs(np.linalg.det(source_affine)) > 0 and abs(np.linalg.det(target_affine)) > 0):
            return
        voxel_transform = np.linalg.solve(target_affine, source_affine)
        orientation, spatial_shape = io_orientation(voxel_transform), (*self.header.get_data_shape(), 1, 1)[:3]
        if np.allclose(voxel_transform, np.eye(4), atol=_AFFINE_TOLERANCE) or np.isnan(orientation).any():
            return
        if np.allclose(voxel_transform @ inv_ornt_aff(orientation, spatial_shape), np.eye(4), atol=_AFFINE_TOLERANCE):
            array = apply_orientation(np.asarray(self._channels[0]).reshape(*spatial_shape, -1, order="F"), orientation)
            array = array.reshape(*array.shape[:2], -1, len(self._channels), order="F")
            self._channels, self.shape = [array] * len(self._channels), array.shape[2::-1]

    def iter_stored_frames(self, indices: Sequence[int]) -> Iterator[NDArray[Any]]:
        """Yield the stored samples of the frames at ``indices``, each as ``(rows, columns, channels)``."""
        from numpy.lib.recfunctions import structured_to_unstructured

        for index in indices:
            channels = [np.asarray(proxy[:, :, index, channel]).T for channel, proxy in enumerate(self._channels)]
            yield structured_to_unstructured(channels[0]) if channels[0].dtype.names else np.stack(channels, axis=-1)

    def _iter_samples(self, indices: Sequence[int]) -> Iterator[NDArray[Any]]:
        return (samples[..., :3] for samples in self.iter_stored_frames(indices))


def _read_calibration(header: Any, image_box: Box) -> Calibration:
    scale = _MILLIMETERS_PER_UNIT.get(header.get_xyzt_units()[0])
    if scale is None:
        return Calibration(note="the NIfTI header has no spatial unit")
    x, y = (float(zoom) * scale for zoom in (*header.get_zooms(), 1)[:2])
    return build_uniform_calibration((x, y), image_box)
