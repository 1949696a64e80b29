"""Upgrade the state dict of a ``model.pt`` to the current format version."""

from collections.abc import Callable
from typing import Any

import torch

from ..networks.base import FORMAT_VERSION, decode_settings, encode_settings

StateDict = dict[str, torch.Tensor]
Migration = Callable[[StateDict, dict[str, Any]], tuple[StateDict, dict[str, Any]]]


def _add_prompts_and_risk(state: StateDict, settings: dict[str, Any]) -> tuple[StateDict, dict[str, Any]]:
    """Version 2 gave :class:`LesionViT` prompts, risk categories and an organ output. Zeros disable all three."""
    if "confidence_fit" not in state:
        return state, settings
    shapes = {
        "encoder_prompts.weight": (384, 3, 14, 14),
        "decoder_prompts.weight": (8, 3, 3, 3),
        "other_organ.weight": (1, 768),
        "other_organ.bias": (1,),
        "risk_thresholds": (3,),
        "organ_threshold": (),
    }
    return state | {name: torch.zeros(shape) for name, shape in shapes.items()}, settings


MIGRATIONS: dict[int, Migration] = {1: _add_prompts_and_risk}
"""``MIGRATIONS[n]`` converts a state dict and its model settings from format version ``n`` to ``n + 1``.

It receives the checkpoints of every network, and returns those that the new version does not affect unchanged. A new
setting alone needs no migration: declare its ``legacy_default``.
"""


def migrate_state_dict(state: StateDict) -> StateDict:
    """Return ``state`` in the current format version."""
    for version in range(int(state["format_version"]), FORMAT_VERSION):
        state, settings = MIGRATIONS[version](dict(state), decode_settings(state["settings"]))
        state |= {"format_version": torch.tensor(version + 1), "settings": encode_settings(settings)}
    return state
