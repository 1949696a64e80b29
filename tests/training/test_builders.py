"""The arguments with which a config customizes training."""

import pytest
import torch
from ignite.engine import Events
from monai.inferers import SimpleInferer
from monai.losses import DiceLoss
from timm.layers import BatchNormAct2d

from sonolesion.bundle import TrainingSettings
from sonolesion.bundles import get_bundle_path
from sonolesion.engines.distributed import convert_sync_batch_norm
from sonolesion.training import (
    TrainingRun,
    build_trainer,
    build_training_dataset,
    build_validation_dataset,
    build_validator,
)
from tests.helpers import SMALL
from tests.training.helpers import InterruptHandler, assert_same_run


class StepCountHandler:
    step_count = 0

    def attach(self, trainer):
        trainer.add_event_handler(Events.ITERATION_COMPLETED, self.count_step)

    def count_step(self):
        self.step_count += 1

    def state_dict(self):
        return {"step_count": self.step_count}

    def load_state_dict(self, state):
        self.step_count = state["step_count"]


def build_run(phantoms, output_directory, **settings):
    values = {**SMALL, "dataset_dir": phantoms, "output_dir": output_directory, **settings}
    return TrainingRun(settings=TrainingSettings.load(bundle_root=get_bundle_path("skunet_segmentation"), **values))


def build_sgd_trainer(run, **arguments):
    defaults = {
        "max_epochs": run.settings.max_epochs,
        "dataset": build_training_dataset(run=run),
        "inferer": SimpleInferer(),
        "loss_function": DiceLoss(sigmoid=True),
        "optimizer": torch.optim.SGD(run.network.parameters(), 1),
        "validator": build_validator(run=run, dataset=build_validation_dataset(run=run)),
    }
    return build_trainer(run=run, **defaults | arguments)


def test_the_state_of_a_handler_is_resumed(phantoms, tmp_path):
    def count_steps(name, *handlers):
        run, handler = build_run(phantoms, tmp_path / name, max_epochs=3, val_interval=3), StepCountHandler()
        build_sgd_trainer(run, train_handlers=[handler, *handlers]).run()
        return handler.step_count

    with pytest.raises(InterruptedError):
        count_steps("resumed", InterruptHandler(3))
    assert count_steps("resumed") == count_steps("uninterrupted") == 9
    assert_same_run(tmp_path / "resumed", tmp_path / "uninterrupted")


def test_given_items_and_inferer_arguments_reach_a_clipped_step(phantoms, tmp_path):
    run, batch_sizes = build_run(phantoms, tmp_path, max_epochs=1, batch_size=64, lr_schedule="constant"), []

    def prepare_batch(batch, device, non_blocking):
        return batch["image"], batch["label"], (), {"batch_size": len(batch["image"])}

    def infer_logits(images, network, batch_size):
        batch_sizes.append(batch_size)
        return network(images)

    initial_parameters = torch.nn.utils.parameters_to_vector(run.network.parameters())
    dataset = build_training_dataset(run=run, data=run.data.train[:3])
    arguments = {"prepare_batch": prepare_batch, "inferer": infer_logits, "max_gradient_norm": 0.001}
    build_sgd_trainer(run, dataset=dataset, **arguments).run()
    assert batch_sizes == [3]
    step = torch.nn.utils.parameters_to_vector(run.network.parameters()) - initial_parameters
    assert step.norm().item() == pytest.approx(0.001, rel=0.01)


def test_synchronized_batch_norm_keeps_timms_activation():
    network, inputs = torch.nn.Sequential(BatchNormAct2d(2)).eval(), torch.linspace(-1, 1, 8).reshape(1, 2, 2, 2)
    convert_sync_batch_norm(network)
    assert isinstance(network[0], torch.nn.SyncBatchNorm)
    torch.testing.assert_close(network(inputs), inputs.relu(), atol=1e-4, rtol=0)
