"""Resolve a config that uses only this package's components and plain references, without importing MONAI.

The result is the one that ``monai.bundle.ConfigParser`` gives. Any other config is left to that class.
"""

import pydoc
import re
from collections.abc import Mapping
from functools import reduce
from typing import Any

_PACKAGE_PREFIX = f"{__name__.partition('.')[0]}."
_REFERENCE = re.compile(r"@(?P<id>\w+)|\$@(?P<owner>\w+)(?P<attributes>(\.\w+)+)")
_OTHER_SYNTAX = re.compile(r"^[$@%]|#|::")


class UnsupportedSyntaxError(Exception):
    """A config value needs MONAI's parser."""


class PlainConfig:
    """Resolves ``@id``, ``$@id.attribute`` and ``_target_``. Each top-level id is instantiated once.

    Attributes:
        instances: the values of the ids that are resolved. They take precedence over ``config``.
    """

    def __init__(self, config: Mapping[str, Any], instances: Mapping[str, Any]) -> None:
        self.config = config
        self.instances = dict(instances)

    def expand_id(self, config_id: str, ancestor_ids: tuple[str, ...] = ()) -> Any:
        """Return the definition of ``config_id`` with references substituted, and without instantiating anything.

        A reference to one of ``instances`` is not substituted, unless it reads an attribute.

        Raises:
            UnsupportedSyntaxError: the definition needs MONAI's parser, which also reports an invalid one.
        """
        if config_id in self.instances:
            return f"@{config_id}"
        if config_id not in self.config or config_id in ancestor_ids:
            raise UnsupportedSyntaxError(config_id)

        def expand_value(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(expand_value, value))
            if isinstance(value, dict):
                has_options = any(str(key).startswith("_") for key in value.keys() - {"_target_"})
                if has_options or not str(value.get("_target_", _PACKAGE_PREFIX)).startswith(_PACKAGE_PREFIX):
                    raise UnsupportedSyntaxError(config_id)
                return {key: expand_value(element) for key, element in value.items()}
            if not (isinstance(value, str) and _OTHER_SYNTAX.search(value)):
                return value
            if not (match := _REFERENCE.fullmatch(value)):
                raise UnsupportedSyntaxError(config_id)
            if match["owner"] in self.instances:
                return self._resolve_value(value)
            return [value, self.expand_id(match["id"] or match["owner"], (*ancestor_ids, config_id))]

        return expand_value(self.config[config_id])

    def resolve_id(self, config_id: str) -> Any:
        """Return the instance of ``config_id``, which :meth:`expand_id` must have accepted."""
        if config_id not in self.instances:
            self.instances[config_id] = self._resolve_value(self.config[config_id])
        return self.instances[config_id]

    def _resolve_value(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self._resolve_value, value))
        if isinstance(value, dict):
            arguments = {key: self._resolve_value(element) for key, element in value.items()}
            return _instantiate(arguments.pop("_target_"), arguments) if "_target_" in value else arguments
        if isinstance(value, str) and (match := _REFERENCE.fullmatch(value)):
            names = (match["attributes"] or "").split(".")[1:]
            return reduce(getattr, names, self.resolve_id(match["id"] or match["owner"]))
        return value


def _instantiate(target: str, arguments: dict[str, Any]) -> Any:
    """Call ``target``, and wrap an exception as MONAI does, which ``format_user_error`` relies on."""
    component: Any = pydoc.locate(target)
    if component is None:
        raise ModuleNotFoundError(f"Cannot locate class or function path: {target!r}.")
    try:
        return component(**arguments)
    except Exception as error:
        raise RuntimeError(
            f"Failed to instantiate component {target!r} with keywords: {','.join(arguments)}"
        ) from error
