"""The metrics of one image: a row of ``per_image.csv``."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..engines.metrics.detection import match_boxes, match_by_center
from ..engines.metrics.detection_table import find_true_boxes, match_detections
from ..errors import wrap_file_errors
from ..findings.diameters import measure_diameters
from ..findings.lesions import FrameFindings, find_components
from ..scans.masks import Mask
from ..scans.regions import Box, Region
from .pixels import compute_auc, compute_boundary_metrics, compute_overlap_metrics, is_centroid_inside
from .results import get_rating_columns


def score_image(findings: FrameFindings, true_mask: Mask, diagnosis: str | None) -> dict[str, Any]:
    """Return the detection and rating columns, and the segmentation columns if there is a lesion and a mask."""
    true_boxes, predicted_boxes = find_true_boxes(true_mask), [lesion.box for lesion in findings.lesions]
    row: dict[str, Any] = {"true_lesions": len(true_boxes), "found_lesions": len(predicted_boxes)}
    if true_boxes and findings.mask is not None and findings.probability is not None:
        row |= compute_overlap_metrics(findings.mask, true_mask) | compute_boundary_metrics(findings.mask, true_mask)
        row["pixel_auc"] = compute_auc(findings.probability[true_mask], findings.probability[~true_mask])
        row["centroid_inside"] = int(is_centroid_inside(findings.mask, true_mask))
        row["diameter_error_mm"] = compute_diameter_error(findings, true_mask)
    candidates = findings.lesions + findings.rejected
    top_candidate = max(candidates, key=lambda lesion: lesion.confidence, default=None)
    return row | {
        "confidence": top_candidate.confidence if top_candidate else 0,
        "real": int(top_candidate.is_true_positive(true_mask)) if top_candidate else None,
        **get_rating_columns(findings.assessment, findings.lesions),
        "matched_by_iou": sum(match_boxes(predicted_boxes, true_boxes)),
        "matched_by_centre": sum(match_boxes(predicted_boxes, true_boxes, match_by_center)),
        "detections": json.dumps(match_detections(candidates, true_boxes, diagnosis)),
    }


def measure_true_size(true_mask: Mask, regions: Sequence[Region]) -> dict[str, Any]:
    """Return the columns ``size_mm`` and ``size_px``: the longest diameter of the largest lesion in ``true_mask``."""
    if not true_mask.any():
        return {"size_mm": None, "size_px": None}
    box, component = _find_largest_component(true_mask)
    spacing_mm = max(regions, key=lambda region: region.box.intersection(box).area).spacing_mm
    return {
        "size_mm": measure_diameters(component, spacing_mm)[0] if spacing_mm else None,
        "size_px": measure_diameters(component, (1, 1))[0],
    }


def compute_diameter_error(findings: FrameFindings, true_mask: Mask) -> float | None:
    """Return the predicted minus the true longest diameter, in mm, of the largest lesion in ``true_mask``.

    The prediction is the lesion that overlaps it most. The result is None without an overlap or a pixel spacing.
    """
    box, component = _find_largest_component(true_mask)
    component_mask = np.zeros_like(true_mask)
    component_mask[box.slices] = component
    overlaps = [lesion.count_overlap(component_mask) for lesion in findings.lesions]
    if not any(overlaps):
        return None
    lesion = findings.lesions[int(np.argmax(overlaps))]
    if lesion.spacing_mm is None or lesion.longest_diameter_mm is None:
        return None
    return lesion.longest_diameter_mm - measure_diameters(component, lesion.spacing_mm)[0]


def read_scores(path: Path) -> pd.DataFrame:
    """Read a ``per_image.csv``. Names stay text, even ``007`` and ``NA``."""
    with wrap_file_errors(path, "cannot be read"):
        return pd.read_csv(path, dtype={"dataset": str, "name": str}, keep_default_na=False, na_values=[""])


def _find_largest_component(mask: Mask) -> tuple[Box, Mask]:
    return max(find_components(mask), key=lambda item: item[1].sum())
