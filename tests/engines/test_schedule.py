import time

import pytest
import torch
from ignite.engine import Engine, Events

from sonolesion.engines import TrainingScheduleHandler


def record_learning_rates(scores, **settings):
    """Return the learning rate of each epoch that runs, given each epoch's validation score."""
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    rates = []
    trainer = Engine(lambda engine, batch: rates.append(optimizer.param_groups[0]["lr"]))
    validator = Engine(lambda engine, score: engine.state.metrics.update(dice=score))
    validator.add_event_handler(Events.STARTED, lambda engine: setattr(engine.state, "key_metric_name", "dice"))
    trainer.add_event_handler(Events.EPOCH_COMPLETED, lambda: validator.run([scores[trainer.state.epoch - 1]]))
    TrainingScheduleHandler(optimizer=optimizer, validator=validator, **settings).attach(trainer)
    trainer.run([0], max_epochs=len(scores))
    return rates


def test_the_rate_decays_after_four_plateau_epochs_and_training_stops_after_eleven():
    assert record_learning_rates([0.5] * 30, schedule="plateau", patience=11) == pytest.approx(
        [1] * 5 + [0.9] * 4 + [0.81] * 3
    )


def test_step_and_cosine_schedules_give_the_documented_rates():
    assert record_learning_rates([0] * 4, schedule="step") == [1, 1, 0.1, 0.1]
    rates = record_learning_rates([0] * 100, schedule="cosine")
    assert rates[0] < rates[1] < rates[4] > 0.99
    assert (rates[50], rates[-1]) == pytest.approx((0.5, 0), abs=0.01)


def test_training_stops_with_the_last_epoch_that_fits(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])

    class ClockAdvancingScores(list):
        def __getitem__(self, index):
            clock[0] += 60
            return 0

    assert record_learning_rates(ClockAdvancingScores([0] * 100), schedule="step", max_minutes=5.5) == [
        1,
        1,
        1,
        0.1,
        0.1,
    ]
