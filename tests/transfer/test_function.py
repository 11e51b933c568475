"""Information codes, parameters, look-up, and functions that users write."""

import copy
import pickle
from math import inf

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import shallows as sh
from shallows.backend.tracer import trace

EVERYWHERE = (-inf, inf)
MATLAB = {
    "compet": ("Competitive", (0, 1), EVERYWHERE, 1),
    "elliotsig": ("Elliot Sigmoid", (-1, 1), (-2, 2), 0),
    "elliot2sig": ("Elliot 2 Sigmoid", (-1, 1), (-2, 2), 0),
    "hardlim": ("Hard Limit", (0, 1), (0, 0), 0),
    "hardlims": ("Symmetric Hard Limit", (-1, 1), (0, 0), 0),
    "logsig": ("Log Sigmoid", (0, 1), (-4, 4), 0),
    "netinv": ("Inverse", EVERYWHERE, EVERYWHERE, 0),
    "poslin": ("Positive Linear", (0, inf), (0, inf), 0),
    "purelin": ("Linear", EVERYWHERE, EVERYWHERE, 0),
    "radbas": ("Radial Basis", (0, 1), (-2, 2), 0),
    "radbasn": ("Normalized Radial Basis", (0, 1), (-2, 2), 1),
    "satlin": ("Saturating Linear", (0, 1), (0, 1), 0),
    "satlins": ("Symmetric Saturating Linear", (-1, 1), (-1, 1), 0),
    "softmax": ("Soft Max", (0, 1), EVERYWHERE, 1),
    "tansig": ("Symmetric Tan Sigmoid", (-1, 1), (-2, 2), 0),
    "tribas": ("Triangle Basis", (0, 1), (-1, 1), 0),
}


def sine(**options):
    return sh.TransferFunction("sine", lambda xp, n: xp.sin(n), lambda xp, n: xp.cos(n), **options)


@pytest.mark.parametrize("name", MATLAB)
def test_information_codes_give_matlabs_answers(name):
    codes = "name", "output", "active", "fullderiv", "fpnames", "fpdefaults"
    f = getattr(sh, name)
    assert [f(code) for code in codes] == [*MATLAB[name], (), {}]
    assert f.info("output") == f.output == MATLAB[name][1]


def test_an_unknown_code_lists_the_known_ones():
    with pytest.raises(ValueError, match=r"'range'.*output"):
        sh.tansig("range")


def test_values_stay_in_the_output_range_and_reach_its_finite_ends(run, f):
    n = np.concatenate([np.linspace(-5, 5, 1001), [-1e6, 1e6]])
    a = run(f, np.stack([n, np.full_like(n, 20)]))[0]
    low, high = f.output
    assert low <= a.min() < max(low + 1e-5, -99)
    assert high >= a.max() > min(high - 1e-5, 99)


def test_only_functions_with_no_slope_say_that_they_are_not_differentiable(run, f):
    assert f.differentiable == run(f.derivative, [0.25, 0.5]).any()


@pytest.mark.parametrize("axis", [0, -1])
def test_value_and_pullback_trace_without_changing_dtype(f, dtype, axis):
    graph = trace(
        lambda xp, n, g: (f.value(xp, n, axis), f.pullback(xp, n, g, axis)), [dtype] * 2, ndim=2
    )
    assert [graph.nodes[output].dtype for output in graph.outputs] == [dtype] * 2
    assert (graph.axis is not None) == f.fullderiv


@pytest.mark.float64
def test_pullback_is_g_times_the_derivative(backend, host, run, rng, f):
    n, g = rng.normal(size=(2, 5, 3))
    with backend.running():
        got = host(f.pullback(backend.xp, backend.asarray(n), backend.asarray(g), -1))
    d = run(f.derivative, n, axis=-1)
    assert_allclose(got, np.einsum("qi,ijq->qj", g, d) if f.fullderiv else g * d, atol=1e-15)


def test_parameters_change_a_copy(run):
    half = sh.elu.with_params(alpha=np.float64(0.5))
    assert_allclose(run(half, [-1, 2], "float32"), [0.5 * np.expm1(-1), 2], rtol=1e-6)
    assert_allclose(run(half.derivative, [-1, 2]), [0.5 * np.exp(-1), 1])
    assert_allclose(run(sh.elu, [-1]), np.expm1(-1))
    assert (half.name, half.params, half.output) == ("elu", {"alpha": 0.5}, (-0.5, inf))
    assert (half("fpnames"), half("fpdefaults")) == (("alpha",), {"alpha": 1})
    assert repr(half) == "elu(alpha=0.5)"


@pytest.mark.parametrize(
    ("params", "error", "message"),
    [
        ({"slope": 1}, TypeError, "no parameter 'slope'; it has alpha"),
        ({"alpha": "1"}, TypeError, "real number"),
        ({"alpha": np.nan}, ValueError, "finite"),
    ],
)
def test_bad_parameters_are_refused(params, error, message):
    with pytest.raises(error, match=message):
        sh.elu.with_params(**params)


def test_functions_are_equal_when_formulas_and_parameters_are():
    assert len({sh.elu, sh.elu.with_params(alpha=1), sh.elu.with_params(alpha=2)}) == 2
    assert sh.hardlim != sh.hardlims
    assert sh.tansig != "tansig"


def test_functions_are_immutable():
    with pytest.raises(AttributeError, match="immutable"):
        sh.elu.name = "mine"
    with pytest.raises(AttributeError, match="immutable"):
        del sh.elu.name
    with pytest.raises(TypeError):
        sh.elu.params["alpha"] = 2


def test_pickles_and_copies_come_back_equal(f):
    f = f.with_params(**dict.fromkeys(f.params, 0.3))
    for twin in pickle.loads(pickle.dumps(f)), copy.deepcopy(f):
        assert (twin, hash(twin), twin.name, twin.output) == (f, hash(f), f.name, f.output)


def test_each_function_is_exported_documented_and_found_by_name(f):
    assert getattr(sh, f.name) is sh.transfer_function(f.name) is sh.transfer_function(f) is f
    assert f">>> {f.name}" in f.__doc__


def test_other_libraries_names_are_known():
    found = map(sh.transfer_function, ["relu", "tanh", "sigmoid", "logistic", "identity"])
    assert list(found) == [sh.poslin, sh.tansig, sh.logsig, sh.logsig, sh.purelin]


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        ("tansg", ValueError, "Did you mean 'tansig'"),
        ("ReLU", ValueError, "Did you mean 'relu'"),
        ("xyz", ValueError, "Choose from compet.*register_transfer"),
        (np.tanh, TypeError, "TransferFunction"),
    ],
)
def test_an_unknown_function_gets_a_hint(name, error, message):
    with pytest.raises(error, match=message):
        sh.transfer_function(name)


def test_registering_again_replaces_ones_own_function(monkeypatch):
    monkeypatch.setattr(sh.transfer.names, "_known", {})
    for f in sine(), sine():
        assert sh.register_transfer(f) is sh.transfer_function("sine") is f


@pytest.mark.parametrize("name", ["tansig", "tanh"])
def test_a_built_in_name_cannot_be_taken(name):
    with pytest.raises(ValueError, match="built-in"):
        sh.register_transfer(sh.TransferFunction(name, lambda xp, n: n, lambda xp, n: 1))
    assert sh.transfer_function(name) is sh.tansig


def test_ones_own_function_works_with_the_defaults(run):
    f, n = sine(), np.linspace(-2, 2, 5)
    assert_allclose(run(f, n), np.sin(n))
    assert_allclose(run(f.derivative, n), np.cos(n))
    assert (f("name"), f("output"), f("active")) == ("sine", EVERYWHERE, EVERYWHERE)


def test_a_numpy_constant_does_not_promote_a_float32_pass():
    c = np.sqrt(2)
    f = sh.TransferFunction("steep", lambda xp, n: c * n, lambda xp, n: c + 0 * n)
    n = np.ones(3, np.float32)
    assert f.value(np, n, 0).dtype == f.pullback(np, n, n, 0).dtype == np.float32


@pytest.mark.once
def test_a_number_beside_a_condition_is_not_rounded_to_true():
    f = sh.TransferFunction("f", lambda xp, n: n, lambda xp, n: xp.where(n < 0, 0.1, n > 0))
    assert_allclose(f.derivative([-1.0, 0, 1]), [0.1, 0, 1])


def test_ones_own_slope_may_be_a_bare_number(run):
    double = sh.TransferFunction("double", lambda xp, n: 2 * n, lambda xp, n: 2)
    expected = np.full((3, 4), 2, "float32")
    assert_array_equal(run(double.derivative, np.ones((3, 4)), "float32"), expected, strict=True)


def test_ones_own_function_of_vectors_need_not_trace(run):
    running_sum = sh.TransferFunction(
        "running_sum",
        lambda xp, n, axis: xp.cumulative_sum(n, axis=axis),
        lambda xp, n, g, axis: xp.flip(
            xp.cumulative_sum(xp.flip(g, axis=axis), axis=axis), axis=axis
        ),
        fullderiv=True,
    )
    n = np.arange(6).reshape(3, 2)
    assert_array_equal(run(running_sum, n), n.cumsum(axis=0))
    assert_array_equal(run(running_sum.derivative, n), np.dstack([np.tri(3)] * 2))


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: sh.TransferFunction(np.sin, np.sin, np.cos), TypeError, "name must be text"),
        (lambda: sh.TransferFunction("sine", lambda xp, n: n, None), TypeError, "derivative"),
        (lambda: sh.TransferFunction("sine", np.sin, np.cos), TypeError, "xp"),
        (lambda: sh.TransferFunction("x", lambda n: n, lambda n: 1), TypeError, "xp"),
        (lambda: sine(fullderiv=True), TypeError, "xp, n, axis"),
        (lambda: sine(params={"omega": 1}), TypeError, "xp, n, omega"),
        (lambda: sine(output=(1, -1)), ValueError, "output must be two numbers"),
        (lambda: sine(active=2), ValueError, "active must be two numbers"),
        (lambda: sh.register_transfer("sine"), TypeError, "TransferFunction"),
    ],
)
def test_a_badly_made_function_is_refused(make, error, message):
    with pytest.raises(error, match=message):
        make()
