"""The metadata of an exported network: what a program needs to get from an image to a mask without this package."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from monai.transforms import Compose, MapTransform

from ..bundle.pipeline import Pipeline
from ..engines.chain import TransformChain
from ..engines.preprocessing import MedianFilterd, ResizeViewd
from ..inference.contrast import EnhanceContrastd
from ..networks.base import decode_settings

_FORMAT_VERSION = 1


def build_export_metadata(pipeline: Pipeline) -> dict[str, Any]:
    """Return the JSON-serializable sections ``model``, ``preprocessing`` and ``thresholds``."""
    settings, network = pipeline.settings, pipeline.network_def
    resize, *filters = _describe_image_transforms(pipeline.preprocessing)
    thresholds = {
        name: buffer.tolist() for name, buffer in network.named_buffers(recurse=False) if buffer.is_floating_point()
    }
    if (min_mean_logit := decode_settings(network.settings).get("min_mean_logit")) is not None:
        thresholds["min_mean_logit"] = min_mean_logit
    return {
        "model": {"format_version": _FORMAT_VERSION, **asdict(pipeline.weights.model_info), "task": pipeline.task},
        "preprocessing": {
            "color": "grayscale",
            "layout": "NCHW",
            "divisor": 255,
            "image_size": settings.image_size,
            "interpolation": resize["mode"],
            "filters": filters,
        },
        "thresholds": thresholds,
    }


def _describe_image_transforms(transform: Any) -> Iterator[dict[str, Any]]:
    """Yield the class name and the scalar arguments of each dictionary transform, except those of the label."""
    if isinstance(transform, Compose | TransformChain):
        for child in transform.transforms if isinstance(transform, Compose) else transform:
            yield from _describe_image_transforms(child)
    elif isinstance(transform, ResizeViewd):
        yield {"name": "SmoothResize", "mode": transform.mode}
    elif isinstance(transform, MedianFilterd):
        yield {"name": "MedianSmooth", "radius": 1}
    elif isinstance(transform, EnhanceContrastd):
        yield from ({"name": "CLAHE", **transform.clahe}, {"name": "AnisotropicDiffusion", **transform.diffusion})
    elif isinstance(transform, MapTransform) and "label" not in transform.keys:
        array_transform = getattr(transform, "transform", None) or getattr(transform, "converter", transform)
        if array_transform is transform:  # it only moves values between keys
            return
        arguments = {
            name: value
            for name, value in vars(array_transform).items()
            if not name.startswith("_") and isinstance(value, str | int | float | tuple)
        }
        yield {"name": type(array_transform).__name__, **arguments}
