import numpy as np
import pytest

import shallows as sh


def test_assignments_take_effect(backend):
    net = sh.Network([2, 1])
    layer = net.layers[0]
    net([0, 0])
    layer.weights, layer.bias = backend.asarray([[2.0], [-3.0]]), [1]
    assert net([1, 2]) == -3
    layer.transfer = sh.elu.with_params(alpha=0.5)
    assert net([1, 2]) == pytest.approx(0.5 * np.expm1(-3))


def test_assigning_to_an_item_or_a_misspelt_name_raises():
    net = sh.Network([2, 1])
    for array in net.layers[0].weights, net.layers[0].bias, net.input_scaling.gain:
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1
    with pytest.raises(AttributeError):
        net.layers[0].weight = [[1], [1]]
    with pytest.raises(TypeError):
        net.layers[0] = net.layers[0]


@pytest.mark.parametrize(
    ("name", "value", "match"),
    [
        ("weights", [[1, 2]], "pass the transpose"),
        ("weights", [[1], [1e300]], "finite in float32"),
        ("bias", [1, 2], r"shape \(1,\)"),
        ("transfer", "softmax", "one unit"),
    ],
)
def test_a_bad_assignment_changes_nothing(name, value, match):
    net = sh.Network([2, 1], dtype="float32")
    model = net.model
    with pytest.raises(ValueError, match=match):
        setattr(net.layers[0], name, value)
    assert net.model is model


def test_assigned_scaling_is_used_and_kept():
    net = sh.Network([1, 1, 1])
    for layer in net.layers:
        layer.weights, layer.bias = [[1]], [0]
    net.input_scaling = net.output_scaling = sh.Scaling([5], [0.2])
    assert net(7.5) == pytest.approx(7.310585786300049)
    with pytest.raises(ValueError, match="2 columns"):
        net.input_scaling = sh.Scaling.identity(2)
    with pytest.raises(ValueError, match="no gain 0"):
        sh.Scaling([0], [0])


@pytest.mark.parametrize(("f", "half_range"), [("tansig", 2), ("logsig", 4)])
def test_sigmoids_start_as_nguyen_and_widrow_say(f, half_range):
    layer = sh.Network([3, 8, 1], [f, "purelin"], seed=0).layers[0]
    norm = 0.7 * 8 ** (1 / 3) * half_range
    np.testing.assert_allclose(np.linalg.norm(layer.weights, axis=0), norm)
    np.testing.assert_allclose(np.sort(layer.bias), np.linspace(-norm, norm, 8))


@pytest.mark.parametrize("f", ["poslin", "silu", "leaky_relu"])
def test_rectifiers_start_as_he_says(f):
    layer = sh.Network([200, 100, 1], [f, "purelin"], seed=0).layers[0]
    assert layer.weights.var() == pytest.approx(2 / 200, rel=0.05)


def test_the_first_rectifiers_bend_all_over_the_inputs():
    layer = sh.Network([1, 400, 1], ["poslin", "purelin"], seed=0).layers[0]
    counts, _ = np.histogram(-layer.bias / layer.weights[0], bins=4, range=(-1, 1))
    np.testing.assert_allclose(counts, 100, rtol=0.25)


def test_a_softmax_assigned_to_a_trained_output_gives_probabilities():
    net = sh.Network([1, 2], seed=0)
    sh.train(net, [0, 1, 2], [[1, 0], [0, 1], [0, 1]])
    net.layers[0].transfer = "softmax"
    assert net(5).sum() == pytest.approx(1)


def test_assigning_during_training_raises():
    def assign(record):
        net.layers[0].bias = [0]

    net = sh.Network([1, 1], seed=0)
    with pytest.raises(ValueError, match="being trained"):
        sh.train(net, [0, 1, 2], [0, 1, 3], callback=assign)
    assign(None)
