"""Monotone inputs and bounds, which hold at every point and for good."""

import numpy as np
import pytest
from cases import rmse

import shallows as sh
from shallows.trainers import BY_NAME, Adam

SIGNS = {0: 1, 1: -1}


def rows(rng, count=50, noise=0.3):
    x = rng.uniform(-1, 1, (count, 3))
    return x, truth(x) + rng.normal(0, noise, count)


def truth(x):
    return np.tanh(4 * x[:, 0]) - np.maximum(x[:, 1], 0) + x[:, 2] ** 2


def assert_monotone(predict, signs=SIGNS):
    """Step from points that are among the rows, and from some up to a million times as far out."""
    rng = np.random.default_rng(1)
    x = rng.normal(size=(2000, 3)) * 10 ** rng.choice([-0.3, 0, 1, 3, 6], (2000, 3))
    before = predict(x)
    for column, sign in signs.items():
        moved = x.copy()
        moved[:, column] += abs(x[:, column]) * rng.uniform(0.01, 2, len(x))
        change = sign * (predict(moved) - before)
        assert np.all(change >= -1e-5 * (1 + abs(before)))
        assert change.max() > 0.1


@pytest.mark.parametrize("trainer", [name for name in BY_NAME if name != "perceptron"])
def test_every_trainer_keeps_the_signs_and_learns(trainer, rng):
    x, y = rows(rng)
    net = sh.Ensemble([3, 6, 3, 1], members=2, seed=0)
    trainer = Adam(0.03, batch_size=16) if trainer == "adam" else trainer
    record = sh.train(net, x, y, monotone=SIGNS, trainer=trainer, epochs=15, validation=None)
    assert_monotone(net)
    assert record.loss[-1] < 0.9 * record.loss[0]


def test_the_signs_hold_against_rows_that_say_otherwise_in_a_saved_network(rng, tmp_path):
    x, y = rows(rng)
    net = sh.Network([3, 6, 1], ["poslin", "purelin"], seed=0)
    sh.train(net, x, y, monotone=SIGNS, epochs=20)
    net.save(tmp_path / "net")
    net = sh.load(tmp_path / "net")
    for shift, options in (0, {}), (3, {}), (0, {"trainer": "lm"}):
        x, y = rows(rng, 20)
        sh.train(net, x + shift, y + np.sin(9 * x[:, 0]), epochs=5, **options)
        assert_monotone(net)


@pytest.mark.once
@pytest.mark.slow
def test_a_true_constraint_lowers_the_error_of_fit_on_scarce_rows(rng):
    test_x, ratios = rng.uniform(-1, 1, (1000, 3)), []
    for _ in range(5):
        x, y = rows(rng, 40)
        plain, kept = (sh.fit(x, y, monotone=each, seed=0) for each in (None, SIGNS))
        assert_monotone(kept)
        ratios.append(rmse(kept(test_x), truth(test_x)) / rmse(plain(test_x), truth(test_x)))
    assert np.prod(ratios) < 1


@pytest.mark.once
def test_the_second_classs_probability_is_what_rises(rng):
    x, y = rows(rng, 120)
    net = sh.fit(x, np.where(y > 0, "yes", "no"), monotone=SIGNS, seed=0)
    assert_monotone(lambda x: net(x)[:, 1])
    with pytest.raises(ValueError, match="3 classes"):
        sh.fit(x, np.digitize(y, [0, 1]), task="classification", monotone=SIGNS)


@pytest.mark.once
def test_a_date_with_a_sign_loses_its_cycles_and_a_category_can_have_none(rng):
    pd = pytest.importorskip("pandas")
    table = pd.DataFrame({"kind": ["a", "b"] * 60, "day": pd.date_range("2020", periods=120)})
    y = np.arange(120) / 30 + np.sin(np.arange(120) * 2 * np.pi / 7)
    net = sh.fit(table, y, monotone={"day": 1}, seed=0)
    assert np.diff(net(table.assign(kind="a"))).min() >= 0
    with pytest.raises(ValueError, match="'kind', but that holds categories"):
        sh.fit(table, y, monotone={"kind": 1})


@pytest.mark.once
def test_a_trained_network_becomes_monotone_only_with_all_of_its_rows(rng):
    x, y = rows(rng)
    net = sh.Network([3, 6, 1], seed=0)
    sh.train(net, x, y, epochs=10)
    with pytest.raises(ValueError, match="Pass all that"):
        sh.train(net, x[:5], y[:5], monotone=SIGNS)
    sh.train(net, x, y, monotone=SIGNS, epochs=20)
    assert_monotone(net)


@pytest.mark.once
def test_a_change_by_hand_that_would_break_the_guarantee_is_refused(rng):
    x, y = rows(rng)
    net = sh.Network([3, 6, 1], seed=0)
    sh.train(net, x, y, monotone=SIGNS, epochs=5)
    assert "monotone:       {0: 1, 1: -1}" in repr(net)
    with pytest.raises(ValueError, match="would break"):
        net.parameters = -net.parameters
    with pytest.raises(ValueError, match="silu, which falls in places"):
        net.layers[0].transfer = "silu"
    sh.train(net, x, y, monotone={}, epochs=0)
    net.parameters = -net.parameters


def percent(x):
    return np.clip(50 + 120 * x[:, 0] + 40 * x[:, 1] ** 2, 0, 100)


@pytest.mark.parametrize("trainer", ["auto", "lbfgs", "adam"])
def test_predictions_and_intervals_stay_within_bounds_for_good(trainer, rng, tmp_path):
    x = rng.uniform(-1, 1, (80, 3))
    y = np.c_[percent(x), x[:, 0]] + [0, 0.1] * rng.normal(size=(80, 2))
    net = sh.Network([3, 4, 2], ["silu", "purelin"], seed=0)
    sh.train(net, x, y, bounds={0: (0, 100)}, trainer=trainer, epochs=20)
    net.save(tmp_path / "net")
    sh.train(net := sh.load(tmp_path / "net"), x[:40], y[:40], epochs=2)
    far = rng.normal(0, 30, (500, 3))
    for found in net(far), *net.interval(far):
        assert found[:, 0].min() >= 0
        assert found[:, 0].max() <= 100
    assert net(x)[:, 1].min() < 0
    assert not net.jacobian(far)[np.isin(net(far)[:, 0], [0, 100]), 0].any()


@pytest.mark.once
@pytest.mark.slow
def test_a_network_need_not_learn_the_corners_that_its_bounds_make(rng):
    x, test_x = rng.uniform(-1, 1, (2, 80, 3))
    plain, kept = (sh.fit(x, percent(x), bounds=each, seed=0) for each in (None, (0, 100)))
    clipped = plain(test_x).clip(0, 100)
    assert rmse(kept(test_x), percent(test_x)) < 0.5 * rmse(clipped, percent(test_x))


@pytest.mark.once
def test_error_bars_stay_right_beside_a_bound(rng):
    x = rng.uniform(-1, 1, (3000, 1))
    y = np.maximum(2 * x[:, 0] + rng.normal(0, 0.3, 3000), 0)
    net = sh.fit(x[:400], y[:400], bounds=(0, None), seed=0)
    (low, high), (mean, deviation) = net.interval(x, 0.9), net.predict(x, return_std=True)
    is_inside = x[:, 0] > 0.3
    assert np.mean(((low <= y) & (y <= high))[is_inside]) == pytest.approx(0.9, abs=0.04)
    assert np.mean((low <= y) & (y <= high)) > 0.88
    assert np.mean(deviation**2) == pytest.approx(np.mean((mean - y) ** 2), rel=0.3)


@pytest.mark.once
@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"monotone": [1, 0, 0]}, TypeError, "must be a dict"),
        ({"monotone": {3: 1}}, ValueError, "number from 0 to 2"),
        ({"monotone": {"dose": 1}}, ValueError, "names 'dose'"),
        ({"monotone": {0: 2}}, ValueError, "must be 1, -1 or 0"),
        ({"bounds": (1, 0)}, ValueError, "the lower first"),
        ({"bounds": 0}, ValueError, "must be a pair"),
        ({"bounds": (0, None)}, ValueError, r"y has -[\d.]+ at row \d+.*within bounds"),
    ],
)
def test_bad_constraints_are_refused(options, error, message, rng):
    with pytest.raises(error, match=message):
        sh.fit(*rows(rng), **options)


@pytest.mark.once
@pytest.mark.parametrize("option", ["gradients", "monotone", "bounds", "equations"])
def test_a_narx_refuses_them(option, rng):
    with pytest.raises(ValueError, match=f"A NARX takes no {option}"):
        sh.train(sh.NARX(), *rng.normal(size=(2, 50)), **{option: {}})
