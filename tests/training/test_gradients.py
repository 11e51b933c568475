"""Training on the targets' slopes."""

import numpy as np
import pytest
from cases import rmse

import shallows as sh
from shallows.inference.contradictions import wrong_factors
from shallows.objective.with_terms import WithTerms
from shallows.preparation.slopes import KnownSlopes
from shallows.trainers import Adam
from shallows.training.options import Options
from shallows.training.preparing import prepare

TEST_X = np.random.default_rng(9).uniform(size=(500, 3)) * [1, 100, 1]


def function(x):
    return np.sin(4 * x[:, 0]) + (x[:, 1] / 100) ** 2 + x[:, 0] * x[:, 2] + 2


def slopes(x):
    return np.column_stack([4 * np.cos(4 * x[:, 0]) + x[:, 2], x[:, 1] / 5000, x[:, 0]])


def runs(rng, count=14):
    x = rng.uniform(size=(count, 3)) * [1, 100, 1]
    return x, function(x), slopes(x)


def trained(x, y, transfer=None, **options):
    net = sh.Network([3, 8, 1], transfer, seed=0)
    sh.train(net, x, y, **{"epochs": 50} | options)
    return net


def error(net):
    return rmse(net(TEST_X), function(TEST_X))


@pytest.mark.float64
@pytest.mark.parametrize("transfer", ["tansig", "silu", "poslin", "radbas"])
def test_the_objectives_derivatives_match_finite_differences(transfer, backend, host, rng):
    x, y, g = runs(rng, 6)
    g = np.stack([g, -g], axis=1)
    g[0], g[2, 1, 0] = np.nan, np.nan
    equation = sh.Equation(lambda xp, x, y, s: s[:, :, 0] * y - xp.sin(s[:, :, 2]), at=x[:5])
    net = sh.Ensemble([3, 4, 3, 2], [transfer, "logsig", "purelin"], members=2, seed=0)
    options = Options(gradients=g, equations=[equation], trainer="lm", loss="mse")
    with backend.running():
        problem = prepare(net.model, backend, x, np.c_[y, -y], None, options)
        objective, _ = problem.objectives()
        weights, direction = problem.model.weights, rng.normal(size=problem.model.weights.shape)
        behind, here, ahead = (
            objective.evaluate(backend.asarray(weights + step * direction))
            for step in (-1e-6, 0, 1e-6)
        )
        assert isinstance(objective, WithTerms)
        found = np.vecdot(host(here.gradient), direction)
        np.testing.assert_allclose(found, (ahead.value - behind.value) / 2e-6, rtol=1e-6)

        # Along a direction, the Gauss-Newton matrix gives twice the residuals' squared change.
        def residuals(step):
            arrays = net.model.architecture.split(backend.xp, backend.asarray(weights + step))
            parts = (
                own[0].root * own[0].residuals(own[0].forward(arrays)) for own in objective.pieces
            )
            return np.hstack([host(each).reshape(2, -1) for each in parts])

        change = (residuals(1e-6 * direction) - residuals(-1e-6 * direction)) / 2e-6
        matrix = host(objective.terms_matrix(backend.asarray(weights)))
    found = np.einsum("mi,mij,mj->m", direction, matrix, direction)
    np.testing.assert_allclose(found, 2 * np.sum(change**2, axis=1), rtol=1e-6)


@pytest.mark.parametrize("trainer", ["auto", "lm"])
def test_gradients_cut_the_error_from_few_runs(trainer, rng):
    x, y, g = runs(rng)
    net = trained(x, y, gradients=g, trainer=trainer)
    assert error(net) < 0.2 * error(trained(x, y, trainer=trainer))
    np.testing.assert_allclose(net.jacobian(x)[:, 0] * [1, 100, 1], g * [1, 100, 1], atol=0.05)


@pytest.mark.parametrize("trainer", ["lbfgs", Adam(0.03, batch_size=7)], ids=["lbfgs", "adam"])
def test_first_order_trainers_learn_from_gradients_too(trainer, rng):
    x, y, g = runs(rng)
    with_them, without = (
        trained(x, y, gradients=each, trainer=trainer, epochs=120) for each in (g, None)
    )
    assert error(with_them) < 0.7 * error(without)


def test_a_users_own_function_needs_no_second_derivative(rng):
    sine = sh.TransferFunction("sine", lambda xp, n: xp.sin(n), lambda xp, n: xp.cos(n))
    x, y, g = runs(rng)
    assert error(trained(x, y, [sine, "purelin"], gradients=g)) < 0.02


@pytest.mark.once
def test_gradients_may_be_known_for_some_runs_and_some_inputs(rng):
    x, y, g = runs(rng)
    g[::3], g[:, 2] = np.nan, np.nan
    assert error(trained(x, y, gradients=g)) < 0.3 * error(trained(x, y))
    np.testing.assert_array_equal(trained(x, y, gradients=g * np.nan)(x), trained(x, y)(x))


@pytest.mark.once
@pytest.mark.slow
def test_very_noisy_gradients_do_no_harm(rng):
    ratios = []
    for _ in range(5):
        x, y, g = runs(rng, 60)
        noisy = g + 0.3 * g.std(axis=0) * rng.normal(size=g.shape)
        errors = [error(trained(x, y, gradients=each, epochs=100)) for each in (noisy, None)]
        ratios.append(errors[0] / errors[1])
    assert np.median(ratios) < 2


@pytest.mark.once
@pytest.mark.parametrize("factor", [-1, 1000, 1 / 60])
def test_a_wrong_sign_or_unit_is_named_and_set_aside(factor, rng):
    pd = pytest.importorskip("pandas")
    x, y, g = runs(rng, 30)
    table = pd.DataFrame(x, columns=["angle", "speed", "load"])
    with pytest.warns(UserWarning, match="by x's column 'speed' contradict") as caught:
        net = trained(table, y, gradients=g * [1, factor, 1])
    assert len(caught) == 1
    np.testing.assert_array_equal(net(x), trained(table, y, gradients=g * [1, np.nan, 1])(x))


@pytest.mark.once
def test_a_fault_that_only_the_network_shows_is_named_too(rng):
    x, y, g = runs(rng, 30)
    with pytest.warns(UserWarning, match=r"column 0 could not be reconciled.*NaN, not 0"):
        net = trained(x, y, gradients=g * [0, 1, 1], epochs=100)
    assert error(net) < 2 * error(trained(x, y, epochs=100))


@pytest.mark.once
@pytest.mark.parametrize("count", [12, 20, 40])
def test_true_slopes_of_a_logarithm_or_a_ripple_contradict_nothing(count, rng):
    for _ in range(10):
        x = np.c_[10 ** rng.uniform(-2, 2, count), rng.uniform(size=count)]
        y = np.log(x[:, 0]) + np.sin(60 * x[:, 1]) / 10
        g = np.c_[1 / x[:, 0], 6 * np.cos(60 * x[:, 1])][:, None]
        known = KnownSlopes(np.arange(count), x, y[:, None], np.ones(count), g)
        assert np.isnan(wrong_factors(known)).all()


@pytest.mark.once
@pytest.mark.parametrize("height", [-3, 5])
def test_a_jump_in_the_function_contradicts_no_slopes(height, rng):
    x = rng.uniform(size=(300, 6))
    y, g = np.sin(x).sum(axis=1) + height * (x[:, 0] > 0.6), np.cos(x)[:, None]
    known = KnownSlopes(np.arange(300), x, y[:, None], np.ones(300), g)
    assert np.isnan(wrong_factors(known)).all()


@pytest.mark.once
def test_intervals_of_a_median_cover_when_its_gradients_are_noisy(rng):
    x = rng.uniform(size=(1030, 3))
    y, g = np.sum(x**2, axis=1) + np.sin(3 * x[:, 0]), 2 * x + [1, 0, 0] * (3 * np.cos(3 * x))
    y, g = y + rng.normal(0, 0.01, 1030), g + rng.normal(0, 0.3, g.shape)
    low, high = trained(x[:30], y[:30], gradients=g[:30], loss="mae", epochs=60).interval(x)
    assert np.mean((low.ravel() < y) & (y < high.ravel())) > 0.85


@pytest.mark.once
def test_a_table_of_gradients_is_matched_by_name(rng):
    pd = pytest.importorskip("pandas")
    x, y, g = runs(rng)
    table = pd.DataFrame(x, columns=["a", "b", "c"]).assign(kind=["u", "v"] * 7)
    options = {"folds": 0, "epochs": 5, "seed": 0}
    by_name = sh.fit(table, y, gradients=pd.DataFrame({"c": g[:, 2], "a": g[:, 0]}), **options)
    by_place = sh.fit(table, y, gradients=np.c_[g * [1, np.nan, 1], np.ones(14)], **options)
    np.testing.assert_array_equal(by_name(table), by_place(table))
    with pytest.raises(ValueError, match=r"has the column 'db'.*to_numpy"):
        sh.fit(table, y, gradients=pd.DataFrame({"db": g[:, 1]}))
    with pytest.raises(ValueError, match="x and gradients have the same index labels"):
        sh.fit(table, y, gradients=pd.DataFrame({"b": g[:, 1]})[::-1])


@pytest.mark.once
def test_more_rows_without_gradients_do_not_undo_what_those_taught(rng, tmp_path):
    x, y, g = runs(rng, 22)
    trained(x[:14], y[:14], gradients=g[:14]).save(tmp_path / "net")
    before = error(net := sh.load(tmp_path / "net"))
    sh.train(net, x, y)
    assert error(net) < 1.1 * before < error(trained(x, y))


@pytest.mark.once
def test_the_gradients_of_held_out_rows_are_held_out_too(rng):
    x, y, g = runs(rng, 20)
    held, unknown = np.arange(5), g.copy()
    unknown[held] = np.nan
    first, second = (
        trained(x, y, gradients=each, validation=held, epochs=5) for each in (g, unknown)
    )
    np.testing.assert_allclose(first(x), second(x))


@pytest.mark.once
@pytest.mark.slow
def test_fit_holds_its_contest_with_gradients_and_its_intervals_cover(rng):
    x, y, g = runs(rng, 20)
    net = sh.fit(x, y, gradients=g, seed=0)
    low, high = net.interval(TEST_X)
    assert error(net) < 0.1 * error(sh.fit(x, y, seed=0))
    assert np.mean((low <= function(TEST_X)) & (function(TEST_X) <= high)) > 0.88
    assert np.median(high - low) < 20 * error(net)
    assert np.isfinite(net.record.cross_validation.predictions).all()


@pytest.mark.once
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda g: g.T, r"gradients has shape \(3, 14\).*\(14, 1, 3\)"),
        (lambda g: g[:, :2], "Use NaN for a slope that is unknown"),
        (lambda g: g / [1, 0, 1], "infinity at row 0, column 1"),
    ],
)
def test_bad_gradients_are_refused(change, message, rng):
    x, y, g = runs(rng)
    with np.errstate(divide="ignore"), pytest.raises(ValueError, match=message):
        sh.fit(x, y, gradients=change(g))


@pytest.mark.once
def test_classes_have_no_gradients(rng):
    x, y, g = runs(rng)
    with pytest.raises(ValueError, match="classes, which have no slopes"):
        sh.fit(x, y > y.mean(), gradients=g)
