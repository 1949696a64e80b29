"""NRRD files that are written one frame at a time. SimpleITK and pynrrd need the whole volume in memory."""

import gzip
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from pathlib import Path

import numpy as np
from nrrd import format_matrix, format_number_list, format_vector
from numpy.typing import NDArray

from ...files import write_atomically
from .geometry import Grid


def write_nrrd(
    path: Path, planes: Iterable[NDArray], grid: Grid, *, compress: bool = True, fields: Mapping[str, str] | None = None
) -> None:
    """Write ``planes``, the ``(rows, columns)`` frames of ``grid``, as uint8. ``fields`` are key-value pairs."""
    dimension = grid.dimension
    lines = [
        "NRRD0004",
        "type: unsigned char",
        f"dimension: {dimension}",
        "space: left-posterior-superior" if dimension == 3 else "space dimension: 2",
        f"sizes: {format_number_list(np.array(grid.size[:dimension]))}",
        f"space directions: {format_matrix(grid.affine[:dimension, :dimension].T)}",
        f"kinds:{' domain' * dimension}",
        f"encoding: {'gzip' if compress else 'raw'}",
        f"space origin: {format_vector(grid.affine[:dimension, 3])}",
        *(f"{key}:={value}" for key, value in (fields or {}).items()),
    ]
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as raw_file:
        raw_file.write("\n".join([*lines, "", ""]).encode())
        with gzip.GzipFile("", "wb", 1, raw_file, mtime=0) if compress else nullcontext(raw_file) as file:
            for plane in planes:
                file.write(plane.astype(np.uint8, copy=False).tobytes())
