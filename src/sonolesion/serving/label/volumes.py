"""What a viewer displays under one image id: a scan, or the stills of a DICOM series as one stack."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import accumulate
from pathlib import Path

from ...errors import wrap_file_errors
from ...scans.grayscale import GrayscaleImage
from ...scans.readers import read_scan
from ...scans.regions import Region, Spacing
from ...scans.scan import Scan
from .geometry import Grid, ScanGeometry, read_scan_geometry

_CACHED_VOLUME_COUNT = 4


class Volume:
    """The frames of ``scans``, which all have the same numbers of rows and columns.

    Attributes:
        shape: ``(frames, rows, columns)``.
    """

    def __init__(self, scans: Sequence[Scan]) -> None:
        self.scans = scans
        *self._first_frames, frame_count = accumulate((scan.shape[0] for scan in scans), initial=0)
        self.shape = (frame_count, *scans[0].shape[1:])

    @cached_property
    def geometry(self) -> ScanGeometry:
        """The geometry of the first scan, with a frame for each further one."""
        geometry = read_scan_geometry(self.scans[0])
        if len(self.scans) == 1:
            return geometry
        return ScanGeometry(Grid(self.shape[::-1], geometry.grid.affine, 3), geometry.index_to_pixel, is_native=False)

    def get_frame_scan(self, frame_index: int) -> Scan:
        """Return the frame at ``frame_index`` as a still."""
        scan_index = bisect_right(self._first_frames, frame_index) - 1
        scan = self.scans[scan_index]
        return scan if scan.shape[0] == 1 else FrameScan(scan, frame_index - self._first_frames[scan_index])


class FrameScan(Scan):
    """One frame of ``cine`` as a still, with the cine's tissue regions and calibration."""

    def __init__(self, cine: Scan, frame_index: int) -> None:
        super().__init__(cine.path, (1, *cine.shape[1:]), patient=cine.patient)
        self.cine, self.frame_index, self.exam = cine, frame_index, cine.exam

    def _decode_frames(self, indices: Sequence[int]) -> Iterator[GrayscaleImage]:
        return self.cine.frames([self.frame_index])

    @cached_property
    def regions(self) -> tuple[Region, ...]:
        return self.cine.regions

    @property
    def spacing_mm(self) -> Spacing | None:
        return self.cine.spacing_mm

    @property
    def calibration_note(self) -> str | None:
        return self.cine.calibration_note


def open_volume(paths: Sequence[Path]) -> Volume:
    """Return the volume of the scans at ``paths``. It is cached, so a click repeats no tissue detection."""
    with wrap_file_errors(paths[0], "cannot be opened", error_type=OSError):
        return _open_volume(tuple((path, path.stat().st_size, path.stat().st_mtime_ns) for path in paths))


@lru_cache(maxsize=_CACHED_VOLUME_COUNT)
def _open_volume(file_versions: tuple[tuple[Path, int, int], ...]) -> Volume:
    return Volume([read_scan(path) for path, *_ in file_versions])
