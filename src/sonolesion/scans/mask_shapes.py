"""The shape check that all mask formats share."""

from collections.abc import Sequence
from pathlib import Path

from ..errors import BadFileError
from .scan import Scan


def validate_mask_shape(path: Path, shape: Sequence[int], scan: Scan) -> None:
    """Reject the mask at ``path`` unless its ``shape``, ``(frames, rows, columns)``, equals ``scan.shape``."""
    if tuple(shape) != scan.shape:
        cause = f"is {_format_shape(shape)}, but its image {scan.path.name} is {_format_shape(scan.shape)}"
        raise BadFileError(path, cause)


def _format_shape(shape: Sequence[int]) -> str:
    frame_count, rows, columns = shape
    return f"{columns}x{rows}" if frame_count == 1 else f"{frame_count} frames of {columns}x{rows}"
