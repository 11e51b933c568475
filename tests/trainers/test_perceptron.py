import numpy as np
import pytest

import shallows as sh
from shallows.trainers import Perceptron

X = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])


@pytest.mark.float64
def test_an_epoch_applies_the_rule_to_each_row_in_turn(rng):
    x, y = rng.normal(size=(10, 3)), rng.choice([-1, 1], (10, 2))
    net, seen = sh.Network([3, 2], ["hardlims"], scale=False, seed=0), []
    w, b = net.layers[0].weights, net.layers[0].bias
    for row, target in zip(x, y, strict=True):
        error = target - np.where(row @ w + b >= 0, 1, -1)
        w, b = w + 0.3 * np.outer(row, error), b + 0.3 * error
    sh.train(
        net, x, y, trainer=Perceptron(0.3), epochs=1, callback=lambda _: seen.append(net.model)
    )
    np.testing.assert_allclose(seen[0].weights[0], np.append(w, b))


@pytest.mark.parametrize("f", ["hardlim", "hardlims"])
@pytest.mark.parametrize("codes", [(0, 1), (-1, 1), (3, 7)])
def test_it_learns_and_in_any_two_codes(f, codes):
    y = np.take(codes, [0, 0, 0, 1])
    net = sh.Network([2, 1], [f], seed=0)
    record = sh.train(net, X, y)
    assert (record.trainer, record.stop_reason) == ("perceptron", "goal")
    np.testing.assert_array_equal(net(X), y)


def test_it_cannot_learn_xor_but_a_hidden_layer_can():
    xor = [0, 1, 1, 0]
    record = sh.train(sh.Network([2, 1], ["hardlim"], seed=0), X, xor, epochs=20)
    assert min(record.loss) >= 0.25
    net = sh.Network([2, 4, 1], ["logsig", "logsig"], seed=0)
    sh.train(net, X, xor, goal=1e-4)
    np.testing.assert_allclose(net(X), xor, atol=0.03)


def test_it_separates_several_classes_with_compet():
    net = sh.Network([2, 4], ["compet"], seed=0)
    sh.train(net, X, [2, 0, 3, 1])
    assert net(X).argmax(axis=1).tolist() == [2, 0, 3, 1]


@pytest.mark.slow
def test_by_default_it_ends_with_every_separable_row_right():
    x = np.random.default_rng(8).normal(size=(40, 2))
    net = sh.Network([2, 1], ["hardlim"], seed=8)
    sh.train(net, x, x.sum(axis=1) > 0)
    np.testing.assert_array_equal(net(x), x.sum(axis=1) > 0)
