"""Seeded runs repeat the losses of the first release, so a change to the maths is never silent."""

import numpy as np
import pytest

import shallows as sh

# The training and validation losses after five epochs, as version 0.1.0 gave them.
RELEASED = {
    ("gdx", "values"): (0.886708818, 1.08826284),
    ("adam", "values"): (1.02274536, 1.20468544),
    ("rp", "values"): (0.259348906, 0.3866609),
    ("scg", "values"): (0.24538497, 0.269659858),
    ("lbfgs", "values"): (0.253034309, 0.319532124),
    ("lm", "values"): (0.01665775, 0.0218594746),
    ("trainlm", "values"): (0.0555891163, 0.0923669442),
    ("trainbr", "values"): (0.042473241, 0.0417542441),
    ("adam", "weighted"): (0.73942483, 0.854436271),
    ("lm", "weighted"): (0.0743440612, 0.108879362),
    ("adam", "classes"): (1.48014209, 1.54238498),
    ("lm", "classes"): (0.397579136, 0.595771325),
}


def last_losses(trainer, task):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (150, 3)) * [1, 100, 0.01] + [0, 500, 2]
    y = np.sin(3 * x[:, 0]) + x[:, 1] / 100 + rng.normal(0, 0.1, 150)
    options = {"trainer": trainer, "epochs": 5, "validation": (x[120:], y[120:])}
    if task == "values":
        net = sh.Network([3, 6, 1], seed=0)
    elif task == "weighted":
        net = sh.Ensemble([3, 5, 4, 1], members=2, seed=0)
        options |= {"sample_weight": rng.uniform(0.5, 2, 120), "weight_decay": 1e-3}
    else:
        net, y = sh.Network([3, 5, 3], ["tansig", "softmax"], seed=0), np.digitize(y, [4.5, 5.5])
        options["validation"] = x[120:], y[120:]
    record = sh.train(net, x[:120], y[:120], **options)
    return record.loss[-1], record.validation_loss[-1]


@pytest.mark.float64
@pytest.mark.parametrize(("trainer", "task"), RELEASED)
def test_a_seeded_run_ends_where_it_did_when_released(trainer, task):
    assert last_losses(trainer, task) == pytest.approx(RELEASED[trainer, task], rel=1e-6)
