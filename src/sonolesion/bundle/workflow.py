"""Run a bundle's config with checked overrides. ``monai.bundle.run`` accepts any name, and drops None."""

import json
import logging
import pydoc
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser, ConfigWorkflow
from monai.bundle.utils import merge_kv

from ..errors import SonolesionError, unwrap_monai_errors, wrap_file_errors
from .config import find_bundle_root, is_bundle_directory, is_literal, load_bundle_config
from .declarations import Text, accepts_type
from .settings import BundleSettings, raise_unknown_setting

_CONFIG_SYNTAX = re.compile(r"^[$@%]|#|::")  # MONAI evaluates or rewrites a string that matches


class BundleConfig:
    """The merged content of a bundle's config and its overlays.

    Attributes:
        schema: the settings class, including the settings that the bundle declares.
    """

    def __init__(self, config_files: Sequence[str | Path], bundle_root: str | Path | None = None) -> None:
        self.config_files = [str(path) for path in config_files]
        merged = ConfigParser({})
        for path in self.config_files:
            with wrap_file_errors(path, "cannot be loaded"):
                for name, value in ConfigParser.load_config_file(path).items():
                    merge_kv(merged, name, value)
        self.content: dict[str, Any] = merged.get()
        self.bundle_root = Path(bundle_root or self._find_root())
        settings_class: Any = pydoc.locate(self.content["settings"]["_target_"].removesuffix(".load"))
        self.schema: type[BundleSettings] = settings_class.build_schema(self.bundle_root)

    def _find_root(self) -> str | Path:
        configured_root = self.content["bundle_root"]
        if isinstance(configured_root, str):
            return configured_root
        directory = Path(self.config_files[0]).absolute().parent.parent.resolve()
        return directory if is_bundle_directory(directory) else find_bundle_root(configured_root["name"])

    @property
    def path_names(self) -> list[str]:
        """The names of the settings whose values are paths."""
        return [name for name, field in self.schema.model_fields.items() if accepts_type(field, Path)]

    @property
    def text_names(self) -> list[str]:
        """The names of the settings whose values are the user's own text, such as a column's heading."""
        return [name for name, field in self.schema.model_fields.items() if accepts_type(field, Text)]

    def check_names(self, overrides: Mapping[str, Any]) -> None:
        """Raise if an overlay or one of ``overrides`` sets a literal value that nothing reads."""
        original = ConfigParser(load_bundle_config(self.bundle_root, self.schema.config_name))
        merged = ConfigParser(self.content)
        text = json.dumps([self.content, overrides], default=str).replace("::", "#")
        referenced_ids = set(re.findall(r"[@%]([\w#]+)", text))
        referenced_names = {config_id.partition("#")[0] for config_id in referenced_ids}
        for name, value in {**self.content, **overrides}.items():
            config_id = name.replace("::", "#")
            parent_id = config_id.rpartition("#")[0]
            if parent_id and parent_id not in merged:
                raise SonolesionError(f"--{name} cannot be set, because the config has no {parent_id}")
            is_argument = bool(parent_id) and (
                not isinstance(merged[parent_id], dict) or "_target_" in merged[parent_id]
            )
            is_read = config_id in self.schema.model_fields.keys() | referenced_ids | referenced_names
            if is_literal(value) and not (is_read or is_argument or config_id in original):
                sibling_ids = [f"{parent_id}#{key}" for key in merged[parent_id]] if parent_id else None
                raise_unknown_setting(name, sibling_ids or self.schema.model_fields)

    def build_overrides(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        """Return the overrides for ``ConfigWorkflow``, with each path escaped and each setting passed on."""
        self.check_names(overrides)
        literals = {name: value for name, value in self.content.items() if is_literal(value)}
        values = {**literals, **overrides, "bundle_root": self.bundle_root}
        # An overlay may have set `settings#NAME`, which only an explicit override of NAME replaces.
        forwarded_names = (values.keys() - self.content["settings"].keys()) | overrides.keys()
        return {
            # The config's first step would start the run again.
            **{
                name: steps[1:]
                for name, steps in self.content.items()
                if isinstance(steps, list) and steps and _is_entry_point(steps[0])
            },
            **{f"settings#{name}": f"@{name}" for name in sorted(forwarded_names & self.schema.model_fields.keys())},
            **overrides,
            **{name: _escape_path(values[name]) for name in self.path_names if name in values},
            **{name: _escape_text(values[name]) for name in self.text_names if name in values},
        }

    def run(self, overrides: Mapping[str, Any], **workflow_options: Any) -> None:
        """Run the config. ``workflow_options`` are arguments of ``ConfigWorkflow``, such as ``run_id``.

        The bundle's ``logging.conf`` is not applied, because it would replace the caller's log handlers.
        """
        options = {"logging_file": False, **workflow_options}
        with _disable_logger(ConfigWorkflow.__module__):  # it warns about logging_file=False, and about each overlay
            workflow = ConfigWorkflow(self.config_files, **options, **self.build_overrides(overrides))
        with unwrap_monai_errors():
            workflow.initialize()
            workflow.run()
            workflow.finalize()


def run_workflow(config_files: Sequence[str | Path], **overrides: Any) -> None:
    """Run a bundle's config, followed by any overlays, in this process.

    Unlike ``monai.bundle.run``, it refuses an unknown name, applies None, and never evaluates a path.
    """
    BundleConfig(config_files, overrides.get("bundle_root")).run(overrides)


@contextmanager
def _disable_logger(name: str) -> Iterator[None]:
    logger = logging.getLogger(name)
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled


def _is_entry_point(step: Any) -> bool:
    return isinstance(step, dict) and str(step.get("_target_")).endswith(".start_run")


def _escape_text(value: Any) -> Any:
    """Return text as bytes, which MONAI does not interpret and pydantic decodes."""
    if isinstance(value, list | tuple):
        return [_escape_text(element) for element in value]
    return value.encode(errors="surrogateescape") if isinstance(value, str) else value


def _escape_path(value: Any) -> Any:
    """Return a ``Path`` if MONAI would interpret the text. Otherwise keep it a string, as config expressions expect."""
    if isinstance(value, list | tuple):
        return [_escape_path(element) for element in value]
    if isinstance(value, str | Path):
        return Path(value) if _CONFIG_SYNTAX.search(str(value)) else str(value)
    return value
