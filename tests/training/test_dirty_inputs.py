"""Wild cells, long tails, rounding noise and gaps in x cost no accuracy."""

import numpy as np
import pytest

import shallows as sh
from shallows.coding import tails

AS_CLEAN = 1.25 * 0.054
"""A little above the test error that clean rows give."""


def base(rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=(rows, 3))
    return x, np.sin(4 * x[:, 0]) + 2 * x[:, 1] ** 2 + x[:, 2] + rng.normal(0, 0.05, rows)


@pytest.fixture
def data():
    return *base(300, 0), *base(1000, 1)


def trained(x, y, **options):
    net = sh.Network([x.shape[1], 10, 1], seed=0)
    sh.train(net, x, y, epochs=60, **options)
    return net


def fitted(x, y):
    return sh.fit(x, y, members=2, epochs=40, seed=0)


def error(net, x, y):
    return np.sqrt(np.mean((net(x) - y) ** 2))


def assert_as_clean(net, x, y):
    mean, std = net.predict(x, return_std=True)
    assert error(net, x, y) < AS_CLEAN
    assert 0.9 < np.mean(np.abs(mean - y) < 1.96 * std) < 0.99


@pytest.mark.parametrize(
    ("make", "faulty"), [(trained, -999), (trained, 1e12), (trained, 9.97e36), (fitted, -9999)]
)
def test_one_faulty_cell_does_no_harm(make, faulty, data):
    x, y, *test = data
    x[7, 0] = faulty
    net = make(x, y)
    assert_as_clean(net, *test)


@pytest.mark.slow
@pytest.mark.parametrize(("make", "decades"), [(trained, 3), (trained, 12), (fitted, 6)])
def test_an_input_may_span_many_decades(make, decades, data):
    x, y, test_x, test_y = data
    for each in x, test_x:
        each[:, 0] = 10 ** (decades * each[:, 0])
    assert_as_clean(make(x, y), test_x, test_y)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, rows: rng.normal(size=rows),
        lambda rng, rows: rng.exponential(size=rows),
        lambda rng, rows: rng.integers(3, size=rows),
        lambda rng, rows: rng.integers(256, size=rows) * (rng.uniform(size=rows) < 0.02),
    ],
    ids=["normal", "exponential", "levels", "mostly zeros"],
)
@pytest.mark.parametrize("rows", [5, 30, 3000])
def test_ordinary_columns_are_not_squashed(draw, rows, rng):
    x = np.column_stack([draw(rng, rows) for _ in range(20)])
    net = sh.Network([20, 2, 1], seed=0)
    sh.train(net, x, rng.normal(size=rows), epochs=0)
    assert net.input_scaling.is_plain


def test_a_faulty_cell_is_found_in_rows_that_are_not_sampled(rng):
    x = rng.uniform(size=(30 * tails.SAMPLE_ROWS, 2))
    x[:, 1] = x[:, 1] > 0.5
    x[12_345] = -999
    net = sh.Network([2, 2, 1], seed=0)
    sh.train(net, x, x[:, 0] > 0.5, epochs=0, validation=None)
    low, high, faulty = net.input_scaling.apply([[0, 0], [1, 1], [-999, -999]])
    assert (high - low > 1).all()
    assert (faulty >= -tails.FARTHEST_INPUT - 1e-9).all()


def test_a_linear_network_is_never_squashed_and_extrapolates(rng):
    x = 10 ** rng.uniform(0, 6, 100)
    net = sh.fit(x, 3 * x + 2, hidden=(), members=1, seed=0)
    np.testing.assert_allclose(net([-1e8, 1e8]), [-3e8, 3e8], rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "steps",
    [
        lambda rows: np.diff(np.arange(rows + 1) * 0.1),
        lambda rows: np.diff(np.arange(rows + 1) * 0.3) / 3,
        lambda rows: np.diff(1.7e9 + np.arange(rows + 1) * 0.1),
    ],
)
def test_a_column_of_rounding_noise_is_constant(steps, data):
    x, y, test_x, test_y = data
    later = np.diff(1000 + np.arange(1001) * 0.1)
    net = trained(np.column_stack([x, steps(300)]), y)
    assert_as_clean(net, np.column_stack([test_x, later]), test_y)


@pytest.mark.parametrize(
    "x", [1e8 + np.arange(3), 1e12 + np.arange(3), 1 + 1e-10 * np.arange(3), [0.25, 0.5, 0.75]]
)
def test_small_steps_that_were_measured_are_used(x):
    net = sh.Network([1, 1], seed=0)
    sh.train(net, x, [1, 2, 3])
    np.testing.assert_allclose(net(x), [1, 2, 3], atol=1e-3)


@pytest.mark.parametrize("with_gaps", [lambda x: x, np.ma.masked_invalid], ids=["NaN", "mask"])
def test_a_gap_is_filled_and_tells_what_it_can(with_gaps, data, rng):
    x, y, test_x, test_y = data
    x[x[:, 2] > 0.9, 2] = np.nan  # A sensor that fails at the top of its range.
    net = trained(with_gaps(x), y)
    assert (net.sizes, net.layers[0].weights.shape) == ((3, 10, 1), (4, 10))
    test_x[test_x[:, 2] > 0.9, 2] = np.nan
    assert error(net, with_gaps(test_x), test_y) < 0.08
    assert np.isfinite(net([np.nan, 0.5, 0.5]))


def test_only_fit_and_training_on_gaps_make_a_network_fill_them(data):
    x, y, *_ = data
    row = [np.nan, 0.5, 0.5]
    net = sh.fit(x, y, epochs=1, members=1, seed=0)
    assert net(row) == pytest.approx(net([x[:, 0].mean(), 0.5, 0.5]))
    net = sh.Network([3, 2, 1], seed=0)
    sh.train(net, x, y, epochs=1)
    assert np.isnan(net(row))
    x[0, 1] = np.nan
    sh.train(net, x, y, epochs=1)
    assert np.isfinite(net(row))


@pytest.mark.parametrize("trainer", ["adam", "lm"])
def test_gaps_on_the_device_and_in_the_validation_rows_alone(trainer, data, backend):
    x, y, test_x, test_y = data
    test_x[::5, 1] = np.nan
    net = sh.Network([3, 4, 1], seed=0)
    held = backend.asarray(test_x), test_y
    record = sh.train(net, backend.asarray(x), y, validation=held, trainer=trainer, epochs=2)
    assert record.validation_loss[record.best_epoch] == pytest.approx(
        error(net, test_x, test_y) ** 2
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "assign",
    [
        lambda net: setattr(net.layers[-1], "bias", [0.0]),
        lambda net: setattr(net.layers[-1], "bias", [1e5]),
        lambda net: setattr(net.layers[0], "bias", np.linspace(-1, 1, 10)),
        lambda net: setattr(net, "input_scaling", sh.Scaling([350] * 3, [0.02] * 3)),
        lambda net: setattr(net, "output_scaling", sh.Scaling([1e5], [1e-3])),
    ],
    ids=["a bias", "a bias in the user's units", "hidden biases", "inputs", "outputs"],
)
def test_what_was_not_assigned_is_scaled_as_usual(assign, data):
    x, y, test_x, test_y = data
    net = sh.Network([3, 10, 1], seed=0)
    assign(net)
    assigned = [each for each in (net.input_scaling, net.output_scaling) if not each.is_identity]
    sh.train(net, 300 + 100 * x, 1e5 + 1000 * y, epochs=60)
    assert error(net, 300 + 100 * test_x, 1e5 + 1000 * test_y) < 1000 * AS_CLEAN
    assert all(each in (net.input_scaling, net.output_scaling) for each in assigned)


def test_a_trained_network_refuses_rows_in_other_units(data):
    x, y, *_ = data
    net = trained(x, y)
    model = net.model
    with pytest.raises(ValueError, match=r"column 1 lies about .* times as far.*new network"):
        sh.train(net, x * [1, 1000, 1], y)
    assert net.model is model


@pytest.mark.slow
@pytest.mark.parametrize(
    ("output", "target"),
    [
        ("softplus", lambda x: 1000 * np.maximum(x, 0) ** 2),
        ("poslin", lambda x: 1000 * np.maximum(x, 0) ** 2),
        ("logsig", lambda x: np.clip(x + 0.5, 0, 1)),
        ("tansig", lambda x: np.clip(2 * x, -1, 0.5)),
    ],
)
def test_predictions_stay_in_the_outputs_range_if_the_targets_are(output, target):
    x, f = np.linspace(-1, 1, 100), sh.transfer_function(output)
    net = sh.Network([1, 6, 1], ["tansig", f], seed=0)
    sh.train(net, x, target(x), epochs=60)
    assert error(net, x, target(x)) < 0.03 * target(x).std()
    far = net(np.linspace(-5, 5, 200))
    assert f.output[0] <= far.min() <= far.max() <= f.output[1]


@pytest.mark.parametrize(
    ("options", "top", "loss"),
    [({}, 1, "crossentropy"), ({}, 0.9, "mse"), ({"loss": "mse"}, 1, "mse"),
     ({"trainer": "trainlm"}, 1, "mse")],
)  # fmt: skip
def test_labels_of_0_and_1_after_logsig_are_trained_on_cross_entropy(options, top, loss, data):
    x, y, *_ = data
    net = sh.Network([3, 1], ["logsig"], seed=0)
    assert sh.train(net, x, top * (y > 1.5), epochs=1, **options).loss_name == loss
