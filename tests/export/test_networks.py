"""What every export promises of whole networks."""

import itertools
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import shallows as sh
from shallows.export import to_c, to_onnx
from shallows.tables.columns import Column

pytestmark = pytest.mark.once


def with_scaling(net, rng):
    net.input_scaling, net.output_scaling = (
        sh.Scaling(rng.normal(size=size), rng.normal(size=size))
        for size in (net.sizes[0], net.sizes[-1])
    )
    for layer in net.layers:
        layer.bias = rng.normal(size=layer.bias.shape)
    return net


def test_exports_predict_as_the_network_does(run, rng):
    # Sizes of one matter: an optimiser treats a lone gain or bias differently.
    shapes = [
        ([1, 1], None),
        ([1, 1, 1], None),
        ([1, 4, 1], None),
        ([3, 2], ["logsig"]),
        ([8, 10, 1], None),
        ([3, 5, 4, 3], ["elu", "radbasn", "softmax"]),
        ([2, 4, 3], ["tansig", "log_softmax"]),
        ([2, 3, 3, 2], ["log_softmax", "compet", "softplus"]),
    ]
    nets = [sh.Network(*shape, seed=1) for shape in shapes]
    nets += [sh.Ensemble(*s, members=m, seed=1) for s, m in itertools.product(shapes, (1, 3))]
    nets.append(nets[-1].members[2].to("numpy"))
    cases = [(with_scaling(net, rng), rng.normal(size=(9, net.sizes[0]))) for net in nets]
    for (net, x), y in zip(cases, run(cases), strict=True):
        np.testing.assert_allclose(y, net(x), rtol=1e-13, atol=1e-13, strict=True)


def test_scaling_is_inside(run):
    net = sh.Network([1, 1, 1])
    for layer in net.layers:
        layer.weights, layer.bias = [[1]], [0]
    net.input_scaling = net.output_scaling = sh.Scaling([5], [0.2])
    assert run([(net, [[7.5]])])[0].item() == pytest.approx(5 + 5 * np.tanh(0.5), rel=1e-15)


def test_scaling_that_is_nearly_none_is_not_dropped(run):
    net = sh.Network([1, 1])
    net.layers[0].weights, net.layers[0].bias = [[1]], [2.0**-200]
    net.input_scaling = sh.Scaling([0], [1 + 2.0**-40])
    assert run([(net, [[0], [1]])])[0].tolist() == [[2.0**-200], [1 + 2.0**-40]]


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_inputs_that_float32_would_confuse_are_told_apart(run, dtype):
    x, t = 1e8 + np.array([[0.0], [1.0], [2.0]]), np.array([[0.0], [1.0], [2.0]])
    net = sh.Network([1, 3, 1], dtype=dtype, seed=0)
    sh.train(net, x, t)
    y = run([(net, x)])[0]
    assert y.dtype == np.float64
    np.testing.assert_allclose(y, net(x), atol=1e-5)
    np.testing.assert_allclose(y, t, atol=0.1)


def test_weights_are_exact_to_the_bit(run, rng):
    nets = [sh.Network([1, 300], dtype=dtype) for dtype in ("float64", "float32")]
    for net in nets:
        limits = np.finfo(net.dtype)
        weights = np.ldexp(rng.uniform(-1, 1, 300), rng.integers(limits.minexp, limits.maxexp, 300))
        weights[:3] = limits.max, limits.smallest_subnormal, limits.smallest_normal
        net.layers[0].weights, net.layers[0].bias = [weights], np.zeros(300)
    for net, y in zip(nets, run([(net, [[1.0]]) for net in nets]), strict=True):
        np.testing.assert_array_equal(y, net.layers[0].weights)


@pytest.mark.parametrize("runner", ["run_c", "run_onnx"])
def test_float32_exports_keep_their_weights_and_scale_in_float64(runner, request, rng):
    exact = sh.Network([1, 300], dtype="float32")
    exact.layers[0].weights = [rng.normal(size=300) * 10 ** rng.uniform(-40, 37, 300)]
    exact.layers[0].bias = np.zeros(300)
    far = sh.Ensemble([1, 3, 2], members=2, seed=0)
    far.input_scaling = sh.Scaling([1e8 + 1], [1e-4])  # The offset is no float32, but x is.
    x = [[1e8], [1e8 + 8]]
    weights, y = request.getfixturevalue(runner)([(exact, [[1]]), (far, x)], "float32")
    np.testing.assert_array_equal(weights, exact.layers[0].weights, strict=True)
    np.testing.assert_allclose(y, far(x), atol=1e-6)


@pytest.mark.parametrize("write", [to_c, to_onnx])
def test_a_float32_export_that_would_merge_values_is_refused(write, tmp_path):
    pytest.importorskip("onnx")
    steps = np.arange(3.0)

    def export(offset, target_offset=0):
        net = sh.Network([2, 3, 1], seed=0)
        x = pd.DataFrame({"constant": 1e12, "count": offset + steps})
        sh.train(net, x, target_offset + steps, epochs=1)
        write(net, tmp_path / "net", dtype="float32")

    with pytest.raises(ValueError, match=r"too coarse for input 'count'.*dtype='float64'"):
        export(1e8)
    with pytest.raises(ValueError, match="too coarse for output 0"):
        export(0, 1e8)
    export(2020, 1000)


def test_names_stay_text(run, own):
    names = (
        *("*/ oops /*", "/*", "a\nb = 1", "a\rb", "a\u2028b", "\0", "\ud800", "\u202eright"),
        *('"', "'", "ends in \\", "??/", "??/\n", "=1+1", "{unit}", "%s", "Größe", "温度", ""),
        *("twice", "twice", "x", "y", "x_1", "a0", "a0_1", "weights", "predict", "constant_0"),
    )
    net = sh.Network([len(names), 2, 1], [own(lambda xp, n: xp.tanh(n), "".join(names)), "purelin"])
    x = np.random.default_rng(0).normal(size=(3, len(names)))
    expected = net(x)
    net.input_scaling = replace(net.input_scaling, columns=tuple(map(Column, names)))
    np.testing.assert_allclose(run([(net, x)])[0], expected, atol=1e-14)


def test_only_networks_are_exported(export):
    with pytest.raises(TypeError, match=r"must be a Network, an Ensemble, or .* fitted; got str"):
        export("net.safetensors")


@pytest.mark.parametrize("write", [to_c, to_onnx])
def test_a_failed_export_leaves_the_old_file(write, tmp_path, own, monkeypatch):
    if write is to_onnx:
        pytest.importorskip("onnx")
    path = tmp_path / "export"
    path.write_text("old")
    huge = sh.Network([1, 1])
    huge.layers[0].weights = [[1e300]]

    with pytest.raises(ValueError, match="not finite in float32"):
        write(huge, path, dtype="float32")
    with pytest.raises(ValueError, match="dtype must be 'float32' or 'float64'; got 'int8'"):
        write(huge, path, dtype="int8")
    with pytest.raises(ValueError, match="cannot be traced"):
        write(sh.Network([1, 1], [own(lambda xp, n: n.shape)]), path)

    def full_disk(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        write(huge, path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_only_to_onnx_needs_onnx(tmp_path):
    script = """if True:
        import sys
        sys.modules["onnx"] = None
        import shallows as sh
        from shallows import export
        net = sh.Network([1, 1])
        export.to_equations(net)
        export.to_c(net, "net.c")
        export.to_onnx(net, "net.onnx")
    """
    command = [sys.executable, "-c", script]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert [file.name for file in tmp_path.iterdir()] == ["net.c"]
    error = result.stderr.splitlines()[-1]
    assert error.startswith("ImportError")
    assert "[onnx]" in error
