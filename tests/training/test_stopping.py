"""When a run stops, and which weights it keeps."""

import sys

import numpy as np
import pytest

import shallows as sh
from shallows.objective.objective import Objective
from shallows.trainers import BY_MATLAB_NAME, BY_NAME, Adam, GradientDescent
from shallows.training import record as progress

X = np.linspace(-1, 1, 80)
Y = np.sin(3 * X)


def fresh(trainer="lm", **options):
    if trainer == "perceptron":
        return sh.Network([1, 1], ["hardlim"], seed=0, **options)
    return sh.Network([1, 4, 1], seed=0, **options)


def watcher(net, seen):
    return lambda record: seen.append(net.model.weights)


def script_validation(monkeypatch, losses):
    """Give a validation set of one row these losses, in turn."""
    script, real = iter(losses), Objective.losses

    def scripted(objective, weights):
        return np.array([[next(script)]]) if objective.data.rows == 1 else real(objective, weights)

    monkeypatch.setattr(Objective, "losses", scripted)


@pytest.mark.parametrize("trainer", BY_NAME)
def test_patience_counts_epochs_above_the_best_and_keeps_the_best(trainer, monkeypatch):
    script_validation(monkeypatch, [3.0, 2.0, 1.0, 2.0, 3.0, 0.0])
    net, seen = fresh(trainer, scale=False), []
    x, y = X[::8], (Y[::8] ** 2 > 0.5) * 1.0
    record = sh.train(
        net,
        x,
        y,
        trainer=trainer,
        validation=(x[:1], y[:1]),
        patience=2,
        callback=watcher(net, seen),
    )
    assert record.validation_loss == [3, 2, 1, 2, 3]
    assert (record.stop_reason, record.best_epoch) == ("validation", 2)
    np.testing.assert_array_equal(net.model.weights, seen[1])


def test_an_equal_validation_loss_does_not_use_up_patience(monkeypatch):
    script_validation(monkeypatch, [3.0, 1.0, 1.0, 1.0, 2.0])
    record = sh.train(fresh(), X, Y, trainer="gd", validation=(X[:1], Y[:1]), patience=1)
    assert (record.epochs, record.best_epoch) == (4, 1)


@pytest.mark.parametrize(
    ("options", "reason", "epochs"),
    [
        ({"epochs": 3}, "epochs", 3),
        ({"epochs": 0}, "epochs", 0),
        ({"max_time": 0}, "max_time", 0),
        ({"min_gradient": 1e6}, "min_gradient", 0),
        ({"callback": lambda record: record.epochs == 2}, "callback", 2),
    ],
)
def test_each_rule_stops_the_run_and_says_so(options, reason, epochs):
    record = sh.train(fresh(), X, Y, trainer="lm", **options)
    assert (record.stop_reason, record.epochs, record.trainer) == (reason, epochs, "lm")
    assert len(record.loss) == len(record.validation_loss) == epochs + 1
    assert record.stop_reason.advice in repr(record)


def test_the_goal_is_in_the_users_units():
    record = sh.train(fresh(), X, 1000 * Y, goal=50)
    assert record.stop_reason == "goal"
    assert record.loss[-1] <= 50 < record.loss[-2]


def test_without_validation_the_lowest_objective_is_kept():
    net = fresh()
    trainer = GradientDescent(learning_rate=0.5, momentum=0.9)
    record = sh.train(net, X, Y, trainer=trainer, validation=None, patience=2)
    assert record.stop_reason == "no_improvement"
    assert record.validation_loss == []
    assert record.best_epoch == np.argmin(record.loss) < record.epochs
    assert np.mean((net(X) - Y) ** 2) == pytest.approx(min(record.loss))


def test_few_rows_are_not_held_out():
    assert sh.train(fresh(), X[:33], Y[:33], trainer="lm", epochs=0).validation_loss == []
    assert sh.train(fresh(), X[:34], Y[:34], trainer="lm", epochs=0).validation_loss != []


def test_a_second_call_holds_out_the_same_rows():
    net = sh.Network([1, 4, 1])
    first = sh.train(net, X, Y, trainer="lm", epochs=2)
    second = sh.train(net, X, Y, trainer="lm", epochs=0)
    assert second.validation_loss[0] == first.validation_loss[first.best_epoch]
    assert (
        sh.train(net, X, Y, trainer="lm", epochs=0, seed=1).validation_loss
        != second.validation_loss
    )


@pytest.mark.parametrize(
    "trainer",
    [GradientDescent(100.0), GradientDescent(1e300, batch_size=8), Adam(300.0, batch_size=8)],
)
def test_divergence_warns_and_keeps_the_best_finite_weights(trainer):
    net = fresh()
    with pytest.warns(RuntimeWarning, match="diverged.*learning rate"):
        record = sh.train(net, X, Y, trainer=trainer, validation=None, epochs=5)
    assert record.stop_reason == "diverged"
    assert np.mean((net(X) - Y) ** 2) <= record.loss[0] * (1 + 1e-12)


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
def test_an_interruption_keeps_the_best_weights_and_is_raised_again(error):
    def interrupt(record):
        if record.epochs == 4:
            raise error

    net, twin = fresh(), fresh()
    with pytest.raises(error):
        sh.train(net, X, Y, callback=interrupt)
    sh.train(twin, X, Y, epochs=4)
    np.testing.assert_array_equal(net(X), twin(X))
    assert net.record.epochs == 4
    assert (net.model.posterior is not None) == (error is KeyboardInterrupt)


@pytest.mark.parametrize("trainer", ["lm", "gdx", Adam(batch_size=16)])
def test_a_seed_gives_the_same_bits(trainer):
    nets = fresh(), fresh()
    for net in nets:
        sh.train(net, X, Y, trainer=trainer, epochs=3)
    np.testing.assert_array_equal(nets[0].model.weights, nets[1].model.weights)


@pytest.mark.once
def test_the_progress_bar_shows_when_asked_or_on_a_long_run_in_a_terminal(capsys, monkeypatch):
    def shown(**options):
        sh.train(fresh(), X, Y, epochs=2, **options)
        return "2/2" in capsys.readouterr().err

    assert shown(progress=True)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    assert not shown()
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    assert shown()
    assert not shown(progress=False)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", np.inf)
    assert not shown()


def test_matlabs_names_have_matlabs_patience(rng):
    record = sh.train(sh.Network([1, 20, 1], seed=0), X, rng.normal(size=80), trainer="trainlm")
    assert (record.stop_reason, record.epochs - record.best_epoch) == ("validation", 6)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_rows_too_few_to_hold_out_are_regularised_instead(seed):
    rng = np.random.default_rng(seed)
    x, net = np.linspace(-1, 1, 20), sh.Network([1, 10, 1], seed=seed)
    record = sh.train(net, x, np.sin(3 * x) + rng.normal(0, 0.1, 20), epochs=60)
    assert record.trainer == sh.train(net, x, np.sin(3 * x), epochs=0).trainer == "br"
    np.testing.assert_allclose(net(X), Y, atol=0.25)


def test_auto_regularises_unless_the_user_has_decided_that():
    def chosen(**options):
        return sh.train(fresh(), X, Y, epochs=0, **options).trainer

    assert chosen() == chosen(validation=0.2) == "br"
    assert chosen(validation=None) == chosen(weight_decay=1e-3) == "lm"


@pytest.mark.slow
def test_auto_goes_on_while_exact_data_rewards_it(rng):
    x = rng.uniform(-1, 1, (200, 2))
    y = np.sin(3 * x[:, 0]) * x[:, 1]
    noisy = sh.train(sh.Network([2, 12, 1], seed=0), x, y + rng.normal(0, 0.1, 200))
    exact = sh.train(sh.Network([2, 12, 1], seed=0), x, y, epochs=noisy.epochs + 20)
    assert (noisy.stop_reason, exact.stop_reason) == ("settled", "epochs")


def test_a_preset_carries_its_own_patience(rng):
    y = Y + rng.normal(0, 0.3, 80)
    by_name, as_object, ours = (
        sh.train(fresh(), X, y, trainer=trainer, epochs=60)
        for trainer in ("trainscg", BY_MATLAB_NAME["trainscg"], "scg")
    )
    assert by_name.epochs == as_object.epochs == by_name.best_epoch + 6 < ours.epochs


@pytest.mark.once
@pytest.mark.parametrize("mode", ["auto", True])
def test_a_windowed_program_with_no_stderr_trains(mode, monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr("sys.stderr", None)
    assert sh.train(fresh(), X, Y, epochs=2, progress=mode).epochs == 2


@pytest.mark.parametrize("where", ["Run.advance", "fit_posterior"])
def test_ctrl_c_leaves_the_error_bars_of_weights_that_stay(where, monkeypatch):
    def interrupt(*args, **options):
        raise KeyboardInterrupt

    net = fresh()
    sh.train(net, X, Y, epochs=5)
    before = net.predict(X, return_std=True)
    module = sys.modules["shallows.training.solving"]
    monkeypatch.setattr(*((module.Run, "advance") if "." in where else (module, where)), interrupt)
    with pytest.raises(KeyboardInterrupt):
        sh.train(net, X, Y, epochs=int("." in where))
    np.testing.assert_array_equal(net.predict(X, return_std=True), before)


def test_a_few_noisy_rows_do_not_wipe_out_what_other_rows_taught(rng):
    x = rng.uniform(-1, 1, (520, 4))
    truth = np.sin(x.sum(axis=1))
    y, net = truth + rng.normal(0, 0.3, 520), sh.Network([4, 8, 1], seed=0)
    sh.train(net, x[:500], y[:500], epochs=20)
    sh.train(net, x[500:], y[500:])
    assert np.std(net(x) - truth) < 0.25


def test_a_few_rows_can_recalibrate_a_trained_network():
    net = fresh()
    sh.train(net, X, Y, epochs=30)
    sh.train(net, X[::3][:20], Y[::3][:20] + 1, epochs=30)
    np.testing.assert_allclose(net(X[:58]), Y[:58] + 1, atol=0.1)


@pytest.mark.parametrize("trainer", ["auto", "lm", "br"])
def test_copies_of_rows_neither_vouch_for_them_nor_count_as_evidence(rng, trainer):
    x, y = rng.uniform(-1, 1, (40, 2)), rng.normal(size=40)
    plain, repeated = (sh.Network([2, 5, 1], seed=0) for _ in range(2))
    sh.train(plain, x, y, trainer=trainer, epochs=5)
    sh.train(repeated, x.repeat(3, 0), y.repeat(3), trainer=trainer, epochs=5)
    np.testing.assert_allclose(repeated.predict(x, True), plain.predict(x, True), atol=1e-6)


def test_a_few_more_rows_do_not_shrink_what_other_rows_taught():
    net = fresh()
    sh.train(net, X, Y, epochs=30)
    sh.train(net, X[:12], net(X[:12]), epochs=30)
    np.testing.assert_allclose(net(X), Y, atol=0.05)
