import numpy as np
import pytest
from scipy.special import logsumexp

import shallows as sh

X = np.linspace(-1, 1, 60)
Y = np.sin(3 * X) + np.random.default_rng(0).normal(0, 0.1, 60)


@pytest.fixture(scope="module")
def trained():
    ensemble = sh.Ensemble([1, 6, 1], members=4, seed=0)
    return ensemble, sh.train(ensemble, X, Y, trainer="lm", patience=3)


@pytest.mark.float64
@pytest.mark.parametrize("members", [1, 3])
@pytest.mark.parametrize("last", ["purelin", "log_softmax"])
def test_a_row_alone_gives_what_it_does_among_others(rng, members, last):
    net, x = (
        sh.Ensemble([3, 4, 2], ["tansig", last], members=members, seed=0),
        rng.normal(size=(6, 6)),
    )
    x = x[:, ::2]
    x[2, 1] = np.nan
    for each in x, x.copy():
        alone = [net(each[row : row + 1]) for row in range(6)]
        np.testing.assert_allclose(np.concat(alone), net(x), rtol=1e-12)
    with pytest.raises(ValueError, match="infinity at row 0"):
        net(np.array([[0, np.inf, 0]]))


@pytest.mark.float64
def test_the_prediction_is_the_members_mean(trained):
    ensemble, _ = trained
    np.testing.assert_allclose(ensemble(X), np.mean([net(X) for net in ensemble.members], axis=0))


def test_each_member_stops_on_its_own_with_its_own_best_weights(trained):
    ensemble, record = trained
    assert len({member.epochs for member in record.members}) > 1
    starts = sh.Ensemble([1, 6, 1], members=4, seed=0).members
    for start, member, together in zip(starts, ensemble.members, record.members, strict=True):
        net = start.to(start.backend)
        alone = sh.train(net, X, Y, trainer="lm", patience=3)
        assert (together.epochs, together.best_epoch) == (alone.epochs, alone.best_epoch)
        (mean, std), (mean_alone, std_alone) = (each.predict(X, True) for each in (member, net))
        np.testing.assert_allclose(mean, mean_alone, atol=1e-6)
        # An ensemble allows less for units that have turned to the noise.
        np.testing.assert_allclose(std, std_alone, rtol=0.15)


def test_the_record_runs_from_the_mean_start_to_the_mean_of_what_was_kept(trained):
    _, record = trained
    members = record.members
    assert record.epochs == max(member.epochs for member in members)
    assert len(record.validation_loss) == len(record.details["mu"]) == len(record.loss)
    assert record.loss[0] == pytest.approx(np.mean([member.loss[0] for member in members]))
    kept = np.mean([min(member.validation_loss) for member in members])
    assert record.validation_loss[record.best_epoch] == pytest.approx(kept)
    assert record.stop_reason == "validation"


def test_a_callback_sees_each_epoch_and_stops_every_member():
    seen = []

    def callback(record):
        seen.append((record.epochs, record.stop_reason))
        return record.epochs == 3

    record = sh.train(sh.Ensemble([1, 6, 1], members=3, seed=0), X, Y, callback=callback)
    assert seen == [(1, None), (2, None), (3, None)]
    assert {each.stop_reason for each in (record, *record.members)} == {"callback"}


@pytest.mark.float64
@pytest.mark.parametrize("size", [8, 1e6, 1e200], ids=["later", "at once", "overflows"])
def test_a_member_that_diverges_spoils_neither_mean_nor_error_bars_nor_record(size):
    def ensemble(members):
        return sh.Ensemble([1, 3, 1], ["purelin"] * 2, members=members, scale=False, seed=0)

    spoilt, sound = ensemble(2), ensemble(1)
    spoilt.model = spoilt.model.edited(weights=spoilt.model.weights * [[1], [size]])
    options = {"trainer": sh.trainers.GradientDescent(0.05), "epochs": 30}
    expected = sh.train(sound, X, Y, **options)
    with pytest.warns(RuntimeWarning, match="1 of 2 members diverged"):
        record = sh.train(spoilt, X, Y, **options)
    assert [member.stop_reason for member in record.members] == [expected.stop_reason, "diverged"]
    assert record.stop_reason == expected.stop_reason
    np.testing.assert_allclose(record.loss, expected.loss)
    np.testing.assert_allclose(spoilt.predict(X, True), sound.predict(X, True))


def test_members_that_all_diverge_keep_their_own_best_weights():
    ensemble = sh.Ensemble([1, 3, 1], members=3, scale=False, seed=0)
    start = ensemble.model.weights
    with pytest.warns(RuntimeWarning, match="Training diverged"):
        record = sh.train(ensemble, X, Y, trainer=sh.trainers.GradientDescent(1e3))
    assert record.stop_reason == "diverged"
    np.testing.assert_array_equal(ensemble.model.weights, start)


@pytest.mark.float64
@pytest.mark.parametrize("size", [3, 1000], ids=["mild", "probabilities underflow"])
def test_log_softmax_gives_the_log_of_the_mean_probability(size, rng):
    ensemble = sh.Ensemble([2, 4, 3], ["tansig", "log_softmax"], members=5, seed=0)
    ensemble.layers[1].weights = size * rng.normal(size=(5, 4, 3))
    x = rng.normal(size=(40, 2))
    expected = logsumexp([net(x) for net in ensemble.members], axis=0, b=1 / 5)
    np.testing.assert_allclose(ensemble(x), expected, rtol=1e-12, atol=1e-14)
    np.testing.assert_allclose(np.exp(ensemble(x)).sum(axis=1), 1)
    slopes = [(ensemble(x + h) - ensemble(x - h)) / 2e-7 for h in 1e-7 * np.eye(2)]
    np.testing.assert_allclose(ensemble.jacobian(x), np.stack(slopes, axis=-1), atol=1e-6 * size)


def test_too_many_members_are_refused_before_any_is_drawn(monkeypatch):
    monkeypatch.delattr(np.random, "SeedSequence")
    with pytest.raises(ValueError, match="at most 10,000; got 10,000,000"):
        sh.Ensemble([1, 1], members=10**7)
