"""Copy a finished run into its bundle, in half precision: ``python benchmarks/ship.py RUN``."""

import shutil
import sys
from pathlib import Path

from sonolesion.bundle import Checkpoint, TrainingSettings
from sonolesion.bundle.checkpoint import save_state_dict
from sonolesion.bundle.declarations import accepts_type
from sonolesion.bundles import get_bundle_path
from sonolesion.files import read_json, write_json
from sonolesion.training.run_directory import FORMAT_VERSION


def ship_run(run_directory: Path) -> None:
    """Replace the bundle's ``models/`` files. Settings that are paths on the training machine are omitted."""
    weights = Checkpoint(bundle_root=run_directory, checkpoint=run_directory)
    bundle_root = get_bundle_path(weights.settings["bundle"])
    models_directory = bundle_root / "models"
    save_state_dict(weights.state, models_directory / "model.pt", half=True)
    for filename in ("split.json", "training.json"):
        shutil.copy(run_directory / filename, models_directory)
    content = read_json(run_directory / "settings.json", version=FORMAT_VERSION)
    for name, field in TrainingSettings.build_schema(bundle_root).model_fields.items():
        if accepts_type(field, Path):
            content["settings"].pop(name, None)
    write_json(models_directory / "settings.json", content, version=FORMAT_VERSION)


if __name__ == "__main__":
    ship_run(Path(sys.argv[1]))
