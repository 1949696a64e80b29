import pytest

from sonolesion.bundles import DEFAULT_BUNDLE, list_bundle_names
from sonolesion.evaluation.compare import cost
from sonolesion.evaluation.compare.methods import Method
from sonolesion.networks import LesionViT
from tests.helpers import SETTINGS, copy_bundle


@pytest.mark.parametrize("bundle", list_bundle_names())
def test_the_cost_of_every_bundle_is_measured_without_weights(bundle, tmp_path, monkeypatch):
    monkeypatch.setattr(cost, "_REPEAT_COUNT", 1)
    monkeypatch.setattr(Method, "bundle_root", copy_bundle(bundle, tmp_path))
    costs = cost.measure_cost(Method(bundle, bundle), SETTINGS[bundle])
    assert costs["parameters"] > 0
    assert costs["ms_an_image"] > 0


def test_the_cost_of_the_default_model_includes_its_zoom_pass(tmp_path, monkeypatch):
    monkeypatch.setattr(cost, "_REPEAT_COUNT", 1)
    monkeypatch.setattr(Method, "bundle_root", copy_bundle(DEFAULT_BUNDLE, tmp_path))
    input_shapes, forward = [], LesionViT.forward

    def record_forward(network, images, *args):
        input_shapes.append(tuple(images.shape))
        return forward(network, images, *args)

    monkeypatch.setattr(LesionViT, "forward", record_forward)
    costs = cost.measure_cost(Method(DEFAULT_BUNDLE, DEFAULT_BUNDLE), {"image_size": 56, "zoom_size": 42, "depth": 1})
    assert input_shapes == [(1, 1, 56, 56), (1, 1, 42, 42)]
    assert costs["parameters"] == sum(parameter.numel() for parameter in LesionViT(depth=1).parameters())
