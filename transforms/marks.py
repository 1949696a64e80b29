"""Random burned-in annotations: calipers, boxes and text.

Sonographers annotate lesions far more often than normal tissue, so annotations are a confounder for a network.
"""

import cv2
import numpy as np
import torch
from monai.config import NdarrayOrTensor
from monai.transforms import RandomizableTransform
from numpy.typing import NDArray

from .base import RandomDictionaryTransform, copy_metadata, to_float_tensor

_LABELS = ("LT", "RT", "LEFT", "RIGHT", "BREAST", "UOQ", "LIQ", "RAD", "ARAD", "2:00", "10:00", "3 CM FN", "AXILLA")


class RandMarks(RandomizableTransform):
    """Draw calipers at a random position of a ``(C, H, W)`` image in [0, 1].

    A Doppler box is added with probability 0.25, and a text label with probability 0.3.

    Args:
        prob: probability of drawing any annotation.

    Example:
        >>> RandMarks(prob=1.0)(torch.zeros(1, 200, 200)).max().item() > 0.3
        True
    """

    def __init__(self, *, prob: float = 0.5) -> None:
        super().__init__(prob)

    def __call__(self, data: NdarrayOrTensor) -> torch.Tensor:
        image = to_float_tensor(data)
        self.randomize(None)
        if self._do_transform:
            alpha = torch.from_numpy(self._draw_annotations(*image.shape[1:])).to(image.device) / 255
            image = image.lerp(torch.full_like(image, self.R.uniform(0.7, 1)), alpha)
        return copy_metadata(image, data)

    def _draw_annotations(self, rows: int, columns: int) -> NDArray[np.uint8]:
        alpha = np.zeros((rows, columns), np.uint8)
        size = np.array([columns, rows])
        center, radius = self.R.uniform(0.2, [0.8, 0.65]) * size, self.R.uniform(0.04, [0.25, 0.16]) * size
        marker_size, rotation = max(round(self.R.uniform(0.018, 0.04) * rows), 3), self.R.normal(0, 0.35)
        is_dotted, thickness = self.R.rand() < 0.5, 1 + (self.R.rand() < 0.3)
        for axis in range(self.R.randint(1, 3)):
            angle = rotation + axis * np.pi / 2
            offset = radius * [np.cos(angle), np.sin(angle)]
            marker_type = cv2.MARKER_TILTED_CROSS if axis and self.R.rand() < 0.5 else cv2.MARKER_CROSS
            for end in (center - offset, center + offset):
                cv2.drawMarker(alpha, end.astype(int).tolist(), 255, marker_type, marker_size, thickness, cv2.LINE_AA)
            dot_positions = np.linspace(
                center - offset, center + offset, int(4 * np.hypot(*offset) / marker_size) if is_dotted else 0
            )
            for dot_position in dot_positions.astype(int).tolist():
                cv2.circle(alpha, dot_position, thickness - 1, 255, cv2.FILLED)
        if self.R.rand() < 0.25:
            corners = (center + np.outer([-1, 1], radius + 0.1 * size)).astype(int).tolist()
            cv2.rectangle(alpha, corners[0], corners[1], 255, thickness)
        if self.R.rand() < 0.3:
            position = (self.R.uniform([0, 0.7], [0.6, 0.98]) * size).astype(int).tolist()
            text = " ".join(self.R.choice(_LABELS, 2))
            cv2.putText(alpha, text, position, cv2.FONT_HERSHEY_SIMPLEX, marker_size / 20, 255, thickness, cv2.LINE_AA)
        return alpha


class RandMarksd(RandomDictionaryTransform):
    """Dictionary form of :class:`RandMarks`. The annotations are sampled independently for each key."""

    array_transform_class = RandMarks
