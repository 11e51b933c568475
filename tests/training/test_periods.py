"""Inputs and targets that wrap round."""

import numpy as np
import pandas as pd
import pytest

import shallows as sh

QUICK = {"folds": 0, "members": 1, "seed": 0}
X, NEW = np.random.default_rng(0).uniform(-1, 1, (2, 200, 2))
NOISE, NEW_NOISE = np.random.default_rng(1).normal(size=(2, 200))


def heading(x):
    return (150 * x[:, 0] + 60 * x[:, 1]) % 360


def short_way(difference):
    return (difference + 180) % 360 - 180


def rms(difference):
    return np.sqrt(np.nanmean(short_way(difference) ** 2))


def table(x, noise=0):
    return pd.DataFrame(
        {"heading": (heading(x) + 4 * noise) % 360, "speed": 5 + x[:, 1] + noise / 9}
    )


@pytest.fixture(scope="module")
def mixed():
    """An angle with noise of 4 degrees and some gaps, beside a plain target."""
    y = table(X, NOISE)
    y.loc[::20, "heading"] = np.nan
    return sh.fit(X, y, periods={"heading": 360}, hidden=[6], **QUICK)


@pytest.mark.once
@pytest.mark.slow
def test_a_bearing_is_fitted_as_well_as_by_hand():
    x = np.random.default_rng(2).uniform(-1, 1, (300, 2))
    y, truth = (np.degrees(np.arctan2(each[:, 1], each[:, 0])) for each in (x, NEW))
    net = sh.fit(x, y, periods={"y": 360}, **QUICK)
    assert net.sizes[-1] == 1
    assert net(NEW).shape == (200,)
    assert np.abs(net(NEW)).max() <= 180
    assert rms(net(NEW) - truth) < 3


@pytest.mark.tour
def test_an_angle_is_predicted_in_its_range_beside_a_plain_target(mixed, backend, host):
    found = host(mixed(backend.asarray(NEW, backend.widest)))
    assert found.shape == (200, 2) == (200, mixed.sizes[-1])
    assert 0 <= found[:, 0].min() < 10 < 350 < found[:, 0].max() <= 360
    assert rms(found[:, 0] - heading(NEW)) < 2.5
    np.testing.assert_allclose(found[:, 1], table(NEW)["speed"], atol=0.15)


def test_the_error_bars_of_an_angle_are_in_its_units_and_do_not_wrap(mixed):
    (mean, std), (low, high) = mixed.predict(NEW, return_std=True), mixed.interval(NEW)
    np.testing.assert_allclose(np.median(std, axis=0), [4, 1 / 9], rtol=0.25)
    assert ((low < mean) & (mean < high)).all()
    assert low[:, 0].min() < 0
    measured = mean[:, 0] + short_way(table(NEW, NEW_NOISE)["heading"] - mean[:, 0])
    assert 0.9 <= np.mean((low[:, 0] < measured) & (measured < high[:, 0])) <= 0.99
    np.testing.assert_allclose(mixed.quantile(NEW[:1], 0.975), high[:1], rtol=1e-5)
    assert np.ptp(mixed.interval([50.0, -70.0]), axis=0)[0, 0] <= 360.001


@pytest.mark.float64
def test_the_jacobian_of_an_angle_is_its_finite_difference(mixed):
    steps = [short_way(mixed(NEW + step) - mixed(NEW - step)) / 2e-6 for step in 1e-6 * np.eye(2)]
    np.testing.assert_allclose(mixed.jacobian(NEW), np.stack(steps, axis=-1), atol=1e-5)


@pytest.mark.once
@pytest.mark.parametrize("rows", [1, 300_000])
def test_one_row_and_many_get_the_same_angles_as_a_few(mixed, rows):
    x = np.resize(NEW, (rows, 2))
    for method in mixed, mixed.jacobian, lambda x: mixed.quantile(x, 0.9):
        np.testing.assert_allclose(method(x)[:200], method(NEW)[:rows], atol=1e-9)


@pytest.mark.once
def test_an_angle_has_one_row_of_importance(mixed):
    # The mean squared chord of a turn by k times the difference of two uniform numbers.
    chords = 1 - np.sinc(np.array([150, 60]) / 180) ** 2
    shares = mixed.importance(X, by_output=True)
    np.testing.assert_allclose(shares, [chords / chords.sum(), [0, 1]], atol=0.05)


@pytest.mark.tour
def test_a_periodic_input_repeats_exactly():
    degrees = np.round(180 * X[:, 0])
    net = sh.Network([2, 4, 1], seed=0)
    x, y = np.c_[degrees, X[:, 1]], np.cos(np.radians(degrees - 30)) + X[:, 1]
    sh.train(net, x, y, periods={0: 360}, epochs=20)
    np.testing.assert_allclose(net(x), y, atol=0.05)
    np.testing.assert_array_equal(net(x + np.array([-3600, 0])), net(x))


@pytest.mark.once
def test_the_contest_reports_angles_and_their_errors_the_short_way_round():
    y = table(X, NOISE)["heading"][:80]
    found = sh.fit(X[:80], y, periods={"heading": 360}, hidden=[6], folds=3, seed=0).record
    found = found.cross_validation
    assert found.predictions.shape == (80,)
    assert 0 <= found.predictions.min() < found.predictions.max() <= 360
    assert found.error == pytest.approx(rms(found.predictions - y))
    assert 3 < found.error < 8


@pytest.mark.once
def test_a_wrong_angle_is_set_aside_whole():
    y = heading(X) + NOISE
    y[row := np.abs(y - 50).argmin()] += 70  # Its sine hardly changes.
    with pytest.warns(UserWarning, match="y has outliers"):
        net = sh.fit(X, y, periods={"y": 360}, hidden=[6], **QUICK)
    assert net.record.outliers.tolist() == [row]
    assert abs(net(X[row])[0] - heading(X)[row]) < 1


@pytest.mark.once
def test_a_saved_network_keeps_its_periods_through_further_training(tmp_path):
    def data(low, high, rows=80):
        hours = np.linspace(low, high, rows)
        return pd.DataFrame({"hour": hours}), (30 * hours + 20 * np.sin(np.pi * hours / 12)) % 360

    sh.fit(*data(0, 8), periods={"hour": 24, "y": 360}, hidden=[8], **QUICK).save(tmp_path / "net")
    sh.train(net := sh.load(tmp_path / "net"), *data(32, 48))
    x, y = data(-48, -24)
    assert rms(net(x) - y) < 3
    with pytest.raises(ValueError, match=r"y's columns \{0: 180.0\}.*has \{0: 360.0\}.*new net"):
        sh.train(net, x, y, periods={"hour": 24, "y": 180})


@pytest.mark.once
def test_a_network_that_is_chosen_again_keeps_its_periods():
    x, y = pd.DataFrame({"hour": 12 * X[:, 0]}), (180 * X[:, 0] + 90) % 360
    net = sh.fit(x[:20], y[:20], periods={"hour": 24, "y": 360}, **QUICK)
    sh.train(net, x[:60], y[:60])
    assert net.model.first_rows == 60
    assert rms(net(x + 24) - y) < 1


@pytest.mark.once
def test_the_gradients_of_an_angle_are_in_its_units():
    slopes = np.tile([150.0, 60.0], (12, 1))
    net = sh.fit(X[:12], heading(X[:12]), periods={"y": 360}, gradients=slopes, **QUICK)
    np.testing.assert_allclose(net.jacobian(X[:12])[:, 0], slopes, rtol=0.05)


@pytest.mark.once
def test_angles_in_dask_arrays_are_fitted_where_they_lie():
    da = pytest.importorskip("dask.array")
    x, y = da.from_array(X, (100, 2)), da.from_array(short_way(heading(X)), 100)
    found = sh.fit(x, y, periods={"y": 360}, hidden=[6], **QUICK)(x).compute()
    assert found.min() < -170
    assert rms(found - heading(X)) < 1


@pytest.mark.once
def test_the_regressor_takes_periods_and_scores_the_short_way_round():
    estimators = pytest.importorskip("shallows.sklearn", exc_type=ImportError)
    model = estimators.MLPRegressor((4,), members=1, periods={"y": 360}, random_state=0)
    y = 10 * X[:, 0] + NOISE
    assert model.fit(X, y % 360).score(X, y % 360) == pytest.approx(1 - 1 / y.var(), abs=0.01)
    assert not hasattr(model, "coefs_")


@pytest.mark.once
@pytest.mark.parametrize(
    ("x_names", "y_names", "key", "inputs", "targets"),
    [
        (None, None, 1, [1], []),
        (None, None, "y", [], [0, 1]),
        (None, None, ("y", 1), [], [1]),
        ("ab", "cd", "b", [1], []),
        ("ab", "cd", "d", [], [1]),
        ("ab", "yd", "y", [], [0]),
        ("xy", "cd", "y", [1], []),
        ("ab", "bc", ("x", "b"), [1], []),
        ("ab", "bc", ("y", "b"), [], [0]),
        (None, [2, 3], 3, [], [1]),
    ],
)
def test_a_key_names_an_input_or_a_target(x_names, y_names, key, inputs, targets):
    x, y = (pd.DataFrame(a, columns=n and [*n]) for a, n in ((X, x_names), (NEW, y_names)))
    sh.train(net := sh.Network([2, 2]), x, y, periods={key: 7}, epochs=0, loss="mse")
    assert [i for i, each in enumerate(net.input_scaling.columns) if each.period] == inputs
    assert [angle.target for angle in net.output_scaling.angles] == targets


@pytest.mark.once
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"periods": 360}, r"must be a dict.*\{'y': 360\}"),
        ({"periods": {"a": 0}}, r"periods\['a'\] must be in \(0, inf\)"),
        ({"periods": {"z": 1}}, r"one of \['a', 'b', 'c', 'b', 'd'\].*\('y', k\)"),
        ({"periods": {"b": 1}}, r"\('x', 1\) for the input, or \('y', 0\) for the target"),
        ({"periods": {"a": 1, 0: 1}}, "x's column 'a' twice"),
        ({"periods": {"c": 1}}, "'c', but that holds categories"),
        ({"periods": {"a": 1}, "monotone": {"a": 1}}, "both name column 'a'"),
        ({"periods": {"d": 1}, "monotone": {"a": 1}}, "'d' has a period.*monotone cannot"),
        ({"periods": {"d": 1}, "bounds": (-9, 9)}, "'d' has a period.*bounds cannot"),
        ({"periods": {"d": 1}, "loss": "poisson"}, "'d' has a period.*'poisson' cannot"),
        ({"periods": {"d": 1}, "target_transform": "log"}, "have no logarithm"),
        (
            {"periods": {"d": 1}, "equations": sh.Equation(lambda *a: a[2], X)},
            "target that has a period",
        ),
        ({"periods": {"y": 1}, "y": NOISE > 0}, "y holds classes"),
        ({"periods": {"y": 1}, "y": np.r_[np.inf, NOISE[1:]]}, "y has inf at row 0"),
    ],
)
def test_what_cannot_hold_of_a_period_is_refused(options, message):
    x = pd.DataFrame(X, columns=["a", "b"]).assign(c=["on", "off"] * 100)
    with pytest.raises((TypeError, ValueError), match=message):
        sh.fit(x, **{"y": pd.DataFrame(NEW + 2, columns=["b", "d"])} | options)


@pytest.mark.once
def test_a_narx_refuses_periods():
    with pytest.raises(ValueError, match="A NARX takes no periods"):
        sh.train(sh.NARX(), X, NOISE, periods={0: 360})
