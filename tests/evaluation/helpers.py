"""Findings and score tables built from masks, without a network."""

import numpy as np
import pandas as pd

from sonolesion.evaluation.scores import score_image
from sonolesion.findings.lesions import FrameFindings, Lesion, find_components
from sonolesion.findings.risk import Assessment


def make_frame_findings(mask, assessment=None, malignancy=None):
    """Return findings with one lesion for each connected component of ``mask``."""
    lesions = [Lesion(0, box, 0.9, malignancy, component) for box, component in find_components(mask)]
    pixels, probability = np.zeros(mask.shape, np.uint8), mask.astype(np.float32)
    return FrameFindings(0, pixels, [], lesions, probability=probability, assessment=assessment or Assessment())


def make_score_table(*images):
    """Score each ``(findings, true_mask, diagnosis)`` as the only image of one patient."""
    return pd.DataFrame(
        {
            "dataset": "d",
            "name": str(index),
            "group": index,
            "diagnosis": image[2],
            "marked": None,
            **score_image(*image),
        }
        for index, image in enumerate(images)
    )
