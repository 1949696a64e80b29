"""Training and inference on a GPU, compared with the CPU."""

import json

import pytest
import torch

from sonolesion import Predictor
from sonolesion.bundles import list_bundle_names
from tests.helpers import DETECTOR, SETTINGS, run_bundle

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


@pytest.mark.parametrize("bundle", list_bundle_names())
def test_weights_trained_in_mixed_precision_score_the_same_on_cuda_and_on_a_cpu(bundle, phantoms, tmp_path):
    run_directory, metric = tmp_path / "run", "map50" if bundle == DETECTOR else "dice"
    settings = {**SETTINGS[bundle], "amp": True, "val_interval": 5}
    run_bundle("training", bundle, dataset_dir=phantoms, output_dir=run_directory, **settings)
    assert json.loads((run_directory / "training.json").read_text())["device"].startswith("cuda")
    scores = {}
    for device in ("cuda", "cpu"):
        options = {"checkpoint": run_directory, "device": device, "runtime": "pytorch"}
        run_bundle("evaluation", bundle, dataset_dir=phantoms, output_dir=tmp_path / device, **options)
        summary = json.loads((tmp_path / device / "summary.json").read_text())
        scores[device] = summary["datasets"]["phantoms"]["all"][metric]["value"]
    assert scores["cpu"] > 0.6
    assert scores["cuda"] == pytest.approx(scores["cpu"], abs=0.01)


@pytest.mark.parametrize("prompts", [{}, {"positive_points": [(200, 150)]}], ids=["automatic", "click"])
def test_the_default_model_gives_the_same_findings_on_cuda_and_on_a_cpu(prompts, phantoms):
    predictors = [Predictor(device=device, runtime="pytorch") for device in ("cuda", "cpu")]
    for path in sorted(phantoms.glob("images/*"))[:3]:
        actual, expected = (predictor(path, **prompts).lesions for predictor in predictors)
        assert len(actual) == len(expected) > 0
        assert actual[0].pixel_count == pytest.approx(expected[0].pixel_count, rel=0.02)
        assert actual[0].malignancy == pytest.approx(expected[0].malignancy, abs=0.01)
