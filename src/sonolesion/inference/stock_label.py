"""The last postprocessing transform of a zoo archive, for MONAI Label's stock ``monaibundle`` app."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from monai.transforms import Transform

from ..bundle.pipeline import Pipeline
from ..scans.readers import read_scan
from .runner import PipelineRunner


class ForStockLabelAppd(Transform):
    """Convert ``pred`` to the axis order of that app's writer: columns, rows, frames. A no-op outside the app.

    The app runs one view of a file, so a cine or a split screen is run again in full.

    Args:
        components: the arguments of :class:`Pipeline`.
    """

    def __init__(self, **components: Any) -> None:
        self.runner = PipelineRunner(Pipeline(**components))

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        if "image_path" not in data:
            return dict(data)
        scan, mask = read_scan(data["image_path"]), data["pred"]
        is_cine = scan.shape[0] > 1
        if is_cine or len(scan.regions) > 1:
            mask = self.runner.predict_scan(scan).mask
        transposed_mask = np.asarray(mask, np.uint8).T
        return {
            **data,
            "pred": transposed_mask if is_cine else transposed_mask[..., 0],
            "result_extension": data.get("result_extension") or (".nii.gz" if is_cine else ".png"),
            "result_dtype": "uint8",
        }
