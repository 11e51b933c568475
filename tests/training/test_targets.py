"""Targets that are faulty or unknown."""

import numpy as np
import pytest
from cases import assert_as_clean, by_fit, by_train, every_way, measured, rmse, surface

import shallows as sh


@every_way
@pytest.mark.parametrize("rows", [[17], [5, 150, 299]])
def test_missing_value_codes_are_set_aside_and_named(rng, fitted, rows):
    x, y = measured(rng)
    y[rows] = -999
    with pytest.warns(UserWarning, match=rf"outliers.*\({rows[0]}.*record\.outliers"):
        net = fitted(x, y)
    assert net.record.outliers.tolist() == rows
    assert_as_clean(net)


@pytest.mark.parametrize(
    "slips", [{3: 1e12, 40: -999}, {40: 3, 41: -2.5}, dict.fromkeys(range(100, 130), 9999)]
)
def test_so_are_slips_of_any_size_and_a_long_outage(rng, slips):
    x, y = measured(rng)
    x, y = x[np.argsort(x[:, 2])], y[np.argsort(x[:, 2])]
    y[list(slips)] = [size if size == 9999 else y[row] + size for row, size in slips.items()]
    with pytest.warns(UserWarning, match="outliers"):
        net = by_train(x, y)
    assert net.record.outliers.tolist() == list(slips)
    assert_as_clean(net)


@every_way
def test_cauchy_noise_does_not_decide_the_fit(rng, fitted):
    x = rng.uniform(size=(1300, 3))
    with pytest.warns(UserWarning, match="outliers"):
        net = fitted(x[:300], surface(x[:300]) + 0.05 * rng.standard_cauchy(300))
    assert rmse(net(x[300:]), surface(x[300:])) < 0.05


@pytest.mark.once
def test_a_heavy_tail_that_a_fit_could_pass_through_is_set_aside(rng):
    x, y = measured(rng, 1300)
    y[:5] += [-60, -28, 10, 25, 4]
    with pytest.warns(UserWarning, match="outliers"):
        net = by_fit(x[:300], y[:300])
    assert {*range(5)} <= {*net.record.outliers}
    assert_as_clean(net)


@pytest.mark.once
@pytest.mark.parametrize("slip", [1.5, 8])
def test_a_slip_is_found_before_the_fit_bends_to_it(slip):
    x, y = measured(np.random.default_rng(0))
    y[4] += slip
    with pytest.warns(UserWarning, match="outliers"):
        net = by_fit(x, y)
    assert net.record.outliers.tolist() == [4]
    assert_as_clean(net)


@pytest.mark.once
@pytest.mark.parametrize("seed", range(3))
def test_a_signal_with_heavy_tails_on_both_sides_is_kept(seed):
    x = np.random.default_rng(seed).normal(size=(120, 3))
    assert by_train(x, x.prod(axis=1) * x[:, 1]).record.outliers.size == 0


def test_a_narrow_peak_is_fitted_even_beside_a_faulty_cell(rng):
    def peaked(x):
        return surface(x) + 10 * np.exp(-(((x[:, 0] - 0.5) / 0.02) ** 2))

    x, y = measured(rng, 1300, peaked)
    y[7] = -999
    with pytest.warns(UserWarning, match="outliers"):
        net = by_train(x[:300], y[:300], epochs=100)
    assert net.record.outliers.tolist() == [7]
    assert rmse(net(x[300:]), y[300:]) < 0.15


@pytest.mark.once
@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, f: np.exp(f / 2 + rng.normal(size=300)),
        lambda rng, f: np.exp(1.5 * f + rng.normal(0, 0.3, 300)),
        lambda rng, f: rng.poisson(np.exp(1.5 * f - 4.5)),
        lambda rng, f: 1.0 * (rng.uniform(size=300) < 0.03),
        lambda rng, f: f,
    ],
    ids=["skewed noise", "skewed signal", "counts", "a rare class", "no noise"],
)
def test_long_tails_that_are_real_are_not_set_aside(rng, draw):
    x = rng.uniform(size=(300, 3))
    assert by_train(x, draw(rng, surface(x))).record.outliers.size == 0


@pytest.mark.once
def test_held_out_rows_are_not_faulty_for_having_larger_errors_than_a_close_fit(rng):
    x = rng.uniform(size=(300, 3))
    y = np.sin(6 * x[:, 0]) * x[:, 1] * x[:, 2]
    record = sh.train(sh.Network([3, 100, 100, 1], seed=0), x, y, trainer="rp", epochs=100)
    assert record.validation_loss[-1] > 10 * record.loss[-1]
    assert record.outliers.size == 0


@pytest.mark.once
def test_nor_for_lying_where_the_fit_has_to_extrapolate():
    x = np.random.default_rng(0).normal(size=(400, 8))
    net, y = sh.Ensemble([8, 10, 1], members=8, seed=0), np.sin(x[:, 0]) + x[:, 1] * x[:, 2]
    assert sh.train(net, x, y, trainer="lm", epochs=10).outliers.size == 0


def test_a_slip_among_held_out_rows_is_found_and_the_warning_names_the_users_line(rng):
    x, y = measured(rng)
    y[40] += 1.5
    with pytest.warns(UserWarning, match="outliers") as caught:
        record = sh.train(sh.Network([3, 10, 1], seed=0), x, y, validation=np.arange(0, 300, 5))
    assert (record.outliers.tolist(), caught[0].filename) == ([40], __file__)


@pytest.mark.parametrize("options", [{"loss": "mse"}, {"trainer": "trainlm", "validation": None}])
def test_a_named_loss_stays_what_was_asked_for(rng, options):
    x, y = measured(rng)
    y[17] = -999
    record = by_train(x, y, epochs=2, **options).record
    assert record.outliers.size == 0
    assert record.loss[-1] > 1000


@pytest.mark.once
def test_a_faulty_cell_is_set_aside_under_adam_and_among_validation_rows(rng):
    x, y = measured(rng, 400)
    y[[17, 350]] = -999
    with pytest.warns(UserWarning, match="outliers"):
        net = by_train(
            x[:300], y[:300], trainer=sh.trainers.Adam(0.02, 32), validation=(x[300:], y[300:])
        )
    assert min(net.record.validation_loss) < 0.02


@every_way
def test_unknown_targets_count_for_nothing(rng, fitted):
    x, y = measured(rng, 1300)
    y = np.column_stack([y, 2 - surface(x) + rng.normal(0, 0.05, 1300)])
    both = y[:300].copy()
    both[::3, 1] = np.nan
    mean, deviation = fitted(x[:300], both).predict(x[300:], return_std=True)
    errors = mean - y[300:]
    assert rmse(errors, 0) < 0.065
    assert (np.mean(abs(errors) < 1.96 * deviation, axis=0) > 0.9).all()


@pytest.mark.parametrize("trainer", ["lm", "br", "scg", sh.trainers.Adam(batch_size=None)])
@pytest.mark.parametrize("output", ["purelin", "softmax"])
def test_a_row_with_no_target_is_as_good_as_absent(rng, trainer, output):
    x, y = measured(rng, 60)
    y = y if output == "purelin" else np.digitize(y, [1, 2]).astype(float)
    nets = [
        sh.Network([3, 4, 1 if output == "purelin" else 3], ["tansig", output], seed=0)
        for _ in "ab"
    ]
    options = {"trainer": trainer, "validation": None, "epochs": 3}
    sh.train(nets[0], x[10:], y[10:], **options)
    sh.train(nets[1], x, np.ma.masked_array(y, np.arange(60) < 10), **options)
    np.testing.assert_allclose(nets[0](x), nets[1](x), atol=1e-7)


def test_mini_batches_skip_unknown_targets(rng):
    x = rng.uniform(-1, 1, (200, 1))
    y = np.where(rng.uniform(size=(200, 2)) < 0.4, np.nan, x * [1, -2] + 5)
    net = sh.Network([1, 2], seed=0)
    sh.train(net, x, y, trainer=sh.trainers.Adam(0.05, 16), epochs=30)
    np.testing.assert_allclose(net([0.5]), [[5.5, 4]], atol=0.02)


def quiet_beside_noisy(rng, rows):
    x = rng.uniform(size=(rows, 3))
    return x, np.c_[surface(x) + rng.normal(0, 0.01, rows), x[:, 0] + rng.normal(0, 1, rows)]


@every_way
def test_a_noisy_output_does_no_harm_to_a_quiet_one(fitted, rng):
    (x, y), (new_x, new_y) = quiet_beside_noisy(rng, 200), quiet_beside_noisy(rng, 1000)
    net, alone = fitted(x, y), fitted(x, y[:, 0])
    mean, deviation = net.predict(new_x, return_std=True)
    assert rmse(mean[:, 0], new_y[:, 0]) < 1.3 * rmse(alone(new_x), new_y[:, 0])
    assert rmse(mean[:, 1], new_x[:, 0]) < 0.25
    assert (np.mean(abs(mean - new_y) < 1.96 * deviation, axis=0) > 0.88).all()


def test_weighing_the_outputs_changes_neither_the_recorded_loss_nor_a_named_one(rng):
    x, y = quiet_beside_noisy(rng, 100)
    net = by_train(x, y, epochs=20)
    assert net.record.loss[-1] == pytest.approx(np.mean((net(x) - y) ** 2))
    assert net.record.plan.weighs_outputs
    assert not by_train(x, y, epochs=1, loss="mse").record.plan.weighs_outputs
    assert not by_train(x, y, epochs=1, trainer="trainbr").record.plan.weighs_outputs


def test_an_update_keeps_a_quiet_output_quiet(rng):
    net, (new_x, new_y) = by_train(*quiet_beside_noisy(rng, 200)), quiet_beside_noisy(rng, 1000)
    before = rmse(net(new_x)[:, 0], new_y[:, 0])
    sh.train(net, *quiet_beside_noisy(rng, 10))
    mean, deviation = net.predict(new_x, return_std=True)
    assert rmse(mean[:, 0], new_y[:, 0]) < 1.2 * before
    assert np.median(deviation[:, 0]) < 2 * before


def test_noise_that_grows_with_the_target_is_not_followed(rng):
    x = rng.uniform(size=(1300, 3))
    truth = np.exp(1.5 * surface(x))
    y = rng.poisson(truth)
    net, plain = by_train(x[:300], y[:300]), by_train(x[:300], y[:300], loss="mse")
    assert rmse(net(x[300:]), truth[300:]) < 0.92 * rmse(plain(x[300:]), truth[300:])
    assert net.record.loss[-1] == pytest.approx(rmse(net(x[:300]), y[:300]) ** 2, rel=1e-3)
    low, high = net.interval(x[300:])
    assert np.mean((low < y[300:]) & (y[300:] < high)) > 0.88


@pytest.mark.parametrize("trainer", ["lm", "lbfgs"])
def test_a_slip_is_set_aside_under_a_named_trainer_too(trainer, rng):
    x, y = measured(rng)
    y[4] += 1.5
    with pytest.warns(UserWarning, match="outliers"):
        assert by_train(x, y, trainer=trainer).record.outliers.tolist() == [4]
