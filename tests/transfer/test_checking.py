"""A wrong derivative is refused before training, and a right one never is."""

import math

import numpy as np
import pytest
from scipy.special import ndtr

import shallows as sh
from shallows.transfer.checking import check_derivative
from shallows.transfer.names import BUILT_IN


def gelu_slope(xp, n):
    return ndtr(n) + n * xp.exp(-n * n / 2) / math.sqrt(2 * math.pi)


WRONG = {
    "of the output": (lambda xp, n: xp.tanh(n), lambda xp, n: 1 - n**2),
    "sign": (lambda xp, n: xp.cos(n), lambda xp, n: xp.sin(n)),
    "factor": (lambda xp, n: 1.7159 * xp.tanh(n / 1.5), lambda xp, n: xp.cosh(n / 1.5) ** -2),
    "one side": (lambda xp, n: xp.abs(n), lambda xp, n: 1),
    "not a number": (lambda xp, n: n, lambda xp, n: xp.sqrt(n) ** 0 + 0 * xp.sqrt(n)),
    "tiny": (lambda xp, n: 1e-9 * xp.sin(n), lambda xp, n: 0),
}
RIGHT = {
    "corner": (lambda xp, n: xp.abs(n), lambda xp, n: xp.sign(n)),
    "many jumps": (lambda xp, n: n - xp.floor(1000 * n) / 1000, lambda xp, n: 1),
    "fast": (lambda xp, n: xp.sin(1e5 * n), lambda xp, n: 1e5 * xp.cos(1e5 * n)),
    "steep": (lambda xp, n: xp.tanh(100 * n), lambda xp, n: 100 / xp.cosh(100 * n) ** 2),
    "half undefined": (lambda xp, n: xp.log(n), lambda xp, n: 1 / n),
    "poles": (lambda xp, n: xp.tan(n), lambda xp, n: xp.cos(n) ** -2),
    "far from zero": (lambda xp, n: 1e9 + xp.sin(n), lambda xp, n: xp.cos(n)),
    "in float32": (lambda xp, n: xp.sin(xp.astype(n, xp.float32)), lambda xp, n: xp.cos(n)),
    "approximate": (lambda xp, n: n / (1 + xp.exp(-1.702 * n)), gelu_slope),
    "surrogate": (lambda xp, n: xp.sign(n), lambda xp, n: xp.cosh(n) ** -2),
    "straight through": (lambda xp, n: xp.round(n), lambda xp, n: 1),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_derivative_is_refused_and_the_network_is_unchanged(name):
    net = sh.Network([1, 3, 1], [sh.TransferFunction(name, *WRONG[name]), "purelin"], seed=0)
    model = net.model
    with pytest.raises(ValueError, match=f"derivative of {name} does not match.*at n = "):
        sh.train(net, [0, 1, 2], [0, 1, 4])
    assert net.model is model


@pytest.mark.once
def test_a_wrong_derivative_of_vectors_is_refused():
    def only_the_diagonal(xp, n, g, axis):
        a = sh.softmax.value(xp, n, axis)
        return g * a * (1 - a)

    f = sh.TransferFunction("shares", sh.softmax.value, only_the_diagonal, fullderiv=True)
    with pytest.raises(ValueError, match="along one direction"):
        check_derivative(f, 3)


@pytest.mark.once
@pytest.mark.parametrize("units", [2, 300])
def test_right_and_surrogate_derivatives_pass(units):
    own = [sh.TransferFunction(name, *formulas) for name, formulas in RIGHT.items()]
    assert {check_derivative(f, units) for f in [*own, *BUILT_IN.values()]} == {None}


@pytest.mark.slow
def test_a_step_trains_with_a_surrogate_gradient():
    step = sh.TransferFunction("step", *RIGHT["surrogate"], output=(-1, 1), active=(-2, 2))
    x = np.linspace(-1, 1, 40)
    record = sh.train(sh.Network([1, 8, 1], [step, "purelin"], seed=0), x, x, trainer="adam")
    assert min(record.loss) < record.loss[0] / 4
