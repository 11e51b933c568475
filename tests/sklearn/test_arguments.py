"""scikit-learn's arguments and attributes mean what they mean there."""

import numpy as np
import pytest

pytest.importorskip("sklearn")

from sklearn import neural_network as theirs
from sklearn.datasets import make_circles
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge

from shallows import sklearn as ours
from shallows.sklearn import MLPClassifier, MLPRegressor

pytestmark = [
    pytest.mark.once,
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]

SMALL = {"hidden_layer_sizes": 5, "random_state": 0}


@pytest.fixture
def scaled(rng):
    """Inputs, and two targets, that the estimators' scaling leaves as they are."""
    x = rng.normal(size=(60, 3))
    y = np.tanh(x @ rng.normal(size=(3, 2)))
    return (x - x.mean(0)) / (np.sqrt(3) * x.std(0)), (y - y.mean(0)) / y.std(0)


TARGETS = {
    "one output": ("MLPRegressor", lambda y: y[:, 0]),
    "two outputs": ("MLPRegressor", lambda y: y),
    "two classes": ("MLPClassifier", lambda y: y[:, 0] > 0),
    "four classes": ("MLPClassifier", lambda y: (y > 0) @ [1, 2]),
    "two labels": ("MLPClassifier", lambda y: (y > 0).astype(int)),
}
SGD = {"solver": "sgd", "learning_rate_init": 0.05}


@pytest.mark.parametrize(
    ("target", "options"),
    [
        *((target, SGD) for target in TARGETS),
        ("one output", {"activation": "logistic", "beta_1": 0.5, "beta_2": 0.9, "epsilon": 0.01}),
        ("four classes", {"activation": "identity"}),
        ("one output", SGD | {"activation": "tanh", "momentum": 0.5, "nesterovs_momentum": False}),
        ("one output", SGD | {"learning_rate": "invscaling", "power_t": 0.25}),
        ("one output", SGD | {"learning_rate": "adaptive", "tol": 0.01, "max_iter": 200}),
        ("two classes", SGD | {"tol": 0.01, "max_iter": 200}),
    ],
)
def test_from_the_same_weights_every_step_and_the_stop_are_scikit_learns(scaled, target, options):
    name, make = TARGETS[target]
    x, y = scaled[0], make(scaled[1])
    shared = {"alpha": 0, "batch_size": 20, "shuffle": False, "n_iter_no_change": 2, "max_iter": 4}
    a, b = (getattr(module, name)(**SMALL | shared | options) for module in (ours, theirs))
    epochs = a.max_iter
    for model in a, b:
        model.set_params(max_iter=1).fit(x, y).set_params(max_iter=epochs, warm_start=True)
    b.coefs_, b.intercepts_ = ([each.copy() for each in part] for part in (a.coefs_, a.intercepts_))
    b.best_loss_, b.t_ = np.inf, 0

    a.fit(x, y), b.fit(x, y)
    np.testing.assert_allclose(a.loss_curve_[1:], b.loss_curve_[1:], rtol=1e-7)
    np.testing.assert_allclose(a.coefs_[0], b.coefs_[0], rtol=1e-6)
    np.testing.assert_allclose(a.predict(x), b.predict(x), rtol=1e-6)
    for attribute in "n_iter_", "n_layers_", "n_outputs_", "out_activation_", "loss_":
        assert getattr(a, attribute) == pytest.approx(getattr(b, attribute))


def test_alpha_is_the_penalty_of_ridge_and_of_logistic_regression(scaled):
    x, y = scaled
    linear = {"hidden_layer_sizes": (), "solver": "lbfgs", "alpha": 5}
    model = MLPRegressor(**linear).fit(x, y)
    np.testing.assert_allclose(model.coefs_[0].T, Ridge(5).fit(x, y).coef_, atol=1e-4)

    x, y = np.vstack([x, -x]), np.hstack([y[:, 0] > 0, y[:, 0] <= 0])  # So the bias is zero.
    peer = LogisticRegression(tol=1e-8).fit(x, y, sample_weight=np.full(len(x), 1 / 5))
    np.testing.assert_allclose(MLPClassifier(**linear).fit(x, y).coefs_[0].T, peer.coef_, atol=1e-4)


def test_alpha_counts_once_a_batch(scaled):
    x, y = scaled
    model = MLPRegressor((), alpha=5, batch_size=20, learning_rate_init=0.01, tol=0, random_state=0)
    np.testing.assert_allclose(model.fit(x, y).coefs_[0].T, Ridge(15).fit(x, y).coef_, atol=0.05)


def test_alpha_also_holds_back_the_default_solver(curve):
    free, held = (MLPRegressor(**SMALL, alpha=a, max_iter=20).fit(*curve) for a in (None, 3000))
    assert free.score(*curve) > 0.9 > 0.2 > held.score(*curve)


def test_coefs_and_intercepts_work_on_raw_inputs(curve):
    x, y = curve
    model = MLPRegressor(**SMALL, activation="tanh", members=1, max_iter=10).fit(x, y)
    (w1, w2), (b1, b2) = model.coefs_, model.intercepts_
    np.testing.assert_allclose((np.tanh(x @ w1 + b1) @ w2 + b2)[:, 0], model.predict(x))
    with pytest.raises(ValueError, match="read-only"):
        model.coefs_[0][0, 0] = 0
    with pytest.raises(AttributeError, match="members=1"):
        _ = model.set_params(members=2).fit(x, y).coefs_


@pytest.mark.parametrize(
    "options",
    [{"solver": "adam"}, {"batch_size": 32}, {"learning_rate_init": 0.01}, {"beta_1": 0}],
)
def test_adam_or_a_setting_of_it_brings_scikit_learns_defaults(curve, options):
    model = MLPRegressor(max_iter=2, **options).fit(*curve)
    assert (model.record_.trainer, model.network_.sizes) == ("adam", (2, 100, 1))
    assert model.network_.layers[0].transfer.name == "poslin"


@pytest.mark.parametrize("solver", ["lbfgs", "lm", "br", "scg", "rp", "gdx", "trainlm"])
def test_every_trainer_serves_as_a_solver(curve, solver):
    model = MLPRegressor(**SMALL, solver=solver, members=1, max_iter=100).fit(*curve)
    assert model.record_.trainer == solver.removeprefix("train")
    assert model.score(*curve) > 0.8


def test_our_gradient_descent_takes_the_settings_that_it_has(scaled):
    x, y = scaled[0][:20], scaled[1][:20, 0]
    model = MLPRegressor(**SMALL, solver="gd", momentum=0.5, learning_rate_init=1e-9, max_iter=3)
    assert model.fit(x, y).record_.trainer == "gdm"
    assert model.loss_ == pytest.approx(model.loss_curve_[0])


def test_a_generous_max_iter_runs_until_the_loss_settles(curve):
    assert MLPRegressor(**SMALL, members=1, max_iter=10**6).fit(*curve).n_iter_ < 300


def test_max_fun_and_tol_stop_lbfgs(curve):
    model = MLPRegressor(**SMALL, solver="lbfgs", max_fun=7)
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        assert model.fit(*curve).n_iter_ == 7
    assert model.set_params(max_fun=None, tol=0.1).fit(*curve).record_.stop_reason == "min_gradient"


def test_a_short_last_batch_does_not_make_the_loss_curve_jump(curve):
    model = MLPRegressor(**SMALL, batch_size=119, max_iter=20).fit(*curve)
    assert (np.diff(model.loss_curve_) < 0).all()


def test_small_units_do_not_stop_a_solver_early(curve):
    x, y = curve
    model = MLPRegressor(**SMALL, learning_rate_init=0.03)
    assert model.fit(x, 1e-9 * y).score(x, 1e-9 * y) > 0.9


@pytest.mark.parametrize("solver", ["auto", "adam"])
def test_early_stopping_scores_the_rows_that_training_held_out(rng, solver):
    x, y = rng.normal(size=(100, 8)), rng.normal(size=100)
    options = {"early_stopping": True, "validation_fraction": 0.3, "n_iter_no_change": 3}
    model = MLPRegressor(20, solver=solver, members=1, random_state=0, **options).fit(x, y)
    assert model.n_iter_ == len(model.validation_scores_) < 200
    assert model.best_validation_score_ == max(model.validation_scores_)
    variances = np.divide(model.record_.validation_loss[1:], 1 - np.array(model.validation_scores_))
    np.testing.assert_allclose(variances, variances[0])


def test_early_stopping_says_when_rows_are_too_few(clusters):
    x, y = clusters
    model = MLPClassifier(**SMALL, early_stopping=True, max_iter=1)
    with pytest.raises(ValueError, match="validation set is too small"):
        model.fit(x[:9], y[:9])


def test_random_state_is_a_seed_a_generator_or_the_global_one(curve):
    def loss(state):
        return MLPRegressor(3, members=1, max_iter=1, random_state=state).fit(*curve).loss_

    np.random.seed(4)  # noqa: NPY002
    assert loss(None) == loss(4) == loss(np.random.RandomState(4)) != loss(None)


def test_verbose_shows_progress(curve, capsys):
    MLPRegressor(**SMALL, max_iter=2).fit(*curve)
    assert capsys.readouterr().err == ""
    MLPRegressor(**SMALL, max_iter=2, verbose=True).fit(*curve)
    assert "2/2" in capsys.readouterr().err


def test_max_iter_stretches_the_schedule_of_the_default_adam(curve):
    model = MLPRegressor((600, 600), members=2, max_iter=6, random_state=0).fit(*curve)
    assert model.record_.plan.trainer.learning_rate.epochs == model.n_iter_ == 6
    assert model.set_params(tol=1e9, n_iter_no_change=2).fit(*curve).n_iter_ == 4


def test_a_little_more_alpha_is_only_a_little_more_decay(curve):
    a, b = (
        MLPRegressor(alpha=alpha, random_state=0, members=2).fit(*curve) for alpha in (0.1, 0.11)
    )
    assert a.record_.trainer == b.record_.trainer == "br"
    assert b.record_.plan.prior.weight_decay == pytest.approx(
        1.1 * a.record_.plan.prior.weight_decay
    )
    assert b.score(*curve) == pytest.approx(a.score(*curve), abs=0.005)


def test_hubers_loss_resists_wild_targets(curve):
    x, y = curve
    model = MLPRegressor(**SMALL, members=2, loss="huber").fit(x, y + 1e5 * (np.arange(120) == 7))
    assert model.record_.loss_name == "huber"
    assert model.score(x, y) > 0.95


def test_a_dask_array_is_refused_rather_than_gathered(curve):
    da = pytest.importorskip("dask.array")
    x, y = curve
    model = MLPRegressor(**SMALL, max_iter=1).fit(x, y)
    for call in model.predict, lambda rows: model.fit(rows, y):
        with pytest.raises(TypeError, match=r"shallows\.train"):
            call(da.from_array(x))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("hidden_layer_sizes", (10, 0)),
        ("hidden_layer_sizes", 2.5),
        ("solver", "newton"),
        ("members", 0),
        ("alpha", -1),
        ("batch_size", "all"),
        ("learning_rate", 0.01),
        ("max_iter", 0),
        ("momentum", 2),
        ("early_stopping", "yes"),
        ("validation_fraction", 1),
        ("loss", "gamma"),
    ],
)
def test_a_bad_argument_is_refused_by_name(curve, name, value):
    with pytest.raises((TypeError, ValueError), match=f"{name} must"):
        MLPRegressor(**{name: value}).fit(*curve)


def test_a_large_alpha_on_few_rows_does_not_flatten_the_model():
    x, y = make_circles(300, noise=0.2, factor=0.5, random_state=1)
    model = MLPClassifier(alpha=1, max_iter=1000, random_state=0).fit(x[:60], y[:60])
    assert model.score(x[60:], y[60:]) > 0.75


def test_the_estimators_take_what_the_user_knows(rng):
    x, far = rng.uniform(-1, 1, (40, 2)), np.c_[np.linspace(-50, 50, 999), np.zeros(999)]
    y, slopes = np.tanh(x[:, 0]), np.c_[np.cosh(x[:, 0]) ** -2, np.zeros(40)]
    model = MLPRegressor(
        (4,), "tanh", members=1, monotone={0: 1}, bounds=(-0.8, 0.8), random_state=0
    )
    predicted = model.fit(x, y, gradients=slopes).predict(far)
    assert np.diff(predicted).min() >= 0
    assert predicted[[0, -1]].tolist() == [-0.8, 0.8]
    np.testing.assert_allclose(model.network_.jacobian(x)[:, 0], slopes, atol=1e-3)
    model.set_params(warm_start=True, monotone=None, bounds=None).fit(x, -2 * y)
    assert model.score(x, -2 * y) > 0.99
    labels = MLPClassifier(folds=0, monotone={0: -1}, random_state=0).fit(
        x, np.cos(5 * x[:, 0]) > 0
    )
    assert np.diff(labels.predict_proba(far)[:, 1]).max() <= 0


def test_poissons_coefficients_are_those_of_scikit_learns_linear_model(rng):
    from sklearn.linear_model import PoissonRegressor

    x = rng.normal(3, 1, (300, 2))
    y = rng.poisson(np.exp(x @ [1, -0.5]))
    ours = MLPRegressor((), members=1, solver="lm", early_stopping=False, loss="poisson").fit(x, y)
    theirs = PoissonRegressor(alpha=0, tol=1e-8).fit(x, y)
    assert ours.out_activation_ == "exp"
    found = [*ours.coefs_[0][:, 0], *ours.intercepts_[0]]
    np.testing.assert_allclose(found, [*theirs.coef_, theirs.intercept_], atol=1e-4)
