"""Runs of a cheaper model, given as `low_fidelity`."""

import copy

import numpy as np
import pandas as pd
import pytest
from cases import rmse

import shallows as sh

NEW = np.random.default_rng(1).uniform(size=(500, 2))
QUICK = {"hidden": 16, "members": 1, "seed": 0}


def rough(x):
    return np.sin(6 * x[:, 0]) * np.cos(4 * x[:, 1])


def exact(x):
    return rough(x) + np.exp(x[:, 0] * x[:, 1]) / 2


def runs(costly=15):
    """The cheap values are in other units, and of the opposite sign."""
    x, cheap_x = np.split(np.random.default_rng(0).uniform(size=(costly + 100, 2)), [costly])
    return x, exact(x), (cheap_x, 300 - 40 * rough(cheap_x))


def is_used(record):
    return "low_fidelity lowered the error" in str(record.plan)


@pytest.fixture(scope="module")
def net():
    x, y, cheap = runs()
    return sh.fit(x, y, low_fidelity=cheap, seed=0)


@pytest.fixture(scope="module")
def alone():
    return sh.fit(*runs()[:2], seed=0)


@pytest.mark.slow
def test_cheap_runs_lower_the_error_fivefold(net, alone):
    assert rmse(net(NEW), exact(NEW)) < rmse(alone(NEW), exact(NEW)) / 5
    assert is_used(net.record)


def test_the_record_speaks_of_the_costly_rows(net, alone):
    found, y = net.record.cross_validation, runs()[1]
    assert (net.record.rows, len(net.record.outliers), len(net.record.validation_rows)) == (
        15,
        0,
        0,
    )
    assert found.error == pytest.approx(rmse(found.predictions, y))
    assert found.chosen.startswith("cheap runs")
    assert found.candidates[1:] == alone.record.cross_validation.candidates


@pytest.mark.slow
def test_error_bars_cover_costly_values_and_narrow_at_the_costly_runs(net):
    (low, high), (x, _, (cheap_x, _)) = net.interval(NEW), runs()
    assert np.mean((low < exact(NEW)) & (exact(NEW) < high)) > 0.85
    assert np.median(high - low) < 30 * rmse(net(NEW), exact(NEW))
    near, far = (net.predict(each, True, noise=False)[1].mean() for each in (x, cheap_x))
    assert far > 2 * near


def test_more_costly_rows_keep_the_benefit_even_after_saving(net, alone, tmp_path):
    net.save(tmp_path / "net.safetensors")
    loaded, more = sh.load(tmp_path / "net.safetensors"), np.vstack([runs()[0], NEW[:10]])
    np.testing.assert_array_equal(loaded(NEW), net(NEW))
    for x in more[:20], more:
        sh.train(loaded, x, exact(x))
        assert rmse(loaded(NEW), exact(NEW)) < rmse(alone(NEW), exact(NEW)) / 5


@pytest.mark.once
def test_useless_cheap_runs_change_nothing(alone):
    x, y, (cheap_x, _) = runs()
    net = sh.fit(x, y, low_fidelity=(cheap_x, np.cos(9 * cheap_x.sum(axis=1))), seed=0)
    np.testing.assert_array_equal(net(NEW), alone(NEW))
    assert "low_fidelity was not used" in str(net.record.plan)
    assert net.record.cross_validation.candidates[-1].description.startswith("cheap runs")


@pytest.mark.slow
def test_a_users_own_network_learns_them_and_validates_on_costly_rows(alone):
    (x, y, cheap), net = runs(20), sh.Network([2, 16, 1], seed=0)
    y[7] += 10  # It is held out, so it must not bend the estimates.
    options = {"trainer": "lm", "loss": "mse", "epochs": 40, "patience": 40}
    seen = []
    record = sh.train(
        net,
        x,
        y,
        low_fidelity=cheap,
        validation=np.array([3, 7]),
        callback=lambda _: seen.append(rmse(net(NEW), exact(NEW))),
        **options,
    )
    assert seen[-1] < rmse(alone(NEW), exact(NEW)) / 5
    assert record.validation_rows.tolist() == [3, 7]
    assert record.validation_loss[-1] == pytest.approx(50, rel=0.1)


@pytest.mark.once
@pytest.mark.slow
def test_tables_are_matched_by_name_and_each_output_is_judged_by_itself():
    def table(x):
        return pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "kind": np.resize([*"pq"], len(x))})

    def targets(f, x):
        return pd.DataFrame({"u": f(x) + np.resize([0, 1], len(x)), "v": x @ [1, 2]})

    x, _, (cheap_x, _) = runs(20)
    y, cheap = targets(exact, x), (table(cheap_x), targets(rough, cheap_x).assign(v=np.nan))
    y.loc[4, "u"] = cheap[0].loc[5, "a"] = np.nan
    cheap[0].loc[[6, 8], "kind"] = "r"
    cheap = tuple(each.iloc[:, ::-1] for each in cheap)
    net = sh.fit(table(x), y, low_fidelity=cheap, sample_weight=np.resize([1, 2], 20), **QUICK)
    errors = np.asarray(net(table(NEW))) - targets(exact, NEW).to_numpy()
    assert np.sqrt(np.mean(errors**2, axis=0)).max() < 0.1
    assert "outputs [0]" in str(net.record.plan)
    assert np.argwhere(np.isnan(net.record.cross_validation.predictions)).size == 0


@pytest.mark.once
@pytest.mark.slow
def test_noise_in_costly_rows_is_in_the_intervals(rng):
    x, y, cheap = runs(24)
    net = sh.fit(x, y + rng.normal(0, 0.1, 24), low_fidelity=cheap, **QUICK)
    assert rmse(net(NEW), exact(NEW)) < 0.1
    assert np.median(net.predict(NEW, True)[1]) == pytest.approx(0.1, rel=0.4)


@pytest.mark.once
def test_an_estimator_takes_them_with_gradients_and_bounds():
    x, y, cheap = runs(5)
    slopes = np.column_stack([(exact(x + h) - exact(x - h)) / 2e-6 for h in 1e-6 * np.eye(2)])
    estimators = pytest.importorskip("shallows.sklearn", exc_type=ImportError)
    model = estimators.MLPRegressor(16, members=1, bounds=(-0.3, None), random_state=0)
    model.fit(x, y, gradients=slopes, low_fidelity=cheap)
    assert rmse(model.predict(NEW), np.maximum(exact(NEW), -0.3)) < 0.05
    assert model.predict(NEW).min() == pytest.approx(-0.3)


@pytest.mark.once
def test_a_trained_network_says_when_it_cannot_use_them(alone):
    with pytest.warns(UserWarning, match="low_fidelity was not used"):
        sh.train(copy.deepcopy(alone), NEW[:5], exact(NEW[:5]), low_fidelity=runs()[2])


@pytest.mark.parametrize(
    ("cheap", "message"),
    [
        (NEW, "low_fidelity must be a pair"),
        ((NEW[:, :1], NEW[:, 0]), r"low_fidelity x has shape \(500, 1\)"),
        ((NEW, NEW[:9, 0]), r"low_fidelity y has shape \(9,\)"),
        ((NEW[:0], NEW[:0, 0]), "low_fidelity x has no rows"),
        ((NEW, np.full(500, np.inf)), "low_fidelity y has inf at row 0"),
        ((NEW, np.full(500, np.nan)), "low_fidelity y's column 0 is all NaN"),
    ],
)
def test_bad_cheap_runs_are_refused_by_name(cheap, message):
    with pytest.raises(ValueError, match=message):
        sh.fit(*runs()[:2], low_fidelity=cheap)


def test_what_cannot_use_them_refuses_them():
    x, y, cheap = runs()
    with pytest.raises(ValueError, match=r"low_fidelity .* cannot serve classes"):
        sh.fit(x, y > 0.5, low_fidelity=cheap)
    with pytest.raises(ValueError, match=r"low_fidelity .* this is huber"):
        sh.fit(x, y, low_fidelity=cheap, loss="huber")
    with pytest.raises(ValueError, match="low_fidelity needs at least two"):
        sh.fit(x[:1], y[:1], low_fidelity=cheap)
    with pytest.raises(ValueError, match="NARX takes no low_fidelity"):
        sh.train(sh.NARX(), x, y, low_fidelity=cheap)
