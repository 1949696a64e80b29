"""Locate a bundle directory and read its config files."""

import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import yaml

from ..bundles import get_bundle_path, list_bundle_names
from ..errors import BadFileError, SonolesionError, wrap_file_errors
from ..task import Task

_YAML_LOADER = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
_MERGE_SYNTAX = re.compile(r"^$|^\+|#|::")  # in a top-level key, which MONAI applies to the preceding ones


def is_bundle_directory(path: Path) -> bool:
    return (path / "configs/metadata.json").is_file()


def find_bundle(bundle: str | os.PathLike[str]) -> Path:
    """Return the directory of ``bundle``, which is the name of an installed bundle or a path."""
    if str(bundle) in list_bundle_names():
        return get_bundle_path(str(bundle))
    if not is_bundle_directory(Path(bundle)):
        raise SonolesionError(
            f"there is no bundle {str(bundle)!r}: give a bundle directory, or one of {', '.join(list_bundle_names())}"
        )
    return Path(bundle).resolve()


def find_bundle_root(name: str) -> str:
    """Return the default ``bundle_root`` of a config that belongs to the bundle ``name``, or to a copy of it.

    MONAI does not pass a config its own path. The candidates, in order, are ``sys.path[1]``, where
    ``ConfigWorkflow.run`` inserts the bundle directory; the zoo archive that contains this code; the working
    directory; and the installed bundle.
    """
    for directory in (Path(sys.path[1]), Path(__file__).parents[2], Path()):
        if is_bundle_directory(directory):
            declaration = load_bundle_config(directory, "inference").get("bundle_root")
            if isinstance(declaration, dict) and declaration.get("name") == name:
                return str(directory.resolve())
    if name not in list_bundle_names():
        raise SonolesionError(f"the directory of bundle {name!r} is unknown: add --bundle_root PATH")
    return str(get_bundle_path(name))


def get_config_path(bundle_root: Path, name: str) -> Path:
    """Return the path of the config ``name``, which is YAML, or JSON in a zoo archive."""
    yaml_path = bundle_root / "configs" / f"{name}.yaml"
    return yaml_path if yaml_path.exists() else yaml_path.with_suffix(".json")


def load_bundle_config(bundle_root: Path, name: str) -> dict[str, Any]:
    """Return the unresolved content of the bundle's config ``name``."""
    path = get_config_path(bundle_root, name)
    with wrap_file_errors(path, "cannot be read"):
        text = path.read_text(encoding="utf-8")
        content = json.loads(text) if path.suffix == ".json" else yaml.load(text, _YAML_LOADER)
        if next(iter(content), None) == "":  # MONAI's id for the top level
            content = content.pop("") | content
        if not any(map(_MERGE_SYNTAX.search, content)):
            return dict(content)
        from monai.bundle import ConfigParser

        return ConfigParser.load_config_files([path])


def load_task(bundle_root: Path) -> Task:
    """Return the ``task_type`` in the bundle's ``metadata.json``."""
    task_type = load_bundle_config(bundle_root, "metadata").get("task_type")
    if task_type not in list(Task):
        path = get_config_path(bundle_root, "metadata")
        raise BadFileError(path, f"has task_type {task_type!r}, but it must be one of {', '.join(Task)}")
    return Task(str(task_type))


@contextmanager
def add_to_import_path(bundle_root: Path) -> Iterator[None]:
    """Make the modules in ``bundle_root`` importable until the block ends, as they are under ``monai.bundle run``."""
    with ExitStack() as stack:
        if str(bundle_root) not in sys.path:
            sys.path.append(str(bundle_root))
            stack.callback(sys.path.remove, str(bundle_root))
        yield


def is_literal(value: Any) -> bool:
    """Return whether a config value contains no reference, macro, expression or component."""
    if isinstance(value, dict):
        return "_target_" not in value and all(map(is_literal, value.values()))
    if isinstance(value, list | tuple):
        return all(map(is_literal, value))
    return not (isinstance(value, str) and value.startswith(("$", "@", "%")))
