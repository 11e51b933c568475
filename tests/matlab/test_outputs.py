"""An imported network computes what MATLAB's does, and trains on from there."""

import numpy as np
import pytest
from scipy import sparse

import shallows as sh

pytest.importorskip("matio")
from shallows import matlab

once = pytest.mark.once

REAL = {
    "fitnet_v9": ("net", (2, 15, 10, 1)),
    "patternnet_app_export": ("net.Network", (3, 100, 3)),
    "fitnet_app_export": ("results.Network", (5, 20, 3)),
    "three_poslin_layers": ("net1", (3, 10, 10, 10, 1)),
    "newff_radbas": ("net", (128, 8, 8, 1)),
    "newff_v7": ("net", (36, 32, 1)),
}


@pytest.fixture
def check(save, sim, x):
    """A function that saves and loads a network, and compares it with `sim` on new inputs."""

    def check(stored, x=x + 0.01, **layout):
        net, expected = matlab.load(save(net=stored, **layout)), sim(stored, x).T
        scale = np.maximum(abs(expected).max(axis=0), 1e-3)
        np.testing.assert_allclose(net(x.T) / scale, expected / scale, 0, 1e-12, strict=True)
        return net

    return check


@pytest.mark.float64
def test_network_loads_onto_the_backend_and_trains_on(backend, configure, check, sim, x):
    stored = configure()
    net = check(stored)
    before = net.input_scaling, net.output_scaling
    y = sim(stored, x).T + np.array([0, 2, 0, 0])
    record = sh.train(net, x.T, y, epochs=5)
    assert net.backend is backend
    assert record.loss[0] == pytest.approx(1)  # An error of 2 in one of four outputs.
    assert record.loss[record.best_epoch] < 0.01
    assert (net.input_scaling, net.output_scaling) == before


@once
def test_hidden_scaling_is_carried_over(configure, save):
    ends = np.array([[0.0, 10.0]])
    stored = configure(ends, ends, hidden=[1])
    stored["IW"][0, 0] = stored["LW"][1, 0] = 1
    stored["b"][:] = 0
    net = matlab.load(save(net=stored))
    assert net(7.5).item() == pytest.approx(7.310585786300049, rel=1e-15)
    assert net.jacobian(7.5).item() == pytest.approx(0.7864477329659274, rel=1e-15)


@once
@pytest.mark.parametrize("mat", ["v5", "v7", "v7.3"])
@pytest.mark.parametrize("version", [6, 7, 8, 9, None])
def test_every_version_of_network_in_every_version_of_file(configure, check, version, mat):
    stored = configure(hidden=[3, 5], inputs=["fixunknowns", "removeconstantrows", "mapminmax"])
    assert check(stored, version=version, mat=mat).sizes == (4, 3, 5, 4)


@once
@pytest.mark.parametrize("version", [6, 8])
@pytest.mark.parametrize(
    "steps",
    [
        [],
        ["mapminmax"],
        [("mapminmax", 0.1, 0.9)],
        ["mapstd"],
        ["mapstd", "mapminmax"],
        ["mapminmax", "removeconstantrows"],
        ["processpca"],
        ["removeconstantrows", "mapstd", "processpca", "mapminmax"],
    ],
    ids=str,
)
@pytest.mark.parametrize("last", ["purelin", "logsig"])
def test_processing_steps_in_any_order(configure, check, steps, version, last):
    check(configure(transfers=["tansig", last], inputs=steps, outputs=steps), version=version)


@once
@pytest.mark.parametrize("version", [6, 8])
def test_step_marked_no_change_is_skipped(configure, check, x, version):
    stored = configure(x / 100, inputs=["mapminmax"])
    stored["inputs"][0]["processSettings"][0]["no_change"] = True
    assert check(stored, x / 100, version=version).input_scaling.is_identity


@once
def test_weights_are_matlabs_transposed(configure, check, x, t):
    stored = configure(x[[0, 2]], t[[1, 3]])
    first, second = check(stored, x[[0, 2]]).layers
    np.testing.assert_array_equal(first.weights, stored["IW"][0, 0].T)
    np.testing.assert_array_equal(second.weights, stored["LW"][1, 0].T)


@once
@pytest.mark.parametrize(("step", "column"), [("removeconstantrows", 1), ("removerows", 0)])
def test_removed_input_is_still_taken_and_has_no_effect(configure, check, x, step, column):
    net = check(configure(inputs=[step, "mapminmax"]))
    other = x.T.copy()
    other[:, column] = 1e6
    np.testing.assert_array_equal(net(other), net(x.T))


@once
def test_later_training_can_use_removed_inputs_and_outputs(configure, check, sim, x, rng):
    stored = configure(hidden=[6])
    net, y = check(stored), sim(stored, x).T
    x[1] = rng.uniform(10, 20, 60)
    y[:, 0] = x[1]
    sh.train(net, x.T, y, epochs=100, validation=None)
    assert np.std(net(x.T)[:, 0] - x[1]) < 0.1 * np.std(x[1])


@once
def test_constant_outputs_are_put_back_after_any_function(configure, check, each_transfer):
    net = check(configure(transfers=["tansig", each_transfer]))
    assert len(net.layers) == 2 + (each_transfer in ("netinv", "radbasn"))


@once
def test_class_that_was_never_seen_stays_impossible_far_from_the_data(configure, check, x):
    classes = np.eye(4)[:, [0, 1, 3]]
    stored = configure(t=classes, transfers=["purelin", "softmax"], outputs=["removeconstantrows"])
    net = check(stored)
    assert net.output_scaling.is_identity
    assert net(1e6 * np.vstack([x.T, -x.T]))[:, 2].max() < 1e-17


@once
@pytest.mark.parametrize(
    "steps", [["mapminmax"], ["mapstd", "mapminmax"], ["mapstd", "processpca"]]
)
def test_large_offset_costs_no_precision(configure, check, rng, steps):
    x = 1e9 + rng.uniform(0, 0.7, (3, 20))
    check(configure(x, inputs=steps), x)


@once
@pytest.mark.parametrize("one_hot", [False, True])
@pytest.mark.parametrize(
    ("last", "outputs", "loss"),
    [
        ("softmax", [], "crossentropy"),
        ("softmax", ["removeconstantrows", ("mapminmax", 0, 1)], "crossentropy"),
        ("softmax", ["mapstd", ("mapminmax", 0.1, 0.8), ("mapminmax", 0, 1)], "crossentropy"),
        ("softmax", ["mapminmax"], "mse"),
    ],
)
def test_pattern_network_trains_on(configure, check, x, last, outputs, loss, one_hot):
    labels = np.digitize(x[0], [-0.5, 0.5])
    rows = np.eye(3)[labels]
    net = check(configure(t=rows.T, transfers=["tansig", last], outputs=outputs))
    record = sh.train(net, x.T, rows if one_hot else labels, epochs=30)
    assert record.loss_name == loss
    assert np.mean(net(x.T).argmax(axis=1) == labels) > 0.85


@once
def test_perceptron_trains_on(configure, check):
    x, t = np.array([[0.0, 0, 1, 1], [0, 1, 0, 1]]), np.array([[0.0, 0, 0, 1]])
    net = check(configure(x, t, hidden=[], transfers=["hardlim"], inputs=[], outputs=[]), x)
    assert sh.train(net, x.T, t.T).trainer == "perceptron"
    np.testing.assert_array_equal(net(x.T), t.T)


@once
@pytest.mark.parametrize("mat", ["v7", "v7.3"])
@pytest.mark.parametrize(("inputs", "hidden", "outputs"), [(1, [3], 1), (3, [1], 3), (1, [], 1)])
def test_sizes_of_one_keep_their_shape(configure, check, rng, inputs, hidden, outputs, mat):
    x = rng.normal(size=(inputs, 9))
    net = check(configure(x, rng.normal(size=(outputs, 9)), hidden), x, mat=mat)
    assert net.sizes == (inputs, *hidden, outputs)


@once
def test_layer_without_a_bias_gets_zeros(configure, check):
    stored = configure()
    stored["biasConnect"][1], stored["b"][1, 0] = False, None
    assert not check(stored).layers[1].bias.any()


@once
def test_whole_numbers_do_not_wrap(configure, check):
    x, t = np.array([[-100.0, 0, 120], [3, 250, 9]]), np.array([[-30000.0, 5, 30000]])
    stored = configure(x, t)
    source, sink = (
        stored["inputs"][0]["processSettings"][1],
        stored["outputs"][1]["processSettings"],
    )
    source.update(xmin=np.int8([[-100], [3]]), xmax=np.uint8([[120], [250]]))
    source.update(ymin=np.int8([[-1]]), ymax=np.uint8([[1]]))
    sink[1].update(xmin=np.int16([[-30000]]), xmax=np.int16([[30000]]))
    stored["layerConnect"] = stored["layerConnect"].astype(np.uint8)
    stored["LW"][1, 0] = np.uint8([[200, 100, 0]])
    check(stored, x, version=6)


@once
@pytest.mark.parametrize("kind", [np.float32, sparse.csc_array])
def test_single_and_sparse_weights_become_plain_doubles(configure, check, kind):
    stored = configure()
    stored["IW"][0, 0] = kind(stored["IW"][0, 0])
    assert check(stored).dtype == "float64"


@once
def test_network_from_before_there_was_processing(configure, save, sim, x):
    stored = configure(inputs=[], outputs=[])
    old = stored | {"inputs": [{"size": 4}], "outputs": [None, {"size": 4}]}
    np.testing.assert_allclose(matlab.load(save(6, net=old))(x.T), sim(stored, x).T)


@once
@pytest.mark.parametrize("steps", [[], ["removeconstantrows", "mapminmax"]])
def test_struct_that_does_not_state_the_sizes_of_its_data(configure, check, steps):
    stored = configure(inputs=steps, outputs=steps)
    del stored["inputs"][0]["size"], stored["outputs"][-1]["size"]
    check(stored, version=None)


@once
def test_layers_and_outputs_that_nothing_uses_are_left_out(configure, save, sim, x):
    stored = configure(hidden=[3, 2])
    stored["outputConnect"] = np.array([[False, True, False]])
    stored["outputs"][1] = configure(outputs=["removeconstantrows", "mapstd"])["outputs"][-1]
    used = stored | {"layers": stored["layers"][:2], "outputs": stored["outputs"][:2]}
    np.testing.assert_allclose(matlab.load(save(net=stored))(x.T), sim(used, x).T)


@once
def test_layers_are_followed_by_connection_and_not_by_number(configure, save, sim, x):
    stored = configure(hidden=[3, 5])
    backwards = {name: np.flip(each) for name, each in stored.items() if name != "revert"}
    np.testing.assert_allclose(matlab.load(save(net=backwards))(x.T), sim(stored, x).T)


@once
@pytest.mark.parametrize("version", [7, 8])
def test_owners_function_is_used_once_registered_and_gets_its_parameters(
    configure, save, sim, x, version
):
    steep = sh.TransferFunction(
        "matlab_test_steep",
        lambda xp, n, k: xp.tanh(k * n),
        lambda xp, n, k: k / xp.cosh(k * n) ** 2,
        params={"k": 1.0},
    )
    sh.register_transfer(steep)
    stored = configure(transfers=["tansig", "purelin"])
    expected = sim(stored, x).T
    stored["layers"][0].update(transferFcn=steep.name, transferParam={"k": 4})
    stored["IW"][0, 0] /= 4
    stored["b"][0, 0] /= 4
    np.testing.assert_allclose(matlab.load(save(version, net=stored))(x.T), expected)


@once
@pytest.mark.parametrize("file", REAL)
def test_real_file_matches_its_reference_and_trains_on(real_data, file):
    path, (name, sizes) = real_data / "matlab" / f"{file}.mat", REAL[file]
    with np.load(path.with_suffix(".npz")) as reference:
        x, y = reference["x"], reference["y"]
    net = matlab.load(path)
    assert (matlab.list_networks(path), net.sizes) == ([name], sizes)
    np.testing.assert_allclose(net(x), y, 0, 1e-10 * abs(y).max(), strict=True)

    sh.train(net, x, y, epochs=2)  # Nothing is left to learn, so nothing may be lost.
    np.testing.assert_allclose(net(x), y, 0, 1e-6 * abs(y).max())
    record = sh.train(net, x, (y + y.mean(axis=0)) / 2, epochs=5)
    assert record.loss[record.best_epoch] < record.loss[0]
    record = sh.train(net, x, np.roll(y, 1, axis=0), epochs=5, validation=None)
    assert record.loss[record.best_epoch] < record.loss[0]


@once
def test_a_real_v73_file_matches_the_weights_as_h5py_reads_them(real_data, rng):
    path, x = real_data / "matlab" / "deep_v73.mat", rng.normal(size=(20, 30))
    with pytest.importorskip("h5py").File(path) as file:  # It has every matrix transposed.
        stored, a = file["section6_3_R3_1"], x
        for layer in range(5):
            weights = stored["LW"][layer - 1, layer] if layer else stored["IW"][0, 0]
            n = a @ file[weights][()] + file[stored["b"][0, layer]][()]
            a = np.tanh(n)
    net = matlab.load(path)
    assert net.sizes == (30, 125, 100, 100, 125, 27)
    np.testing.assert_allclose(net(x), n, 0, 1e-12 * abs(n).max())
