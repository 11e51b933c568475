"""The Gauss-Newton matrix is in float32 only while that changes next to nothing."""

import numpy as np
import pytest

import shallows as sh
from shallows.objective import Objective

pytestmark = pytest.mark.float64


@pytest.fixture
def rows(rng):
    x = rng.uniform(-1, 1, (800, 6))
    return x, np.sin(x @ rng.normal(size=6)) + x[:, 0] * x[:, 1] + rng.normal(0, 0.1, 800)


@pytest.fixture
def mixed_and_double(monkeypatch):
    def records(x, y, **options):
        def trained():
            net = sh.Network([6, 12, 1], seed=0)
            return sh.train(net, x, y, epochs=6, validation=None, **options)

        mixed = trained()
        monkeypatch.setattr(Objective, "bears_float32", lambda *_: False)
        return mixed, trained()

    return records


@pytest.mark.parametrize("trainer", ["lm", "br"])
def test_float32_is_used_and_takes_nearly_the_same_steps(mixed_and_double, rows, trainer):
    mixed, double = mixed_and_double(*rows, trainer=trainer)
    assert mixed.loss[0] == double.loss[0]
    assert mixed.loss[1:] != double.loss[1:]
    np.testing.assert_allclose(mixed.loss, double.loss, rtol=1e-3)
    for name, values in double.details.items():
        np.testing.assert_allclose(mixed.details[name], values, rtol=1e-2)


@pytest.mark.parametrize("trainer", ["trainlm", "trainbr"])
def test_matlabs_names_never_round(mixed_and_double, rows, trainer):
    mixed, double = mixed_and_double(*rows, trainer=trainer)
    assert mixed.loss == double.loss


def test_a_first_epoch_whose_matrix_proves_too_large_is_taken_again(mixed_and_double, rows):
    mixed, double = mixed_and_double(*rows, trainer=sh.trainers.LevenbergMarquardt(mu=1e-12))
    assert mixed.loss[:2] == double.loss[:2]


def test_exact_data_is_still_fitted_to_double_precision(rng):
    x = rng.uniform(-1, 1, (1500, 6))
    net = sh.Network([6, 8, 1], scale=False, seed=0)
    y = net(x)
    net.parameters = net.parameters + rng.normal(0, 0.05, len(net.parameters))
    record = sh.train(net, x, y, trainer="lm", validation=None, min_gradient=0, epochs=60)
    assert min(record.loss) < 1e-26
