"""The coding of columns, the labels and the target's transform travel with every export."""

import ctypes
import json
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from exported import CODING, HOSTILE, WITH_STEP, coded, messy_table, numbers

import shallows as sh
from shallows.coding import Coding, Feature
from shallows.coding.angles import Angle
from shallows.export import to_c, to_equations, to_onnx
from shallows.tables.columns import Column

pytestmark = pytest.mark.once


@pytest.fixture
def table(rng):
    return messy_table(rng)


def test_exports_agree_on_raw_columns_with_gaps_and_unseen_categories(run, table):
    nets = [
        coded(names=("*/", "=1+1"), log=True),
        coded(log=True, ceiling=[1.5, 0.5], coding=replace(CODING, features=WITH_STEP)),
        coded(low=[0, -np.inf], high=[0.2, 0.1]),
        coded(2, "exp_link", ceiling=[1.5, 0.5], low=[0.8, -np.inf]),
        coded(1, members=1, coding=replace(CODING, fills=False)),
        coded(coding=replace(CODING, low=-np.inf, high=np.inf)),
        coded(len(HOSTILE), "softmax", classes=HOSTILE),
    ]
    nets[0].output_scaling = replace(nets[0].output_scaling, offset=[1, 2], gain=[2, 3])
    for net, y in zip(nets, run([(net, numbers(net, table)) for net in nets]), strict=True):
        np.testing.assert_allclose(y, net(table), rtol=1e-10, atol=1e-12)
    assert np.isfinite(nets[0](table)).all()


def with_angles(members=2):
    return coded(5, members=members, angles=(Angle(0, 360), Angle(2, 24, -12)), names=(*"abc",))


def test_angles_come_from_their_sines_and_cosines(run, table):
    nets = [with_angles(), with_angles(members=1), coded(angles=(Angle(0, 1),))]
    for net, y in zip(nets, run([(net, numbers(net, table)) for net in nets]), strict=True):
        np.testing.assert_allclose(y, net(table), rtol=1e-10, atol=1e-12)
    points = coded(5, members=1)(table)
    angles = np.degrees(np.arctan2(points[:, 0], points[:, 3])) % 360
    hours = np.arctan2(points[:, 2], points[:, 4]) * 12 / np.pi
    np.testing.assert_allclose(nets[1](table), np.c_[angles, points[:, 1], hours], rtol=1e-10)


def test_the_day_of_the_month_is_that_of_the_calendar(run):
    dates = pd.date_range("1899-12-01", "2101-03-05", freq="59h")
    net, columns = sh.Network([2, 2]), (Column("day", "date"),)
    features = Feature(0, "day", (0, 31)), Feature(0, "day", (-1, 2))
    net.parameters = [1, 0, 0, 1, 0, 0]
    net.input_scaling = Coding([0, 0], [1, 1], columns=columns, features=features, fills=True)
    table = pd.DataFrame({"day": [*dates, pd.NaT]})
    expected = np.r_[np.c_[dates.day, 2 - dates.is_month_end], [[0, 0]]]
    np.testing.assert_array_equal(net(table), expected)
    np.testing.assert_array_equal(run([(net, numbers(net, table)[::7])])[0], expected[::7])


def test_plain_columns_are_squashed_and_filled(run):
    net, x = sh.Network([2, 3, 1], seed=0), [[0.5, np.nan], [1e300, -1e12], [np.nan, 1 + 1e-9]]
    net.input_scaling = Coding([0, 0], [1, 1], low=-1, high=1, softness=0.001, fills=True)
    np.testing.assert_allclose(run([(net, x)])[0], net(x), rtol=1e-12)


def test_an_index_that_is_no_category_is_a_gap(run):
    x = [[1, index, 19000, 0, index] for index in (np.nan, -1, 0.5, 1000, 1e300, np.inf, 0)]
    y = run([(coded(), x)])[0]
    np.testing.assert_allclose(y[1:-1], y[[0] * 5], rtol=1e-14)
    assert not np.allclose(y[-1], y[0])


@pytest.mark.parametrize("runner", ["run_c", "run_onnx"])
def test_float32_exports_agree_too(runner, request, table):
    net = coded(log=True)
    (y,) = request.getfixturevalue(runner)([(net, numbers(net, table))], "float32")
    np.testing.assert_allclose(y, net(table), rtol=1e-4)
    (y,) = request.getfixturevalue(runner)([(with_angles(), numbers(net, table))], "float32")
    np.testing.assert_allclose(y, with_angles()(table), atol=0.01)


def test_a_time_of_day_is_too_fine_for_float32(tmp_path):
    daily = replace(CODING, features=(*CODING.features[:-1], Feature(2, "wave", (1, 0))))
    with pytest.raises(ValueError, match="too coarse for input 'day'"):
        to_c(coded(coding=daily), tmp_path / "net.c", dtype="float32")


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_c_finds_categories_as_the_network_does(compiled, tmp_path, dtype):
    to_c(coded(), tmp_path / "net.c", dtype=dtype)
    find = compiled(tmp_path / "net.c").predict_category
    find.restype = np.ctypeslib.as_ctypes_type(dtype)
    texts = [*HOSTILE, " a-b\t", "A-B", "A_B", "a", "a-bc", "", " ", "\n/", "unseen"]
    rows = {"flow */": 0, "=1+1": texts, "day": pd.NaT, "serial": 0, "town": "town 12"}
    expected = numbers(coded(), pd.DataFrame(rows))
    np.testing.assert_array_equal([find(1, text.encode()) for text in texts], expected[:, 1])
    assert find(4, b"town 12") == expected[0, 4] == 12
    assert np.isnan([find(0, b"*/"), find(1, None)]).all()


@pytest.mark.parametrize("compiler", ["cc", "c++"])
def test_a_program_uses_the_names_of_inputs_categories_and_outputs(compiler, tmp_path):
    if not shutil.which(compiler):
        pytest.skip("there is no such compiler")
    net = coded(3, "softmax", classes=('"); exit(', "no", "yes"))
    to_c(net, tmp_path / "pump.c", name="pump")
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "pump.c"
        int main(void) {
            double x[5] = {0}, y[3];
            x[pump_x_flow] = 2.5;
            x[pump_x_1_1] = pump_x_1_1_exit;
            x[pump_x_day] = NAN;
            x[pump_x_town] = pump_x_town_Town_7;
            pump(x, y);
            printf("%.17g %s", y[pump_y_yes], pump_label(y));
        }
    """)
    subprocess.run([compiler, "-Wall", "-Werror", "main.c", "-lm"], cwd=tmp_path, check=True)
    printed = subprocess.check_output([tmp_path / "a.out"], text=True).split(maxsplit=1)
    row = pd.DataFrame([[2.5, HOSTILE[1], pd.NaT, "", "Town 7"]], columns=net.columns)
    assert (float(printed[0]), printed[1]) == (pytest.approx(net(row)[0, 2]), net.classify(row)[0])


@pytest.mark.parametrize(
    ("outputs", "classes"),
    [(len(HOSTILE), HOSTILE), (1, ("*/", "=1+1")), (3, (-1, 5, 7)), (2, (False, True))],
)
def test_labels_come_out_of_c_and_onnx(outputs, classes, table, compiled, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    net = coded(outputs, "softmax" if outputs > 1 else "logsig", 1, classes=classes)
    x, expected = numbers(net, table), net.classify(table).tolist()
    assert len(set(expected)) > 1

    to_onnx(net, tmp_path / "net.onnx")
    session = runtime.InferenceSession(tmp_path / "net.onnx", providers=["CPUExecutionProvider"])
    assert session.run(["label"], {"x": x})[0].tolist() == expected
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"]) == list(classes)
    assert json.loads(metadata["categories"])[1] == list(HOSTILE)
    assert json.loads(metadata["kinds"])[2] == "date"

    to_c(net, tmp_path / "net.c")
    label = compiled(tmp_path / "net.c").predict_label
    label.restype = ctypes.c_char_p
    found = [label(np.array(y).ctypes).decode() for y in net(table)]
    assert found == list(map(str, expected))


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_several_labels_come_out_of_c_and_onnx(dtype, compiled, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    net, x = sh.Network([2, 2], ["logsig"]), np.array([[-1, -1], [1, -1], [1, 1]], dtype)
    net.parameters = [1, 0, 0, 1, 0, 0]
    to_onnx(net, tmp_path / "net.onnx", dtype=dtype)
    session = runtime.InferenceSession(tmp_path / "net.onnx", providers=["CPUExecutionProvider"])
    np.testing.assert_array_equal(session.run(["label"], {"x": x})[0], x > 0, strict=True)

    to_c(net, tmp_path / "net.c", dtype=dtype)
    library, found = compiled(tmp_path / "net.c"), np.empty(x.shape, np.intc)
    for y, labels in zip(net(x).astype(dtype, order="C"), found, strict=True):
        library.predict_labels(y.ctypes, labels.ctypes)
    np.testing.assert_array_equal(found, x > 0)


def test_equations_fit_a_spreadsheet_and_no_name_starts_a_cell():
    lines = to_equations(coded(len(HOSTILE), "softmax", classes=HOSTILE)).splitlines()
    assert max(map(len, lines)) < 8192
    comments = [line for line in lines if line.startswith("#")]
    assert r'#   2 for "\x3d1+1"' in comments
    assert r'# y_1 is the probability of "\x2a/"' in comments
    assert not any("=" in line for line in comments)


def test_a_fitted_estimator_is_exported(run, export, rng):
    estimators = pytest.importorskip("shallows.sklearn", exc_type=ImportError)
    regressor = estimators.MLPRegressor((3,), max_iter=3, members=1, random_state=0)
    x = rng.normal(size=(30, 2))
    with pytest.raises(TypeError, match="has been fitted; got MLPRegressor"):
        export(regressor)
    regressor.fit(x, x)
    np.testing.assert_allclose(run([(regressor, x)])[0], regressor.predict(x), atol=1e-12)
