import torch

from sonolesion.networks import LesionViT
from sonolesion.training.default_model.optimizer import build_layerwise_adamw


def test_frozen_blocks_have_no_rate_and_later_blocks_a_higher_one():
    network = LesionViT(depth=3)
    groups = build_layerwise_adamw(network=network, learning_rate=8, frozen_blocks=1, decay=0.5).param_groups
    rates = {parameter: group["lr"] for group in groups for parameter in group["params"]}
    layers = [network.encoder.patches, *(block.qkv for block in network.encoder.blocks), network.presence]
    assert [rates.get(layer.weight) for layer in layers] == [None, None, 0.5, 1, 8]


def test_it_loads_a_state_without_the_prompt_and_organ_parameters():
    network = LesionViT(depth=1)
    old_optimizer, optimizer = (build_layerwise_adamw(network=network, learning_rate=1e-3) for _ in range(2))
    old_optimizer.param_groups.pop()
    network(torch.rand(1, 1, 28, 28)).sum().backward()
    old_optimizer.step()
    optimizer.load_state_dict(old_optimizer.state_dict())
    weight = network.presence.weight
    assert torch.equal(optimizer.state[weight]["exp_avg"], old_optimizer.state[weight]["exp_avg"])
    assert len(optimizer.param_groups[-1]["params"]) == 4
