import shutil

import numpy as np
import pytest
import torch

from sonolesion import Predictor
from sonolesion.bundles import DEFAULT_BUNDLE
from tests.helpers import TINY_VIT, raises_user_error, run_bundle, save_image


def make_stripes(seed):
    """Return vertical stripes, as an image of another organ."""
    return np.tile(np.random.default_rng(seed).integers(0, 256, 16, np.uint8).repeat(6), (96, 1))


def train_default_model(phantoms, output_dir, **settings):
    run_bundle("training", DEFAULT_BUNDLE, dataset_dir=phantoms, output_dir=output_dir, **TINY_VIT | settings)
    return output_dir


@pytest.fixture(scope="module")
def teacher(phantoms, tmp_path_factory):
    directory = tmp_path_factory.mktemp("teacher")
    for seed in range(8):
        save_image(directory / f"organs/{seed}.png", make_stripes(seed))
    return train_default_model(
        phantoms, directory / "run", other_organ_dir=directory / "organs", max_epochs=20, val_interval=20
    )


def test_another_organ_has_no_malignancy(teacher, phantoms, tmp_path):
    predictor = Predictor(checkpoint=teacher)
    other_organ_findings, breast_findings = (
        predictor(save_image(tmp_path / "a.png", make_stripes(99))),
        predictor(phantoms / "images/phantom_002.dcm"),
    )
    assert (other_organ_findings.is_breast, other_organ_findings.malignancy, breast_findings.is_breast) == (
        False,
        None,
        True,
    )
    assert 0 <= breast_findings.malignancy <= 1


def test_a_teacher_changes_the_student_and_must_share_its_split(teacher, phantoms, tmp_path):
    runs = [
        train_default_model(phantoms, tmp_path / name, max_epochs=1, **extra)
        for name, extra in [("a", {}), ("b", {"teacher": teacher})]
    ]
    baseline, distilled = (torch.load(run / "model.pt")["presence.weight"] for run in runs)
    assert not torch.equal(baseline, distilled)
    with raises_user_error("images that this run scores"):
        train_default_model(phantoms, tmp_path / "c", teacher=teacher, fold=1)


def test_a_version_1_checkpoint_predicts_without_categories_or_organ(teacher, phantoms, tmp_path):
    added_keys = ("encoder_prompts", "decoder_prompts", "other_organ", "risk_thresholds", "organ_threshold")
    state = {name: value for name, value in torch.load(teacher / "model.pt").items() if not name.startswith(added_keys)}
    shutil.copytree(teacher, tmp_path, dirs_exist_ok=True)
    torch.save(state | {"format_version": torch.tensor(1)}, tmp_path / "model.pt")
    v1_findings, v2_findings = (
        Predictor(checkpoint=run, threshold=0)(phantoms / "images/phantom_002.dcm") for run in (tmp_path, teacher)
    )
    assert v1_findings.lesions == v2_findings.lesions != []
    assert (v1_findings.is_breast, v1_findings.risk_category, v1_findings.malignancy) == (
        None,
        None,
        v2_findings.malignancy,
    )
