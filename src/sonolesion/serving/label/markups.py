"""Boxes as 3D Slicer markups, which its plugin opens for a detector and submits as their label."""

import itertools
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import BadFileError, wrap_file_errors
from ...findings.lesions import Lesion
from ...scans.regions import Box
from .geometry import ScanGeometry
from .volumes import Volume

MARKUPS_SUFFIX = ".json"

_SCHEMA_URL = (
    "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/Resources/Schema/"
    "markups-schema-v1.0.3.json#"
)
_CORNER_OFFSETS = np.array(list(itertools.product((-0.5, 0.5), repeat=3)))
_RAS_TO_LPS = [-1, -1, 1]


def build_markups(lesions: Iterable[Lesion], geometry: ScanGeometry) -> dict[str, Any]:
    """Return the content of a markups file with an ROI, one frame thick, for each of ``lesions``."""
    affine = geometry.pixel_affine
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    axes = affine[:3, :3] / spacing
    axes[:, 2] = np.cross(axes[:, 0], axes[:, 1])  # an ROI's axes are right-handed
    markups = []
    for lesion in lesions:
        box, title = lesion.box, f"{lesion.diagnosis or 'lesion'} {lesion.confidence:.2f}"
        center = (affine @ [(box.x0 + box.x1 - 1) / 2, (box.y0 + box.y1 - 1) / 2, lesion.frame, 1])[:3].tolist()
        markups.append(
            {
                "type": "ROI",
                "name": title,
                "coordinateSystem": "LPS",
                "coordinateUnits": "mm",
                "roiType": "Box",
                "center": center,
                "orientation": axes.ravel().tolist(),
                "size": (spacing * [box.width, box.height, 1]).tolist(),
                "controlPoints": [{"id": "1", "label": title, "position": center, "positionStatus": "defined"}],
            }
        )
    return {"@schema": _SCHEMA_URL, "markups": markups}


def read_markup_boxes(path: Path, volume: Volume) -> list[tuple[range, Box]]:
    """Return the frame indices and the bounding box, in the scan's pixels, of each ROI in the file ``path``.

    The plugin also saves its ROI for box prompts, which has no control point and is skipped.
    """
    frame_count, row_count, column_count = volume.shape
    lps_to_pixel = np.linalg.inv(volume.geometry.pixel_affine)
    boxes = []
    with wrap_file_errors(path, "is not a markups file of 3D Slicer"):
        for markup in json.loads(path.read_bytes())["markups"]:
            if markup["type"] != "ROI":
                raise BadFileError(path, f"has a markup of type {markup['type']!r}; expected 'ROI'")
            if markup.get("controlPoints") == [] or not any(markup["size"]):
                continue
            axes = np.reshape(markup.get("orientation", np.eye(3)), (3, 3))
            corners = markup["center"] + (_CORNER_OFFSETS * markup["size"]) @ axes.T
            corners *= _RAS_TO_LPS if markup.get("coordinateSystem") == "RAS" else 1
            edges = corners @ lps_to_pixel[:3, :3].T + lps_to_pixel[:3, 3] + 0.5
            (x0, y0, first_frame), (x1, y1, end_frame) = np.rint([edges.min(0), edges.max(0)]).astype(int).tolist()
            if first_frame == end_frame:  # an ROI that is drawn in a slice view has no thickness
                first_frame = int(np.floor(edges[:, 2].mean()))
                end_frame = first_frame + 1
            box = Box(x0, y0, x1, y1).intersection(Box(0, 0, column_count, row_count))
            frame_indices = range(max(first_frame, 0), min(end_frame, frame_count))
            if not (box.area and frame_indices):
                raise BadFileError(path, f"has an ROI with the center {markup['center']}, outside the scan")
            boxes.append((frame_indices, box))
    return boxes
