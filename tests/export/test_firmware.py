"""What the C offers to small processors: single precision, a check of range, and error bars."""

import subprocess

import numpy as np
import pandas as pd
import pytest
from exported import every_example, examples, numbers, required

import shallows as sh
from shallows.export import to_c, to_equations

pytestmark = pytest.mark.once

X, NEW = np.random.default_rng(0).uniform([1, 300], [5, 400], (2, 80, 2))
NOISE = np.random.default_rng(1).normal(size=80)
Y = np.sin(X[:, 0]) + X[:, 1] / 100 + NOISE * X[:, 0] ** 2 / 200
QUICK = {"epochs": 10, "members": 2, "seed": 0}
CORTEX_M4 = "-mcpu=cortex-m4", "-mthumb", "-mfpu=fpv4-sp-d16", "-mfloat-abi=hard", "-Os"


@pytest.fixture
def built(compiled, tmp_path):
    def built(net, **options):
        to_c(net, tmp_path / "net.c", **options)
        return compiled(tmp_path / "net.c")

    return built


def in_range(library, x, dtype="float64"):
    return [library.predict_in_range(row.ctypes) for row in np.array(x, dtype, order="C")]


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("y", [Y, Y > 3.5], ids=["values", "classes"])
def test_the_training_rows_are_in_range_and_a_failed_sensor_is_not(built, y, dtype):
    library = built(sh.fit(X, y, **QUICK), dtype=dtype)
    assert all(in_range(library, X, dtype))
    faults = [[0.9, 350], [3, 401], [np.nan, 350], [3, np.inf], [3, -9999], [0, 0]]
    assert not any(in_range(library, faults, dtype))


def test_a_gap_is_in_range_only_where_training_had_gaps(built):
    table = pd.DataFrame({"a": np.where(NOISE > 1, np.nan, X[:, 0]), "kind": ["p", "q"] * 40})
    library = built(sh.fit(table, Y, **QUICK))
    assert in_range(library, [[np.nan, 0], [3, 1], [3, np.nan], [3, 2], [9, 0]]) == [1, 1, 0, 0, 0]


def test_gaps_are_remembered_when_their_indicator_is_dropped(built, notation, tmp_path):
    x = np.c_[np.where(NOISE > 1, np.nan, X[:, 0]), X[:, 1]]
    sh.fit(x, X[:, 0] + X[:, 1] / 30, max_weights=3, seed=0).save(tmp_path / "net")
    net, rows = sh.load(tmp_path / "net"), np.array([[np.nan, 350], [3, np.nan]])
    assert [feature.kind for feature in net.input_scaling.features] == ["value", "value"]
    assert in_range(built(net), rows) == [1, 0]
    values = {"x_1": rows[:1, 0], "x_2": rows[:1, 1]}
    exec(to_equations(net, for_print=True), {"__builtins__": notation}, values)
    np.testing.assert_allclose(values["y_1"], net(rows[:1]), rtol=1e-3)


def test_gaps_that_only_further_training_met_are_in_range(built):
    net = sh.fit(X[:50], Y[:50], **QUICK)
    sh.train(net, np.c_[X[50:, 0], np.where(NOISE > 0, np.nan, X[:, 1])[50:]], Y[50:], epochs=2)
    assert in_range(built(net), [[np.nan, 350], [3, np.nan]]) == [0, 1]


def test_a_network_that_knows_no_range_takes_any_finite_number(built):
    assert in_range(built(sh.Network([1, 1])), [[1e300], [np.nan], [-np.inf]]) == [1, 0, 0]


def spectra(x):
    bands = np.exp(-((np.linspace(0, 6, 40) - np.c_[[2, 4]]) ** 2))
    return x / [5, 400] @ bands + np.random.default_rng(0).normal(0, 1e-3, (len(x), 40))


@pytest.mark.slow
def test_new_spectra_are_in_range_unless_their_scores_are_not(built):
    library = built(sh.fit(spectra(X), Y, members=1, seed=0))
    assert np.mean(in_range(library, spectra(NEW))) > 0.7
    assert not any(in_range(library, 3 * spectra(NEW)))


WITH_BARS = {
    "ensemble": lambda: (sh.fit(X, np.c_[Y, -X[:, 0]], **QUICK), 1.2 * NEW),
    "uneven noise": lambda: (sh.fit(X, Y, hidden=[3], members=1, seed=0), NEW),
    "logarithm": lambda: (sh.fit(X, Y, target_transform="log", **QUICK), NEW),
    "counts": lambda: (sh.fit(X, np.round(Y), loss="poisson", **QUICK), NEW),
    "bounds": lambda: (sh.fit(X, np.minimum(Y, 4), bounds=(None, 4), **QUICK), NEW),
    "angle": lambda: (sh.fit(X, 200 * Y, periods={"y": 360}, **QUICK), NEW),
    "first order": lambda: (sh.fit(X, Y, hidden=[50, 50], trainer="adam", **QUICK), NEW),
    "curves": lambda: (sh.fit(X, spectra(X) ** 2, **QUICK), np.where(NEW < 1.3, np.nan, NEW)),
    "spectra": lambda: (sh.fit(spectra(X), Y, members=1, seed=0), spectra(NEW)),
}


@pytest.mark.parametrize("kind", WITH_BARS)
def test_error_bars_are_those_of_the_network(built, kind):
    net, x = WITH_BARS[kind]()
    expected = net.to("numpy", "float64").predict(x, return_std=True)[1].reshape(len(x), -1)
    for dtype, tolerance in ("float64", 1e-9), ("float32", 0.02):
        library, found = built(net, std=True, dtype=dtype), np.empty(expected.shape, dtype)
        for row, std in zip(np.array(x, dtype, order="C"), found, strict=True):
            library.predict_std(row.ctypes, std.ctypes)
        np.testing.assert_allclose(found, expected, tolerance, tolerance * expected.mean())


def test_error_bars_are_refused_where_there_are_none(tmp_path):
    with pytest.raises(ValueError, match="no error bars"):
        to_c(sh.Network([1, 1]), tmp_path / "net.c", std=True)


@pytest.mark.parametrize("y", [Y > 3.5, np.digitize(Y, [3, 4]).astype(str), np.c_[Y > 3, Y > 4]])
def test_a_classifier_is_told_first_that_it_has_no_error_bars(y, tmp_path):
    with pytest.raises(ValueError, match=r"^A classifier has no error bars"):
        to_c(sh.fit(X, y, **QUICK), tmp_path / "net.c", std=True)


def for_a_cortex(net, folder, **options):
    """Return the bytes of flash that the object takes, and the routines that it calls."""
    to_c(net, folder / "net.c", dtype="float32", **options)
    subprocess.run(
        [required("arm-none-eabi-gcc"), *CORTEX_M4, "-c", "net.c"], cwd=folder, check=True
    )
    size, called = (
        subprocess.check_output([*tool, "net.o"], cwd=folder, text=True).split()
        for tool in (["arm-none-eabi-size"], ["arm-none-eabi-nm", "-uj"])
    )
    return int(size[-3]), called


@pytest.mark.program
@every_example
def test_float32_needs_no_double_arithmetic(example, tmp_path, built):
    net, rows = examples()[example]
    _, called = for_a_cortex(net, tmp_path, std=net.model.has_error_bars)
    assert [name for name in called if not (name.endswith("f") or name.startswith("mem"))] == []
    assert not [name for name in called if name.startswith("__aeabi_d")]
    library, expected = built(net, dtype="float32"), net(rows)
    found = np.empty(expected.shape, np.float32)
    for row, y in zip(numbers(net, rows).astype(np.float32, order="C"), found, strict=True):
        library.predict(row.ctypes, y.ctypes)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.program
@pytest.mark.parametrize("y", [Y, X[:, 0] ** 3 * X[:, 1]], ids=["noisy", "exact"])
def test_a_calibration_of_forty_weights_takes_under_a_kilobyte(y, tmp_path):
    net = sh.fit(X, y, max_weights=40, seed=0)
    assert net.parameters.size > 20
    size, _ = for_a_cortex(net, tmp_path)
    assert size < 1000
