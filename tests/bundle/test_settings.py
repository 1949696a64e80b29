"""Declared, validated and inherited settings."""

import re
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from sonolesion.bundle import EvaluationSettings, InferenceSettings, TrainingSettings
from sonolesion.bundle.config import load_bundle_config
from sonolesion.bundle.declarations import Scope, get_scope
from sonolesion.bundles import get_bundle_path, list_bundle_names
from sonolesion.errors import SonolesionError
from tests.helpers import REPOSITORY, SMALL, copy_bundle, raises_user_error

SKUNET = get_bundle_path("skunet_segmentation")
SKUNET_SCHEMA = TrainingSettings.build_schema(SKUNET)


def copy_bundle_with_setting(directory, declaration, is_passed=True, run_directory=None):
    """Return a copy of SK-U-Net whose training config also declares ``extra``."""
    root = copy_bundle(SKUNET.name, directory, run_directory)
    config = load_bundle_config(root, "train") | {"extra": declaration}
    config["settings"] |= {"extra": "@extra"} if is_passed else {}
    (root / "configs/train.yaml").write_text(yaml.safe_dump(config))
    return root


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"max_epoch": 5}, "--max_epoch is not a setting here. Did you mean --max_epochs?"),
        ({"max_epochs": "many"}, "--max_epochs is 'many', but must be a valid integer"),
        ({"max_epochs": None}, "--max_epochs is None, but must be a valid integer"),
        ({"max_epochs": True}, "--max_epochs is True, but must not be a boolean"),
        ({"batch_size": 0}, "--batch_size is 0, but must be greater than 0"),
        ({"learning_rate": float("nan")}, "--learning_rate is nan, but must be a finite number"),
        ({"amp": "maybe"}, "--amp is 'maybe', but must be a valid boolean"),
        ({"fold": 7}, "--fold is 7, but must be less than or equal to 4"),
        ({"lr_schedule": "cosin"}, "must be 'constant', 'plateau', 'step' or 'cosine'"),
        ({"widths": [8, 0]}, "--widths is [8, 0], but must be greater than or equal to 1"),
        ({"widths": 8}, "--widths is 8, but must be a valid list"),
        ({"loss_name": "focal"}, "--loss_name is 'focal', but must be 'dice'"),
    ],
)
def test_an_invalid_setting_is_refused_by_name(values, message):
    with raises_user_error(message):
        TrainingSettings.load(bundle_root=SKUNET, **values)


@given(
    st.sampled_from(sorted(SKUNET_SCHEMA.model_fields)),
    st.recursive(st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5), st.lists, max_leaves=3),
)
def test_any_value_is_accepted_or_refused_by_name(name, value):
    message = f"--{name} is "
    try:
        SKUNET_SCHEMA._validate_values({"bundle_root": SKUNET, name: value})
    except SonolesionError as error:
        message = str(error)
    assert message.startswith(f"--{name} is ")


def test_command_line_keywords_are_converted():
    assert TrainingSettings.load(bundle_root=SKUNET).patience == 11
    settings = TrainingSettings.load(bundle_root=SKUNET, patience="None", amp="false", learning_rate="1e-2")
    assert (settings.patience, settings.amp, settings.learning_rate) == (None, False, 0.01)
    detector = get_bundle_path("sbe_fcos_detection")
    assert TrainingSettings.load(bundle_root=detector, enhancement="none").enhancement == "none"


def test_a_model_setting_comes_from_the_override_then_the_weights_then_the_default(trained_run, tmp_path):
    root = copy_bundle(SKUNET.name, tmp_path, trained_run)

    def get_image_size(settings_class, **values):
        return settings_class.load(bundle_root=root, **values).image_size

    assert get_image_size(TrainingSettings) == 224
    assert get_image_size(TrainingSettings, finetune=True) == get_image_size(InferenceSettings) == SMALL["image_size"]
    assert get_image_size(TrainingSettings, finetune=True, image_size=224) == 224


def test_weights_that_predate_a_setting_use_its_legacy_default(trained_run, tmp_path):
    declaration = {"default": 2, "legacy_default": 1, "max": 3, "scope": "model", "description": "A new setting"}
    root = copy_bundle_with_setting(tmp_path, declaration, run_directory=trained_run)
    assert TrainingSettings.load(bundle_root=root).extra == 2
    assert TrainingSettings.load(bundle_root=root, finetune=True).extra == 1
    assert InferenceSettings.load(bundle_root=root).extra == 1
    with raises_user_error("--extra is 4, but must be less than or equal to 3"):
        TrainingSettings.load(bundle_root=root, extra=4)


@pytest.mark.parametrize(
    ("declaration", "is_passed", "message"),
    [
        ({"default": 1, "minimum": 0, "description": "A count"}, True, "declaration of extra: minimum"),
        ({"default": None, "description": "A count"}, True, "declaration of extra: Value error, type is required"),
        ({"default": 1, "description": "A count"}, False, 'add extra: "@extra" to its settings'),
    ],
)
def test_an_invalid_declaration_is_refused(tmp_path, declaration, is_passed, message):
    with raises_user_error(message):
        TrainingSettings.load(bundle_root=copy_bundle_with_setting(tmp_path, declaration, is_passed))


@pytest.mark.parametrize("bundle", list_bundle_names())
@pytest.mark.parametrize("settings_class", [TrainingSettings, InferenceSettings, EvaluationSettings])
def test_each_config_passes_on_every_setting(bundle, settings_class):
    """``monai.bundle.run`` would ignore a setting that the config does not reference."""
    root = get_bundle_path(bundle)
    passed = load_bundle_config(root, settings_class.config_name)["settings"]
    for name, field in settings_class.build_schema(root).model_fields.items():
        if settings_class is TrainingSettings or get_scope(field) is not Scope.MODEL:
            assert passed.get(name) == f"@{name}"


def test_the_configs_are_short():
    paths = [*REPOSITORY.glob("bundles/*/configs/*.yaml"), *REPOSITORY.glob("configs/*.yaml")]
    assert 21 < len(paths) < sum(len(path.read_text().splitlines()) for path in paths) <= 800


def test_the_manual_lists_every_training_setting():
    rows = re.findall(r"(?m)^\| `(\w+)` \| (.*?) \| (.*?) \| (.*?) ?\|$", (REPOSITORY / "docs/training.md").read_text())
    assert rows == [
        (
            name,
            "" if field.is_required() else f"`{yaml.safe_dump(field.default).splitlines()[0]}`",
            field.description,
            "yes" if get_scope(field) is Scope.SESSION else "",
        )
        for name, field in TrainingSettings.model_fields.items()
    ]


def test_a_path_object_is_never_rewritten():
    settings = TrainingSettings.load(bundle_root=SKUNET, output_dir=Path("a::b"), dataset_dir=["study ::2", "c"])
    assert (settings.output_dir, settings.dataset_dir) == (Path("a::b"), [Path("study #2"), Path("c")])
