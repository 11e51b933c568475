import copy
import pickle
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest

import shallows as sh


@pytest.fixture
def trained(rng):
    x = rng.normal(5, 3, (30, 3))
    net = sh.Network([3, 4, 5, 2], ["tansig", "softmax", "logsig"], seed=0)
    sh.train(net, x, 100 * x[:, :2], epochs=2)
    return net, x


@pytest.mark.float64
def test_outputs_are_the_layers_between_the_two_scalings(trained):
    net, x = trained
    first, second, third = net.layers
    a = np.tanh(
        (x - net.input_scaling.offset) * net.input_scaling.gain @ first.weights + first.bias
    )
    a = np.exp(a @ second.weights + second.bias)
    a = 1 / (1 + np.exp(-(a / a.sum(axis=1, keepdims=True) @ third.weights + third.bias)))
    np.testing.assert_allclose(net(x), a / net.output_scaling.gain + net.output_scaling.offset)


@pytest.mark.float64
def test_the_jacobian_is_in_the_users_units(trained):
    net, x = trained
    slopes = [(net(x + h) - net(x - h)) / 2e-5 for h in 1e-5 * np.eye(3)]
    np.testing.assert_allclose(net.jacobian(x), np.stack(slopes, axis=-1), atol=1e-6)


@pytest.mark.float64
def test_blocks_of_rows_give_the_same_results(trained, backend, host, monkeypatch):
    net, x = trained
    outputs, slopes = net(x), net.jacobian(x)
    monkeypatch.setattr(backend, "block_bytes", 2500)
    for data in x, backend.asarray(x):
        np.testing.assert_allclose(host(net(data)), outputs)
        np.testing.assert_allclose(host(net.jacobian(data)), slopes)


def test_prediction_returns_the_kind_of_array_it_was_given(trained, backend):
    net, x = trained
    on_device = net(backend.asarray(x))
    assert isinstance(on_device, backend.array_type)
    assert on_device.device == backend.device
    assert type(net(x)) is type(net(x.tolist())) is np.ndarray


def test_a_host_network_predicts_on_a_device_but_trains_on_host_data_alone(backend, host):
    if backend.name == "numpy":
        pytest.skip("it needs a second backend")
    net, x = sh.Network([1, 1], backend="numpy"), backend.asarray([[1.0]])
    assert net(x).device == x.device
    assert host(net(x)) == pytest.approx(net([[1.0]]))
    refusal = pytest.raises(TypeError, match=rf'net\.to\("{backend.name}"\)')
    with nullcontext() if backend.is_on_host else refusal:
        sh.train(net, x, x)


def test_shapes_never_broadcast_against_the_targets():
    net = sh.Network([1, 1], seed=0)
    assert (net([1, 2, 3]).shape, net(2.0).shape, net([]).shape) == ((3, 1), (1, 1), (0, 1))
    sh.train(net, [1, 2], [1, 2], epochs=0)
    assert net([[1], [2], [3]]).shape == (3,)
    sh.train(net, [1, 2], [[1], [2]], epochs=0)
    assert net([1, 2, 3]).shape == (3, 1)
    assert sh.Network([3, 2])([1, 2, 3]).shape == (1, 2)


def test_transposed_samples_are_pointed_out(trained):
    net, x = trained
    with pytest.raises(ValueError, match=r"shape \(3, 30\).*3 inputs.*pass x\.T"):
        net(x.T)


def test_a_missing_value_spoils_its_own_row_alone(trained):
    net, x = trained
    x[1, 2] = np.nan
    assert np.isnan(net(x)).any(axis=1).tolist() == [row == 1 for row in range(30)]


@pytest.mark.parametrize(
    ("network", "data", "result"),
    [("float32", "float32", "float32"), ("float32", "float64", "float64"),
     ("float64", "float32", "float64"), ("float32", "int16", "float64")],
)  # fmt: skip
def test_the_result_is_float32_only_if_network_and_data_are(network, data, result):
    net = sh.Network([2, 3, 1], dtype=network)
    assert net.layers[0].weights.dtype == network
    assert net(np.ones((4, 2), data)).dtype == net.jacobian(np.ones(2, data)).dtype == result


def test_a_frames_columns_are_remembered(rng):
    frame = pd.DataFrame({"a": rng.normal(size=9), "b": rng.normal(size=9) > 0})
    net = sh.Network([2, 1], seed=0)
    sh.train(net, frame, frame["a"].rename("y"), epochs=1)
    np.testing.assert_allclose(net(frame), net(frame.to_numpy(float)))
    np.testing.assert_array_equal(net(frame[["b", "a"]]), net(frame))
    for other in (
        frame.rename(columns={"b": "c"}),
        frame.rename(columns={"b": 0}),
    ):
        with pytest.raises(ValueError, match=r"trained on \['a', 'b'\]"):
            net(other)
        with pytest.raises(ValueError, match="trained on"):
            sh.train(net, other, frame["a"])


@pytest.mark.parametrize(
    "duplicate",
    [lambda net: net.to(net.backend), copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))],
)
def test_a_copy_predicts_alike_and_is_independent(duplicate, trained):
    net, x = trained
    before, twin = net(x), duplicate(net)
    assert twin.backend.name == net.backend.name
    assert not twin.layers[0].weights.flags.writeable
    np.testing.assert_array_equal(twin(x), before)
    twin.layers[0].bias = np.ones(4)
    np.testing.assert_array_equal(net(x), before)


def test_a_pickle_opens_where_its_backend_is_absent(trained):
    net, x = trained
    twin = sh.Network.__new__(sh.Network)
    twin.__setstate__((net.model, "no_such_gpu"))
    np.testing.assert_allclose(twin(x), net(x))


@pytest.mark.float64
def test_a_seed_starts_alike_on_every_backend(trained):
    net, x = trained
    here, there = sh.Network([3, 4, 1], seed=5), sh.Network([3, 4, 1], seed=5, backend="numpy")
    np.testing.assert_array_equal(here.layers[0].weights, there.layers[0].weights)
    np.testing.assert_allclose(net.to("numpy")(x), net(x))


@pytest.mark.parametrize(
    ("arguments", "error", "match"),
    [
        ({"sizes": [3]}, ValueError, "inputs to outputs"),
        ({"sizes": 10}, TypeError, "inputs to outputs"),
        ({"sizes": [3, 0, 1]}, ValueError, "at least 1"),
        ({"sizes": [3, 2.5]}, TypeError, "whole number"),
        ({"transfer": ["tansig"]}, ValueError, "2 layers.*1 functions"),
        ({"transfer": ["tansig", "softmax"]}, ValueError, "one unit.*logsig"),
        ({"transfer": ["tansg", "purelin"]}, ValueError, "tansig"),
        ({"dtype": "float16"}, ValueError, "float32"),
        ({"seed": -1}, ValueError, "seed"),
    ],
)
def test_a_bad_argument_is_named(arguments, error, match):
    with pytest.raises(error, match=match):
        sh.Network(**{"sizes": [3, 2, 1]} | arguments)


def test_one_row_of_a_frame_is_matched_by_its_labels():
    frame = pd.DataFrame({"a": [0.0, 1, 2], "b": [1.0, 0, 5]})
    net = sh.Network([2, 1], seed=0)
    sh.train(net, frame, frame["a"].rename("y"))
    assert net(frame.iloc[2]) == pytest.approx(2)
    assert net(frame.iloc[2][["b", "a"]]) == pytest.approx(2)


def test_a_users_constant_slope_trains_an_output_layer():
    double = sh.TransferFunction("double", lambda xp, n: 2 * n, lambda xp, n: 2)
    net = sh.Network([1, 1], [double], seed=0)
    sh.train(net, [0, 1, 2], [1, 4, 7])
    assert net(3) == pytest.approx(10)


def test_a_setting_that_does_not_exist_is_refused_rather_than_ignored():
    with pytest.raises(AttributeError, match="no setting 'transfer'"):
        sh.Network([2, 3, 1]).transfer = ["logsig", "purelin"]


def test_the_record_stays_with_the_object_that_was_trained(tmp_path):
    net = sh.Network([1, 1])
    assert net.record is None
    net.record = record = sh.train(net, [1, 2], [1, 2], epochs=1)
    net.save(tmp_path / "net")
    copies = net.to(net.backend), copy.copy(net), pickle.loads(pickle.dumps(net))
    assert [each.record for each in (*copies, sh.load(tmp_path / "net"))] == [None] * 4
    assert net.record is record


@pytest.mark.once
@pytest.mark.parametrize("inputs", [1, 3])
def test_prediction_on_dask_rows_of_unknown_number_is_lazy(inputs, rng):
    dask, da = pytest.importorskip("dask"), pytest.importorskip("dask.array")
    table, columns = rng.normal(size=(50, 4)), 0 if inputs == 1 else slice(3)
    net = sh.Network([inputs, 2, 1], seed=0)
    sh.train(net, table[:, columns], table[:, 3], epochs=1)
    lazy = da.from_array(table, chunks=(20, 2))
    lazy, kept = lazy[lazy[:, 0] > 0], table[table[:, 0] > 0]

    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("It computed.")):
        errors = net(lazy[:, columns]) - lazy[:, 3]
        std, slopes = net.predict(lazy[:, columns], True)[1], net.jacobian(lazy[:, columns])
    np.testing.assert_allclose(errors.compute(), net(kept[:, columns]) - kept[:, 3])
    np.testing.assert_allclose(std.compute(), net.predict(kept[:, columns], True)[1])
    np.testing.assert_allclose(slopes.compute(), net.jacobian(kept[:, columns]))
    assert sh.train(net, lazy[:, columns], lazy[:, 3], epochs=1).epochs == 1
