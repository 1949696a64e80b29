"""The ``weights`` block of a model card, from the run files beside the bundle's shipped ``model.pt``."""

import json
from collections import Counter
from pathlib import Path

from sonolesion.evaluation.markdown import format_table

from . import format_device


def format_weights_table(card: Path) -> str:
    """Return the table for the bundle whose model card is ``card``, at ``bundles/NAME/docs/README.md``."""
    models_directory = card.parents[1] / "models"
    split, training, settings = (
        json.loads((models_directory / f"{name}.json").read_bytes()) for name in ("split", "training", "settings")
    )

    def format_image_counts(role: str) -> str:
        counts = Counter(entry["dataset"] for entry in split["images"] if entry["role"] == role)
        return ", ".join(f"{count:,} of `{dataset}`" for dataset, count in counts.items())

    row = {
        "Training split": format_image_counts("train"),
        "Validation split": format_image_counts("validation"),
        "Image size": str(settings["settings"]["image_size"]),
        "Selected epoch of the last run": f"{training['best']['epoch']} of {len(training['history'])}",
        "Duration of that run": f"{training['minutes']:.0f} min on a {format_device(training['device'])}",
    }
    return format_table(list(row), [list(row.values())])
