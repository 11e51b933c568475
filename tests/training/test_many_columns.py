"""Curves as targets, and spectra as inputs."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from cases import rmse

import shallows as sh
from shallows.export import to_onnx
from shallows.network import file

T = np.linspace(0, 1, 150)
X, NEW = np.random.default_rng(0).random((2, 120, 3))
QUICK = {"folds": 0, "members": 2, "seed": 0}


def cosines(x, t=T):
    size, decay, pitch = x.T[..., None]
    return (1 + size) * np.exp(-(1 + 3 * decay) * t) * np.cos((8 + 6 * pitch) * t)


def spectra(x, rng, wavelengths=120):
    t = np.linspace(0, 1, wavelengths)
    pure = np.exp(-(((t - np.c_[[0.3, 0.5, 0.65]]) / 0.12) ** 2))
    return x @ pure + rng.normal(0, 0.05, (len(x), 1)) + rng.normal(0, 0.002, (len(x), len(t)))


def content(x):
    return np.sin(3 * x[:, 0]) + 2 * x[:, 1] * x[:, 2]


def components(columns, rank):
    mean = columns.mean(axis=0)
    return mean, np.linalg.svd(columns - mean, full_matrices=False)[2][:rank]


def coverage(net, x, y):
    low, high = net.interval(x)
    return np.mean((low <= y) & (y <= high))


@pytest.fixture(scope="module")
def surrogate():
    return sh.fit(X, cosines(X), epochs=30, **QUICK)


@pytest.fixture(scope="module")
def calibration():
    """A network of spectra, and new spectra."""
    rng = np.random.default_rng(0)
    net = sh.fit(spectra(X, rng), content(X), members=2, epochs=14, seed=0)
    return net, spectra(NEW, rng)


@pytest.fixture(params=["outputs", "inputs"])
def reduced(request):
    if request.param == "inputs":
        return request.getfixturevalue("calibration")
    return request.getfixturevalue("surrogate"), NEW


@pytest.mark.tour
def test_curves_are_fitted_with_honest_bands(surrogate):
    assert (surrogate.sizes[0], surrogate.sizes[-1]) == (3, len(T))
    assert rmse(surrogate(NEW), cosines(NEW)) < 0.01
    assert 0.88 < coverage(surrogate, NEW, cosines(NEW)) < 0.998


@pytest.mark.float64
def test_spectra_are_calibrated_with_honest_bands(calibration):
    net, new = calibration
    assert "inputs reduced" in net.record.cross_validation.chosen
    assert rmse(net(new), content(NEW)) < 0.04
    assert coverage(net, new, content(NEW)) > 0.88


@pytest.mark.float64
def test_the_jacobian_is_by_the_users_columns(reduced):
    net, x = reduced
    step = np.random.default_rng(0).normal(0, 1e-6, x.shape[1])
    change = (net(x[:4] + step) - net(x[:4] - step)).reshape(4, -1) / 2
    np.testing.assert_allclose(net.jacobian(x[:4]) @ step, change, atol=1e-11)


@pytest.mark.once
def test_a_saved_network_keeps_its_predictions_and_error_bars(reduced, tmp_path):
    net, x = reduced
    net.save(tmp_path / "net")
    np.testing.assert_array_equal(sh.load(tmp_path / "net").predict(x, True), net.predict(x, True))


@pytest.mark.once
def test_one_row_a_member_and_float32_have_error_bars(reduced):
    net, x = reduced
    deviations = net.predict(x, True)[1]
    np.testing.assert_allclose(net.predict(x[:1], True)[1], deviations[:1], rtol=1e-7)
    np.testing.assert_allclose(net.interval(x[:1]), np.array(net.interval(x))[:, :1], atol=1e-9)
    np.testing.assert_allclose(net.to("numpy", "float32").predict(x, True)[1], deviations, 0.05)
    assert 0.3 < np.median(net.members[0].predict(x, True)[1] / deviations) < 3


@pytest.mark.once
def test_an_export_has_the_whole_network(reduced, tmp_path):
    runtime, (net, x) = pytest.importorskip("onnxruntime"), reduced
    to_onnx(net, tmp_path / "net.onnx")
    (found,) = runtime.InferenceSession(tmp_path / "net.onnx").run(None, {"x": x})
    np.testing.assert_allclose(found, net(x), atol=1e-9)


@pytest.mark.once
def test_a_core_that_does_not_fit_its_file_is_refused(surrogate, calibration, tmp_path):
    file.write(
        tmp_path / "net", replace(surrogate.model, core=calibration[0].model.core), is_ensemble=True
    )
    with pytest.raises(ValueError, match="core does not fit"):
        sh.load(tmp_path / "net")


@pytest.mark.once
def test_assigned_weights_discard_the_error_bars(surrogate):
    net = surrogate.to("numpy")
    net.parameters = 2 * net.parameters
    with pytest.raises(ValueError, match="no error bars"):
        net.interval(NEW)


def by_train(x, y):
    sh.train(net := sh.Network([x.shape[1], 20, 14, y.shape[1]], seed=0), x, y)
    return net


def by_estimator(x, y):
    estimators = pytest.importorskip("shallows.sklearn")
    return estimators.MLPRegressor(random_state=0).fit(x, y).network_


@pytest.mark.once
@pytest.mark.slow
@pytest.mark.parametrize("points", [30, 300])
def test_curves_are_fitted_as_well_as_components_made_by_hand(points):
    t = np.linspace(0, 1, points)
    mean, axes = components(y := cosines(X, t), 12)
    by_hand = sh.fit(X, (y - mean) @ axes.T, seed=0)(NEW) @ axes + mean
    for net in sh.fit(X, y, seed=0), by_train(X, y), by_estimator(X, y):
        assert rmse(net(NEW), cosines(NEW, t)) < min(rmse(by_hand, cosines(NEW, t)), 0.005)
        assert not len(net.record.outliers)


@pytest.mark.once
@pytest.mark.slow
def test_spectra_are_fitted_as_well_as_their_components_are(rng):
    x, new = (spectra(each, rng, 700) for each in (X[:100], NEW))
    (mean, axes), y = components(x, 12), content(X[:100]) + rng.normal(0, 0.01, 100)
    by_hand = sh.fit((x - mean) @ axes.T, y, seed=0)((new - mean) @ axes.T)
    for net in sh.fit(x, y, seed=0), by_estimator(x, y):
        assert rmse(net(new), content(NEW)) < rmse(by_hand, content(NEW))


@pytest.mark.once
def test_the_contest_reports_errors_in_the_users_outputs(rng):
    y = 1000 * cosines(X, T[::5]) + rng.normal(0, 20, (120, 30))
    found = sh.fit(X, y, epochs=14, members=1, seed=0).record.cross_validation
    assert found.error == pytest.approx(rmse(found.predictions, y))
    assert 19 < found.error < 30
    assert {"reduced" in each.description for each in found.candidates} == {True, False}


@pytest.mark.once
@pytest.mark.slow
def test_gaps_codes_and_a_failed_run_cost_little(rng):
    y = np.where(rng.random((120, len(T))) < 0.2, np.nan, cosines(X))
    y[3, 90:], y[5], y[7], y[9, 40] = np.nan, np.nan, 0, -9999
    with pytest.warns(UserWarning, match="outliers"):
        net = sh.fit(X, y, **QUICK)
    assert net.record.outliers.tolist() == [7, 9]
    assert rmse(net(NEW), cosines(NEW)) < 0.005


@pytest.mark.once
def test_outputs_in_other_units_and_constants_lose_nothing(rng):
    units = 10 ** rng.uniform(-5, 5, len(T))
    net = sh.fit(X, np.c_[cosines(X) * units, np.full(120, 7)], **QUICK)
    assert rmse(net(NEW)[:, :-1] / units, cosines(NEW)) < 0.005
    np.testing.assert_allclose(net(NEW)[:, -1], 7)


@pytest.mark.once
def test_unrelated_outputs_are_not_reduced(rng):
    x, slopes = rng.normal(size=(200, 24)), rng.normal(size=(24, 24))
    net = sh.fit(x, x @ slopes, hidden=[], seed=0)
    np.testing.assert_allclose(net.jacobian(x[0])[0], slopes.T, atol=1e-3)


@pytest.mark.once
def test_a_logarithm_and_bounds_hold_of_curves():
    net = sh.fit(X, np.exp(3 * cosines(X)), target_transform="log", **QUICK)
    assert rmse(np.log(net(NEW)), 3 * cosines(NEW)) < 0.02
    net = sh.fit(X, np.maximum(cosines(X), 0), bounds=(0, None), epochs=10, **QUICK)
    assert net(NEW).min() == net.interval(NEW)[0].min() == 0


@pytest.mark.once
@pytest.mark.parametrize("rows", [1, 30])
def test_more_curves_update_the_network(surrogate, rows):
    net = surrogate.to("numpy")
    sh.train(net, NEW[:rows], cosines(NEW[:rows]))
    assert rmse(net(NEW), cosines(NEW)) < 1.05 * rmse(surrogate(NEW), cosines(NEW))
    assert coverage(net, NEW, cosines(NEW)) > 0.88


@pytest.mark.once
def test_more_spectra_update_the_network(calibration):
    net, new = calibration[0].to("numpy"), calibration[1]
    sh.train(net, new[:40], content(NEW[:40]))
    assert rmse(net(new), content(NEW)) < rmse(calibration[0](new), content(NEW))


@pytest.mark.once
@pytest.mark.slow
def test_curves_of_a_new_shape_are_learnt_and_the_old_are_kept(surrogate):
    net, higher = surrogate.to("numpy"), [0, 0, 1]
    sh.train(net, X + higher, cosines(X + higher))
    for x in NEW, NEW + higher:
        assert rmse(net(x), cosines(x)) < 0.015
        assert coverage(net, x, cosines(x)) > 0.85


@pytest.mark.once
@pytest.mark.slow
def test_curves_of_a_new_category_are_learnt():
    def table(x, kinds):
        return pd.DataFrame(x, columns=[*"abc"]).assign(kind=np.resize(kinds, len(x)))

    gains = np.resize([1, 1.2], 120)[:, None]
    net = sh.fit(table(X, ["p", "q"]), gains * cosines(X), epochs=30, **QUICK)
    sh.train(net, table(X[::2] ** 1.1, ["r"]), 0.7 * cosines(X[::2] ** 1.1))
    assert rmse(net(table(NEW, ["r"])), 0.7 * cosines(NEW)) < 0.03
    assert rmse(net(table(NEW, ["p", "q"])), gains * cosines(NEW)) < 0.03


@pytest.mark.once
@pytest.mark.slow
def test_both_sides_can_be_reduced_at_once(rng, tmp_path):
    x, new = spectra(X, rng, 60), spectra(NEW, rng, 60)
    fitted = sh.fit(x, cosines(X), members=1, epochs=30, seed=0)
    fitted.save(tmp_path / "net")
    net = sh.load(tmp_path / "net")
    assert rmse(net(new), cosines(NEW)) < 0.015
    assert coverage(net, new, cosines(NEW)) > 0.88


@pytest.mark.once
def test_classes_are_told_from_spectra_beside_a_category(rng):
    def table(x):
        names = [f"w{k}" for k in range(60)]
        return pd.DataFrame(spectra(x, rng, 60), columns=names).assign(site=["u", "v"] * 60)

    def labels(x):
        return np.where((abs(x[:, 0] - 0.5) < 0.25) ^ (np.arange(120) % 2 == 0), "yes", "no")

    net = sh.fit(table(X), labels(X), seed=0)
    assert np.mean(net.classify(table(NEW)) == labels(NEW)) > 0.85


@pytest.mark.once
def test_curves_in_dask_arrays_give_the_same_network(surrogate):
    da = pytest.importorskip("dask.array")
    x, y = (da.from_array(each, chunks=(70, -1)) for each in (X, cosines(X)))
    np.testing.assert_allclose(sh.fit(x, y, epochs=30, **QUICK)(NEW), surrogate(NEW), atol=0.02)


@pytest.mark.once
def test_too_many_outputs_are_refused():
    with pytest.raises(ValueError, match="at most 250,000"):
        sh.fit(X, np.broadcast_to(0.0, (120, 250_001)))


@pytest.mark.once
def test_a_number_beside_a_spectrum_is_not_lost_among_its_components(rng):
    warmth, later = rng.uniform(10, 30, (2, 120))
    net = sh.fit(np.c_[spectra(X, rng), warmth], content(X) + warmth / 20, members=1, seed=0)
    assert rmse(net(np.c_[spectra(NEW, rng), later]), content(NEW) + later / 20) < 0.01


@pytest.mark.once
def test_a_gap_in_a_spectrum_widens_the_error_bars(calibration):
    net, new = calibration[0], calibration[1].copy()
    new[:, 30:40] = np.nan
    assert coverage(net, new, content(NEW)) > 0.9


@pytest.mark.once
def test_the_test_loss_has_what_the_components_leave_out():
    bumpy = cosines(NEW) + 0.3 * np.exp(-(((T - 0.5) / 0.02) ** 2))
    net = sh.fit(X, cosines(X), test=(NEW, bumpy), epochs=20, **QUICK)
    assert net.record.test_loss[-1] == pytest.approx(rmse(net(NEW), bumpy) ** 2, rel=0.3)


@pytest.mark.once
def test_runs_that_stopped_early_do_not_spoil_the_rest_of_the_curve(rng):
    def measured(x):
        return cosines(x) + rng.normal(0, 0.02, (len(x), len(T)))

    net = sh.fit(X, measured(X), epochs=30, **QUICK)
    before = rmse(net(NEW), cosines(NEW))
    sh.train(net, NEW[:40], np.where(T < 0.5, measured(NEW[:40]), np.nan))
    assert rmse(net(NEW), cosines(NEW)) < 1.1 * before
