"""The lesions of one scan as table rows."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from .descriptors.lexicon import DESCRIPTOR_NAMES
from .schema import ScanJson, TrackedLesionJson

type Row = dict[str, Any]

# Users' scripts index these columns by position, so new columns are only appended.
LESION_COLUMNS = (
    *("source", "side", "id", "frame", "frames_seen", "x0", "y0", "x1", "y1", "confidence", "malignancy"),
    *("longest_diameter_mm", "perpendicular_diameter_mm", "area_mm2", "depth_mm", "taller_than_wide"),
    *("malignancy_withheld", "risk_category", "exam", "exam_lesion"),
    *("longest_diameter_px", "perpendicular_diameter_px", "area_px", *DESCRIPTOR_NAMES),
)


def list_tracks(scan: ScanJson) -> list[TrackedLesionJson]:
    """Return one item for each lesion id, in ascending order: its largest frame, with the scores of its track."""
    return [
        {
            **lesion,
            "confidence": lesion["track_confidence"],
            "malignancy": lesion["track_malignancy"],
            "risk_category": lesion["track_risk_category"],
        }
        for lesion in sorted(scan["lesions"], key=lambda lesion: lesion["id"])
        if lesion["frame"] == lesion["largest_frame"]
    ]


def build_lesion_rows(scan: ScanJson, source: str, *, per_frame: bool = False) -> Iterator[Row]:
    """Yield a row of ``LESION_COLUMNS`` for each of :func:`list_tracks` or, if ``per_frame``, for each occurrence."""
    frame_counts = Counter(lesion["id"] for lesion in scan["lesions"])
    for lesion in scan["lesions"] if per_frame else list_tracks(scan):
        values: Row = {**scan, **lesion, **lesion["descriptors"], "source": source}
        values |= zip(("x0", "y0", "x1", "y1"), lesion["box"], strict=True)
        values["frames_seen"] = frame_counts[lesion["id"]]
        yield {column: values[column] for column in LESION_COLUMNS}
