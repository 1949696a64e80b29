"""Helpers that interrupt and compare training runs."""

import json

import torch
from ignite.engine import Events


class InterruptHandler:
    """Raises at the start of ``epoch``."""

    def __init__(self, epoch):
        self.epoch = epoch

    def attach(self, trainer):
        trainer.add_event_handler(Events.EPOCH_STARTED(once=self.epoch), self.raise_error)

    def raise_error(self):
        raise InterruptedError


def read_history(directory):
    return json.loads((directory / "training.json").read_text())["history"]


def assert_same_run(actual_directory, expected_directory):
    assert read_history(actual_directory) == read_history(expected_directory)
    states = (torch.load(directory / "model.pt") for directory in (actual_directory, expected_directory))
    torch.testing.assert_close(*states, rtol=0, atol=0)
