"""A scan's mask and overlay as PNG or TIFF files."""

from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from ..files import write_atomically
from ..findings.lesions import FrameFindings
from ..findings.scans import ScanFindings
from .overlay import draw_overlay


def write_png(path: Path, pixels: NDArray[np.uint8]) -> None:
    """Write grayscale or RGB ``pixels`` with OpenCV, whose encoder takes a third of the time of Pillow's."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(cv2.imencode(".png", pixels[..., ::-1] if pixels.ndim == 3 else pixels)[1].data)


def write_mask(path: Path, findings: ScanFindings) -> None:
    """Write a mask that is 255 on the lesions: a PNG for a still, and a TIFF with one page a frame for a cine."""
    if findings.scan.shape[0] == 1:
        write_png(path, next(findings.masks()) * np.uint8(255))
        return
    import tifffile  # deferred, because its import is slow

    with write_atomically(path) as temporary_path, tifffile.TiffWriter(temporary_path) as writer:
        for mask in findings.masks():
            writer.write(mask * np.uint8(255), compression="zlib", compressionargs={"level": 1}, metadata=None)


def write_overlay(path: Path, findings: ScanFindings) -> None:
    """Write the overlay of ``findings.key_frame``, with the rating of the whole scan as its caption."""
    index = findings.key_frame
    pixels = next(findings.scan.frames([index]))
    lesions = list(map(findings.apply_track_rating, findings.lesions_by_frame[index]))
    frame = FrameFindings(index, pixels, findings.regions, lesions, assessment=findings.assessment)
    write_png(path, draw_overlay(frame, scan=findings.scan))
