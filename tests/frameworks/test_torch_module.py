"""`export.to_torch`."""

import copy
import io
import pickle
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import shallows as sh
from shallows.export import to_torch

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "flow": np.where(RNG.random(90) < 0.1, np.nan, RNG.lognormal(0, 2, 90)),
        "maker": RNG.choice(["a", "b", "c"], 90),
        "day": pd.date_range("2020-01-01", periods=90, freq="17D"),
        "count": 1e9 + RNG.random(90),
    }
)
HEAD = np.exp(TABLE["count"] - 1e9 + (TABLE["maker"] == "a"))


def fitted(y=HEAD, **options):
    return sh.fit(TABLE, y, hidden=3, epochs=5, seed=0, backend="numpy", **options)


@pytest.mark.parametrize(
    "options",
    [
        {"members": 1},
        {"members": 2, "target_transform": "log"},
        {"members": 2, "y": HEAD > 2},
        {"members": 2, "periods": {"day": 29.5, "y": 3}},
    ],
    ids=["network", "logarithm", "classes", "periods"],
)
def test_it_predicts_as_the_network_does_and_goes_back(options):
    net = fitted(**options)
    module = to_torch(net)
    assert_allclose(module(module.numbers(TABLE)).detach(), net(TABLE), rtol=1e-12, strict=True)
    assert sum(each.numel() for each in module.parameters()) == net.parameters.size
    again = module.to_network("numpy")
    assert (type(again), again.classes) == (type(net), net.classes)
    assert_array_equal(again(TABLE), net(TABLE))


def test_an_index_that_is_no_category_is_a_gap():
    module = to_torch(fitted(members=1))
    x = module.numbers(TABLE[:1]).repeat(5, 1)
    x[:, 1] = torch.tensor([np.nan, -1, 3, 0.5, 0])
    *gaps, known = module(x).tolist()
    assert gaps == pytest.approx([gaps[0]] * 4)
    assert known != pytest.approx(gaps[0])


def test_the_parameters_gradients_match_finite_differences():
    net = fitted(members=2)
    module, h = to_torch(net), 1e-6
    module(module.numbers(TABLE)).sum().backward()
    gradient = torch.cat([each.grad.flatten(1) for each in module.parameters()], dim=1).ravel()
    direction, start, sums = RNG.normal(size=len(gradient)), net.parameters, []
    for step in h, -h:
        net.parameters = start + step * direction
        sums.append(net(TABLE).sum())
    assert gradient.numpy() @ direction == pytest.approx((sums[0] - sums[1]) / (2 * h), rel=1e-5)


def test_float32_layers_keep_the_scaling_in_float64():
    net = fitted(members=1)
    module = to_torch(net).float()
    assert_allclose(module(module.numbers(TABLE)).detach(), net(TABLE), rtol=1e-4)


def test_it_takes_any_leading_axes_and_compiles():
    net, x = sh.Network([2, 3, 2], seed=0), torch.randn(4, 5, 2)
    module, expected = to_torch(net), net(x.reshape(20, 2)).reshape(4, 5, 2)
    compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
    for call in module, torch.func.vmap(module), compiled:
        torch.testing.assert_close(call(x), expected)
    compiled(x).sum().backward()
    assert module.layers[-1].bias.grad.tolist() == [20, 20]
    assert module(x[:0, 0]).shape == (0, 2)
    with pytest.raises(ValueError, match="takes 2 inputs"):
        module(x.mT)
    with pytest.raises(TypeError, match=r"module\.numbers"):
        module(x.numpy())


def test_copies_and_state_keep_the_weights_and_refuse_another_scaling():
    net = fitted(members=1)
    module, loaded, file = to_torch(net), to_torch(net), io.BytesIO()
    with torch.no_grad():
        module.layers[0].weights *= 2
    torch.save(module.state_dict(), file)
    loaded.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    x = module.numbers(TABLE)
    for each in loaded, copy.deepcopy(module), pickle.loads(pickle.dumps(module)):
        assert torch.equal(each(x), module(x))
    assert not np.allclose(module(x).detach(), net(TABLE))
    with pytest.raises(ValueError, match="another scaling"):
        to_torch(fitted(2 * HEAD, members=1)).load_state_dict(module.state_dict())


def test_the_example_removes_the_rise(capsys):
    runpy.run_path(Path(__file__).parents[2] / "examples" / "fine_tune.py")
    before, after = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines())
    assert after < before / 10
