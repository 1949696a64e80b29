"""The validated settings of a training, evaluation or inference run."""

import difflib
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NoReturn, Self

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, create_model, field_validator

from ..engines.options import Schedule
from ..errors import BadFileError, SonolesionError
from ..task import Task
from .checkpoint import Checkpoint
from .config import get_config_path, is_literal, load_bundle_config, load_task
from .declarations import Declaration, Scope, Text, accepts_type, declare_setting, get_scope, is_declaration
from .devices import select_device

if TYPE_CHECKING:
    import torch

MaskLabels = int | str | list[int | str] | None

_KEYWORDS = {"true": True, "false": False, "null": None, "none": None}  # the command line passes these as text


class BundleSettings(BaseModel):
    """The settings that all runs have. :meth:`load` adds those that a bundle declares in its configs."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, arbitrary_types_allowed=True)

    config_name: ClassVar[str]
    """The config that holds the bundle's defaults for this kind of run."""

    declaring_configs: ClassVar[tuple[str, ...]]
    """The configs whose declarations apply. Model settings apply to every kind of run."""

    legacy_defaults: ClassVar[dict[str, Any]] = {}

    bundle_root: Path = declare_setting(..., "The bundle directory", Scope.SESSION)
    dataset_dir: Path | list[Path] | None = declare_setting(None, "The input: a path or a list of paths", Scope.SESSION)
    output_dir: Path | None = declare_setting(None, "The output directory", Scope.SESSION)
    checkpoint: Path | None = declare_setting(None, "A `model.pt` or its run directory")
    device: str = declare_setting("auto", "`cpu` or `cuda:1`; `auto` prefers CUDA", Scope.SESSION)
    image_size: int = declare_setting(224, "The side of the network's square input", Scope.MODEL, ge=8)
    batch_size: int = declare_setting(8, "Images per step in each process", gt=0)

    @field_validator("*", mode="before")
    @classmethod
    def normalize_value(cls, value: Any, info: ValidationInfo) -> Any:
        field = cls.model_fields[str(info.field_name)]
        value = str(value) if type(value).__name__ == "device" else _restore_text(value)  # a torch.device
        if accepts_type(field, Path):
            return None if value in ("", "null", "None") else str(value) if type(value) is int else value
        if isinstance(value, str) and not accepts_type(field, value):  # "none" may be one of the choices
            value = _KEYWORDS.get(value.lower(), value)
        if isinstance(value, bool) and not accepts_type(field, bool):  # pydantic would convert it to 0 or 1
            raise ValueError("Input should not be a boolean")
        return value

    @classmethod
    def build_schema(cls, bundle_root: Path) -> type[Self]:
        """Return a subclass that also has the settings that the bundle declares."""
        fields: dict[str, Any] = {}
        legacy_defaults = {}
        for config_name in ("train", "inference", "evaluate"):
            path = get_config_path(bundle_root, config_name)
            for name, value in load_bundle_config(bundle_root, config_name).items() if path.exists() else ():
                if not is_declaration(value) or name in TrainingSettings.model_fields | cls.model_fields:
                    continue
                try:
                    declaration = Declaration(**value)
                except ValidationError as error:
                    cause = ": ".join([name, *map(str, error.errors()[0]["loc"]), error.errors()[0]["msg"]])
                    raise BadFileError(path, f"has an invalid declaration of {cause}") from None
                if config_name in cls.declaring_configs or declaration.scope is Scope.MODEL:
                    fields[name] = declaration.build_field()
                    if "legacy_default" in declaration.model_fields_set:
                        legacy_defaults[name] = declaration.legacy_default
        schema = create_model(cls.__name__, __base__=cls, **fields)
        schema.legacy_defaults = legacy_defaults
        return schema

    @classmethod
    def load(cls, *, bundle_root: str | Path, **values: Any) -> Self:
        """Validate ``values``, and complete them from the weights, the bundle's config and the declared defaults.

        A value counts as not given if it is a declaration, or a null that the config file has too.

        Raises:
            SonolesionError: a name is unknown, or a value has the wrong type or is out of range.
        """
        root = Path(_restore_text(bundle_root))
        schema, config = cls.build_schema(root), load_bundle_config(root, cls.config_name)
        for name in sorted(values.keys() - schema.model_fields.keys()):
            raise_unknown_setting(name, schema.model_fields)
        for name in sorted(config.keys() & schema.model_fields.keys() - config["settings"].keys()):
            path = get_config_path(root, cls.config_name)
            raise BadFileError(path, f'does not pass {name} on: add {name}: "@{name}" to its settings')
        explicit_values = {
            name: value
            for name, value in values.items()
            if not is_declaration(value) and not (value is None and config.get(name) is None)
        }
        defaults = schema._get_config_defaults(root) | {"bundle_root": root}
        settings = schema._validate_values(defaults | explicit_values)
        missing_names = settings.get_values(Scope.MODEL).keys() - explicit_values.keys()
        if not (missing_names and settings.uses_weights and settings.weights.is_available):
            return settings
        stored_values = schema.legacy_defaults | settings.weights.settings
        inherited_values = {name: stored_values[name] for name in missing_names & stored_values.keys()}
        # The copy keeps the weights that have been read.
        return settings.model_copy(
            update=schema._validate_values(defaults | inherited_values | explicit_values).get_values()
        )

    @classmethod
    def _get_config_defaults(cls, bundle_root: Path) -> dict[str, Any]:
        config = load_bundle_config(bundle_root, cls.config_name)
        image_size = load_bundle_config(bundle_root, "train").get("image_size")
        return {
            name: value["default"] if is_declaration(value) else value
            for name, value in [("image_size", image_size), *config.items()]
            if name in cls.model_fields and value is not None and is_literal(value)
        }

    @classmethod
    def _validate_values(cls, values: dict[str, Any]) -> Self:
        try:
            return cls(**values)
        except ValidationError as error:
            detail = error.errors()[0]
            name, requirement = str(detail["loc"][0]), detail["msg"].partition(" should ")[2] or "be a valid value"
            raise SonolesionError(f"--{name} is {values[name]!r}, but must {requirement}") from None

    @cached_property
    def weights(self) -> Checkpoint:
        """The weights at ``checkpoint``, or the bundle's own."""
        return Checkpoint(bundle_root=self.bundle_root, checkpoint=self.checkpoint)

    @property
    def uses_weights(self) -> bool:
        return True

    @property
    def task(self) -> Task:
        return load_task(self.bundle_root)

    @property
    def torch_device(self) -> torch.device:
        return select_device(self.device)

    def get_values(self, *scopes: Scope) -> dict[str, Any]:
        """Return the values of the settings that have one of ``scopes``, or of all settings if none is given."""
        fields = type(self).model_fields
        return {name: getattr(self, name) for name in fields if not scopes or get_scope(fields[name]) in scopes}

    def require_paths(self) -> None:
        """Raise unless ``dataset_dir`` and ``output_dir`` are given. MONAI's tools inspect a config without them."""
        for name in ("dataset_dir", "output_dir"):
            if not getattr(self, name):
                raise SonolesionError(f"{name} was not given: add --{name} PATH")


class PipelineSettings(BundleSettings):
    """The settings that inference and evaluation share."""

    threshold: float | None = declare_setting(
        None, "The minimum confidence to report; null uses the checkpoint's", ge=0, le=1
    )
    runtime: Literal["auto", "openvino", "pytorch"] = declare_setting(
        "auto", "What executes the network; `auto` prefers OpenVINO on a CPU", Scope.SESSION
    )
    manifest: Path | None = declare_setting(None, "A table that groups images into exams and lesions", Scope.SESSION)
    include_secondary_captures: bool = declare_setting(False, "Also read DICOM secondary captures")


class InferenceSettings(PipelineSettings):
    config_name = "inference"
    declaring_configs = ("inference",)

    formats: str | list[str] | None = declare_setting("png,html", "Any of `png`, `nifti`, `seg`, `sr` and `html`")
    spacing_mm: float | list[float] | str | None = declare_setting(None, "The pixel size of uncalibrated files")


class EvaluationSettings(PipelineSettings):
    config_name = "evaluate"
    declaring_configs = ("inference", "evaluate")

    fold: int | None = declare_setting(None, "If given, it must be the checkpoint's held-out fold", ge=0, le=4)
    skip_bad_files: bool = declare_setting(False, "Exit with status 0 even if some files cannot be scored")
    mask_labels: MaskLabels = declare_setting(None, "The mask labels that are lesion; null uses the training run's")
    split_file: Path | None = declare_setting(None, "A second `split.json`, whose training images are excluded too")
    diagnoses: Path | None = declare_setting(None, "A table of diagnoses for the scans in `dataset_dir`")
    diagnosis_column: Text | None = declare_setting(None, "The heading of that table's diagnosis column")
    diagnosis_map: Text | list[Text] | None = declare_setting(None, "Items `VALUE=CLASS` for that column's own terms")
    by: Text | list[Text] | None = declare_setting(None, "The columns for whose values there are separate scores")


class TrainingSettings(BundleSettings):
    config_name = "train"
    declaring_configs = ("train",)

    finetune: bool = declare_setting(False, "Without a `checkpoint`, start from the bundle's shipped weights")
    fold: int = declare_setting(0, "The fold that is held out for evaluation", ge=0, le=4)
    hold_out: bool = declare_setting(True, "False holds out no fold; two patients are then enough")
    seed: int = declare_setting(0, "Seeds the split, the initial weights and the augmentation", ge=0, le=2**32 - 1)
    include_normal: bool = declare_setting(False, "Also train on images without a lesion")
    grouped: bool = declare_setting(True, "False splits by image instead of by patient, to measure that leakage")
    split_file: Path | None = declare_setting(None, "A `split.json` to use instead of a new split")
    skip_bad_files: bool = declare_setting(False, "Train without the files that `sonolesion check` rejects")
    mask_labels: MaskLabels = declare_setting(None, "The labels of a multi-label mask that are lesion")
    max_epochs: int = declare_setting(100, "The maximum number of epochs", Scope.SESSION, gt=0)
    max_minutes: float | None = declare_setting(
        None, "A time limit, which the schedule then follows", Scope.SESSION, gt=0
    )
    learning_rate: float = declare_setting(0.001, "The peak learning rate", gt=0)
    lr_schedule: Schedule = declare_setting("cosine", "`constant`, `plateau`, `step` or `cosine`")
    patience: int | None = declare_setting(None, "Stop after this many validations without improvement", gt=0)
    val_interval: int = declare_setting(1, "Epochs between validations", gt=0)
    strong_augmentation: bool = declare_setting(False, "Add the bundle's optional augmentation, such as zoom and gain")
    amp: bool = declare_setting(True, "Mixed precision on CUDA, and on a CPU with bfloat16 instructions")
    num_workers: int = declare_setting(0, "Data loader processes", Scope.SESSION, ge=0)

    @property
    def uses_weights(self) -> bool:
        """Whether training starts from existing weights."""
        return self.finetune or self.checkpoint is not None


def raise_unknown_setting(name: str, known_names: Iterable[str]) -> NoReturn:
    names = sorted(known_names)
    suggestion = "".join(f" Did you mean --{match}?" for match in difflib.get_close_matches(name, names, 1))
    raise SonolesionError(f"--{name} is not a setting here.{suggestion} The settings are: {', '.join(names)}")


def _restore_text(value: Any) -> Any:
    """Reverse MONAI's replacement of ``#`` by ``::`` in every config string. It does not modify a ``Path``."""
    if isinstance(value, list | tuple):
        return [_restore_text(element) for element in value]
    return value.replace("::", "#") if isinstance(value, str) else value
