"""Automatic and interactive inference as MONAI Label tasks."""

import json
import tempfile
import uuid
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType

from ...findings.scans import ScanFindings
from ...scans.masks import Mask
from ...task import Task
from .markups import build_markups
from .masks import crop_to_frame, select_result_extension, write_result_mask, write_result_seg
from .model import ServedModel
from .parameters import ACTIVE_WEIGHTS, InferenceParameters, parse_inference_parameters
from .runs import INITIAL_WEIGHTS
from .volumes import Volume

_INFER_TYPES_AND_LABELS = {
    Task.SEGMENTATION: (InferType.SEGMENTATION, {"lesion": 1}),
    Task.DETECTION: (InferType.DETECTION, {"benign": 1, "malignant": 2}),
}
_INTERACTIVE_DESCRIPTION = "Outlines the lesion under a click or in a box, in one frame"
_MAX_CORRECTION_VOXELS = 2**24  # compressing the empty frames of a larger cine would take longer than the inference


class InferenceTask(InferTask):
    """Returns a mask or markups file, and the scan's entry of ``findings.json``.

    Args:
        is_interactive: list the model as ``deepgrow``, the type for which both plugins collect clicks.
    """

    def __init__(self, model: ServedModel, *, is_interactive: bool = False) -> None:
        self.model = model
        infer_type, labels = _INFER_TYPES_AND_LABELS[model.task]
        description = _INTERACTIVE_DESCRIPTION if is_interactive else model.metadata["description"]
        super().__init__(InferType.DEEPGROW if is_interactive else infer_type, labels, 2, description)

    def config(self) -> dict[str, Any]:
        """Return the plugins' options. Slicer would send a blank numeric option as 0, so the numbers are text."""
        return {"threshold": "", "spacing_mm": "", "weights": [ACTIVE_WEIGHTS, *self.model.runs.list_names()]}

    def is_valid(self) -> bool:
        return True

    def get_path(self, validate: bool = True) -> str:
        return str(self.model.get_active_weights_path())

    def __call__(self, request: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        """Run on ``request["image"]``, a :class:`Volume`. With prompts, only the prompted frame is processed."""
        volume, parameters, runs = request["image"], parse_inference_parameters(request), self.model.runs
        weights_name = runs.get_active_name() if parameters.weights == ACTIVE_WEIGHTS else parameters.weights
        weights_path, prompts = runs.get_weights_path(weights_name), parameters.select_prompts(volume)
        scans = [volume.get_frame_scan(prompts.frame_index)] if prompts else volume.scans
        first_frame, options = prompts or (0, {})
        extension = ".mrk.json"
        if self.model.task is Task.SEGMENTATION:
            is_whole_scan = scans[0].shape == volume.shape
            extension = select_result_extension(volume, parameters.result_extension, is_whole_scan=is_whole_scan)
        findings = [
            self.model.predict(scan, weights_path, parameters.threshold, spacing_mm=parameters.spacing_mm, **options)
            for scan in scans
        ]
        result = _build_result(findings, first_frame, volume.shape[0])
        result |= {"label_names": self.labels, "run": None if weights_name == INITIAL_WEIGHTS else weights_name}
        path = Path(tempfile.gettempdir(), uuid.uuid4().hex + extension)  # MONAI Label deletes it after the response
        if self.model.task is Task.DETECTION:
            result |= _build_detections(findings, volume)
            path.write_text(json.dumps(result), encoding="utf-8")
        elif extension == ".dcm":
            write_result_seg(path, findings[0], self.model.get_model_info(weights_path))
        elif prompts:
            _write_correction(path, next(findings[0].masks()), first_frame, volume, parameters)
        else:
            masks = chain.from_iterable(scan_findings.masks() for scan_findings in findings)
            write_result_mask(path, masks, volume.geometry, compress=parameters.result_compress)
        return str(path), result


def _build_result(findings: list[ScanFindings], first_frame: int, frame_count: int) -> dict[str, Any]:
    """Return the entry of a scan, or the ``images`` of a series. ``frame`` is an index in the volume."""
    entries: list[Any] = [scan_findings.to_json() for scan_findings in findings]
    for frame_offset, entry in enumerate(entries, first_frame):
        for lesion in entry["lesions"]:
            lesion |= {key: lesion[key] + frame_offset for key in ("frame", "largest_frame")}
    return entries[0] | {"frames": frame_count} if len(entries) == 1 else {"images": entries}


def _build_detections(findings: list[ScanFindings], volume: Volume) -> dict[str, Any]:
    lesions = [
        replace(lesion, frame=lesion.frame + frame_offset)
        for frame_offset, scan_findings in enumerate(findings)
        for lesion in scan_findings.lesions
    ]
    return {
        "box": [lesion.box for lesion in lesions],
        "label": [lesion.diagnosis for lesion in lesions],
        "score": [lesion.confidence for lesion in lesions],
        **build_markups(lesions, volume.geometry),
    }


def _write_correction(
    path: Path, mask: Mask, frame_index: int, volume: Volume, parameters: InferenceParameters
) -> None:
    """Write a volume that is empty except for ``mask``. Slicer, which sends ``slice``, also accepts the frame alone."""
    geometry, empty_mask = volume.geometry, np.zeros_like(mask)
    masks: Iterable[Mask] = (mask if index == frame_index else empty_mask for index in range(volume.shape[0]))
    if parameters.slice is not None and volume.shape[0] * mask.size > _MAX_CORRECTION_VOXELS:
        geometry, masks = crop_to_frame(geometry, frame_index), [mask]
    write_result_mask(path, masks, geometry, compress=parameters.result_compress)
