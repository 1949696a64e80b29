"""The attention analysis of Byra et al. 2020 for SK-U-Net."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from ignite.engine import Engine, Events
from scipy.stats import ConstantInputWarning, spearmanr

from ..errors import SonolesionError
from ..files import resolve_output_directory
from ..networks.skunet import SelectiveKernel
from ..scans.regions import Box
from ..writers.spreadsheet import write_csv

type ViewKey = tuple[int, Box]
"""A frame index and a region box."""


class AttentionAnalysis:
    """An evaluator handler that writes ``attention.csv``, with one row per selective-kernel block.

    A row has the mean weight of the block's dilated branch over the lesion images, and the Spearman correlation of
    that weight with the fraction of the network's input that is true lesion.
    """

    def __init__(self, *, network: torch.nn.Module, output_dir: str | Path | None) -> None:
        self.output_directory = resolve_output_directory(output_dir)
        self.blocks = {name: module for name, module in network.named_modules() if isinstance(module, SelectiveKernel)}
        if not self.blocks:
            raise SonolesionError("the attention analysis needs selective=true, but these weights are a plain U-Net's")
        self.block_outputs: list[torch.Tensor] = []
        # A job fills its lesion_fractions after the last view of a frame, so they are read when the run completes.
        self.views: list[tuple[Mapping[ViewKey, float], ViewKey, list[float]]] = []

    def attach(self, engine: Engine) -> None:
        for block in self.blocks.values():
            block.attention.register_forward_hook(self._record_block_output)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._record_batch)
        engine.add_event_handler(Events.COMPLETED, self._write_table)

    def _record_block_output(self, module: torch.nn.Module, inputs: Any, output: torch.Tensor) -> None:
        self.block_outputs.append(output.mean(dim=1))

    def _record_batch(self, engine: Any) -> None:
        for item, attention in zip(engine.state.output, torch.stack(self.block_outputs, dim=1).tolist(), strict=True):
            view = item["view"]
            self.views.append((item["source_frame"].job.lesion_fractions, (view.frame, view.region.box), attention))
        self.block_outputs.clear()

    def _write_table(self) -> None:
        rows = [[fractions[key], *attention] for fractions, key, attention in self.views if fractions.get(key)]
        areas, *block_attention = np.reshape(rows, (-1, 1 + len(self.blocks))).T
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConstantInputWarning)  # the correlation of a constant block is NaN
            table = {
                "block": list(self.blocks),
                "mean_attention": [values.mean() for values in block_attention],
                "spearman_with_area": [spearmanr(values, areas).statistic for values in block_attention],
                "n": len(areas),
            }
        write_csv(self.output_directory / "attention.csv", pd.DataFrame(table))
