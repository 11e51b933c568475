"""One row and very many rows are predicted from recordings, which must change no result."""

from dataclasses import replace

import numpy as np
import pytest

import shallows as sh
from shallows.coding import Coding, Feature, TargetCoding
from shallows.network.posterior import Posterior
from shallows.tables.columns import Column

pytestmark = pytest.mark.float64

FEATURES = Feature(0), Feature(1), Feature(0, "step", (0.2, 0.5)), Feature(1, "wave", (3, 0.1))
CALLS = {
    "outputs": lambda net, x: net(x),
    "deviations": lambda net, x: net(x, return_std=True)[1],
    "without noise": lambda net, x: net(x, return_std=True, noise=False)[1],
    "interval": lambda net, x: np.stack(net.interval(x), axis=-1),
    "low quantile": lambda net, x: net.quantile(x, 0.1),
    "high quantile": lambda net, x: net.quantile(x, 0.7),
    "jacobian": lambda net, x: net.jacobian(x),
}


@pytest.fixture(params=[(1, False), (2, True)], ids=["one network", "an ensemble of logarithms"])
def net(request, rng):
    """A network of two outputs, in which every part of the coding and the error bars is at work."""
    members, log = request.param
    net = sh.Ensemble([4, 3, 2], members=members, seed=0)
    parts = {"columns": (Column(), Column()), "features": FEATURES, "fills": True}
    net.input_scaling = Coding([0.1] * 4, [0.8] * 4, -1, 1, **parts)
    net.output_scaling = TargetCoding([1, 2], [4, -5], log=log, excess=0.01 * log)
    order = net.model.architecture.weight_count
    posterior = Posterior(
        rng.uniform(0.1, 0.2, (members, 2)),
        np.tril(rng.normal(0, 0.1, (members, order, order))),
        *np.outer([-0.7, 0.7], np.ones(4)),
        *rng.uniform(0.1, 0.5, (5, 2)),
        relevance=rng.uniform(size=4),
        sources=np.array([[0, 4], [4, 2]]),
        knots=np.sort(rng.normal(size=(2, 2, 3))),
        levels=rng.normal(0, 0.3, (2, 2, 3)),
        skew=rng.normal(0, 0.1, (2, 25)),
        is_whole=np.zeros(2),
    )
    net.model = replace(net.model, posterior=posterior)
    return net


@pytest.fixture
def x(rng):
    x = rng.normal(size=(5, 2))
    x[1, 0] = np.nan
    return x


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_row_alone_gets_what_it_gets_among_others(net, x, dtype):
    x = x.astype(dtype)
    for name, call in CALLS.items():
        alone = np.concat([call(net, row[None]) for row in x])
        np.testing.assert_allclose(alone, call(net, x), equal_nan=False, strict=True, err_msg=name)


def test_many_rows_get_what_a_few_do(net, x, backend, monkeypatch):
    monkeypatch.setattr(backend, "block_bytes", 1 << 15)
    rows = np.arange(1501) % len(x)
    for name, call in CALLS.items():
        np.testing.assert_allclose(call(net, x[rows]), call(net, x)[rows], err_msg=name)


@pytest.mark.parametrize("name", CALLS)
def test_an_infinity_in_a_row_alone_is_refused(net, name):
    with pytest.raises(ValueError, match="infinity at row 0, column 1"):
        CALLS[name](net, np.array([[np.nan, -np.inf]]))
