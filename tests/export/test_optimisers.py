"""Networks in CasADi and Pyomo: their values, their derivatives and their optima."""

import functools
import pickle
import runpy
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from exported import CODING, coded, every_example, examples, numbers
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import shallows as sh
from shallows.coding import Feature
from shallows.export import to_casadi, to_pyomo
from shallows.export.casadi import casadi_function
from shallows.export.lowering import lowered

casadi = pytest.importorskip("casadi")
pyo = pytest.importorskip("pyomo.environ")
pytestmark = [pytest.mark.once, pytest.mark.program]

FORMULAS = runpy.run_path(Path(__file__).with_name("test_formulas.py"))
FUNCTIONS, case = FORMULAS["FUNCTIONS"], FORMULAS["case"]
SMOOTH = "tansig", "logsig", "silu", "softplus", "radbas", "elu"
SMOOTH += "softmax", "log_softmax", "radbasn"
FEW_TOWNS = replace(CODING, features=(*CODING.features[:6], Feature(4, "gap"), CODING.features[7]))
QUIET = {"print_time": False, "ipopt": {"print_level": 0, "sb": "yes", "tol": 1e-10}}


@functools.cache
def function_of(example):
    return to_casadi(examples()[example][0])


def by_casadi(net, x):
    return to_casadi(net).map(len(x))(x.T).full().T


def attached(net):
    m = pyo.ConcreteModel()
    m.net = to_pyomo(net)
    return m


def predicted(block, row):
    block.inputs.set_values(dict(enumerate(row.tolist())))
    return [pyo.value(each) for each in block.outputs.values()]


def by_pyomo(net, x):
    block = to_pyomo(net)
    return np.array([predicted(block, row) for row in x])


def derivatives(f, x, mode):
    """Return a function's Jacobians and Hessians at rows, by forward or reverse mode."""
    v = casadi.SX.sym("v", x.shape[1])
    first = casadi.jacobian(f(v), v, {f"allow_{mode}": False})
    second = casadi.jacobian(casadi.vec(first.T), v, {f"allow_{mode}": False})
    found = [*map(casadi.Function("both", [v], [first, second]), x)]
    hessians = [each.full().reshape(*first.shape, -1) for _, each in found]
    return np.array([each.full() for each, _ in found]), np.array(hessians)


def assert_derivatives_agree(net, x, step=1e-7):
    jacobians = net.jacobian(x)
    moves = step * np.eye(x.shape[1])
    hessians = np.stack([net.jacobian(x + h) - jacobians for h in moves], axis=-1) / step
    for mode in "forward", "reverse":
        first, second = derivatives(to_casadi(net), x, mode)
        assert_allclose(first, jacobians, 1e-9, 1e-12, equal_nan=False)
        assert_allclose(second, hessians, 1e-4, 1e-5, equal_nan=False)


def squashing(transfer="silu"):
    net = sh.Ensemble([3, 4, 2], [transfer, "purelin"], members=2, seed=0)
    limits = {"low": [-1, -np.inf, -2], "high": [1, 0.5, np.inf], "softness": [0.5, 1, 2]}
    net.input_scaling = sh.coding.Coding(offset=np.zeros(3), gain=np.ones(3), **limits)
    return net


@every_example
def test_casadi_predicts_as_the_network_does(example):
    net, table = examples()[example]
    x = numbers(net, table)
    y = function_of(example).map(len(x))(x.T).full().T
    assert_allclose(y, net(table).reshape(len(x), -1), 1e-9, 1e-12)


@every_example
def test_pyomo_predicts_as_the_network_does_and_writes_an_nl_file(example, tmp_path):
    net, table = examples()[example]
    x, m = numbers(net, table), attached(net)
    for row in np.flatnonzero(~np.isnan(x[:, :3]).any(axis=1) & ~np.isnan(x[:, -1]))[:2]:
        assert_allclose(predicted(m.net, x[row]), np.ravel(net(table)[row]), 1e-9, 1e-12)
    m.cost = pyo.Objective(expr=m.net.outputs[0])
    m.write(str(tmp_path / "m.nl"), io_options={"symbolic_solver_labels": True})
    assert "net.inputs[0]" in (tmp_path / "m.col").read_text().split()


@pytest.mark.parametrize("run", [by_casadi, by_pyomo])
def test_every_transfer_function_and_operation_agrees(run):
    for name, f in FUNCTIONS.items():
        if run is by_pyomo and name == "caught NaN":
            with pytest.raises(ValueError, match="whether sqrt gave NaN"):
                to_pyomo(case(f, [1])[0])
            continue
        net, x, y = case(f, [0, 1e-9, 0.3, 1, 2, 7.7, 40, 800])
        kept = np.isfinite(y).all(axis=1)
        assert_allclose(run(net, x[kept]), y[kept], 1e-9, 1e-12, err_msg=name)


@pytest.mark.parametrize("name", SMOOTH)
def test_derivatives_are_right_at_zero_at_ties_and_where_exp_overflows(name):
    net = sh.Network([2, 3], [name])
    net.layers[0].weights, net.layers[0].bias = np.array([[1, 0, 0.5], [0, 1, 0.5]]), np.zeros(3)
    sizes = [0, 1, -1, 30, -400, 800, -800, -2000]
    assert_derivatives_agree(net, np.array([[a, b] for a in sizes for b in (0, 1, -0.3)], float))


def test_derivatives_are_right_within_and_beyond_the_squashing_limits():
    net, sizes = squashing(), [0, 0.3, -0.9, 1.5, -3, 1e3, -1e12]
    assert_derivatives_agree(net, np.outer(sizes, np.ones(3)))
    x = np.array([[1, 0.5, -2], [-1, 0, 0]])
    assert_allclose(derivatives(to_casadi(net), x, "forward")[0], net.jacobian(x), 1e-9)


@pytest.mark.parametrize("example", ["messy", "angles"])
def test_slopes_pass_through_a_coding_with_gaps(example):
    net, table = examples()[example]
    x = numbers(net, table)
    y = function_of(example)(v := casadi.SX.sym("v", 5))
    for mode in "forward", "reverse":
        f = casadi.Function("f", [v], [casadi.jacobian(y, v, {f"allow_{mode}": False})[:, 0]])
        assert_allclose(f.map(len(x))(x.T).full().T, net.jacobian(table)[..., 0], 1e-9, 1e-12)


def test_a_casadi_function_expands_and_generates_code():
    net, x = squashing(), casadi.MX.sym("x", 3)
    f = to_casadi(net)
    assert (f.name_in(), f.name_out()) == (["x"], ["y"])
    expanded = casadi.Function("outer", [x], [f(x)]).expand()
    assert_allclose(expanded([1, 2, 3]).full().T, net([[1, 2, 3]]), 1e-12)
    generator = casadi.CodeGenerator("net")
    generator.add(f)
    assert "int net(" in generator.dump()


def test_the_casadi_printer_gives_each_result_in_order():
    net, x = examples()["ensemble"]
    y, in_range = casadi_function(lowered(net.model, "in_range"), "f")(x[0] + 1000)
    assert_allclose(y.full().T, net(x[:1] + 1000), 1e-9)
    assert in_range.full().tolist() == [[0]]


@pytest.fixture(scope="module")
def problem():
    """A network, and SciPy's least first output on a box where the second is at least 0.8."""
    x = np.random.default_rng(0).uniform(-1, 1, (80, 2))
    y = np.c_[(x**2).sum(axis=1), x[:, 0] + np.sin(x[:, 1])]
    net = sh.fit(x, y, hidden=[6], members=2, epochs=40, seed=0)
    limit = {"type": "ineq", "fun": lambda v: net(v)[0, 1] - 0.8}
    best = minimize(
        lambda v: (net(v)[0, 0], net.jacobian(v)[0, 0]),
        [0, 0],
        jac=True,
        bounds=[(-1, 1)] * 2,
        constraints=limit | {"jac": lambda v: net.jacobian(v)[0, 1]},
        tol=1e-14,
    )
    assert net(best.x)[0, 1] == pytest.approx(0.8)
    return net, best.x


def test_ipopt_reaches_scipys_optimum_through_casadi(problem):
    (net, best), x = problem, casadi.MX.sym("x", 2)
    y = to_casadi(net)(x)
    solver = casadi.nlpsol("solver", "ipopt", {"x": x, "f": y[0], "g": y[1]}, QUIET)
    assert_allclose(solver(lbx=-1, ubx=1, lbg=0.8)["x"].full().ravel(), best, atol=1e-6)


def test_ipopt_reaches_scipys_optimum_from_pyomos_nl_file(problem, tmp_path):
    net, best = problem
    m = attached(net)
    m.cost = pyo.Objective(expr=m.net.outputs[0])
    m.limit = pyo.Constraint(expr=m.net.outputs[1] >= 0.8)
    m.write(str(tmp_path / "m.nl"), io_options={"export_defined_variables": False})
    nl = casadi.NlpBuilder()
    nl.import_nl(str(tmp_path / "m.nl"))
    found = casadi.nlpsol("solver", "ipopt", nl, QUIET)(lbx=-1, ubx=1, lbg=nl.g_lb, ubg=nl.g_ub)
    assert_allclose(found["x"].full().ravel(), best, atol=1e-6)


@pytest.mark.parametrize("transfer", ["tansig", "logsig", "silu"])
def test_usual_networks_need_no_choice_but_one_abs_for_each_limit(transfer, tmp_path):
    for net, limits in (sh.Network([3, 4, 2], [transfer] * 2), 0), (squashing(transfer), 4):
        m = attached(net)
        m.cost = pyo.Objective(expr=m.net.outputs[0])
        m.write(str(tmp_path / "m.nl"), io_options={"symbolic_solver_labels": True})
        text = (tmp_path / "m.nl").read_text()
        assert (text.count("# if"), text.count("# abs")) == (0, limits)


def test_the_outputs_of_a_deep_network_are_read_without_following_every_path():
    net, x = sh.Network([2, *[4] * 20, 1], ["silu"] * 21, seed=0), np.array([[1.0, -2.0]])
    assert_allclose(by_pyomo(net, x), net(x), 1e-9)


def test_a_copy_has_its_own_inputs_under_the_users_names():
    m = attached(coded(coding=FEW_TOWNS, names=("*/", "=1+1")))
    clone, before = pickle.loads(pickle.dumps(m.clone())), pyo.value(m.net.outputs[1])
    assert clone.net.named_inputs["flow */"] is clone.net.inputs[0]
    clone.net.inputs[0].fix(3)
    assert pyo.value(clone.net.named_outputs["=1+1"]) != before == pyo.value(m.net.outputs[1])


def test_inputs_start_amid_the_data_and_categories_are_fixed():
    inputs = [*to_pyomo(coded(coding=FEW_TOWNS)).inputs.values()]
    assert [each.value for each in inputs] == [2, 0, 19000, 0, 0]
    assert [each.fixed for each in inputs] == [False, True, False, False, True]


@pytest.mark.parametrize("export", [to_casadi, to_pyomo])
def test_rounding_to_float32_is_refused(export):
    f = sh.TransferFunction("coarse", lambda xp, n: xp.astype(n, xp.float32), lambda xp, n: n)
    with pytest.raises(ValueError, match="rounds to float32"):
        export(sh.Network([1, 1], [f]))


@pytest.mark.parametrize(("export", "extra"), [(to_casadi, "casadi"), (to_pyomo, "pyomo")])
def test_a_missing_package_names_its_extra(export, extra, monkeypatch):
    for module in "casadi", "pyomo.environ":
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf"\[{extra}\]"):
        export(sh.Network([1, 1]))
