"""The builders that inference and evaluation configs share."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..bundle.pipeline import Pipeline
from ..bundle.settings import InferenceSettings, PipelineSettings
from ..engines.chain import ItemTransform, TransformChain
from ..engines.preprocessing import ResizeViewd
from ..engines.prompt_maps import AddPromptChannelsd
from ..scans.views import LoadTissued
from .run import InferenceRun
from .runner import PipelineRunner
from .runtimes.selection import select_runtime
from .stream import ViewStream, read_frames

if TYPE_CHECKING:
    from ..engines.evaluator import StreamEvaluator
    from ..networks.base import LesionNetwork


def build_preprocessing(
    *, size: int, mode: str = "bicubic", label_mode: str = "bicubic", transforms: Sequence[ItemTransform] = ()
) -> TransformChain:
    """Load a tissue region, resize its image (``mode``) and label (``label_mode``) to ``size``, then ``transforms``."""
    return TransformChain([LoadTissued(), ResizeViewd(size=size, mode=mode, label_mode=label_mode), *transforms])


def build_zoom_preprocessing(*, image_size: int) -> TransformChain:
    """The preprocessing for a :class:`ZoomInferer`: twice the first pass's size, so that its windows add detail."""
    return build_preprocessing(size=2 * image_size, mode="bilinear", transforms=[AddPromptChannelsd()])


def build_inference_run(pipeline: Pipeline, **overrides: Any) -> InferenceRun:
    """Return the run that ``pipeline.settings`` describe. ``overrides`` replace arguments of :class:`InferenceRun`."""
    settings = pipeline.settings
    assert isinstance(settings, InferenceSettings)
    arguments: dict[str, Any] = {
        "dataset_dir": settings.dataset_dir,
        "output_dir": settings.output_dir,
        "formats": settings.formats,
        "spacing_mm": settings.spacing_mm,
        "include_secondary_captures": settings.include_secondary_captures,
        "manifest": settings.manifest,
    }
    config = {"pipeline": pipeline.fingerprint, **select_runtime(pipeline)._asdict()}
    return InferenceRun(model=pipeline.weights.model_info, config=config, **arguments | overrides)


def run_inference(*, run: InferenceRun, evaluator: StreamEvaluator) -> None:
    """Process the files of ``run``, and write its findings."""
    with run:
        evaluator.run()
        run.finish()


def build_evaluator(
    *,
    settings: PipelineSettings,
    dataset: ViewStream,
    network: LesionNetwork,
    inferer: Any,
    postprocessing: ItemTransform,
    val_handlers: Sequence[Any] = (),
) -> StreamEvaluator:
    """Return the engine that runs ``dataset`` and delivers each frame's findings to its job."""
    from ..engines.evaluator import StreamEvaluator

    pipeline = Pipeline(
        settings=settings,
        network_def=network,
        network=network,
        preprocessing=dataset.transform,
        inferer=inferer,
        postprocessing=postprocessing,
    )
    # The handlers of a PyTorch network may have hooks on it.
    is_synchronous = bool(val_handlers) and select_runtime(pipeline).runtime == "pytorch"
    batches = PipelineRunner(pipeline).process_frames(read_frames(dataset.data), is_synchronous=is_synchronous)
    return StreamEvaluator(device=settings.torch_device, batches=batches, network=network, val_handlers=val_handlers)
