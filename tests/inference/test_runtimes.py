"""The runtimes agree with PyTorch in float32, and a warm start imports neither PyTorch nor MONAI."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from sonolesion import Predictor
from sonolesion.bundle.checkpoint import save_state_dict
from sonolesion.bundle.lazy_network import LazyNetwork
from sonolesion.datasets.phantoms import Mass, simulate_phantom
from sonolesion.engines import SinglePassInferer
from sonolesion.inference.runtimes.openvino import OpenVINORuntime
from sonolesion.inference.runtimes.pytorch import PyTorchRuntime
from sonolesion.inference.runtimes.quantization import quantize_layer
from sonolesion.inference.runtimes.selection import select_runtime
from sonolesion.networks import LesionViT
from sonolesion.networks.base import LesionNetwork
from tests.helpers import compute_dice, raises_user_error, read_findings, run_bundle, run_process, save_image

PHANTOM = simulate_phantom(np.random.default_rng(0), Mass((20, 12), (5, 3.5)))


def test_each_runtime_gives_the_float32_logits_within_its_precision():
    torch.manual_seed(0)
    network, images = LesionViT(depth=1).eval(), np.random.default_rng(0).random((2, 4, 42, 56), np.float32)
    torch.nn.init.normal_(network.encoder_prompts.weight, std=0.02)
    with torch.no_grad():
        expected = network(torch.from_numpy(images)).numpy()

    def run_zoom_pass(inputs, network, zoom_network=None):
        return (zoom_network or network)(inputs)

    run_zoom_pass.accepts_arrays = run_zoom_pass.accepts_zoom_network = True

    def measure_error(runtime):
        return np.abs(runtime.run_inferer(run_zoom_pass, images) - expected).max()

    assert measure_error(OpenVINORuntime(LazyNetwork(lambda: network), "float32")) < 1e-4
    assert 1e-4 < measure_error(OpenVINORuntime(LazyNetwork(lambda: network), "int8")) < 0.01
    assert 1e-4 < measure_error(PyTorchRuntime(network, "bfloat16", 8)) < 0.1
    assert measure_error(PyTorchRuntime(network, "float32", 8)) == 0  # the others have not modified the network


def test_a_network_that_cannot_be_converted_runs_in_pytorch(caplog):
    class BesselNetwork(LesionNetwork):
        def forward(self, images):
            return torch.special.bessel_j0(images)

    runtime = OpenVINORuntime(LazyNetwork(BesselNetwork), "float32")
    outputs = runtime.run_inferer(SinglePassInferer(), np.ones((1, 1, 2, 2), np.float32))
    assert outputs == pytest.approx(0.7651977)
    assert "PyTorch runs it" in caplog.text


def test_the_default_runtime_finds_the_mask_of_pytorch_in_float32():
    findings, expected = Predictor()(PHANTOM.image), Predictor(runtime="pytorch", precision="float32")(PHANTOM.image)
    assert compute_dice(findings.mask, expected.mask) >= 0.99
    assert findings.lesions[0].confidence == pytest.approx(expected.lesions[0].confidence, abs=0.02)


def test_guided_rounding_is_closer_than_rounding_to_nearest():
    generator = np.random.default_rng(0)
    tokens = (generator.normal(size=(600, 8)) @ generator.normal(size=(8, 96)) + 3).astype(np.float32)
    layer = quantize_layer(generator.normal(size=(32, 96)).astype(np.float32), tokens[:300])
    equalized, nearest_levels = (
        (tokens[300:] - layer.means) * layer.gains,
        np.rint(layer.weights / layer.gains / layer.scales),
    )
    guided_error, nearest_error = (
        np.std(equalized @ (levels * layer.scales).T - (tokens[300:] - layer.means) @ layer.weights.T)
        for levels in (layer.levels, nearest_levels)
    )
    assert guided_error < nearest_error / 2


def test_the_settings_select_the_runtime(monkeypatch, trained_run):
    def select(**settings):
        return tuple(select_runtime(Predictor(device="cpu", **settings).pipeline))

    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    assert select() == ("openvino", "int8")
    assert select(checkpoint=trained_run) == select(precision="float32") == ("openvino", "float32")
    assert select(runtime="pytorch") == ("pytorch", "float32")
    with raises_user_error("precision=int8 needs OpenVINO"):
        select(runtime="pytorch", precision="int8")
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    assert select() == ("openvino", "float32")


def test_replaced_weights_are_converted_again(trained_run, tmp_path):
    state, path = torch.load(trained_run / "model.pt", weights_only=True), tmp_path / "model.pt"
    shutil.copy(trained_run / "model.pt", path)
    assert Predictor(checkpoint=path)(PHANTOM.image).lesions
    bias_name = [name for name in state if name.endswith(".bias")][-1]
    save_state_dict(state | {bias_name: state[bias_name] - 100}, path)
    assert not Predictor(checkpoint=path)(PHANTOM.image).lesions


def test_concurrent_calls_give_the_results_of_sequential_ones(trained_run):
    images, predictor = [np.roll(PHANTOM.image, 20 * index, 1) for index in range(6)], Predictor(checkpoint=trained_run)
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(predictor, images))
    assert [findings.to_json() for findings in results] == [predictor(image).to_json() for image in images]


def test_monais_command_resumes_the_run_of_the_predictor(trained_run, tmp_path):
    path = save_image(tmp_path / "scan.png", PHANTOM.image)
    Predictor(checkpoint=trained_run).predict(path, tmp_path / "output")
    mask_path = tmp_path / "output" / read_findings(tmp_path / "output")["scan.png"]["mask"]
    modification_time = mask_path.stat().st_mtime_ns
    run_bundle("inference", dataset_dir=path, output_dir=tmp_path / "output", checkpoint=trained_run)
    assert mask_path.stat().st_mtime_ns == modification_time


@pytest.mark.integration
def test_a_warm_start_imports_no_pytorch_and_gives_the_cold_result(tmp_path):
    """OpenVINO's telemetry package is never imported, so it can send nothing."""
    code = """
import json, sys
from sonolesion.cli import main
assert main(["predict", sys.argv[1], "--output", sys.argv[2], "--device", "cpu"]) == 0
print(json.dumps(sorted({"torch", "monai", "openvino", "openvino_telemetry"} & sys.modules.keys())))
"""
    path = save_image(tmp_path / "scan.png", PHANTOM.image)

    def list_imports(output_name, thread_count):
        environment = os.environ | {"SONOLESION_CACHE_DIR": str(tmp_path / "cache"), "OMP_NUM_THREADS": thread_count}
        result = run_process([sys.executable, "-c", code, path, tmp_path / output_name], env=environment)
        assert (result.returncode, result.stderr) == (0, "")
        return json.loads(result.stdout.splitlines()[-1])

    assert list_imports("cold", "1") == ["openvino", "torch"]
    assert list_imports("warm", "2") == ["openvino"]
    assert list_imports("cold", "1") == []  # a rerun with nothing to do
    assert read_findings(tmp_path / "warm") == read_findings(tmp_path / "cold")


CONCURRENT_FIRST_INFERENCE = """
import sys, threading
from concurrent.futures import ThreadPoolExecutor
import numpy as np
from sonolesion.compat import import_openvino
from sonolesion.inference.runtimes.openvino import _RequestPool

openvino = import_openvino()
parameter = openvino.opset13.parameter([1, 1, 8, 8], openvino.Type.f32)
model = openvino.Core().compile_model(openvino.Model([openvino.opset13.relu(parameter)], [parameter]), "CPU")
pools, barrier = [_RequestPool(model), _RequestPool(model)], threading.Barrier(4)
sys.setswitchinterval(1e-6)

def infer_sum(pool):
    barrier.wait()
    return int(pool.infer_image(np.ones((1, 8, 8), np.float32)).sum())

print(*ThreadPoolExecutor(4).map(infer_sum, 2 * pools))
"""


def test_concurrent_first_inferences_do_not_deadlock():
    """The race exists once per process, and without a lock about every second process loses it."""
    for _ in range(8):
        output = subprocess.check_output([sys.executable, "-c", CONCURRENT_FIRST_INFERENCE], text=True, timeout=120)
        assert output.split() == ["64"] * 4
