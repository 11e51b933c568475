"""The C of a time-series network gives what `simulate` and `predict` do."""

import ctypes
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import shallows as sh
from shallows.export import to_c, to_equations, to_onnx, to_pyomo, to_xlsx
from shallows.series.labels import Labels

pytestmark = pytest.mark.once

# A program that owns the state, and sees the export only through its declarations.
CALLER = """
#define plant_DECLARATIONS_ONLY
#include "plant.c"
int run(int rows, int inputs, int outputs, int measures, const REAL *x, const REAL *y, REAL *out);
int run(int rows, int inputs, int outputs, int measures, const REAL *x, const REAL *y, REAL *out) {
    plant_state state;
    int strayed = 0;
    plant_start(&state, x, y);
    for (int t = plant_warmup; t < rows; t++) {
        strayed += plant_step(&state, x + t * inputs, out + t * outputs);
        if (measures) plant_measure(&state, y + t * outputs);
    }
    return strayed;
}
"""


@pytest.fixture
def exported(compiled, tmp_path):
    """A function that compiles a model, and returns one that runs it over a record."""

    def exported(model, dtype="float64"):
        to_c(model, tmp_path / "plant.c", name="plant", dtype=dtype)
        real = "double" if dtype == "float64" else "float"
        (tmp_path / "caller.c").write_text(CALLER.replace("REAL", real))
        library = compiled(tmp_path / "plant.c", tmp_path / "caller.c")

        def run(x, y, measures=False):
            arrays = [np.array(each, dtype, order="C") for each in (x, y, y)]
            pointers = (each.ctypes.data_as(ctypes.c_void_p) for each in arrays)
            strayed = library.run(*x.shape, y.shape[1], measures, *pointers)
            return arrays[2][model.warmup :], strayed

        return run

    return exported


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ({"members": 4, "clips": True}, "float64"),
        ({"members": 3, "clips": True}, "float32"),
        ({"members": 1, "hidden": (), "delays": ((5,), (1,))}, "float64"),
        ({"inputs": 0, "delays": ((), (2,)), "hidden": (3, 2)}, "float64"),
        ({"delays": ((0,), ()), "transfer": ["poslin", "softmax"]}, "float64"),
    ],
)
def test_steps_are_a_simulation_and_with_measurements_a_prediction(
    random_narx, exported, rng, shape, dtype
):
    model = random_narx(**shape, labels=Labels(outputs=("*/ level", "??/")))
    x, y = rng.normal(size=(50, model.model.inputs)), rng.normal(size=(50, 2))
    run, first, tolerance = exported(model, dtype), model.warmup, 1e3 * np.finfo(dtype).eps
    simulated, strayed = run(x, y)
    assert not strayed
    np.testing.assert_allclose(simulated, model.simulate(x, y[:first])[first:], 0, tolerance)
    np.testing.assert_allclose(run(x, y, True)[0], model.predict(x, y)[first:], 0, tolerance)
    y[first:] = np.nan  # A measurement that is missing leaves the estimate.
    np.testing.assert_array_equal(run(x, y, True)[0], simulated)


def test_sparse_readings_keep_a_slow_plant_on_course(exported, rng):
    from scipy.signal import lfilter

    same, layers = sh.Scaling.identity, sh.network.Architecture.of([3, 1])
    network = sh.network.Model(layers, np.zeros((1, 4)), same(3), same(1))
    shortcut, bounds = np.array([[[0.01], [1.8], [-0.81]]]), np.array([[-9.0], [9.0]])
    delays = sh.series.Delays((1,), (1, 2))
    model = sh.NARX.from_model(sh.series.SeriesModel(network, shortcut, delays, same(1), bounds))
    x = np.repeat(rng.uniform(-1, 1, (20, 1)), 20, axis=0)
    truth = lfilter([0, 0.01], [1, -1.8, 0.81], x, axis=0)  # A double pole at 0.9.
    y = truth + rng.normal(0, 0.001, truth.shape)
    y[2:][np.arange(len(y) - 2) % 5 < 4] = np.nan
    found, strayed = exported(model)(x, y, True)
    assert not strayed
    np.testing.assert_allclose(found, truth[2:], 0, 0.01)
    np.testing.assert_allclose(found, model.predict(x, y)[2:], 0, 1e-12)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_scattered_readings_are_taken_in_as_by_step(random_narx, exported, rng, dtype):
    model, (x, y) = random_narx(members=4, clips=True), rng.normal(size=(2, 50, 2))
    y[3:][rng.random((47, 2)) < 0.6] = np.nan
    state, wanted = model.start(x[:3], y[:3]), []
    for row, reading in zip(x[3:], y[3:], strict=True):
        state, y_next = model.step(state, row, reading)
        wanted.append(y_next)
    found, _ = exported(model, dtype)(x, y, True)
    np.testing.assert_allclose(found, wanted, 0, 1e3 * np.finfo(dtype).eps)


def test_a_runaway_is_clipped_alike_and_reported(random_narx, exported, rng):
    model = random_narx(clips=True).model
    model = sh.NARX.from_model(replace(model, shortcut=np.abs(10 * model.shortcut)))
    x, y = rng.normal(size=(2, 50, 2))
    simulated, strayed = exported(model)(x, y)
    assert strayed
    with pytest.warns(RuntimeWarning, match="runs away"):
        np.testing.assert_allclose(simulated, model.simulate(x, y[:3])[3:])


def test_what_cannot_be_exported_is_refused(random_narx, tmp_path):
    with pytest.raises(ValueError, match="float32 is too coarse"):
        to_c(random_narx(variances=np.full((1, 2), 1e-14)), tmp_path / "a.c", dtype="float32")
    for export in to_equations, to_pyomo, partial(to_xlsx, path=tmp_path / "a.xlsx"):
        with pytest.raises(TypeError, match=r"keeps a state.*Use to_c"):
            export(random_narx())
    with pytest.raises(ValueError, match="float64 alone"):
        to_onnx(random_narx(), tmp_path / "a.onnx", dtype="float32")
    assert not list(tmp_path.iterdir())
