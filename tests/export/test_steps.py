"""One step of a time-series network, repeated in each program, gives what `simulate` does."""

import subprocess
from typing import Any, NamedTuple

import exported
import numpy as np
import pytest
import scipy.io

from shallows.export import to_casadi, to_fmu, to_fortran, to_matlab, to_onnx
from shallows.series.labels import Labels

pytestmark = [pytest.mark.once, pytest.mark.program]

ROWS = 20
SHAPES = [
    {"members": 4, "clips": True, "labels": Labels(("time", "*/ flow"), ("a", "a_start"), 0.1)},
    {"members": 4, "clips": True, "softness": None, "delays": ((1, 2), (1,))},
    {"members": 1, "hidden": (), "inputs": 1, "outputs": 1, "delays": ((5,), (1,))},
    {"inputs": 0, "delays": ((), (2,)), "hidden": (3, 2)},
    {"delays": ((0,), ()), "transfer": ["poslin", "softmax"]},
]


class Case(NamedTuple):
    """A model, its first state as the manual describes that, later inputs, and their outputs."""

    model: Any
    state: Any
    x: Any
    y: Any

    def check(self, found):
        np.testing.assert_allclose(np.reshape(found, self.y.shape), self.y, 0, 1e-9)


@pytest.fixture
def cases(random_narx, rng):
    def case(model):
        first, series = model.warmup, model.model
        x, y = (
            rng.normal(size=(first + ROWS, series.inputs)),
            rng.normal(size=(first, series.outputs)),
        )
        x_rows, y_rows = max(model.input_delays, default=0), max(model.feedback_delays, default=1)
        latest = y[-y_rows:] if first else np.zeros(series.outputs)
        parts = x[first - x_rows : first], np.tile(latest, model.members)
        return Case(model, np.concat(parts, axis=None), x[first:], model.simulate(x, y)[first:])

    return [case(random_narx(**shape)) for shape in SHAPES]


def test_onnx_steps_several_schedules(cases, tmp_path):
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    for case in cases:
        to_onnx(case.model, path := tmp_path / "plant.onnx")
        onnx.checker.check_model(path, full_check=True)
        session = runtime.InferenceSession(path, providers=["CPUExecutionProvider"])
        state, found = np.array([case.state + 1, case.state]), []
        for row in case.x:
            given = {"state": state} | ({"x": np.array([-row, row])} if row.size else {})
            state, y = session.run(["next_state", "y"], given)
            found.append(y[1])
        case.check(found)


def test_casadi_steps_and_has_the_slopes_of_a_step(cases):
    casadi = pytest.importorskip("casadi")
    for case in cases:
        step = to_casadi(case.model)
        case.check(step.mapaccum(ROWS)(case.state, *[case.x.T] * bool(case.x.size))[1].full().T)
    for model, vector, x, _ in cases[:2]:
        u, state = casadi.SX.sym("u", 2), model.start(x, x)._replace(vector=vector)
        step = to_casadi(model)
        later = step(step(vector, u)[0], x[1])[1]
        slopes = casadi.Function("slopes", [u], [casadi.jacobian(later, u)])(x[0]).full()
        above, below = (
            model.step(model.step(state, x[0] + h * np.eye(2))[0], x[1])[1] for h in (1e-6, -1e-6)
        )
        np.testing.assert_allclose(slopes.T, (above - below) / 2e-6, 0, 1e-7)


def test_octave_steps(cases, tmp_path):
    script, data = "load in.mat;", {}
    for k, case in enumerate(cases):
        to_matlab(case.model, tmp_path / f"plant{k}.m")
        data |= {f"state{k}": case.state[:, None], f"x{k}": case.x.T}
        arguments = f"state{k}" + f", x{k}(:, t)" * bool(case.x.size)
        script += f"for t = 1:{ROWS}, [state{k}, y{k}(:, t)] = plant{k}({arguments}); end;"
    script += "try, plant0(state0, x0); catch problem, disp(problem.message); end;"
    scipy.io.savemat(tmp_path / "in.mat", data)
    command = [exported.required("octave-cli"), "--norc", "--no-history", "--eval"]
    printed = subprocess.check_output([*command, script + "save -v6 out.mat y*;"], cwd=tmp_path)
    assert b"same number of columns" in printed
    for k, case in enumerate(cases):
        case.check(scipy.io.loadmat(tmp_path / "out.mat")[f"y{k}"].T)


def test_fortran_steps(cases, tmp_path):
    modules, blocks = [], []
    for k, (model, state, x, y) in enumerate(cases):
        to_fortran(model, tmp_path / "plant.f90", name=f"plant{k}")
        modules.append((tmp_path / "plant.f90").read_text(encoding="utf-8"))
        blocks.append(f"""
            block
              use plant{k}_module
              double precision :: s({state.size}), next({state.size})
              double precision :: x({x[0].size}), y({y[0].size})
              integer :: row
              read *, s
              do row = 1, {ROWS}
                if (size(x) > 0) read *, x
                call plant{k}(s, {"x, " * bool(x.size)}next, y)
                s = next
                print '(es25.17)', y
              end do
            end block
        """)
    (tmp_path / "main.f90").write_text("\n".join([*modules, "program main", *blocks, "end\n"]))
    flags = "-std=f2008", "-pedantic", "-Wall", "-Wextra", "-Werror", "-fcheck=bounds"
    subprocess.check_call(
        [exported.required("gfortran"), *flags, "main.f90", "-omain"], cwd=tmp_path
    )
    lines = [" ".join(map(str, row)) for case in cases for row in (case.state, *case.x) if row.size]
    printed = subprocess.check_output(tmp_path / "main", input="\n".join([*lines, ""]), text=True)
    ends = np.cumsum([case.y.size for case in cases])
    for case, found in zip(cases, np.split(np.array(printed.split(), float), ends), strict=False):
        case.check(found)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_unit_advances_a_row_each_model_step_and_holds_between(random_narx, rng, tmp_path, shape):
    exported.required("cc")
    fmpy, model = pytest.importorskip("fmpy"), random_narx(**shape)
    to_fmu(model, path := str(tmp_path / "plant.fmu"))
    assert pytest.importorskip("fmpy.validation").validate_fmu(path) == []
    description, series, first = fmpy.read_model_description(path), model.model, model.warmup
    inputs, outputs, (*starts, clock) = (
        [each.valueReference for each in description.modelVariables if each.causality == kind]
        for kind in ("input", "output", "parameter")
    )
    is_direct = [bool(each.dependencies) for each in description.outputs]
    assert is_direct == [0 in model.input_delays] * series.outputs
    x, level = rng.normal(size=(ROWS, series.inputs)), rng.normal(size=series.outputs)
    x[-4:], seconds = x[-4], series.labels.seconds or 1
    wanted = model.simulate(np.vstack([x[[0] * first], x]), np.tile(level, (first, 1)))[first:]

    folder = fmpy.extract(path, tmp_path / "unit")
    unit = fmpy.instantiate_fmu(folder, description, logger=lambda *_: None)
    assert unit.getReal([clock]) == [seconds]
    unit.setupExperiment(startTime=7.05)
    unit.enterInitializationMode()
    unit.setReal([*starts, *inputs], [*level, *x[0]])
    unit.exitInitializationMode()
    for third in range(3 * (ROWS - 4)):
        unit.setReal(inputs, x[third // 3] + third % 3)  # Between rows, inputs are not read.
        np.testing.assert_allclose(unit.getReal(outputs), wanted[third // 3], 0, 1e-9)
        unit.doStep(7.05 + third * seconds / 3, seconds / 3)
    unit.setReal(inputs, x[-4])
    saved = unit.getFMUstate()
    for _ in range(2):
        unit.setFMUstate(saved)
        unit.doStep(7.05 + (ROWS - 4) * seconds, 3.5 * seconds)
        np.testing.assert_allclose(unit.getReal(outputs), wanted[-1], 0, 1e-9)
    unit.freeFMUstate(saved)
    unit.reset()
    unit.setReal([clock], [0])
    with pytest.raises(Exception, match="fmi2DoStep failed"):
        unit.doStep(0, 1)
    unit.freeInstance()
