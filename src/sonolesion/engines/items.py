"""The keys of the dictionary that MONAI's transforms pass through a pipeline."""

from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from ..findings.lesions import Lesion
from ..scans.views import View


class PipelineItem(TypedDict, total=False):
    """One view of a scan. Each stage adds keys, and a bundle's own transforms may add others.

    A value of type ``Any`` is an array, or a tensor in MONAI's engines and after MONAI's transforms.
    """

    # Preprocessing. label, truth and diagnosis exist for labeled data only, and dataset in training only.
    image: Any
    view: View
    label: Any  # the mask at the network's input size
    truth: Any  # the mask at the source's size
    diagnosis: str | None
    dataset: str
    # The evaluator
    index: int  # of the item in its data set
    pred: Any
    # Postprocessing
    lesions: list[Lesion]
    rejected: list[Lesion]  # candidates below the threshold
    probability: NDArray[np.float32]
