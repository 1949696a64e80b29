"""The entry point of ``python -m monai.bundle run``: process settings, exact arguments and the exit status."""

import logging
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import fire
from fire.decorators import SetParseFn
from fire.parser import DefaultParseValue
from monai.bundle import update_kwargs
from monai.utils import ensure_tuple

from ..console import run_command
from ..engines.distributed import initialize_distributed
from ..engines.precision import configure_allocator, configure_cuda
from .declarations import Text, accepts_type
from .settings import TrainingSettings
from .workflow import BundleConfig

_POSITIONAL_OPTIONS = ("run_id", "init_id", "final_id", "meta_file", "config_file", "logging_file", "tracking")


def start_run() -> None:
    """The first step of every config's run. It joins the process group under ``torchrun``.

    Under ``python -m monai.bundle run`` it also runs the remaining steps and exits, with the overrides parsed from
    ``sys.argv`` again: MONAI has truncated ``study #2`` to ``study``, dropped ``None`` and accepted unknown names.
    """
    initialize_distributed()
    if Path(sys.argv[0]).parts[-3:] == ("monai", "bundle", "__main__.py") and sys.argv[1] == "run":
        configure_allocator()
        logging.root.handlers.clear()  # the handler of logging.conf would repeat each line of run_command's
        sys.exit(run_command(lambda: fire.Fire(run_monai_arguments, sys.argv[2:])))


@SetParseFn(str)
def run_monai_arguments(*positional: str, **arguments: str) -> None:
    """Run a config with the unparsed arguments of ``monai.bundle run``."""
    arguments = dict(zip(_POSITIONAL_OPTIONS, positional, strict=False)) | arguments
    args_file = arguments.pop("args_file", None)
    values = update_kwargs(args_file) | {name: DefaultParseValue(text) for name, text in arguments.items()}
    options = {name: value for name in _POSITIONAL_OPTIONS if (value := values.pop(name, None)) is not None}
    texts = {name: text for name, text in arguments.items() if name not in _POSITIONAL_OPTIONS}
    run_with_arguments(ensure_tuple(options.pop("config_file")), texts, values, **options)


def run_with_arguments(
    config_files: Sequence[str | Path], texts: Mapping[str, str], values: Mapping[str, Any], **workflow_options: Any
) -> None:
    """Run a config from a command line. ``texts`` are unparsed overrides, and take precedence over ``values``."""
    config = BundleConfig(config_files, {**values, **texts}.get("bundle_root"))
    overrides = {**values, **{name: DefaultParseValue(text) for name, text in texts.items()}}
    for name in texts.keys() & {*config.path_names, *config.text_names}:
        field = config.schema.model_fields[name]
        overrides[name] = parse_literal_text(
            texts[name], accepts_type(field, list[Path]) or accepts_type(field, list[Text])
        )
    if issubclass(config.schema, TrainingSettings):
        configure_cuda()
    config.run(overrides, **workflow_options)


def parse_literal_text(text: str, accepts_list: bool) -> str | list[str]:
    """Return ``text`` unchanged, unless it is a list such as ``['a','b']`` and no file has that name."""
    value = DefaultParseValue(text)
    is_list = accepts_list and isinstance(value, list) and text.endswith("]") and not os.path.lexists(text)
    return [str(element) for element in value] if is_list else text
