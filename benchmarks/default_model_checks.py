"""Write one row per image for the default model's prompts, its ``is_breast`` output, or its validation ratings.

Usage:
    python benchmarks/default_model_checks.py prompts OUT.csv DATA... [--checkpoint RUN]
    python benchmarks/default_model_checks.py organs OUT.csv SCANS... [--checkpoint RUN]
    python benchmarks/default_model_checks.py validation OUT.csv DATA... [--checkpoint RUN]
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.ndimage import distance_transform_edt

from sonolesion import Predictor, read_scan
from sonolesion.datasets.splits import VALIDATION
from sonolesion.datasets.validation import validate_datasets
from sonolesion.evaluation.pixels import compute_overlap_metrics
from sonolesion.files import walk_files
from sonolesion.findings.lesions import find_components
from sonolesion.scans.masks import Mask, read_mask

BOX_ERROR = 0.1  # each edge of the true box moves by up to this fraction of its side, in either direction


def find_innermost_point(mask: Mask) -> tuple[tuple[int, int], float]:
    """Return the ``(x, y)`` in ``mask`` that is farthest from its edge, and that distance."""
    distances = distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1]
    y, x = np.unravel_index(distances.argmax(), distances.shape)
    return (int(x), int(y)), float(distances.max())


def score_prompts(predictor: Predictor, paths: list[Path]) -> Iterator[dict[str, Any]]:
    """Prompt each held-out lesion image. Each click is at the center of the largest error."""
    generator = np.random.default_rng(0)
    for sample in predictor.pipeline.weights.split.select_held_out(validate_datasets(paths)):
        if not sample.has_lesion:
            continue
        scan = read_scan(sample.case.image)
        truth = read_mask(sample.case.masks, scan)
        x0, y0, x1, y1 = max(find_components(truth), key=lambda component: component[1].sum())[0]
        box = np.add([x0, y0, x1, y1], generator.uniform(-BOX_ERROR, BOX_ERROR, 4) * ([x1 - x0, y1 - y0] * 2))
        masks = {"no_prompt": next(predictor(scan).masks()), "box": next(predictor(scan, box=box).masks())}
        positive_points, negative_points, mask = [], [], np.zeros_like(truth)
        for click_count in (1, 2, 3):
            (missed_point, missed_depth), (false_point, false_depth) = map(
                find_innermost_point, (truth & ~mask, mask & ~truth)
            )
            if missed_depth >= false_depth:
                positive_points.append(missed_point)
            else:
                negative_points.append(false_point)
            findings = predictor(scan, positive_points=positive_points, negative_points=negative_points)
            mask = masks[f"clicks_{click_count}"] = next(findings.masks())
        scores = {name: compute_overlap_metrics(mask, truth)["dice"] for name, mask in masks.items()}
        yield {"dataset": sample.dataset, "name": sample.case.name, "group": sample.group, **scores}


def score_organs(predictor: Predictor, paths: list[Path]) -> Iterator[dict[str, Any]]:
    for path in (file for directory in paths for file in walk_files(directory)):
        yield {"dataset": path.parent.name, "name": path.name, "is_breast": predictor(path).is_breast}


def score_validation(predictor: Predictor, paths: list[Path]) -> Iterator[dict[str, Any]]:
    """Rate the cancers among the validation images, which determine the limit of ``low``."""
    for sample in predictor.pipeline.weights.split.select(validate_datasets(paths), VALIDATION):
        if sample.case.diagnosis == "malignant":
            malignancy = predictor(sample.case.image).malignancy
            yield {"dataset": sample.dataset, "name": sample.case.name, "malignancy": malignancy}


if __name__ == "__main__":
    jobs = {"prompts": score_prompts, "organs": score_organs, "validation": score_validation}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("output", type=Path)
    parser.add_argument("inputs", nargs="+", type=Path)
    parser.add_argument("--checkpoint", type=Path)
    arguments = parser.parse_args()
    rows = jobs[arguments.job](Predictor(checkpoint=arguments.checkpoint, precision="float32"), arguments.inputs)
    pd.DataFrame(rows).to_csv(arguments.output, index=False, float_format="%.4f")
