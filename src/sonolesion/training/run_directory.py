"""The directory that a training run writes, and resumes from."""

import json
from collections import Counter
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

import filelock
import monai
import torch
from ignite.engine import Engine, Events

from ..bundle.declarations import Scope
from ..bundle.settings import TrainingSettings
from ..datasets.splits import Split
from ..engines.distributed import get_rank, synchronize_ranks
from ..errors import BadFileError
from ..files import read_json, resolve_output_directory, write_json

FORMAT_VERSION = 1


class RunDirectory:
    """The files of one training run.

    Attributes:
        resources: the lock and open files, which are released when the run finishes or fails.
    """

    def __init__(self, output_dir: Path | None, settings: TrainingSettings) -> None:
        self.output_dir = output_dir
        self.settings = settings
        self.resources = ExitStack()

    @cached_property
    def path(self) -> Path:
        return resolve_output_directory(self.output_dir)

    @property
    def model_path(self) -> Path:
        return self.path / "model.pt"

    @property
    def resume_path(self) -> Path:
        return self.path / "resume.pt"

    @property
    def is_finished(self) -> bool:
        return (self.path / "training.json").exists()

    def check_reusable(self) -> None:
        """Raise unless the directory holds no run, or an unfinished run with the same settings."""
        if self.is_finished:
            raise BadFileError(self.path, "holds a finished run, which is never overwritten: choose another output_dir")
        if (self.path / "settings.json").exists():
            self.check_same_settings()
        elif names := [name for name in ("model.pt", "split.json", "resume.pt") if (self.path / name).exists()]:
            raise BadFileError(self.path, f"already holds a {names[0]}, which is never overwritten")

    def check_same_settings(self) -> None:
        """Raise if a setting that must not change on resume differs from ``settings.json``."""
        content = read_json(self.path / "settings.json", version=FORMAT_VERSION)
        stored_values = self.settings.legacy_defaults | content["settings"]
        for name, value in self.settings.get_values(Scope.MODEL, Scope.RUN).items():
            stored_value = stored_values.get(name, value)
            if isinstance(value, Path) and stored_value:
                stored_value = Path(stored_value)
            stored_value, value = _convert_to_json([stored_value, value])
            if stored_value != value:
                raise BadFileError(
                    self.path,
                    f"holds an unfinished run whose {name} is {stored_value!r}, not {value!r}: "
                    "repeat its settings to resume it, or choose another output_dir",
                )

    def check_same_data(self, split: Split) -> None:
        """Raise unless ``split`` has the same images, roles and labels as ``split.json``."""
        stored_split = Split.load(self.path / "split.json")
        if _count_roles(stored_split) != _count_roles(split):
            raise BadFileError(self.path, "holds an unfinished run on other data: choose another output_dir")
        if stored_split.labels not in ("", split.labels):
            raise BadFileError(self.path, "holds an unfinished run on other labels: choose another output_dir")

    def acquire_lock(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            self.resources.enter_context(filelock.FileLock(self.path / ".lock", timeout=0))
        except filelock.Timeout:
            raise BadFileError(self.path, "is being written by another training run") from None

    def write_inputs(self, split: Split) -> None:
        """Write ``settings.json`` and ``split.json``."""
        versions = {"monai": monai.__version__, "torch": str(torch.__version__)}
        values = {name: value for name, value in self.settings.get_values().items() if name != "bundle_root"}
        content = {"settings": _convert_to_json(values), "versions": versions}
        write_json(self.path / "settings.json", content, version=FORMAT_VERSION)
        split.save(self.path / "split.json")

    def finish(self, summary: dict[str, Any]) -> None:
        """Write ``training.json``, which marks the run as finished, and remove the temporary files."""
        write_json(self.path / "training.json", summary, version=FORMAT_VERSION)
        self.resume_path.unlink(missing_ok=True)
        self.resources.close()
        (self.path / ".lock").unlink(missing_ok=True)


class RunDirectoryHandler:
    """A trainer handler that locks and checks the run directory, and records the run's inputs in it on rank 0."""

    def __init__(self, directory: RunDirectory, split: Split) -> None:
        self.directory = directory
        self.split = split

    def attach(self, trainer: Engine) -> None:
        trainer.add_event_handler(Events.STARTED, self._open_directory)
        trainer.add_event_handler(Events.EXCEPTION_RAISED, self._release_resources)

    def _open_directory(self) -> None:
        if get_rank() == 0:
            self.directory.acquire_lock()
        self.directory.check_reusable()
        if self.directory.resume_path.exists():
            self.directory.check_same_data(self.split)
        synchronize_ranks()
        if get_rank() == 0:
            self.directory.write_inputs(self.split)

    def _release_resources(self, error: BaseException) -> None:
        self.directory.resources.close()
        raise error


def _count_roles(split: Split) -> Counter[tuple[str, str]]:
    return Counter((entry.digest, entry.role) for entry in split.images)


def _convert_to_json(value: Any) -> Any:
    return json.loads(json.dumps(value, default=str))
