"""Export a bundle's network as ONNX or TorchScript, and verify it against PyTorch."""

import io
import json
import warnings
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.data import save_net_with_metadata

from ..bundle.checkpoint import load_tensors
from ..bundle.pipeline import Pipeline
from ..datasets.phantoms import Mass, simulate_phantom
from ..engines.batches import collate_batch
from ..engines.grids import resize_maps
from ..errors import BadFileError, SonolesionError, require_library
from ..files import write_atomically
from ..inference.predictor import Predictor
from ..scans.views import View
from ..task import Task
from .export_metadata import build_export_metadata

_EXTENSIONS = {"onnx": ".onnx", "torchscript": ".ts"}
_RELATIVE_TOLERANCE = 1e-3  # of the largest absolute output, or of 1

ExportedNetwork = Callable[[torch.Tensor], torch.Tensor]


def export_bundle(
    bundle: str,
    output: str | Path | None = None,
    *,
    export_format: str | None = None,
    checkpoint: str | Path | None = None,
) -> tuple[Path, float]:
    """Return the written file and its maximum difference from PyTorch on phantoms. A file that differs is deleted.

    Args:
        output: a file, or a directory for ``NAME.onnx`` or ``NAME.ts``.
        export_format: ``onnx`` or ``torchscript``. The default follows the extension of ``output``, and is otherwise
            ONNX for segmentation and TorchScript for detection.
    """
    pipeline = Predictor(bundle, checkpoint, device="cpu").pipeline
    network, path = pipeline.network_def.eval(), Path(output or ".")
    is_detector = pipeline.task is Task.DETECTION
    if export_format is None:
        uses_torchscript = path.suffix in (".ts", ".pt") or (is_detector and path.suffix != ".onnx")
        export_format = "torchscript" if uses_torchscript else "onnx"
    if is_detector and export_format == "onnx":
        raise SonolesionError("the detector's number of boxes depends on the image: use --format torchscript")
    if path.is_dir() or not path.suffix:
        path /= pipeline.settings.bundle_root.name + _EXTENSIONS[export_format]
    if _is_state_dict_file(path):
        raise SonolesionError(f"{path} holds trained weights, which are never overwritten: choose another --output")
    batches, metadata = _build_test_batches(pipeline), build_export_metadata(pipeline)
    with write_atomically(path) as temporary_path, warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # the exporters' deprecation warnings, which a user cannot act on
        if export_format == "onnx":
            exported_network = _export_onnx(network, batches, metadata, temporary_path)
        else:
            exported_network = _export_torchscript(network, metadata, temporary_path)
        expected = torch.cat([network(batch).flatten() for batch in batches])
        actual = torch.cat([exported_network(batch).flatten() for batch in batches])
        max_difference = float((actual - expected).abs().max())
        if not max_difference <= _RELATIVE_TOLERANCE * max(1, float(expected.abs().max())):  # also true for NaN
            raise SonolesionError(f"the exported network differs from PyTorch by {max_difference:.2g}: it was deleted")
    return path, max_difference


def _is_state_dict_file(path: Path) -> bool:
    with suppress(BadFileError), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch.load warns about a TorchScript archive
        return isinstance(load_tensors(path), dict)
    return False


def _build_test_batches(pipeline: Pipeline) -> list[torch.Tensor]:
    """Return a batch of three phantoms at each input size that the pipeline uses, and a batch of one."""
    generator = np.random.default_rng(0)
    masses = [Mass.create_random(generator, malignant=is_malignant) for is_malignant in (False, True, False)]
    images = [simulate_phantom(generator, mass).image for mass in masses]
    items = [pipeline.preprocessing({"image": image, "view": View.from_shape(image.shape)}) for image in images]
    batch, settings = collate_batch(items)["image"], pipeline.settings.get_values()
    batches = [resize_maps(batch, settings[name]) for name in ("image_size", "zoom_size") if name in settings]
    return [*batches, batches[0][:1]]


def _export_torchscript(network: torch.nn.Module, metadata: dict[str, Any], path: Path) -> ExportedNetwork:
    save_net_with_metadata(torch.jit.script(network), stream := io.BytesIO(), meta_values=metadata)
    path.write_bytes(stream.getvalue())
    return torch.jit.load(path)


def _export_onnx(
    network: torch.nn.Module, batches: list[torch.Tensor], metadata: dict[str, Any], path: Path
) -> ExportedNetwork:
    """The batch dimension is dynamic. The spatial dimensions are too, if ``batches`` differ in them."""
    require_library("onnxruntime", "onnxruntime", "ONNX export")
    if not all(map(find_spec, ("onnx", "onnxscript"))):
        raise SonolesionError("ONNX export needs: pip install onnx onnxscript")
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    dynamic_dimensions = (0, 2, 3) if len({batch.shape[2:] for batch in batches}) > 1 else (0,)
    program = torch.onnx.export(
        network,
        (batches[0],),
        input_names=["image"],
        output_names=["logits"],
        dynamic_shapes=(dict.fromkeys(dynamic_dimensions, torch.export.Dim.DYNAMIC),),
        dynamo=True,
        verbose=False,
    )
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, which contain local paths
    for key, section in metadata.items():
        model.metadata_props.add(key=key, value=json.dumps(section))
    path.write_bytes(model.SerializeToString())
    session = onnxruntime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
    return lambda batch: torch.from_numpy(session.run(None, {"image": batch.numpy()})[0])
