"""DINOv2 (Oquab et al. 2023) for grayscale images of any size.

timm's class does not script with a variable image size and is slow to import, so timm supplies only the pretrained
weights.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

PATCH_SIZE = 14
MAX_DEPTH = 12
ENCODER_WIDTHS = {"small": 384, "base": 768}
_POSITION_GRID_SIZE = 16  # the stored position embedding is resampled to each image
_TIMM_KEY_REPLACEMENTS = {"attn.": "", "mlp.": "", "ls1.gamma": "attention_scale", "ls2.gamma": "mlp_scale"}


def compute_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Scaled dot-product attention. In bfloat16 on a CPU, explicit products are twice as fast as the fused kernel."""
    if query.is_cpu and query.dtype == torch.bfloat16:
        return (query * query.shape[-1] ** -0.5 @ key.mT).softmax(dim=-1) @ value
    return F.scaled_dot_product_attention(query, key, value)


class Block(nn.Module):
    """A transformer block with layer scale and stochastic depth: an eighth of a training batch skips it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width, eps=1e-6), nn.LayerNorm(width, eps=1e-6)
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.fc1, self.fc2 = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.attention_scale = nn.Parameter(torch.full((width,), 0.1))
        self.mlp_scale = nn.Parameter(torch.full((width,), 0.1))

    def update_tokens(self, tokens: Tensor) -> Tensor:
        heads = self.qkv(self.norm1(tokens)).unflatten(2, [3, -1, 64]).permute(2, 0, 3, 1, 4).unbind()
        attended = compute_attention(heads[0], heads[1], heads[2]).transpose(1, 2).flatten(2)
        tokens = torch.addcmul(tokens, self.attention_scale, self.proj(attended))
        return torch.addcmul(tokens, self.mlp_scale, self.fc2(F.gelu(self.fc1(self.norm2(tokens)))))

    def forward(self, tokens: Tensor) -> Tensor:
        if self.training and self.mlp_scale.requires_grad and len(tokens) >= 8:
            indices = torch.rand(len(tokens), device=tokens.device).argsort()[len(tokens) // 8 :]
            selected = tokens.index_select(0, indices)
            residual = self.update_tokens(selected) - selected
            return tokens.index_add(0, indices, residual, alpha=len(tokens) / len(indices))
        return self.update_tokens(tokens)


class DINOv2(nn.Module):
    """Maps a standardized image to the tokens after each block: the class token, then the patches.

    Args:
        variant: ``small`` or ``base``.
        depth: the number of blocks to keep, from 1 to 12. The weights are random until :meth:`load_pretrained`.
    """

    def __init__(self, *, variant: str = "small", depth: int = MAX_DEPTH) -> None:
        super().__init__()
        if variant not in ENCODER_WIDTHS:
            raise ValueError(f"variant is {variant!r}, expected one of {', '.join(ENCODER_WIDTHS)}")
        if depth not in range(1, MAX_DEPTH + 1):
            raise ValueError(f"depth is {depth!r}, expected an integer from 1 to {MAX_DEPTH}")
        self.encoder_name = f"vit_{variant}_patch14_dinov2.lvd142m"
        self.width = ENCODER_WIDTHS[variant]
        self.prompt_block_index = depth * 3 // 10  # earlier blocks can be frozen without a backward pass through them
        self.patches = nn.Conv2d(1, self.width, PATCH_SIZE, stride=PATCH_SIZE)
        self.positions = nn.Parameter(0.02 * torch.randn(1, self.width, _POSITION_GRID_SIZE, _POSITION_GRID_SIZE))
        self.class_token = nn.Parameter(0.02 * torch.randn(1, 1, self.width))
        self.blocks = nn.ModuleList(Block(self.width) for _ in range(depth))

    def load_pretrained(self) -> None:
        """Load Meta's weights, which timm downloads from huggingface.co on first use."""
        import timm

        image_size = _POSITION_GRID_SIZE * PATCH_SIZE
        source = timm.create_model(self.encoder_name, pretrained=True, img_size=image_size, in_chans=1).state_dict()
        state = {
            "patches.weight": source["patch_embed.proj.weight"],
            "patches.bias": source["patch_embed.proj.bias"],
            "positions": source["pos_embed"][:, 1:].mT.unflatten(2, [_POSITION_GRID_SIZE, _POSITION_GRID_SIZE]),
            "class_token": source["cls_token"] + source["pos_embed"][:, :1],
        }
        for name, tensor in source.items():
            for timm_name, local_name in _TIMM_KEY_REPLACEMENTS.items():
                name = name.replace(timm_name, local_name)
            state[name] = tensor
        self.load_state_dict({name: state[name] for name in self.state_dict()})

    def forward(self, image: Tensor, prompt_tokens: Tensor | None = None) -> list[Tensor]:
        """``prompt_tokens``, of shape ``(N, patches, width)``, are added before block ``prompt_block_index``."""
        patches = self.patches(image)
        patches = patches + F.interpolate(self.positions, patches.shape[2:], mode="bilinear")
        tokens = torch.cat([self.class_token.expand(image.shape[0], -1, -1), patches.flatten(2).transpose(1, 2)], dim=1)
        block_outputs = []
        for index, block in enumerate(self.blocks):
            if prompt_tokens is not None and index == self.prompt_block_index:
                tokens = tokens + F.pad(prompt_tokens, [0, 0, 1, 0])
            tokens = block(tokens)
            block_outputs.append(tokens)
        return block_outputs
