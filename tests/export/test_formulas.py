"""Every transfer function, and every operation of a traced formula, in every export."""

import math

import numpy as np
import pytest

import shallows as sh
from shallows.backend import graph
from shallows.backend.tracer import trace

pytestmark = pytest.mark.once


def along(axis):
    return {"axis": axis, "keepdims": True}


def unary(op):
    return lambda xp, n: getattr(xp, op)(n)


def comparison(op):
    return lambda xp, n: xp.astype(getattr(xp, op)(n, 1.0), n.dtype)


ELEMENTWISE = {
    **{op: unary(op) for op in graph.UNARY},
    **{op: comparison(op) for op in graph.COMPARISONS},
    "order of sums": lambda xp, n: 0.25 - (n - (1e20 * n + -1e20 * n)) - -n * -3,
    "order of products": lambda xp, n: 3 / (n / (0.7 * xp.negative(-n * n))),
    "negated power": lambda xp, n: -(abs(n) ** 1.7),
    "power of a negative": lambda xp, n: (-n) ** 5,
    "exponent": lambda xp, n: 2.5**-n,
    "maximum": lambda xp, n: xp.maximum(1.0, n) + xp.maximum(n, 2.0),
    "minimum": lambda xp, n: xp.minimum(-1.0, n) + xp.minimum(n, -2.0),
    "copysign": lambda xp, n: xp.copysign(1 + 1e-9, n) * xp.copysign(n, -3.0),
    "logic": lambda xp, n: xp.where((n > 2) | (n > -1) & ~(n > 0), n, 7.0),
    "logic in brackets": lambda xp, n: xp.where(((n > 2) | (n < 0)) & (n > -1), n, 7.0),
    "choice of conditions": lambda xp, n: xp.where(xp.where(n > 0, n > 1, n < -2), n, 7.0),
    "constant conditions": lambda xp, n: xp.where(
        xp.ones_like(n > 0) & ~xp.zeros_like(n > 0), n, 7
    ),
    "number as condition": lambda xp, n: xp.where(xp.astype(n, bool), n, 7.0),
    "caught NaN": lambda xp, n: xp.where(xp.isnan(xp.sqrt(n)), 7.0, n),
    "made NaN": lambda xp, n: xp.where(n < 0, math.nan, n),
    "one-sided clip": lambda xp, n: xp.clip(n, min=-1.0),
    "constant": lambda xp, n: xp.full_like(xp.maximum(n, 0.0), 0.3),
    "nearly nothing": lambda xp, n: n * (1 + 1e-9) / (1 - 1e-9) + 1e-60,
}
OF_VECTORS = {
    "sum": lambda xp, n, axis: n * xp.sum(abs(n), **along(axis)),
    "mean": lambda xp, n, axis: n * xp.mean(abs(n), **along(axis)),
    "max": lambda xp, n, axis: xp.ones_like(n) * xp.max(n, **along(axis)),
    "min": lambda xp, n, axis: xp.ones_like(n) * xp.min(n, **along(axis)),
    "sum of a sum": lambda xp, n, axis: n * xp.sum(xp.sum(abs(n), **along(axis)), **along(axis)),
    "position": lambda xp, n, axis: n / xp.cumulative_sum(xp.ones_like(n), axis=axis),
    "position of a sum": lambda xp, n, axis: (
        n * xp.cumulative_sum(xp.ones_like(xp.sum(n, **along(axis))), axis=axis)
    ),
}
FUNCTIONS = {
    **{f.name: f for f in vars(sh).values() if isinstance(f, sh.TransferFunction)},
    "elu(0.3)": sh.elu.with_params(alpha=0.3),
    "leaky_relu(0)": sh.leaky_relu.with_params(slope=0),
    "leaky_relu(-0.2)": sh.leaky_relu.with_params(slope=-0.2),
    **{k: sh.TransferFunction(k, f, lambda xp, n: n) for k, f in ELEMENTWISE.items()},
    **{
        k: sh.TransferFunction(k, f, lambda xp, n, g, axis: g, fullderiv=True)
        for k, f in OF_VECTORS.items()
    },
}

ORDINARY = [0, 1e-30, 1e-9, 1e-3, 0.3, 0.5, 1, 1.5, 2, 3, 7.7, 20, 40, 80]
ROOTS = [k * math.pi / 2 for k in range(1, 20)]
FAR = [1e-300, 300, 700]
EXTREME = [710, 800, 1e8, 1e19, 1e160, 1e300, math.inf, math.nan]


def case(f, sizes, dtype="float64"):
    """Return a layer of `f`, inputs of these sizes and both signs, and NumPy's outputs."""
    x = np.array([[sign * size] for size in sizes for sign in (1, -1)], dtype)
    # The last unit ties with the first. Given infinity, the second is NaN and the others are not.
    weights = np.array([[1, 0, -0.5, 1] if f.fullderiv else [1]], dtype)
    if f.fullderiv and not np.isnan(x).any():
        weights[0, 1] = 0.25
    net = sh.Network([1, weights.size], [f], dtype=dtype)
    net.layers[0].weights, net.layers[0].bias = weights, np.zeros(weights.size)
    with np.errstate(all="ignore"):
        return net, x, f.value(np, (x * weights).T + 0, -2).T


def assert_all_agree(run, cases, rtol, atol=0, **options):
    outputs = run([(net, x) for net, x, _ in cases], **options)
    for (net, _, expected), y in zip(cases, outputs, strict=True):
        np.testing.assert_allclose(y, expected, rtol, atol, err_msg=repr(net.layers[0].transfer))


def test_the_cases_cover_every_operation():
    traced = [trace(f.value, ["float64"], 3, {"axis": -2}) for f in FUNCTIONS.values()]
    listed = graph.UNARY + graph.BINARY + graph.COMPARISONS + graph.LOGICAL + graph.REDUCTIONS
    others = ("input", "constant", "position", "astype", "where")
    assert {node.op for each in traced for node in each.nodes} == {*listed, *others}


def test_functions_keep_double_accuracy_into_their_tails(run):
    cases = [case(f, ORDINARY + ROOTS + FAR) for f in FUNCTIONS.values()]
    # Equations are for finite numbers. The next test has infinities for the other two.
    rows = [~np.isinf(y).any(axis=1) for _, _, y in cases]
    cases = [(net, x[kept], y[kept]) for (net, x, y), kept in zip(cases, rows, strict=True)]
    assert_all_agree(run, cases, rtol=4e-15)


@pytest.mark.parametrize("runner", ["run_c", "run_onnx"])
def test_overflow_infinity_and_nan_come_out_as_in_numpy(runner, request):
    cases = [case(f, EXTREME) for f in FUNCTIONS.values()]
    cases += [case(f, [math.inf]) for f in FUNCTIONS.values() if f.fullderiv]
    assert_all_agree(request.getfixturevalue(runner), cases, rtol=4e-15, atol=1e-307)


@pytest.mark.parametrize("runner", ["run_c", "run_onnx"])
def test_functions_export_in_float32(runner, request):
    cases = [case(f, [*ORDINARY, math.inf, math.nan], "float32") for f in FUNCTIONS.values()]
    assert_all_agree(request.getfixturevalue(runner), cases, 2e-6, 1e-37, dtype="float32")


@pytest.mark.parametrize("runner", ["run_c", "run_onnx"])
def test_rounding_to_float32_and_the_sign_of_zero_survive(runner, request, own):
    rounded = own(lambda xp, n: xp.astype(xp.astype(n, xp.float32), xp.float64) - n)
    signed = own(lambda xp, n: xp.copysign(2.0, -n))
    cases = [case(rounded, ORDINARY), case(signed, ORDINARY)]
    assert_all_agree(request.getfixturevalue(runner), cases, rtol=0)


def test_a_function_of_vectors_exports_for_one_unit(run):
    net = sh.Network([1, 1], ["compet"], seed=0)
    assert run([(net, [[-3.0], [2.0]])])[0].tolist() == [[1], [1]]


@pytest.mark.parametrize(
    ("formula", "reason"),
    [
        (lambda xp, n: n if n > 0 else -n, "branches on data"),
        (lambda xp, n: np.asarray(n), "calls NumPy"),
        (lambda xp, n: xp.acos(n), "xp.acos is not traced"),
        (lambda xp, n: n - xp.max(n, axis=-1, keepdims=True), "another axis"),
        (lambda xp, n: xp.sum(n, **along(-2)), "one value for each unit"),
        (lambda xp, n: xp.astype(n, xp.float16), "float16"),
    ],
)
def test_an_untraceable_formula_is_refused_with_the_reason(export, own, formula, reason):
    net = sh.Network([2, 2], [own(formula, "odd")])
    with pytest.raises(ValueError, match=f"'odd' cannot be exported.*cannot be traced.*{reason}"):
        export(net)
