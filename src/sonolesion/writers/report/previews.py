"""The report's data for one scan: a thumbnail of each frame's tissue, and the lesions' polygons."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypedDict

import cv2

from ...files import remove_files, write_atomically
from ...findings.lesions import Lesion
from ...findings.scans import ScanFindings
from ...scans.grayscale import GrayscaleImage
from ..overlay import compute_display_box, crop_to_tissue

_PREVIEW_DIRECTORY = "report_files"
_MAX_SIDE = 560  # pixels
_THREAD_COUNT = 3  # nothing else runs while the last cine is written
_JPEG_QUALITY = 80


class Preview(TypedDict):
    """Coordinates are in source pixels.

    Attributes:
        images: the path of each frame's thumbnail, relative to the output directory.
        polygons: the ``(id, SVG points)`` of the lesions of each frame.
        view_box: the ``x, y, width, height`` that the thumbnails cover.
        pixel_aspect: the height of a pixel divided by its width.
        key_frame: the index of the frame that is displayed first.
    """

    images: list[str]
    polygons: list[list[tuple[int, str]]]
    view_box: list[int]
    pixel_aspect: float
    key_frame: int


def write_previews(findings: ScanFindings, output_directory: Path, name: str) -> Preview:
    """Write the thumbnails, or none if an exception is raised. Their names derive from a digest, so are URL-safe."""
    digest = hashlib.sha256(os.fsencode(name)).hexdigest()
    box = compute_display_box(findings.scan, findings.lesions)
    width, height = box.x1 - box.x0, box.y1 - box.y0
    scale = min(_MAX_SIDE / max(width, height), 1)
    size = max(round(scale * width), 1), max(round(scale * height), 1)
    images = [
        f"{_PREVIEW_DIRECTORY}/{digest[:2]}/{digest[2:20]}.{index}.jpg" for index in range(findings.scan.shape[0])
    ]

    def write_frame(image: str, frame: GrayscaleImage, lesions: list[Lesion]) -> list[tuple[int, str]]:
        """Write one thumbnail, and return its polygons."""
        thumbnail = cv2.resize(crop_to_tissue(frame, findings.scan, box, lesions), size, interpolation=cv2.INTER_LINEAR)
        _, content = cv2.imencode(".jpg", thumbnail, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])
        with write_atomically(output_directory / image) as temporary_path:
            temporary_path.write_bytes(content.data)
        return [(lesion.id, " ".join(map("{:g}".format, lesion.polygon.flat))) for lesion in lesions]

    try:
        with ThreadPoolExecutor(_THREAD_COUNT) as pool:
            arguments = images, findings.scan.frames(), findings.lesions_by_frame
            polygons = list(pool.map(write_frame, *arguments, buffersize=2 * _THREAD_COUNT))
    except BaseException:
        remove_files(output_directory, images)
        raise
    pixel_width, pixel_height = findings.spacing_mm or (1, findings.scan.exam.pixel_aspect or 1)
    return Preview(
        images=images,
        polygons=polygons,
        view_box=[box.x0, box.y0, width, height],
        pixel_aspect=round(pixel_height / pixel_width, 4),
        key_frame=findings.key_frame,
    )
