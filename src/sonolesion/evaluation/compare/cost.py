"""The parameter count and the inference time of a method."""

import timeit
from typing import Any

import numpy as np
import torch

from ...bundle import EvaluationSettings, load_pipeline
from ...datasets.phantoms import Mass, simulate_phantom
from ...engines.batches import collate_batch
from ...scans.views import View
from ...task import Task
from .methods import Method

_REPEAT_COUNT = 15
_SATURATED_LOGIT = 9


def measure_cost(method: Method, model_settings: dict[str, Any]) -> dict[str, float]:
    """Return the parameter count, and the minimum time of preprocessing and all network passes for one image.

    Neither depends on the weights, so an untrained network is timed on the CPU, in one process for all methods.
    """
    schema = EvaluationSettings.build_schema(method.bundle_root)
    overrides = schema.legacy_defaults | model_settings | method.evaluation | {"device": "cpu"}
    values = {name: value for name, value in overrides.items() if name in schema.model_fields}
    components = {name: value for name, value in method.evaluation.items() if name not in values}
    settings = EvaluationSettings.load(bundle_root=method.bundle_root, **values)
    pipeline = load_pipeline(settings, network="@network_def", **components)
    network = pipeline.network.eval()
    image = simulate_phantom(np.random.default_rng(0), Mass((20, 14), (6, 4))).image
    view = View.from_shape(image.shape)

    def predict_one_lesion(images: torch.Tensor, *args: Any) -> torch.Tensor:
        """Run the network, and replace its logits by one lesion: the cost of a second pass depends on them."""
        output = network(images, *args)
        if pipeline.task is Task.SEGMENTATION:
            margin = output.shape[-1] // 3
            output.fill_(-_SATURATED_LOGIT)[..., margin:-margin, margin:-margin] = _SATURATED_LOGIT
        return output

    @torch.no_grad()
    def run_inference() -> None:
        batch = collate_batch([pipeline.preprocessing({"image": image, "view": view})])
        pipeline.inferer(batch["image"], predict_one_lesion)

    seconds = min(timeit.repeat(run_inference, number=1, repeat=_REPEAT_COUNT))
    return {"parameters": sum(parameter.numel() for parameter in network.parameters()), "ms_an_image": 1000 * seconds}
