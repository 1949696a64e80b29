"""Parsing of the methods to compare: a bundle, modified by overlays and settings."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from ... import configs
from ...bundle import EvaluationSettings, TrainingSettings
from ...bundle.config import is_literal, load_bundle_config
from ...bundle.settings import BundleSettings
from ...bundles import get_bundle_path
from ...errors import SonolesionError, wrap_file_errors

_SHIPPED = "shipped"
_RESERVED_SETTINGS = {"dataset_dir", "output_dir", "fold", "seed", "split_file"}  # they determine the shared folds
_COMMON_SETTINGS = {"device", "skip_bad_files", "mask_labels"}  # they apply to both training and evaluation


@dataclass
class Method:
    """``BUNDLE[+MODIFIER...]``, where a modifier is an overlay's name or path, ``setting=value``, or ``shipped``.

    Attributes:
        training: the overrides of the training config. None for ``shipped``, which scores the bundle's weights.
        evaluation: the overrides of the evaluation config. Methods that differ only in these share a training run.
    """

    name: str
    bundle: str
    training: dict[str, Any] | None = field(default_factory=dict)
    evaluation: dict[str, Any] = field(default_factory=dict)

    @property
    def bundle_root(self) -> Path:
        return get_bundle_path(self.bundle)

    @property
    def slug(self) -> str:
        """``name`` as a directory name, with a hash if it had to be sanitized or truncated."""
        sanitized_name = re.sub(r"[^\w+=.,-]", "_", self.name)
        if sanitized_name == self.name and len(sanitized_name) < 150:
            return self.name
        return f"{sanitized_name[:140]}~{compute_short_hash(self.name)}"


def compute_short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def parse_methods(names: Sequence[str], shared_modifiers: Sequence[str] = ()) -> list[Method]:
    """Parse and validate ``names``. A method's own modifiers override ``shared_modifiers``.

    A shared ``setting=value`` is skipped for a bundle without that setting, but at least one bundle must have it.
    """
    if repeated_names := [name for name in names if names.count(name) > 1]:
        raise SonolesionError(f"the method {repeated_names[0]} is listed twice")
    methods = []
    unused_modifiers = set(shared_modifiers)
    for name in names:
        bundle, *modifiers = name.split("+")
        try:
            root = get_bundle_path(bundle)
        except LookupError as error:
            raise SonolesionError(str(error)) from None
        known_ids = _get_config_ids(root, TrainingSettings) | _get_config_ids(root, EvaluationSettings)
        method = Method(name, bundle)
        for modifier in shared_modifiers:
            if "=" not in modifier or modifier.partition("=")[0] in known_ids:
                _apply_modifier(method, modifier)
                unused_modifiers.discard(modifier)
        for modifier in modifiers:
            if modifier != _SHIPPED and _apply_modifier(method, modifier) and _SHIPPED in modifiers:
                raise SonolesionError(f"{name}: shipped weights are not trained, so {modifier} cannot apply to them")
        if _SHIPPED in modifiers:
            method.training = None
        _validate_settings(method)
        methods.append(method)
    if unused_modifiers:
        raise SonolesionError(f"none of these bundles has the setting in {min(unused_modifiers)}")
    if any(method.evaluation.get("mask_labels") != methods[0].evaluation.get("mask_labels") for method in methods):
        raise SonolesionError("mask_labels must be the same for all methods; set it with --with")
    return methods


@cache
def _get_setting_names(bundle_root: Path, settings_class: type[BundleSettings]) -> frozenset[str]:
    return frozenset(settings_class.build_schema(bundle_root).model_fields)


@cache
def _get_config_ids(bundle_root: Path, settings_class: type[BundleSettings]) -> frozenset[str]:
    """Return the top-level ids and the setting names of the config that ``settings_class`` describes."""
    config = load_bundle_config(bundle_root, settings_class.config_name)
    return _get_setting_names(bundle_root, settings_class).union(config)


def _apply_modifier(method: Method, modifier: str) -> bool:
    """Add the overrides of ``modifier`` to ``method``, and return whether they apply only to training."""
    assert method.training is not None
    training_ids = _get_config_ids(method.bundle_root, TrainingSettings) | method.training.keys()
    evaluation_ids = _get_config_ids(method.bundle_root, EvaluationSettings) | method.evaluation.keys()
    if "=" in modifier:
        name, _, text = modifier.partition("=")
        if name not in training_ids | evaluation_ids:
            raise SonolesionError(f"{method.bundle} has no setting {name!r}")
        with wrap_file_errors(modifier, "is not a valid YAML value"):
            is_exponent_notation = re.fullmatch(r"[\d.]+e-?\d+", text)  # YAML 1.1 parses 1e-3 as a string
            overrides = {name: float(text) if is_exponent_notation else yaml.safe_load(text)}
    else:
        overrides = _load_overlay(method, modifier)
    if reserved_names := sorted(overrides.keys() & _RESERVED_SETTINGS):
        raise SonolesionError(f"{modifier} sets {reserved_names[0]}, which must be the same for all methods")
    is_training = any(name.lstrip("+").split("#")[0] in training_ids for name in overrides)
    (method.training if is_training else method.evaluation).update(overrides)
    method.evaluation.update({name: value for name, value in overrides.items() if name in _COMMON_SETTINGS})
    return is_training and not overrides.keys() <= _COMMON_SETTINGS


def _load_overlay(method: Method, name: str) -> dict[str, Any]:
    """Load ``name`` as a path, as an overlay of the bundle, or as a shared overlay, in that order."""
    directories = method.bundle_root / "configs", Path(str(files(configs)))
    candidates = [Path(name), *(directory / f"{name}.yaml" for directory in directories)]
    path = next((candidate for candidate in candidates if candidate.is_file()), None)
    if path is None:
        raise SonolesionError(f"{name!r} is not a file, an overlay of {method.bundle} or a shared overlay")
    with wrap_file_errors(path, "is not an overlay"):
        return dict(yaml.safe_load(path.read_text(encoding="utf-8-sig")))


def _validate_settings(method: Method) -> None:
    """Raise if a setting has an invalid value, so that the error precedes the training of all other methods."""
    for settings_class, overrides in ((TrainingSettings, method.training), (EvaluationSettings, method.evaluation)):
        names = _get_setting_names(method.bundle_root, settings_class)
        values = {name: value for name, value in (overrides or {}).items() if name in names and is_literal(value)}
        values.pop("checkpoint", None)  # it may not exist until an earlier method has been trained
        try:
            if values:
                settings_class.load(bundle_root=method.bundle_root, **values)
        except SonolesionError as error:
            raise SonolesionError(f"{method.name}: {error}") from None
