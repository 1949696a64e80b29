"""The fine-tuning runs of one bundle, and which of them the server uses."""

from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path

from ...errors import SonolesionError
from ...files import compute_file_digest

INITIAL_WEIGHTS = "initial"

_INACTIVE_MARKER_NAME = "inactive"
_TIME_FORMAT = "%Y%m%dT%H%M%SZ"
_TIME_PATTERN = "[0-9]" * 8 + "T" + "[0-9]" * 6 + "Z"

get_weights_digest = cache(compute_file_digest)


class RunHistory:
    """The runs in ``directory`` that started from ``initial_weights_path``.

    The active run is the newest finished one that has no file named ``inactive``. The state is on disk, because
    training runs in another process.
    """

    def __init__(self, directory: Path, initial_weights_path: Path) -> None:
        self.directory, self.initial_weights_path = directory, initial_weights_path

    @property
    def _name_suffix(self) -> str:
        return f"-{get_weights_digest(self.initial_weights_path)[:8]}"

    def create_run(self) -> Path:
        """Create an inactive run directory, named after the UTC time and the digest of the initial weights.

        Names order the runs, so the time is at least one second after the previous run's, whatever the clock says.
        """
        start_times = [datetime.now(UTC)]
        for path in self.directory.glob(_TIME_PATTERN + self._name_suffix):
            previous_time = datetime.fromisoformat(path.name.removesuffix(self._name_suffix))
            start_times.append(previous_time + timedelta(seconds=1))
        run_directory = self.directory / (max(start_times).strftime(_TIME_FORMAT) + self._name_suffix)
        run_directory.mkdir(parents=True)
        (run_directory / _INACTIVE_MARKER_NAME).touch()
        return run_directory

    def list_runs(self) -> list[Path]:
        """Return the directories of the finished runs, newest first."""
        directories = (path.parent for path in self.directory.glob("*/training.json"))
        return sorted((path for path in directories if path.name.endswith(self._name_suffix)), reverse=True)

    def get_active_name(self) -> str:
        """Return the name of the active run, or ``initial`` if there is none."""
        names = (run.name for run in self.list_runs() if not (run / _INACTIVE_MARKER_NAME).exists())
        return next(names, INITIAL_WEIGHTS)

    def list_names(self) -> list[str]:
        """Return the names of all weights, newest first."""
        return [*(run.name for run in self.list_runs()), INITIAL_WEIGHTS]

    def get_weights_path(self, name: str) -> Path:
        """Return the weights of the run ``name``, or the initial weights."""
        if name not in (names := self.list_names()):
            raise SonolesionError(f"{self.directory.name} has no weights {name!r}; expected {' or '.join(names)}")
        return self.initial_weights_path if name == INITIAL_WEIGHTS else self.directory / name / "model.pt"

    def activate(self, name: str) -> None:
        """Make the weights ``name`` active, by marking every newer run as inactive. No weights are deleted."""
        self.get_weights_path(name)
        (self.directory / name / _INACTIVE_MARKER_NAME).unlink(missing_ok=True)
        names = self.list_names()
        for newer_name in reversed(names[: names.index(name)]):
            (self.directory / newer_name / _INACTIVE_MARKER_NAME).touch()
