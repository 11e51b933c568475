"""Learning-rate schedules."""

import numpy as np
import pytest

import shallows as sh
from shallows.trainers import Cosine, ExponentialDecay, GradientDescent, StepDecay


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        (Cosine(4, epochs=3), [4, 3, 1, 0, 0]),
        (Cosine(6, epochs=5, warmup=2, final_rate=2), [2, 4, 6, 5, 3, 2, 2]),
        (ExponentialDecay(9, factor=1 / 3), [9, 3, 1]),
        (StepDecay(4, factor=0.5, every=3), [4, 4, 4, 2, 2, 2, 1]),
    ],
)
def test_each_epoch_has_its_rate(schedule, rates):
    assert [schedule(epoch) for epoch in range(len(rates))] == pytest.approx(rates)


def test_a_rate_that_has_reached_zero_leaves_the_weights_alone():
    x, trainer = np.linspace(-1, 1, 9), GradientDescent(Cosine(0.1, epochs=3))
    record = sh.train(sh.Network([1, 1], seed=0), x, 2 * x, trainer=trainer, epochs=5)
    assert record.loss[2] > record.loss[3] == record.loss[5]
