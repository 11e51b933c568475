import numpy as np
import pytest

pytest.importorskip("sklearn")

import shallows as sh
from shallows.sklearn.defaults import recipe
from shallows.training.choice import choose_trainer

pytestmark = pytest.mark.once


@pytest.mark.parametrize(
    ("rows", "inputs", "outputs", "trainer"),
    [
        (1, 1, 1, "br"),
        (50, 200, 1, "br"),
        (1000, 8, 1, "br"),
        (10_000, 16, 1, "br"),
        (1000, 5, 100, "adam"),
        (1000, 1000, 1, "adam"),
        (10, 1_000_000, 1, "adam"),
        (1_000_000, 2, 1, "adam"),
    ],
)
def test_large_problems_get_a_trainer_that_scales(rows, inputs, outputs, trainer):
    assert recipe(rows, inputs, outputs, classifies=False).trainer.name == trainer


def test_the_rest_adapts_to_what_was_given():
    def chosen(**given):
        return recipe(1000, 8, 1, classifies=False, **given)

    assert chosen(hidden=()).hidden == ()
    assert chosen(hidden=(5,)).members > chosen(hidden=(50,)).members
    assert chosen(hidden=(300, 300)).trainer.name == "adam"
    assert chosen(members=1).members == 1
    assert chosen(members=1).epochs > chosen(members=20).epochs


def test_train_gives_a_large_problem_a_schedule_as_long_as_its_run(rng):
    x = rng.uniform(-1, 1, (3000, 2))
    y = np.sin(3 * x[:, 0]) * x[:, 1]
    net = sh.Network([2, 64, 64, 1], dtype="float32", seed=0)
    record = sh.train(net, x, y, epochs=15)
    assert (record.trainer, record.epochs) == ("adam", 15)
    assert np.mean((net(x) - y) ** 2) < 0.01 * y.var()
    chosen = choose_trainer("auto", net.model, len(x), 15)
    assert chosen.learning_rate(14) < chosen.learning_rate(0) / 50
