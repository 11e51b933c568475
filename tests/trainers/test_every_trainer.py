"""Every trainer solves ordinary problems, works in lockstep, pickles and checks its options."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import shallows as sh
from shallows.trainers import (
    BY_MATLAB_NAME,
    BY_NAME,
    LBFGS,
    Adam,
    Cosine,
    ExponentialDecay,
    GradientDescent,
    Rprop,
    ScaledConjugateGradient,
    StepDecay,
)

X = np.random.default_rng(0).uniform(-1, 1, (40, 2))
A = np.column_stack([X, np.ones(40)])
PLANE = X @ [2, -1] + 3
CURVE = np.tanh(2 * X[:, 0]) + X[:, 1] / 2
SIDE = (PLANE > 3).astype(int)

# The default rates suit runs of a thousand epochs, and these take 200 or fewer.
QUICK = BY_NAME | {
    "gd": GradientDescent(0.2),
    "gdm": GradientDescent(0.5, momentum=0.7),
    "gdx": GradientDescent(0.2, momentum=0.7, adaptive=True),
    "adam": Adam(Cosine(0.1, epochs=200), batch_size=20),
}
SMOOTH = [name for name, trainer in BY_NAME.items() if trainer.uses_derivatives]


def fit(name, net, y, **options):
    options = {"epochs": 200, "validation": None} | options
    return sh.train(net, X, y, trainer=QUICK[name], **options)


@pytest.mark.parametrize("name", SMOOTH)
class TestProblems:
    def test_a_plane_is_found(self, name):
        net = sh.Network([2, 1], seed=0)
        assert fit(name, net, PLANE, goal=1e-6).trainer == name
        np.testing.assert_allclose(net(X), PLANE, atol=0.01)

    @pytest.mark.parametrize("dtype", ["float32", "float64"])
    def test_a_curve_is_fitted(self, name, dtype):
        net = sh.Network([2, 4, 1], dtype=dtype, seed=0)
        fit(name, net, CURVE, goal=0.005)
        assert np.mean((net(X) - CURVE) ** 2) < 0.01 < np.var(CURVE) / 50
        assert net.model.weights.dtype == dtype

    def test_outputs_in_different_units_are_all_fitted(self, name):
        net, y = sh.Network([2, 4, 2], seed=0), np.column_stack([CURVE, 1000 * PLANE])
        fit(name, net, y, goal=0.02 * np.var(y, axis=0).mean())
        assert (np.mean((net(X) - y) ** 2, axis=0) < 0.1 * np.var(y, axis=0)).all()

    def test_classes_are_told_apart(self, name):
        net = sh.Network([2, 4, 3], ["tansig", "softmax"], seed=0)
        labels = np.argmax(X @ [[1, -1, 0], [0, 0, 1]], axis=1)
        fit(name, net, labels, goal=0.1)
        assert np.mean(net(X).argmax(axis=1) == labels) >= 0.9

    def test_hubers_loss_resists_an_outlier(self, name):
        net, y = sh.Network([2, 1], seed=0), PLANE + 100 * (np.arange(40) == 0)
        fit(name, net, y, loss="huber", epochs=60)
        least_squares = A @ np.linalg.lstsq(A, y)[0]
        assert np.abs(net(X) - PLANE).max() < np.abs(least_squares - PLANE).max() / 5

    def test_weight_decay_gives_ridge_regression(self, name):
        net = sh.Network([2, 1], scale=False, seed=0)
        record = fit(name, net, PLANE, weight_decay=0.3, min_gradient=1e-3)
        decay = 0.3
        if QUICK[name].regularises:
            decay += record.details["alpha"][-1] / record.details["beta"][-1] / 40
        ridge = np.linalg.solve(A.T @ A / 40 + decay * np.eye(3), A.T @ PLANE / 40)
        # The best epoch of mini-batches is judged on noisy means.
        np.testing.assert_allclose(
            net.model.weights[0], ridge, atol=0.05 if QUICK[name].batch_size else 0.005
        )


@pytest.mark.parametrize("name", BY_NAME)
def test_members_that_stop_at_different_epochs_train_as_if_alone(name):
    if name in SMOOTH:  # Under br, members would learn their inputs' gains together.
        ensemble, y = sh.Ensemble([2, 3, 1], members=3, scale=name != "br", seed=0), CURVE
    else:
        ensemble, y = sh.Ensemble([2, 1], ["hardlim"], members=3, seed=0), SIDE
    nets = [sh.Network.from_model(member.model, ensemble.backend) for member in ensemble.members]
    pilot = fit(name, sh.Network.from_model(nets[0].model, ensemble.backend), y, epochs=8, seed=0)
    options = {"epochs": 16, "goal": 1.001 * pilot.loss[-1], "seed": 0}

    records = fit(name, ensemble, y, **options).members
    assert len({record.epochs for record in records}) > 1
    for net, member, together in zip(nets, ensemble.members, records, strict=True):
        alone = fit(name, net, y, **options)
        assert together.stop_reason == alone.stop_reason
        np.testing.assert_allclose(together.loss, alone.loss, rtol=1e-6)
        np.testing.assert_allclose(member.model.weights, net.model.weights, atol=1e-6)


@pytest.mark.float64
@pytest.mark.filterwarnings("ignore:.*diverged")
@pytest.mark.parametrize("name", SMOOTH)
def test_members_that_overflow_or_cannot_move_do_not_disturb_another(name):
    ensemble = sh.Ensemble([2, 3, 1], ["purelin", "purelin"], members=3, seed=0)
    weights = ensemble.model.weights * [[1e60], [1], [0]]
    ensemble.model = ensemble.model.edited(weights=weights)
    alone = sh.Network.from_model(ensemble.model.member(1), ensemble.backend)
    for net in ensemble, alone:
        fit(name, net, CURVE, epochs=6, min_gradient=0, seed=0)
    assert np.isfinite(ensemble.model.weights).all()
    np.testing.assert_allclose(ensemble.model.weights[1], alone.model.weights[0], atol=1e-8)


SCHEDULED = [Adam(each) for each in (Cosine(1, 9), ExponentialDecay(1, 0.5), StepDecay(1, 0.5, 2))]


@pytest.mark.once
@pytest.mark.parametrize("trainer", [*BY_NAME.values(), *BY_MATLAB_NAME.values(), *SCHEDULED])
def test_a_trainer_pickles_and_hashes_as_its_settings(trainer):
    assert pickle.loads(pickle.dumps(trainer)) in {trainer}


@pytest.mark.once
@pytest.mark.parametrize(
    ("settings", "option", "value", "error"),
    [
        (Rprop(), "delta0", 0, ValueError),
        (Rprop(), "delta0", 51, ValueError),
        (Rprop(), "delt_inc", 0.5, ValueError),
        (Rprop(), "delt_dec", 1.2, ValueError),
        (Rprop(), "deltamax", "50", TypeError),
        (ScaledConjugateGradient(), "sigma", 0, ValueError),
        (ScaledConjugateGradient(), "lambda_", np.nan, ValueError),
        (LBFGS(), "memory", 0, ValueError),
        (LBFGS(), "memory", 2.5, TypeError),
        (Cosine(0.1, 10), "learning_rate", -1, ValueError),
        (Cosine(0.1, 10), "epochs", 0, ValueError),
        (Cosine(0.1, 10), "warmup", 10, ValueError),
        (Cosine(0.1, 10), "warmup", 0.1, TypeError),
        (Cosine(0.1, 10), "final_rate", 0.2, ValueError),
        (ExponentialDecay(0.1, 0.5), "learning_rate", None, TypeError),
        (StepDecay(0.1, 0.5, 2), "factor", 2, ValueError),
        (StepDecay(0.1, 0.5, 2), "every", 0, ValueError),
    ],
)
def test_a_bad_option_is_refused_by_name(settings, option, value, error):
    with pytest.raises(error, match=f"^{option} must be .*; got"):
        replace(settings, **{option: value})
