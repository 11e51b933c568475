"""Gradient descent and Adam, against their rules written out for a linear network."""

import numpy as np
import pytest

import shallows as sh
from shallows.trainers import Adam, GradientDescent

X = np.column_stack([np.linspace(-1, 1, 12), np.linspace(0, 2, 12) ** 2])
Y = X @ [1, -2] + 0.5
A = np.column_stack([X, np.ones(12)])
START = np.array([0.3, 0.1, -0.2])


def mse(w):
    return np.mean((A @ w - Y) ** 2)


def gradient(w):
    return 2 * A.T @ (A @ w - Y) / len(Y)


def path(trainer, epochs, x=X, y=Y, **options):
    net, seen = sh.Network([2, 1]), []
    net.layers[0].weights, net.layers[0].bias = START[:2, None], START[2:]

    def watch(record):
        seen.append(net.model.weights[0])

    record = sh.train(net, x, y, trainer=trainer, epochs=epochs, callback=watch, **options)
    return np.array(seen), record


@pytest.mark.float64
@pytest.mark.parametrize(("name", "momentum"), [("traingd", 0), ("traingdm", 0.9)])
def test_momentum_follows_matlabs_rule(name, momentum):
    w, step, expected = START, -0.01 * gradient(START), []
    for _ in range(5):
        step = momentum * step - (1 - momentum) * 0.01 * gradient(w)
        expected.append(w := w + step)
    np.testing.assert_allclose(path(name, 5)[0], expected, rtol=1e-12)


@pytest.mark.float64
def test_the_adaptive_rate_grows_and_undoes_a_bad_step():
    w, rate, step, expected, undone = START, 0.6, None, [], 0
    for _ in range(15):
        plain = -rate * gradient(w)
        step = plain if step is None else 0.9 * step + 0.1 * plain
        if mse(w + step) > 1.04 * mse(w):
            rate, step, undone = 0.7 * rate, None, undone + 1
        else:
            rate, w = rate * (1.05 if mse(w + step) < mse(w) else 1), w + step
        expected.append(w)
    assert 2 < undone < 12
    trainer = GradientDescent(0.6, momentum=0.9, adaptive=True)
    np.testing.assert_allclose(path(trainer, 15)[0], expected, rtol=1e-10)


def test_the_adaptive_rate_rescues_mini_batches():
    record = path(GradientDescent(5.0, adaptive=True, batch_size=4), 30)[1]
    assert record.loss[-1] < record.loss[0] / 100


def adam_path(gradient, rates, decay=0.0):
    w, m, v, weights = START, 0, 0, []
    for t, rate in enumerate(rates, start=1):
        g = gradient(w) + 2 * decay * w
        m, v = 0.8 * m + 0.2 * g, 0.95 * v + 0.05 * g**2
        weights.append(w := w - rate * m / (1 - 0.8**t) / (np.sqrt(v / (1 - 0.95**t)) + 1e-8))
    return np.array(weights)


@pytest.mark.float64
def test_adam_follows_the_paper_and_a_schedule():
    trainer = Adam(lambda epoch: 0.1 / (1 + epoch), batch_size=None, betas=(0.8, 0.95))
    expected = adam_path(gradient, 0.1 / np.arange(1, 6))
    np.testing.assert_allclose(path(trainer, 5)[0], expected, atol=1e-12)


@pytest.mark.float64
def test_mini_batches_step_once_each_and_record_their_mean_loss():
    # Every row is the same, so the order of the batches (4, 4 and 2 rows) does not matter.
    x, y, a = np.tile(X[3], (10, 1)), np.full(10, Y[3]), A[3]
    steps = adam_path(lambda w: 2 * a * (a @ w - Y[3]), [0.05] * 6, decay=0.1)
    got, record = path(Adam(0.05, 4, (0.8, 0.95)), 2, x, y, weight_decay=0.1)
    np.testing.assert_allclose(got, steps[2::3], rtol=1e-10)
    assert record.loss[2] == pytest.approx(
        np.average((steps[2:5] @ a - Y[3]) ** 2, weights=[4, 4, 2])
    )


def test_two_calls_of_plain_descent_are_one_longer_call():
    twice, once = sh.Network([2, 3, 1], seed=0), sh.Network([2, 3, 1], seed=0)
    for net, epochs in (twice, 3), (twice, 3), (once, 6):
        sh.train(net, X, Y, trainer="gd", epochs=epochs, validation=None)
    np.testing.assert_array_equal(twice(X), once(X))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_adam_learns_classes_through_rectifiers(dtype, rng):
    x = rng.normal(size=(400, 2))
    labels = (x[:, 0] > 0) + 2 * (x[:, 1] > 0)
    net = sh.Network([2, 12, 4], ["relu", "softmax"], dtype=dtype, seed=0)
    record = sh.train(net, x, labels, trainer=Adam(0.03), epochs=8)
    assert (record.loss_name, net.dtype) == ("crossentropy", dtype)
    assert np.mean(net(x).argmax(axis=1) == labels) > 0.93
