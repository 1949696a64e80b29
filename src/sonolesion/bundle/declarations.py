"""Declare a setting: its type, range, default, description and scope."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal, NewType, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic.fields import FieldInfo

Text = NewType("Text", str)
"""The type of a setting that is never evaluated, even if it starts with ``$``, ``@`` or ``%``."""


class Scope(StrEnum):
    """What a setting affects, and therefore when it may change."""

    MODEL = "model"
    """Stored in ``model.pt``. Inference and fine-tuning read it from there unless it is given."""

    RUN = "run"
    """Must keep its value when a training run resumes."""

    SESSION = "session"
    """May change when a training run resumes."""


def declare_setting(default: Any, description: str, scope: Scope = Scope.RUN, **constraints: Any) -> Any:
    """Return a pydantic field. ``constraints`` are arguments of ``pydantic.Field``, such as ``ge``."""
    return Field(default, description=description, json_schema_extra={"scope": scope}, **constraints)


def get_scope(field: FieldInfo) -> Scope:
    """Return the scope that :func:`declare_setting` stored in ``field``."""
    assert isinstance(field.json_schema_extra, dict)
    return Scope(str(field.json_schema_extra["scope"]))


def accepts_type(field: FieldInfo, expected_type: Any) -> bool:
    """Return whether the type of ``field`` is ``expected_type``, or a union that includes it."""
    return expected_type in (field.annotation, *get_args(field.annotation))


def is_declaration(value: Any) -> bool:
    """Return whether a top-level config value declares a setting. An override replaces the declaration."""
    return isinstance(value, dict) and "default" in value


_TYPES: dict[str, Any] = {"bool": bool, "int": int, "float": float, "str": str, "path": Path}


class Declaration(BaseModel):
    """A setting that a bundle declares at the top level of a config.

    Attributes:
        default: the value if the setting is not given. A setting whose default is null also accepts null.
        type: the type of the value, or of each element if ``default`` is a list. Inferred from ``default`` if omitted.
            ``paths`` is one path or a list of paths.
        min: the inclusive lower bound of a number. ``above`` is an exclusive one, and ``max`` the inclusive upper one.
        choices: the permitted values.
        legacy_default: the value for checkpoints and run directories written before the setting existed.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    default: Any
    type: Literal["bool", "int", "float", "str", "path", "paths"] | None = None
    min: int | float | None = None
    above: int | float | None = None
    max: int | float | None = None
    choices: list[Any] | None = None
    scope: Scope = Scope.RUN
    legacy_default: Any = None
    description: str

    @model_validator(mode="after")
    def check_type_is_known(self) -> Self:
        if self.default in (None, []) and not (self.type or self.choices):
            raise ValueError("type is required if the default is null or empty")
        return self

    def build_field(self) -> tuple[Any, Any]:
        """Return the annotation and field for ``pydantic.create_model``."""
        is_list = isinstance(self.default, list)
        annotation: Any
        if self.choices:
            annotation = Literal[tuple(self.choices)]
        elif self.type == "paths":
            annotation = Path | list[Path]
        elif self.type:
            annotation = _TYPES[self.type]
        else:
            annotation = type(self.default[0] if is_list else self.default)
        if (self.min, self.above, self.max) != (None, None, None):
            annotation = Annotated[annotation, Field(ge=self.min, gt=self.above, le=self.max)]
        if is_list:
            annotation = Annotated[list[annotation], Field(min_length=min(len(self.default), 1))]
        if self.default is None:
            annotation |= None
        return annotation, declare_setting(self.default, self.description, self.scope)
