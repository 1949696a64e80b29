"""AdamW with layer-wise learning rate decay, for fine-tuning a pretrained transformer."""

from collections import defaultdict
from typing import Any

from torch import nn
from torch.optim import AdamW, Optimizer

from ...networks.lesion_vit import LesionViT

_ENCODER_RATE_FACTOR = 1 / 8  # of the last block
_PROMPT_RATE_FACTOR = 0.4  # of the prompt embeddings and the organ head


def build_layerwise_adamw(
    *, network: LesionViT, learning_rate: float, frozen_blocks: int = 3, decay: float = 0.85, weight_decay: float = 0.05
) -> AdamW:
    """Build the optimizer. The first parameter group has the highest rate.

    Args:
        learning_rate: the decoder's rate. The last encoder block's rate is 1/8 of it.
        frozen_blocks: the number of leading blocks to freeze, together with the patch embedding.
        decay: the factor on the rate for each block toward the input.
    """
    encoder, depth = network.encoder, len(network.encoder.blocks)
    encoder_rate = _ENCODER_RATE_FACTOR * learning_rate
    added_modules = network.encoder_prompts, network.decoder_prompts, network.other_organ
    added_parameters = [parameter for module in added_modules for parameter in module.parameters()]
    rates: dict[nn.Parameter, float] = dict.fromkeys(network.parameters(), learning_rate)
    for parameter in added_parameters:
        del rates[parameter]
    rates |= dict.fromkeys(encoder.parameters(), 0 if frozen_blocks else encoder_rate * decay**depth)
    for index, block in enumerate(encoder.blocks):
        block_rate = encoder_rate * decay ** (depth - 1 - index) if index >= frozen_blocks else 0
        rates |= dict.fromkeys(block.parameters(), block_rate)
    groups: dict[tuple[float, float], list[nn.Parameter]] = defaultdict(list)
    for parameter, rate in rates.items():
        parameter.requires_grad_(rate > 0)
        if rate:
            groups[rate, weight_decay if parameter.ndim > 1 else 0].append(parameter)
    keys = sorted(groups, reverse=True)
    optimizer = AdamW([{"params": groups[key], "lr": key[0], "weight_decay": key[1]} for key in keys], fused=True)
    optimizer.add_param_group({"params": added_parameters, "lr": _PROMPT_RATE_FACTOR * learning_rate})
    optimizer.register_load_state_dict_pre_hook(_add_missing_group)
    return optimizer


def _add_missing_group(optimizer: Optimizer, state: dict[str, Any]) -> dict[str, Any]:
    """Migrate the state in a ``resume.pt`` whose network has format version 1, and so lacks the last group."""
    missing_groups = optimizer.state_dict()["param_groups"][len(state["param_groups"]) :]
    return state | {"param_groups": state["param_groups"] + missing_groups}
