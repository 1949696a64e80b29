"""A DICOM series as OHIF displays it. Its MONAI Label plugin names an image only by the SeriesInstanceUID."""

from collections.abc import Mapping

import numpy as np

from ...errors import SonolesionError
from ...scans.readers import DicomScan
from ...scans.scan import Scan

_MAX_LISTED_IDS = 5


def order_stack(series_uid: str, scans: Mapping[str, Scan]) -> list[str]:
    """Return the ids of ``scans``, in the order of OHIF's frames: by position, or else by InstanceNumber.

    Raises:
        SonolesionError: the scans are not stills of one size, so the series does not identify a single volume.
    """
    if {scan.shape for scan in scans.values()} != {(1, *next(iter(scans.values())).shape[1:])}:
        raise SonolesionError(
            f"the series {series_uid} is ambiguous: its {len(scans)} instances are not stills of one size. "
            f"Expected the id of one instance, such as {', '.join(list(scans)[:_MAX_LISTED_IDS])}"
        )
    headers = {image_id: scan.header for image_id, scan in scans.items() if isinstance(scan, DicomScan)}
    image_ids = sorted(headers, key=lambda image_id: (int(headers[image_id].get("InstanceNumber") or 0), image_id))
    positions = {image_id: header.get("ImagePositionPatient") or () for image_id, header in headers.items()}
    orientation = headers[image_ids[0]].get("ImageOrientationPatient") or ()
    if len(orientation) != 6 or any(len(position) != 3 for position in positions.values()):
        return image_ids
    normal = np.cross(*np.array(orientation, float).reshape(2, 3))
    return sorted(image_ids, key=lambda image_id: np.array(positions[image_id], float) @ normal)


def get_series_attributes(scan: Scan) -> dict[str, str]:
    """Return the attributes with which OHIF's plugin opens the next sample. A scan that is not DICOM has none."""
    if not isinstance(scan, DicomScan):
        return {}
    return {name: str(scan.header.get(name, "")) for name in ("Modality", "StudyInstanceUID", "SeriesInstanceUID")}
