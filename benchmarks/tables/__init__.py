"""The tables of the docs. In each module, ``TABLES`` maps a block name to a function that returns Markdown."""

from pathlib import Path

import pandas as pd
import yaml

from sonolesion.bundles import get_bundle_path

RESULTS_DIRECTORY = Path(__file__).parents[1]


def format_count(outcomes: pd.Series) -> str:
    return f"{outcomes.sum()} of {len(outcomes)}" if len(outcomes) else ""


def read_default_epochs(bundle: str) -> int:
    """Return ``max_epochs`` of the bundle's training config."""
    return yaml.safe_load((get_bundle_path(bundle) / "configs/train.yaml").read_bytes())["max_epochs"]


def format_device(device: str) -> str:
    """Return ``CPU`` or ``GPU`` for a PyTorch device name."""
    return "CPU" if device == "cpu" else "GPU"
