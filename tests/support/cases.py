"""A small, noisy surface to spoil in different ways, and the three ways of fitting it."""

from importlib.util import find_spec

import numpy as np
import pytest

import shallows as sh

NOISE = 0.05
CLEAN_RMSE = 0.054
"""On new measurements, after a fit to 300 clean rows."""


def surface(x):
    return np.sin(4 * x[:, 0]) + 2 * x[:, 1] ** 2 + x[:, 2]


def measured(rng, rows=300, function=surface):
    x = rng.uniform(size=(rows, 3))
    return x, function(x) + rng.normal(0, NOISE, rows)


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


def error_and_coverage(net):
    x, y = measured(np.random.default_rng(99), 2000)
    mean, deviation = net.predict(x, return_std=True)
    return rmse(mean, y), np.mean(abs(mean - y) < 1.96 * deviation)


def assert_as_clean(net):
    error, coverage = error_and_coverage(net)
    assert error < 1.25 * CLEAN_RMSE
    assert 0.9 <= coverage <= 0.99


def by_train(x, y, **options):
    net = sh.Network([x.shape[1], 10, 1 if y.ndim == 1 else y.shape[1]], seed=0)
    sh.train(net, x, y, **{"epochs": 60} | options)
    return net


def by_fit(x, y, **options):
    return sh.fit(x, y, members=2, seed=0, **options)


def by_estimator(x, y, **options):
    estimators = pytest.importorskip("shallows.sklearn", exc_type=ImportError)
    return estimators.MLPRegressor(members=2, random_state=0).fit(x, y, **options).network_


_needs_sklearn = pytest.mark.skipif(not find_spec("sklearn"), reason="It needs scikit-learn.")
every_way = pytest.mark.parametrize(
    "fitted",
    [
        by_train,
        pytest.param(by_fit, marks=pytest.mark.once),
        pytest.param(by_estimator, marks=[pytest.mark.once, _needs_sklearn]),
    ],
)
