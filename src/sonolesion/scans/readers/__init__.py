"""One reader for each file format, and :func:`read_scan`, which selects the reader."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from ...errors import BadFileError, NotUltrasoundError, wrap_file_errors
from ..scan import Scan
from .dicom import DicomScan
from .nifti import NiftiScan
from .raster import RasterScan

NIFTI_SUFFIXES = (".nii", ".nii.gz")
DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")
RASTER_SUFFIXES = (
    *(".png", ".apng", ".jpg", ".jpeg", ".jfif", ".bmp", ".tif", ".tiff"),
    *(".webp", ".gif", ".avif", ".jp2", ".j2k", ".pgm", ".ppm"),
)
IMAGE_SUFFIXES = NIFTI_SUFFIXES + DICOM_SUFFIXES + RASTER_SUFFIXES
VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".wmv", ".mpg", ".mpeg")

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_RASTER_SIGNATURE = re.compile(
    rb"\x89PNG|\xff\xd8\xff|BM.{4}\0{4}|RIFF.{4}WEBP|GIF8[79]a|.{4}ftypavi[fs]|\0\0\0\x0cjP  |\xff\x4f\xff\x51"
    rb"|P[56]\s+(#[^\n]*\n\s*)*\d+\s+\d+\s+\d+\s",
    re.DOTALL,
)
_VIDEO_SIGNATURE = re.compile(
    rb".{4}ftyp(iso[m2-9]|mp4[12]|avc1|qt  |M4V |3gp)|RIFF.{4}AVI |\x1a\x45\xdf\xa3|\0\0\x01[\xba\xb3]", re.DOTALL
)
_FIRST_DICOM_GROUPS = (b"\x02\0", b"\x08\0")  # the first bytes of a data set without a preamble


def read_scan(path: str | os.PathLike[str], *, include_secondary_captures: bool = False) -> Scan:
    """Open an ultrasound still or cine: DICOM, NIfTI, a video, or TIFF, PNG, JPEG and other image formats.

    The format is detected from the content. Only NIfTI requires its extension.

    Args:
        path: the file.
        include_secondary_captures: also accept DICOM images of unspecified modality (``OT``, ``SC``, ``UNKNOWN``).

    Raises:
        NotUltrasoundError: the file is not an ultrasound image, such as a CT slice, a report or text.
        BadFileError: the file is damaged or exceeds a limit. Damaged pixel data raises this on first access.
    """
    path = Path(path)
    reader = _select_reader(path)
    if reader is DicomScan:
        return DicomScan(path, include_secondary_captures=include_secondary_captures)
    return reader(path)


def _select_reader(path: Path) -> Callable[[Path], Scan]:
    with wrap_file_errors(path, "cannot be opened"):
        if path.exists() and not (path.is_file() or path.is_dir()):
            raise NotUltrasoundError(path, "is not a regular file")
        with path.open("rb") as file:
            prefix = file.read(1024)
    name = path.name.lower()
    if not prefix and name.endswith(IMAGE_SUFFIXES + VIDEO_SUFFIXES):
        raise BadFileError(path, "is empty")
    if prefix[128:132] == b"DICM":
        return DicomScan
    if name.endswith(NIFTI_SUFFIXES):
        return NiftiScan
    if prefix.startswith(_TIFF_SIGNATURES):
        from .tiff import TiffScan  # deferred, because importing tifffile is slow

        return TiffScan
    if _RASTER_SIGNATURE.match(prefix):
        return RasterScan
    if prefix.startswith(_FIRST_DICOM_GROUPS) and prefix[3:4] == b"\0" and b"1.2.840.10008" in prefix:
        return DicomScan
    if _VIDEO_SIGNATURE.match(prefix) or name.endswith(VIDEO_SUFFIXES):
        from .video import VideoScan  # deferred, because importing PyAV is slow

        return VideoScan
    if name.endswith(RASTER_SUFFIXES):
        return RasterScan
    if name.endswith(DICOM_SUFFIXES):
        if prefix.startswith(_FIRST_DICOM_GROUPS):
            return DicomScan
        raise BadFileError(path, "has a DICOM extension, but is not DICOM")
    raise NotUltrasoundError(path, "is not an image")
