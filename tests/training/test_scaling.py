"""Units, offsets and constant columns do not matter."""

import numpy as np
import pytest

import shallows as sh

X = np.linspace(-1, 1, 60)


def r_squared(net, x, y):
    return 1 - np.mean((net(x) - y) ** 2) / np.var(y)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("changed", ["x", "y"])
@pytest.mark.parametrize(("factor", "shift"), [(1e-6, 0), (1e6, 0), (1, 1e9), (1e-150, 0)])
def test_units_and_offsets_do_not_change_the_fit(changed, factor, shift, dtype):
    data = {"x": X, "y": np.sin(3 * X)}
    scores = []
    for each in data, data | {changed: data[changed] * factor + shift}:
        net = sh.Network([1, 5, 1], seed=0, dtype=dtype)
        sh.train(net, **each, epochs=25)
        scores.append(r_squared(net, **each))
    assert scores[0] > 0.9999
    assert scores[1] == pytest.approx(scores[0], abs=1e-5)


@pytest.mark.parametrize("output", ["purelin", "tansig", "logsig", "poslin", "softplus", "satlins"])
def test_targets_outside_an_outputs_range_are_reached(output):
    net = sh.Network([1, 4, 1], ["tansig", output], seed=0)
    sh.train(net, X, 3 * X, epochs=30)
    np.testing.assert_allclose(net([-1, 1]), [-3, 3], atol=0.05)


def test_class_codes_are_not_mapped():
    net = sh.Network([1, 2], ["logsig"], seed=0)
    sh.train(net, X, np.column_stack([X > 0, 0.5 + X / 4]), epochs=0, validation=None)
    ends = net.output_scaling.apply([[0, 0.25], [1, 0.75]])
    np.testing.assert_allclose(ends, [[0, 0.1], [1, 0.9]], atol=1e-12)


@pytest.mark.parametrize("trainer", ["lm", "adam", "gdx"])
def test_a_constant_column_has_no_effect(trainer, rng):
    x = np.column_stack([rng.uniform(-1, 1, 1000), np.full(1000, 14.62)])
    net = sh.Network([2, 3, 1], seed=0)
    sh.train(net, x, x[:, 0] ** 2, trainer=trainer, epochs=3, weight_decay=1e-4)
    assert net([0.5, 14.62]) == net([0.5, -1e6])


def test_later_training_can_use_a_column_that_was_constant(rng):
    x = np.column_stack([X, np.full_like(X, 14.62)])
    net = sh.Network([2, 1], seed=0)
    sh.train(net, x, x[:, 0], epochs=5)
    x[:, 1] = rng.uniform(10, 20, len(x))
    sh.train(net, x, x.sum(axis=1), epochs=20)
    assert net([1, 12]) == pytest.approx(13, abs=1e-4)


def test_a_tiny_column_is_still_used():
    net = sh.Network([1, 1], seed=0)
    sh.train(net, [1e-20, 2e-20, 3e-20], [1, 2, 3])
    assert net(2.5e-20) == pytest.approx(2.5)


@pytest.mark.parametrize("trainer", ["lm", "adam"])
def test_a_constant_target_is_predicted(trainer):
    net = sh.Network([1, 3, 1], seed=0)
    sh.train(net, X, np.full_like(X, 5), trainer=trainer)
    assert net([-7, 0.3]).tolist() == [5, 5]


def test_scaling_is_fitted_on_the_training_rows_alone():
    net = sh.Network([1, 1], seed=0)
    x, weight = [0, 2, 4, 1e6], [1, 1, 1, 0]
    sh.train(net, x, x, sample_weight=weight, validation=([100], [100]), epochs=0)
    assert net.input_scaling.offset == pytest.approx(2)
    assert net.output_scaling.gain == pytest.approx(1 / np.std([0, 2, 4]))


def test_a_rare_value_is_not_scaled_far_out():
    x = np.zeros(2000)
    x[7] = 1
    net = sh.Network([1, 1], seed=0)
    sh.train(net, x, x, validation=None, epochs=0)
    assert net.input_scaling.apply([[1]]) == pytest.approx(5)


def test_scaling_is_fitted_once():
    net = sh.Network([1, 3, 1], seed=0)
    assert net.input_scaling.is_identity
    sh.train(net, X + 5, X, epochs=1)
    fitted = net.input_scaling, net.output_scaling
    sh.train(net, 10 * X, X - 3, epochs=1)
    assert (net.input_scaling, net.output_scaling) == fitted
    assert "offset=[" in repr(net)


def test_assigned_weights_and_unscaled_networks_keep_the_identity():
    assigned, unscaled = sh.Network([1, 1]), sh.Network([1, 1], scale=False)
    assigned.layers[0].weights = [[2]]
    for net in assigned, unscaled:
        sh.train(net, 10 * X, X + 5, epochs=1)
        assert net.input_scaling.is_identity
        assert net.output_scaling.is_identity


def test_the_record_is_in_the_users_units(rng):
    y = np.column_stack([1000 * X**2, X]) + rng.normal(size=(60, 2))
    held = X[:9] + 0.01, y[:9]
    net = sh.Network([1, 3, 2], seed=0)
    record = sh.train(net, X, y, validation=held, epochs=5)
    assert record.loss[record.best_epoch] == pytest.approx(np.mean((net(X) - y) ** 2))
    assert record.validation_loss[record.best_epoch] == pytest.approx(
        np.mean((net(held[0]) - held[1]) ** 2)
    )


def test_huber_loss_ignores_gross_outliers():
    y = 2 * X
    y[::20] += 500
    net = sh.Network([1, 1], seed=0)
    sh.train(net, X, y, loss="huber", validation=None)
    np.testing.assert_allclose(net([-1, 1]), [-2, 2], atol=1)


@pytest.mark.parametrize("output", ["tansig", "radbas", "poslin"])
def test_a_constant_target_is_predicted_through_any_output(output):
    net = sh.Network([1, 3, 1], ["tansig", output], seed=0)
    sh.train(net, X, np.full_like(X, 5), trainer="gd", epochs=2)
    np.testing.assert_allclose(net([-7, 0.3]), 5)
