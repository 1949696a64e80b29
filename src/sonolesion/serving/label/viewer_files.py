"""Copies of scans and labels that 3D Slicer opens at the right position."""

import hashlib
import shutil
from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np

from ...errors import BadFileError
from ...files import write_atomically
from ...scans.readers import DicomScan
from .filenames import get_suffix, remove_suffix, sanitize_filename
from .label_volumes import VOLUME_SUFFIXES, LabelVolume
from .masks import write_result_mask
from .nrrd_writer import write_nrrd
from .submissions import read_label_masks
from .volumes import Volume

_MAX_FILE_COUNT = 16


class ViewerFiles:
    """A cache of the most recently used copies in ``directory``.

    Slicer stacks a file with the numbered files or the DICOM series in its directory, and reuses any download of the
    same name. Each copy therefore has its own subdirectory, and a name that depends on its source.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def export_scan(self, volume: Volume) -> Path:
        """Return a copy of the scan or, if ITK cannot read its file, its grayscale frames as NRRD."""
        scan, geometry, source_paths = volume.scans[0], volume.geometry, [scan.path for scan in volume.scans]
        if geometry.is_native:
            suffix = ".dcm" if isinstance(scan, DicomScan) else get_suffix(scan.path.name)
            return self._get_file(source_paths, suffix, lambda path: shutil.copyfile(scan.path, path))
        frames = chain.from_iterable(scan.frames() for scan in volume.scans)
        return self._get_file(source_paths, ".nrrd", lambda path: write_nrrd(path, frames, geometry.grid))

    def export_label(self, submitted_path: Path, mask_path: Path, volume: Volume) -> Path:
        """Return ``submitted_path``, unless its geometry places it elsewhere than the pixels of ``mask_path``.

        That is so for a label that was read by index: one without geometry, or one of release 0.4.0.
        """
        if not submitted_path.name.endswith(VOLUME_SUFFIXES):
            return submitted_path
        (scan,) = volume.scans
        with suppress(BadFileError):
            label = LabelVolume(submitted_path, volume, {"label_info": []})
            if all(map(np.array_equal, label.iter_masks(), read_label_masks(mask_path, scan), strict=True)):
                return submitted_path
        return self._get_file(
            [mask_path, scan.path],
            get_suffix(submitted_path.name),
            lambda path: write_result_mask(path, read_label_masks(mask_path, scan), volume.geometry),
        )

    def _get_file(self, source_paths: list[Path], suffix: str, write_file: Callable[[Path], object]) -> Path:
        versions = [(path, path.stat().st_size, path.stat().st_mtime_ns) for path in source_paths]
        key = hashlib.sha256(repr(versions).encode()).hexdigest()[:12]
        path = self.directory / key / f"{sanitize_filename(remove_suffix(source_paths[0].name))[-24:]}_{key}{suffix}"
        if not path.exists():
            with write_atomically(path) as temporary_path:
                write_file(temporary_path)
        path.parent.touch()
        for directory in sorted(self.directory.iterdir(), key=lambda entry: entry.stat().st_mtime_ns)[
            :-_MAX_FILE_COUNT
        ]:
            shutil.rmtree(directory)
        return path
