"""Result masks in the formats that MONAI Label's clients request."""

import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK

from ...errors import SonolesionError
from ...findings.model_info import ModelInfo
from ...findings.scans import ScanFindings
from ...scans.masks import Mask
from ...scans.readers import DicomScan, NiftiScan
from ...writers.images import write_png
from ...writers.outputs import write_outputs
from .geometry import ScanGeometry
from .nrrd_writer import write_nrrd
from .volumes import Volume

_RESULT_EXTENSIONS = (".png", ".nii.gz", ".nii", ".nrrd", ".seg.nrrd", ".dcm")
_SEGMENT_FIELDS = {
    "Segment0_ID": "lesion",
    "Segment0_Name": "lesion",
    "Segment0_LabelValue": "1",
    "Segment0_Layer": "0",
}


def select_result_extension(volume: Volume, extension: str | None, *, is_whole_scan: bool) -> str:
    """Validate a request's ``result_extension``. The default is ``.nii.gz`` for a cine or NIfTI, else ``.png``."""
    scan, is_single_frame = volume.scans[0], volume.shape[0] == 1
    extension = extension or (".png" if is_single_frame and not isinstance(scan, NiftiScan) else ".nii.gz")
    is_supported = {".png": is_single_frame, ".dcm": is_whole_scan and isinstance(scan, DicomScan)}
    choices = [choice for choice in _RESULT_EXTENSIONS if is_supported.get(choice, True)]
    if extension not in choices:
        raise SonolesionError(f"result_extension is {extension!r}; expected one of {', '.join(choices)} for this scan")
    return extension


def write_result_mask(path: Path, masks: Iterable[Mask], geometry: ScanGeometry, *, compress: bool = True) -> None:
    """Write the ``masks`` of a scan's frames as PNG, or as NRRD or NIfTI on the grid of ``geometry``."""
    planes = map(geometry.orient_plane, masks)
    if path.suffix == ".png":
        write_png(path, next(iter(masks)) * np.uint8(255))
    elif path.suffix == ".nrrd":
        fields = _SEGMENT_FIELDS if path.name.endswith(".seg.nrrd") else None
        write_nrrd(path, planes, geometry.grid, compress=compress, fields=fields)
    else:
        with tempfile.TemporaryDirectory() as directory:
            write_nrrd(nrrd_path := Path(directory, "mask.nrrd"), planes, geometry.grid, compress=False)
            SimpleITK.WriteImage(SimpleITK.ReadImage(nrrd_path), path)


def write_result_seg(path: Path, findings: ScanFindings, model_info: ModelInfo) -> None:
    """Write the DICOM SEG that ``sonolesion predict`` writes."""
    with tempfile.TemporaryDirectory() as directory:
        outputs = write_outputs(findings, Path(directory), "mask", frozenset({"seg"}), model_info)
        if outputs["seg"] is None:
            raise SonolesionError(outputs["notes"][0])
        Path(directory, outputs["seg"]).move(path)


def crop_to_frame(geometry: ScanGeometry, frame_index: int) -> ScanGeometry:
    """Return the geometry of one frame, at its position in the volume."""
    grid, affine = geometry.grid, geometry.grid.affine.copy()
    affine[:, 3] = affine @ [0, 0, frame_index, 1]
    return replace(geometry, grid=replace(grid, size=(*grid.size[:2], 1), affine=affine))
