"""The contract that every network satisfies, in every configuration that a baseline uses."""

import pytest
import torch

from sonolesion.networks import SBEFCOS, BGMNet, LesionViT, R2AttUNet, ResUNet, SEUNet, SKUNet
from tests.networks.helpers import SMALL_DETECTOR, make_images

SMALL_WIDTHS = {"widths": (8, 8, 16, 48, 48)}
NETWORK_BUILDERS = {
    "default": lambda: LesionViT(depth=2),
    "SK-U-Net": lambda: SKUNet(**SMALL_WIDTHS),
    "U-Net": lambda: SKUNet(**SMALL_WIDTHS, selective=False),
    "residual U-Net": lambda: ResUNet(**SMALL_WIDTHS),
    "residual U-Net, additive": lambda: ResUNet(**SMALL_WIDTHS, shortcut="add"),
    "SE U-Net": lambda: SEUNet(**SMALL_WIDTHS),
    "SE U-Net, batch norm": lambda: SEUNet(**SMALL_WIDTHS, normalise=True),
    "SE U-Net without SE": lambda: SEUNet(**SMALL_WIDTHS, squeeze=False, separable=False),
    "R2AttU-Net": lambda: R2AttUNet(**SMALL_WIDTHS),
    "R2U-Net": lambda: R2AttUNet(**SMALL_WIDTHS, attention=False),
    "Attention U-Net": lambda: R2AttUNet(**SMALL_WIDTHS, recurrent=False),
    "BGM-Net": lambda: BGMNet(width=8),
    "FPN": lambda: BGMNet(encoder="resnet18", width=8, boundary=False, multiscale=False),
    "FPN with BGFE": lambda: BGMNet(encoder="resnet18", width=8, multiscale=False),
    "FPN at two scales": lambda: BGMNet(encoder="resnet18", width=8, boundary=False),
    "SBE and FCOS": lambda: SBEFCOS(**SMALL_DETECTOR),
    "FCOS": lambda: SBEFCOS(**SMALL_DETECTOR, enhancement="none"),
}


@pytest.fixture(params=NETWORK_BUILDERS)
def build_network(request):
    torch.manual_seed(0)
    return NETWORK_BUILDERS[request.param]


def compute_training_loss(network, batch):
    if isinstance(network, SBEFCOS):
        boxes = torch.tensor([[0.2, 0.2, 0.7, 0.6, 1], [0, 0, 0, 0, -1]])
        return network.train()(batch, boxes.expand(len(batch), -1, -1)).sum()
    arguments = (batch.expand(-1, 4, -1, -1), True) if isinstance(network, LesionViT) else (batch,)  # prompts, organ
    output = network.train()(*arguments)
    return (output - make_images(*output.shape)).square().mean()


def test_gradients_reach_every_parameter(build_network):
    network = build_network()
    optimizer = torch.optim.SGD(network.parameters(), lr=1e-3)
    for _ in range(2):  # a ResNet's residual branches are zero-initialized, so they get gradients from step 2
        optimizer.step()
        compute_training_loss(network, make_images(3, 1, 64, 64)).backward()
    gradients = {name: value.grad for name, value in network.named_parameters() if value.requires_grad}
    assert [name for name, gradient in gradients.items() if gradient is None or not gradient.isfinite().all()] == []
    assert [name for name, gradient in gradients.items() if gradient.ndim > 1 and not gradient.any()] == []
    assert all(name.startswith("segmenter.") for name, _ in network.named_parameters() if name not in gradients)


def test_training_supports_batch_size_one(build_network):
    assert compute_training_loss(build_network(), make_images(1, 1, 64, 64)).isfinite()


@pytest.mark.parametrize("name", [name for name in NETWORK_BUILDERS if name != "default"])
def test_a_training_step_has_no_host_synchronization_or_data_dependent_shape(name):
    """Meta tensors have no values, so ``item()``, ``nonzero()`` and boolean indexing raise on them."""
    network, batch = NETWORK_BUILDERS[name]().to("meta"), torch.empty(2, 1, 64, 64, device="meta")
    targets = [torch.empty(2, 3, 5, device="meta")] if isinstance(network, SBEFCOS) else []
    network(batch, *targets).sum().backward()
    assert all(parameter.grad is not None for parameter in network.parameters() if parameter.requires_grad)


@pytest.mark.parametrize("size", [(37, 53), (65, 33)])
def test_odd_sizes_are_supported_and_batch_items_are_independent(build_network, size):
    network, batch = build_network().eval(), make_images(2, 1, *size)
    with torch.no_grad():
        output = network(batch)
        channels = 3 if isinstance(network, LesionViT) else 1
        assert output.shape == ((2, 20, 6) if isinstance(network, SBEFCOS) else (2, channels, *size))
        torch.testing.assert_close(network(batch[1:]), output[1:], atol=1e-3, rtol=1e-3)


@pytest.mark.filterwarnings("ignore")
def test_saving_loading_and_scripting_preserve_the_output(build_network, tmp_path):
    network, restored, batch = build_network(), build_network().eval(), make_images(2, 1, 48, 64)
    compute_training_loss(network, batch)  # updates the running statistics
    torch.save(network.eval().state_dict(), tmp_path / "model.pt")
    with torch.no_grad():
        expected = network(batch)
        assert not torch.equal(restored(batch), expected)
        restored.load_state_dict(torch.load(tmp_path / "model.pt", weights_only=True))
        assert torch.equal(restored(batch), expected)
        torch.jit.script(restored).save(tmp_path / "model.ts")
        torch.testing.assert_close(torch.jit.load(tmp_path / "model.ts")(batch), expected, atol=1e-4, rtol=1e-4)
