import json

import pytest
import torch

from sonolesion import Predictor
from sonolesion.bundle import Checkpoint, migrations
from sonolesion.networks.base import FORMAT_VERSION, decode_settings
from tests.helpers import REPOSITORY, raises_user_error

FIXTURES = REPOSITORY / "tests/fixtures/format_v1/run"


def test_a_format_1_checkpoint_gives_the_logits_of_release_0_4_0():
    pipeline = Predictor(checkpoint=FIXTURES / "unfinished").pipeline
    assert (pipeline.settings.bundle_root.name, pipeline.settings.widths) == ("se_unet_segmentation", [2, 2])
    logits = pipeline.network_def.eval()(torch.linspace(0, 1, 256).reshape(1, 1, 16, 16))
    expected_logits = json.loads((FIXTURES / "expected_logits.json").read_text())
    assert logits[0, 0].diagonal().tolist() == pytest.approx(expected_logits, abs=1e-5)


def test_a_migration_converts_the_tensors_and_the_settings(monkeypatch):
    def add_scale(state, settings):
        return state | {"scale": torch.ones(1)}, settings | {"is_scaled": False}

    monkeypatch.setattr(migrations, "FORMAT_VERSION", FORMAT_VERSION + 1)
    monkeypatch.setitem(migrations.MIGRATIONS, FORMAT_VERSION, add_scale)
    state = Checkpoint(bundle_root=".", checkpoint=FIXTURES / "unfinished").state
    assert (state["format_version"], state["scale"]) == (FORMAT_VERSION + 1, 1)
    assert decode_settings(state["settings"]).items() >= {("is_scaled", False), ("image_size", 16)}


def test_a_newer_or_foreign_checkpoint_is_refused(tmp_path):
    state = torch.load(FIXTURES / "unfinished/model.pt")
    for content, message in [
        (state | {"format_version": torch.tensor(99)}, "has format version 99"),
        ({"weight": torch.zeros(1)}, "is not a model.pt written by sonolesion"),
        (state | {"callback": print}, "is not safe to load"),
    ]:
        torch.save(content, tmp_path / "model.pt")
        with raises_user_error(message):
            Predictor(checkpoint=tmp_path)
