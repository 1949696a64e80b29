"""Properties specific to each paper's network."""

import pytest
import torch

from sonolesion.networks import SBEFCOS, BGMNet, SEUNet, SKUNet
from sonolesion.networks.pyramid import FeaturePyramid
from sonolesion.networks.r2attunet import GatedSkip, RecurrentConvolution
from sonolesion.networks.resunet import ConcatenatingBlock
from sonolesion.networks.skunet import SelectiveKernel
from tests.networks.helpers import SMALL_DETECTOR, make_images


def count_parameters(network):
    return sum(parameter.numel() for parameter in network.parameters())


@pytest.mark.parametrize("size", [32, 64, 128])
def test_the_coarsest_levels_get_the_same_gradients_in_bfloat16(size):
    torch.manual_seed(0)
    pyramid = FeaturePyramid("resnet10t", stages=(2, 3, 4), out_channels=64, extra_levels=True).eval()
    image, weights = torch.rand(2, 1, size, size), list(pyramid.pyramid.extra_blocks.parameters())

    def compute_gradient(bfloat16):
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            coarsest = pyramid(image)["p7"]
        return torch.cat([tensor.flatten() for tensor in torch.autograd.grad(coarsest.float().sum(), weights)])

    expected = compute_gradient(False)
    for _ in range(5):  # uninitialized memory may happen to contain zeros
        assert (compute_gradient(True) - expected).norm() < 0.1 * expected.norm()


def test_parameter_counts_match_the_papers():
    assert round(count_parameters(SKUNet()) / 1e6, 2) == 3.93
    assert count_parameters(SEUNet(squeeze=False, separable=False)) == 19_070_289
    assert round(count_parameters(SEUNet()) / 1e6, 2) == 7.36


@pytest.mark.parametrize(("logit", "branch"), [(50, "dilated"), (-50, "plain")])
def test_full_attention_selects_the_dilated_branch(logit, branch):
    block, batch = SelectiveKernel(1, 4).eval(), make_images(2, 1, 9, 9)
    torch.nn.init.constant_(block.attention[3].bias, logit)
    torch.testing.assert_close(block(batch), getattr(block, branch)(batch))


def test_bgmnet_trains_on_three_lesion_maps_and_one_boundary_map_per_module():
    maps = BGMNet(encoder="resnet18", width=8)(make_images(2, 1, 64, 64))
    assert maps.shape[1] == 3 + 4
    torch.testing.assert_close(maps[:, 0], (maps[:, 1] + maps[:, 2]) / 2)


def test_a_concatenating_block_projects_its_input_and_its_convolutions_output():
    block, batch = ConcatenatingBlock(2, 4).eval(), make_images(1, 2, 8, 8)
    inputs = []
    block.projection.register_forward_pre_hook(lambda module, arguments: inputs.extend(arguments))
    assert block(batch).shape == (1, 4, 8, 8)
    assert torch.equal(inputs[0], torch.cat([batch, block.convolutions(batch)], dim=1))


@pytest.mark.parametrize("channel_count", [1, 2])
def test_sbe_segments_the_first_channel_and_attenuates_the_last_with_a_frozen_segmenter(channel_count):
    network, batch = SBEFCOS(**SMALL_DETECTOR).train(), make_images(2, channel_count, 64, 64)
    with torch.no_grad():
        network.segmenter.head.bias -= network.segmenter(batch).median()
    initial_state = {name: value.clone() for name, value in network.segmenter.state_dict().items()}
    inputs = []
    network.detector.backbone.register_forward_pre_hook(lambda module, arguments: inputs.extend(arguments))
    network(batch, torch.tensor([[[0.2, 0.2, 0.7, 0.6, 0]]] * 2))
    network.eval()(batch)
    mask = network.segmenter(batch[:, :1]).sigmoid() > 0.5
    assert 0.3 < mask.float().mean() < 0.7
    torch.testing.assert_close(inputs, [batch[:, -1:] * (0.6 + 0.4 * mask)] * 2)
    torch.testing.assert_close(network.segmenter.state_dict(), initial_state)


@pytest.mark.parametrize(("seed", "shape"), [(0, (224, 224)), (1, (224, 224)), (2, (100, 100)), (3, (224, 150))])
def test_the_batched_fcos_losses_and_gradients_equal_torchvisions(seed, shape):
    torch.manual_seed(seed)
    network = SBEFCOS(size=224, enhancement="none", encoder="resnet10t", width=64, head_depth=1)
    batch, corners = make_images(3, 1, *shape), torch.rand(3, 5, 2, 2).sort(dim=2).values.flatten(2)
    boxes = torch.cat([corners, torch.randint(2, (3, 5, 1))], dim=2)
    boxes[1, 1:] = boxes[2] = -1  # one box, and a normal image
    scale = torch.tensor(shape[::-1] * 2)
    unpadded = [rows[rows[:, 4] >= 0] for rows in boxes]
    targets = [{"boxes": rows[:, :4] * scale, "labels": rows[:, 4].long()} for rows in unpadded]
    expected = torch.stack(list(network.detector(batch.unbind(), targets).values()))
    losses = network(batch, boxes)
    torch.testing.assert_close(losses, expected, rtol=1e-4, atol=1e-5)
    weights = list(network.detector.head.parameters())
    gradients, expected_gradients = (torch.autograd.grad(loss.sum(), weights) for loss in (losses, expected))
    torch.testing.assert_close(gradients, expected_gradients, rtol=1e-3, atol=1e-4)


def test_a_batch_of_normal_images_trains_only_the_detectors_classification():
    losses = SBEFCOS(**SMALL_DETECTOR)(make_images(2, 1, 64, 64), torch.full((2, 3, 5), -1.0))
    assert losses[0] > 0
    assert losses[1:].tolist() == [0, 0]


@pytest.mark.integration
def test_imagenet_weights_are_loaded_only_on_request():
    first, second = (FeaturePyramid("densenet121.tv_in1k", stages=(3, 4), out_channels=8) for _ in range(2))
    assert not torch.equal(next(first.parameters()), next(second.parameters()))
    first.load_pretrained()
    second.load_pretrained()
    torch.testing.assert_close(first.encoder.state_dict(), second.encoder.state_dict())


def test_a_recurrent_convolution_adds_its_input_at_each_step():
    """With a convolution weight of 2 and an input of 1, the state is 2, then 2 * (1 + 2), then 2 * (1 + 6)."""
    block = RecurrentConvolution(1).eval()
    torch.nn.init.constant_(block.convolution.weight, 2)
    assert block(torch.ones(1, 1, 1, 1)).item() == pytest.approx(14, rel=1e-3)


def test_the_gate_weights_the_skip_connection_but_not_the_upsampled_features():
    skip, upsampled = make_images(2, 2, 4, 8, 8) + 0.1
    gated, unchanged = GatedSkip(4).eval()(skip, upsampled).chunk(2, dim=1)
    weights = gated / skip
    torch.testing.assert_close(weights, weights[:, :1].expand_as(weights))
    assert 0 < weights.min() < weights.max() < 1
    assert torch.equal(unchanged, upsampled)
