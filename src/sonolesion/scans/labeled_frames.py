"""Read single frames with their masks, in time linear in the length of a cine."""

import os
import threading
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from .grayscale import GrayscaleImage
from .masks import Mask, MaskFile, read_masks
from .readers import read_scan
from .scan import Scan

_MAX_SKIPPED_FRAME_COUNT = 64

_thread_state = threading.local()


class _FrameCursor:
    """An open scan and its masks, positioned before the frame at ``next_index``."""

    def __init__(self, key: object, image: Path, masks: Sequence[Path | MaskFile], next_index: int) -> None:
        self.key, self.next_index = key, next_index
        self.scan = read_scan(image, include_secondary_captures=True)
        indices = range(next_index, max(self.scan.shape[0], next_index + 1))
        self.frames = zip(self.scan.frames(indices), read_masks(masks, self.scan, indices), strict=True)


def read_labeled_frame(image: Path, masks: Sequence[Path | MaskFile], index: int) -> tuple[Scan, GrayscaleImage, Mask]:
    """Return the scan at ``image``, its frame at ``index``, and the union of ``masks`` for that frame.

    Opening a cine and seeking in it can take time proportional to its length. Each thread therefore keeps the cine
    that it read last open until its final frame, and continues from there if ``index`` is a short distance ahead.
    A forked process opens its own, because it would share the file offsets of its parent.
    """
    file_stats = [Path(path).stat() for path in (image, *masks) if Path(path).exists()]
    key = os.getpid(), image, tuple(masks), [(stat.st_mtime_ns, stat.st_size) for stat in file_stats]
    cursor: _FrameCursor | None = vars(_thread_state).pop("cursor", None)
    if cursor is None or cursor.key != key or not 0 <= index - cursor.next_index <= _MAX_SKIPPED_FRAME_COUNT:
        cursor = _FrameCursor(key, image, masks, index)
    frame, mask = next(islice(cursor.frames, index - cursor.next_index, None))
    cursor.next_index = index + 1
    if cursor.next_index < cursor.scan.shape[0]:
        _thread_state.cursor = cursor
    return cursor.scan, frame, mask
