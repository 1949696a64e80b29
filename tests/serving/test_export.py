import re
import sys

import numpy as np
import pytest
from monai.data import load_net_with_metadata
from PIL import Image

from sonolesion import Predictor
from sonolesion.bundle import InferenceSettings, load_pipeline
from sonolesion.bundles import DEFAULT_BUNDLE, get_bundle_path
from sonolesion.datasets.phantoms import Mass, simulate_phantom
from sonolesion.files import compute_file_digest
from sonolesion.serving.export import export_bundle
from sonolesion.serving.export_metadata import build_export_metadata
from tests.helpers import REPOSITORY, compute_dice, run_process, save_image


@pytest.mark.integration
def test_the_documented_example_gives_the_pipelines_mask_without_torch(tmp_path):
    pytest.importorskip("onnxruntime")
    export_bundle(DEFAULT_BUNDLE, tmp_path)
    generator = np.random.default_rng(3)
    scan_path = save_image(
        tmp_path / "scan.png", simulate_phantom(generator, Mass.create_random(generator, malignant=False)).image
    )
    (example,) = re.findall(r"(?s)```python\n(.*?)```", (REPOSITORY / "docs/export.md").read_text())
    block_imports = "import sys; sys.modules.update(torch=None, monai=None, sonolesion=None)\n"
    result = run_process([sys.executable, "-c", block_imports + example], cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    assert compute_dice(np.asarray(Image.open(tmp_path / "mask.png")), Predictor()(scan_path).mask[0]) > 0.9


def test_torchscript_carries_the_identity_size_and_thresholds_of_its_weights(trained_run, tmp_path):
    path, _ = export_bundle("skunet_segmentation", tmp_path / "a.ts", checkpoint=trained_run)
    network, metadata, _ = load_net_with_metadata(str(path))
    assert metadata["model"]["weights_sha256"] == compute_file_digest(trained_run / "model.pt")
    preprocessing = metadata["preprocessing"]
    assert (preprocessing["image_size"], preprocessing["interpolation"]) == (32, "bicubic")
    assert preprocessing["filters"] == [{"name": "MedianSmooth", "radius": 1}]
    assert metadata["thresholds"] == {"mask_threshold": network.mask_threshold.item()}


@pytest.mark.parametrize(
    ("bundle", "settings", "expected_filters"),
    [
        ("r2attunet_segmentation", {"enhancement": "none"}, []),
        ("r2attunet_segmentation", {"enhancement": "clahe"}, ["CLAHE", "AnisotropicDiffusion"]),
    ],
)
def test_metadata_lists_the_filters_that_follow_resizing(bundle, settings, expected_filters):
    pipeline = load_pipeline(
        InferenceSettings.load(bundle_root=get_bundle_path(bundle), **settings), network="@network_def"
    )
    assert [step["name"] for step in build_export_metadata(pipeline)["preprocessing"]["filters"]] == expected_filters
