"""A config gives the same pipeline with and without MONAI's parser."""

import pytest
from monai.bundle import ConfigParser

from sonolesion import Predictor
from sonolesion.bundle import load_pipeline
from sonolesion.bundle.config import get_config_path, load_bundle_config
from sonolesion.bundle.plain_config import PlainConfig, UnsupportedSyntaxError
from sonolesion.bundles import DEFAULT_BUNDLE, get_bundle_path, list_bundle_names
from tests.helpers import copy_bundle, raises_user_error


def edit_bundle(bundle, directory, weights_directory, old_text, new_text):
    root = copy_bundle(bundle, directory, weights_directory)
    path = get_config_path(root, "inference")
    assert old_text in path.read_text()
    path.write_text(path.read_text().replace(old_text, new_text, 1))
    return root


@pytest.mark.parametrize("bundle", list_bundle_names())
def test_a_config_file_is_read_as_monai_reads_it(bundle):
    root = get_bundle_path(bundle)
    for name in ("inference", "train", "evaluate", "metadata"):
        assert load_bundle_config(root, name) == ConfigParser.load_config_files([get_config_path(root, name)])


def test_both_parsers_build_the_same_components(trained_run):
    for pipeline in (Predictor(threshold=0.3).pipeline, Predictor(checkpoint=trained_run).pipeline):
        assert load_pipeline(pipeline.settings, handlers=[]).fingerprint == pipeline.fingerprint


@pytest.mark.parametrize(
    "value",
    [
        "$1 + 1",
        "$@b.c()",
        "%b",
        "@b#c",
        "a#b",
        "@missing",
        "@a",
        {"_target_": "Compose"},
        {"_disabled_": True},
        [["$1"]],
    ],
)
def test_other_syntax_is_left_to_monai(value):
    with pytest.raises(UnsupportedSyntaxError):
        PlainConfig({"a": value, "b": 1}, {}).expand_id("a")


@pytest.mark.parametrize(
    ("old_text", "new_text"),
    [
        ("ZoomInferer,", "ZoomInferer, weight: 0.25,"),
        ("ZoomInferer,", "ZoomInferer, weight: $1 / 4,"),
        ("handlers: []", "handlers: []\ninferer#weight: 0.25"),
    ],
)
def test_an_edited_copy_takes_effect_with_a_warm_cache(tmp_path, old_text, new_text):
    original = Predictor().pipeline
    root = edit_bundle(DEFAULT_BUNDLE, tmp_path, original.weights.path.parent, old_text, new_text)
    edited = Predictor(root).pipeline
    assert (original.inferer.weight, edited.inferer.weight) == (0.6, 0.25)
    assert edited.fingerprint != original.fingerprint


def test_an_edited_network_is_not_taken_from_the_cache(tmp_path, trained_run):
    Predictor(checkpoint=trained_run)
    root = edit_bundle("skunet_segmentation", tmp_path, trained_run, "$@settings.selective", "false")
    with raises_user_error("does not fit"):
        Predictor(root)
