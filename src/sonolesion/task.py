"""The kind of output that a bundle produces."""

from enum import StrEnum


class Task(StrEnum):
    """Declared once per bundle, as ``task_type`` in its ``metadata.json``."""

    SEGMENTATION = "segmentation"
    """The network returns logit maps, and each lesion has a mask."""

    DETECTION = "detection"
    """The network returns boxes with a class and a score, and no lesion has a mask."""
