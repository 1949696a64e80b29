"""The MONAI Label app."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from monailabel.interfaces.app import MONAILabelApp
from monailabel.interfaces.datastore import DefaultLabelTag
from monailabel.tasks.activelearning.first import First
from monailabel.tasks.activelearning.random import Random

from ... import __version__
from ...bundles import DEFAULT_BUNDLE, get_bundle_path, list_bundle_names
from ...dicomweb import is_url
from ...errors import BadFileError, SonolesionError
from ...files import compute_file_digest, resolve_output_directory
from .archives import DicomWebArchive, DirectoryArchive
from .inference_task import InferenceTask
from .model import ServedModel
from .scoring import BackgroundScorer
from .series import get_series_attributes
from .store import ScanStore
from .strategy import LeastCertainStrategy
from .training_task import FineTuneTask
from .volumes import open_volume

_MAX_SCORED_DOWNLOADS = 200


class LabelApp(MONAILabelApp):
    """Serves each bundle that has weights. ``conf`` has the keys ``workspace`` and ``checkpoints``, a list."""

    def __init__(self, app_dir: str, studies: str, conf: dict[str, Any]) -> None:
        self.workspace = resolve_output_directory(conf["workspace"])
        custom_models: dict[str, ServedModel] = {}
        for checkpoint in conf["checkpoints"]:
            model = ServedModel(None, checkpoint, self.workspace)
            if custom_models.setdefault(model.name, model) is not model:
                raise SonolesionError(f"--checkpoint was given twice for {model.name}; expected one per bundle")
        self.custom_models = list(custom_models.values())
        self.models = {
            name: custom_models.get(name) or ServedModel(name, None, self.workspace)
            for name in sorted(list_bundle_names(), key=lambda name: name != DEFAULT_BUNDLE)
            if name in custom_models or (get_bundle_path(name) / "models/model.pt").exists()
        }
        description = "Breast lesions in ultrasound. Research software, not a medical device."
        super().__init__(app_dir, studies, conf, name="sonolesion", description=description, version=__version__)

    def init_datastore(self) -> ScanStore:
        if is_url(self.studies):
            return ScanStore(DicomWebArchive(self.studies, self.workspace / "downloaded"), self.workspace)
        return ScanStore(DirectoryArchive(Path(self.studies), excluded_directory=self.workspace), self.workspace)

    def init_infers(self) -> dict[str, InferenceTask]:
        tasks = self.inference_tasks = {name: InferenceTask(model) for name, model in self.models.items()}
        for name, model in self.models.items():
            if model.takes_prompts:
                tasks[f"{name}_interactive"] = InferenceTask(model, is_interactive=True)
        return tasks

    def init_trainers(self) -> dict[str, FineTuneTask]:
        return {name: FineTuneTask(model) for name, model in self.models.items()}

    def init_strategies(self) -> dict[str, Any]:
        least_certain = LeastCertainStrategy(self.models, self.scorer)
        return {least_certain.name: least_certain, "random": Random(), "first": First()}

    @cached_property
    def scorer(self) -> BackgroundScorer:
        return BackgroundScorer(self.datastore(), _MAX_SCORED_DOWNLOADS if is_url(self.studies) else None)

    def validate_checkpoints(self) -> None:
        """Load the weights of ``conf["checkpoints"]``, and raise if any do not fit. Others load on first use."""
        for model in self.custom_models:
            model.load_predictor(model.runs.initial_weights_path)

    def on_init_complete(self) -> None:
        """Start scoring. MONAI Label calls this in the server, and not in its training subprocesses."""
        super().on_init_complete()
        if self.models:
            self.scorer.start(next(iter(self.models.values())))

    def next_sample(self, request: dict[str, Any]) -> dict[str, Any]:
        """Add the file name and checksum for Slicer's download, and the UIDs with which OHIF opens the sample."""
        if sample := super().next_sample(request):
            path = Path(sample["path"])
            sample |= {"name": path.name, "checksum": f"SHA256:{compute_file_digest(path)}"}
            with suppress(BadFileError):
                sample |= get_series_attributes(self.datastore().open_volume(sample["id"]).scans[0])
        return sample

    def infer(self, request: dict[str, Any], datastore: ScanStore | None = None) -> dict[str, Any]:
        """Run inference on ``request["image"]``: an id, or a file uploaded with the request.

        The base class would open any path on the server.
        """
        store, image, name = datastore or self.datastore(), str(request["image"]), request.get("model")
        if (task := self.inference_tasks.get(str(name))) is None:
            raise SonolesionError(f"there is no model {name!r}; expected one of {', '.join(self.inference_tasks)}")
        is_upload = Path(image).resolve().is_relative_to(self.app_dir)
        saves_label = request.get("save_label") and not is_upload
        defaults = {"result_extension": ".nrrd"} if saves_label else {}  # Slicer loads a stored label by its geometry
        with self.scorer.pause():
            volume = open_volume([Path(image)]) if is_upload else store.open_volume(image)
            path, result = task(defaults | request | {"image": volume})
        tag = request.get("label_tag", DefaultLabelTag.ORIGINAL)
        label = store.save_label(image, path, tag, {"model": name}) if saves_label else path
        return {"label": label, "tag": tag, "file": path, "params": result}
