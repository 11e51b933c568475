"""NARX, NAR and time-delay networks, open and closed, against MATLAB's rule for running them."""

import copy

import numpy as np
import pytest

import shallows as sh

matlab = pytest.importorskip("shallows.matlab", exc_type=ImportError)


@pytest.fixture
def close(backend):
    tolerance = 1e-10 if backend.widest == "float64" else 1e-2
    return lambda found, wanted: np.testing.assert_allclose(found, wanted, 0, tolerance)


@pytest.fixture
def narxnet(configure, rng, x, t):
    """A function that returns an open-loop network. Either list of delays may be empty."""

    def narxnet(input_delays, feedback_delays, hidden=(3,), fed_from=t):
        net = configure(hidden=hidden)
        count, units = len(net["layers"]), net["layers"][0]["size"]
        ports = [(net["inputs"][0], 3, input_delays)]
        ports.append((configure(x=fed_from)["inputs"][0], 2, feedback_delays))
        ports = [port for port in ports if port[2]]
        net["inputs"] = [port for port, _, _ in ports]
        net["inputConnect"] = np.repeat(np.eye(count, 1, dtype=bool), len(ports), axis=1)
        net["IW"], net["inputWeights"] = np.full((2, count, len(ports)), None)
        for i, (_, size, delays) in enumerate(ports):
            net["IW"][0, i] = rng.normal(0, 0.2, (units, size * len(delays)))
            net["inputWeights"][0, i] = {
                "delays": np.array([delays], float),
                "weightFcn": "dotprod",
            }
        fed = len(ports) if feedback_delays else None
        net["outputs"][-1] |= {"feedbackInput": fed, "feedbackDelay": 0}
        return net

    return narxnet


def closeloop(net):
    net = copy.deepcopy(net)
    net["layerConnect"][0, -1] = True
    net["LW"][0, -1], net["layerWeights"][0, -1] = net["IW"][0, -1], net["inputWeights"][0, -1]
    for name in "IW", "inputWeights", "inputConnect":
        net[name] = net[name][:, :-1]
    net["inputs"].pop()
    net["outputs"][-1]["feedbackInput"] = None
    return net


@pytest.fixture
def run(sim, processed):
    """A function that runs an open network on columns, measured or else fed back after `first`."""

    def run(net, signals, first, is_free):
        static = net | {"inputs": [{"processFcns": [], "processSettings": []}]}
        static["IW"] = np.full((1, 1), None)
        static["IW"][0, 0] = np.hstack(list(net["IW"][0]))
        signals, outputs = [each.copy() for each in signals], []
        for now in range(first, signals[0].shape[1]):
            lines = zip(net["inputs"], net["inputWeights"][0], signals, strict=True)
            taps = [
                processed(port, signal[:, [now - int(delay)]])
                for port, details, signal in lines
                for delay in details["delays"][0]
            ]
            outputs.append(sim(static, np.vstack(taps))[:, 0])
            if is_free:
                signals[-1][:, now] = outputs[-1]
        return np.array(outputs)

    return run


@pytest.mark.parametrize("version", [7, 8, 9])
@pytest.mark.parametrize(
    ("input_delays", "feedback_delays", "hidden"),
    [([1, 2], [1, 2], [3]), ([4, 0], [3, 1], [3, 2]), ([], [2, 3], [3]), ([0], [1], [])],
)
def test_open_and_closed_are_one_model(
    narxnet, run, save, close, x, t, version, input_delays, feedback_delays, hidden
):
    net, first = narxnet(input_delays, feedback_delays, hidden), max(input_delays + feedback_delays)
    signals, inputs = ([x, t], x.T) if input_delays else ([t], None)
    for form in net, closeloop(net):
        model = matlab.load(save(version, net=form))
        assert (model.input_delays, model.warmup) == (sorted(input_delays), first)
        close(model.predict(inputs, t.T)[first:], run(net, signals, first, False))
        close(model.forecast(t.T[:first], 60 - first, inputs), run(net, signals, first, True))


def test_the_fed_back_input_keeps_its_own_processing(narxnet, run, save, close, x, t):
    net = narxnet([1], [1, 2], fed_from=t[:, :9])
    close(matlab.load(save(net=net)).predict(x.T, t.T)[2:], run(net, [x, t], 2, False))


def test_a_time_delay_network(narxnet, run, save, close, x):
    net = narxnet([0, 5], [])
    model = matlab.load(save(net=net))
    assert model.feedback_delays == []
    close(model.simulate(x.T)[5:], run(net, [x], 5, False))


def test_removedelay_is_undone(narxnet, run, save, close, x, t):
    net = narxnet([1, 2], [1, 2])
    early = copy.deepcopy(net)
    early["outputs"][-1]["feedbackDelay"] = 1
    for details in early["inputWeights"][0]:
        details["delays"] -= 1
    close(matlab.load(save(net=early)).predict(x.T, t.T)[2:], run(net, [x, t], 2, False))


@pytest.mark.parametrize(
    ("delays", "message"), [([0, 1], "delay of 0"), ([1, 2.5], "whole"), ([1, 2, 3], "4 columns")]
)
def test_delays_that_make_no_sense(narxnet, save, delays, message):
    net = narxnet([1], [1, 2])
    net["inputWeights"][0, 1]["delays"] = np.array([delays], float)
    with pytest.raises(ValueError, match=message):
        matlab.load(save(net=net))


def test_an_unstable_network_is_not_clipped_but_warns(narxnet, save, t, tmp_path):
    net = narxnet([], [1], hidden=[])
    net["IW"][0, 0] = 2 * np.eye(2)
    net["outputs"][-1]["range"] = np.c_[t.min(axis=1), t.max(axis=1)]
    matlab.load(save(net=net)).save(tmp_path / "model")
    with pytest.warns(RuntimeWarning, match="runs away"):
        assert np.abs(sh.load(tmp_path / "model").forecast(t.T, 50)).max() > 1e12


@pytest.mark.parametrize("form", ["open", "closed"])
def test_a_real_narxnet(real_data, close, form):
    data = np.load(real_data / "matlab" / "narx.npz")
    model = matlab.load(real_data / "matlab" / f"narx_{form}.mat")
    close(model.predict(data["x"], data["y"])[2:], data["one_step"])
    close(model.simulate(data["x"], data["y"][:2])[2:], data["free_run"])


@pytest.mark.once
def test_training_carries_on_from_matlabs_weights(narxnet, run, save, x, t):
    net = narxnet([1], [1])
    model = matlab.load(save(net=net))
    y = np.vstack([t.T[:1], run(net, [x, t], 1, True)])
    assert sh.train(model, x.T, y, epochs=0).errors["model"].free_run.max() < 1e-9
    y[:, 1] += 1
    before = sh.train(model, x.T, y, epochs=0).errors["model"].free_run[1]
    assert sh.train(model, x.T, y).errors["model"].free_run[1] < 0.2 * before
    assert model.hidden == [3]
    assert model.simulate(x.T, y[:1], return_std=True)[1][1:, 1].min() > 0
