"""NIfTI masks in the axis order of ITK and 3D Slicer: columns, rows, frames."""

import gzip
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from numpy.typing import NDArray

from ..files import write_atomically
from ..scans.readers import NiftiScan
from ..scans.regions import Region
from ..scans.scan import Scan


def write_nifti(path: Path, planes: Iterable[NDArray[Any]], scan: Scan, regions: Sequence[Region]) -> None:
    """Stream ``planes``, one for each frame of ``scan``, to a compressed file of data type uint8.

    The unit is millimeters only if all ``regions`` have the same pixel size. A NIfTI source's affine is copied.
    """
    frame_count, row_count, column_count = scan.shape
    header = nibabel.Nifti1Header()
    header.set_data_dtype(np.uint8)
    header.set_data_shape((column_count, row_count) if frame_count == 1 else (column_count, row_count, frame_count))
    spacings = {region.spacing_mm for region in regions}
    spacing = spacings.pop() if len(spacings) == 1 else None
    pixel_width, pixel_height = spacing or (1, 1)
    affine, unit = np.diag([-pixel_width, -pixel_height, 1, 1]), "mm" if spacing else "unknown"
    if isinstance(scan, NiftiScan):
        header.set_data_shape(scan.header.get_data_shape()[:4])
        if spacing == scan.spacing_mm and abs(np.linalg.det(scan.header.get_best_affine())) > 0:
            affine, unit = scan.header.get_best_affine(), scan.header.get_xyzt_units()[0]
    header.set_qform(affine, "scanner")
    header.set_sform(affine, "scanner")
    header.set_xyzt_units(unit)
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("wb") as raw_file,
        gzip.GzipFile("", "wb", 1, raw_file, mtime=0) as file,
    ):
        header.write_to(file)
        for plane in planes:
            file.write(plane.astype(np.uint8).tobytes())
