"""Inputs and settings that the network tests share."""

import torch

SMALL_DETECTOR = {"size": 64, "encoder": "resnet18", "width": 64, "head_depth": 1, "segmenter_widths": (4, 8)}


def make_images(*shape):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(1))
