"""An image as a member of an exam."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from ...datasets.exam_manifest import ManifestRow
from ...scans.exam import ExamMetadata
from ...scans.regions import compute_bounding_box
from ...scans.scan import Scan
from ..lesion_table import list_tracks
from ..risk import RiskScale
from ..scans import ScanFindings
from ..schema import ScanJson, TrackedLesionJson

_THUMBNAIL_SIZE = 16  # coarse enough to average out speckle, which changes from one frame to the next


@dataclass(eq=False)
class ExamImage:
    """One input file that was read.

    Attributes:
        index: its index in the ``images`` of ``findings.json``.
        findings: its entry there.
        scale: the operating points of the model that rated it.
        thumbnail: see :func:`compute_thumbnail`.
    """

    index: int
    source: str
    findings: ScanJson
    metadata: ExamMetadata = field(default_factory=ExamMetadata)
    manifest_row: ManifestRow = field(default_factory=ManifestRow)
    scale: RiskScale = field(default_factory=RiskScale)
    thumbnail: str = ""

    @classmethod
    def from_findings(cls, index: int, findings: ScanFindings, manifest_row: ManifestRow | None = None) -> ExamImage:
        scan, row = findings.scan, manifest_row or ManifestRow()
        return cls(index, str(scan.path), findings.to_json(), scan.exam, row, findings.scale, compute_thumbnail(scan))

    @cached_property
    def tracks(self) -> list[TrackedLesionJson]:
        """One item for each of its lesions."""
        return list_tracks(self.findings)

    @cached_property
    def frame_counts(self) -> Counter[int]:
        """The number of frames that show each of its lesions, by id."""
        return Counter(lesion["id"] for lesion in self.findings["lesions"])

    def compute_similarity(self, other: ExamImage) -> float:
        """Return the correlation of the two thumbnails, or 0 if either is missing or uniform."""
        return float(self._normalized_thumbnail @ other._normalized_thumbnail)

    @cached_property
    def _normalized_thumbnail(self) -> NDArray[np.float64]:
        pixels = np.frombuffer(bytes.fromhex(self.thumbnail) or bytes(_THUMBNAIL_SIZE**2), np.uint8)
        centered = pixels - pixels.mean()
        return centered / (np.linalg.norm(centered) or 1)


def compute_thumbnail(scan: Scan) -> str:
    """Return 16 by 16 gray levels of the first frame's tissue, in hexadecimal. Empty for a scan that has no series."""
    if scan.exam.series is None:
        return ""
    tissue = next(scan.frames([0]))[compute_bounding_box(scan.regions).slices]
    return cv2.resize(tissue, (_THUMBNAIL_SIZE, _THUMBNAIL_SIZE), interpolation=cv2.INTER_AREA).tobytes().hex()
