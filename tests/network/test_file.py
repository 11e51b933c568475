"""Saving and loading."""

import contextlib
import json
import os
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import shallows as sh
from shallows.network.file import FORMAT_VERSION, checksum
from shallows.transfer import names

X = pd.DataFrame({"räte */": np.linspace(1e8, 1e8 + 5, 12), 'say "b"\n': np.arange(12) % 3})


def trained(kind=sh.Network, **options):
    net = kind([2, 3, 1], [sh.elu.with_params(alpha=0.3), "purelin"], seed=0, **options)
    sh.train(net, X, np.arange(12.0) ** 2, epochs=3)
    return net


@pytest.fixture
def path(tmp_path):
    trained().save(tmp_path / "net.safetensors")
    return tmp_path / "net.safetensors"


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("options", [{}, {"kind": sh.Ensemble, "members": 3}])
def test_a_network_comes_back_bit_for_bit(options, dtype, backend, path):
    net = trained(dtype=dtype, **options)
    net.save(str(path))
    loaded = sh.load(path)
    assert (type(loaded), loaded.dtype, loaded.backend) == (type(net), dtype, backend)
    assert loaded.model.weights.tobytes() == net.model.weights.tobytes()
    assert loaded.model.architecture == net.model.architecture
    assert (loaded.input_scaling, loaded.output_scaling) == (net.input_scaling, net.output_scaling)
    np.testing.assert_array_equal(loaded(X), net(X), strict=True)
    np.testing.assert_allclose(sh.load(path, backend="numpy")(X), net(X), atol=1e-4)
    np.testing.assert_array_equal(loaded(X.iloc[:, ::-1]), net(X))


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_file_of_every_format_version_opens_whole(version):
    # A released version's file is never written again. The figures are from before saving.
    net = sh.load(Path(__file__).parent / "formats" / f"version_{version}.safetensors")
    mean, std = net.predict([[2000, 10], [4000, 50]], return_std=True)
    assert (len(net.members), net.model.columns) == (2, ("speed", "flow"))
    assert net.layers[0].transfer == sh.elu.with_params(alpha=0.5)
    np.testing.assert_allclose(
        mean, [[19.4991834103, 2.1380838582], [51.5532462546, 19.7301338269]], atol=1e-9
    )
    np.testing.assert_allclose(
        std, [[0.6286358867, 0.362124615], [14.8527612958, 4.3295516554]], atol=1e-9
    )


def test_an_untrained_network_trains_as_it_would_have(path):
    net = sh.Ensemble([1, 2, 1], members=1)
    net.save(path)
    loaded, x = sh.load(path), np.linspace(5, 9, 40)
    assert sh.train(loaded, x, x**2, epochs=2).loss == sh.train(net, x, x**2, epochs=2).loss


def test_a_users_function_must_be_registered_and_the_same(path, monkeypatch):
    def sine(frequency):
        return sh.TransferFunction(
            "sine",
            lambda xp, n, size: size * xp.sin(frequency * n),
            lambda xp, n, size: size * frequency * xp.cos(frequency * n),
            params={"size": 1},
        )

    monkeypatch.setattr(names, "_known", dict(names.BUILT_IN))
    net = sh.Network([2, 1], [sine(1).with_params(size=3)])
    net.save(path)
    with pytest.raises(ValueError, match=r"'sine'.*register_transfer"):
        sh.load(path)
    sh.register_transfer(sine(2))
    with pytest.raises(ValueError, match="other values"):
        sh.load(path)
    sh.register_transfer(sine(1))
    assert sh.load(path)([1, 2]) == net([1, 2])


def test_a_function_that_would_load_as_a_built_in_is_not_saved(path):
    impostor = sh.TransferFunction("tanh", lambda xp, n: 2 * n, lambda xp, n: 2)
    with pytest.raises(ValueError, match="another name"):
        sh.Network([2, 1], [impostor]).save(path)


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_a_failed_save_leaves_the_old_file_whole(error, path, monkeypatch):
    def fail(descriptor):
        raise error

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(error):
        sh.Network([5, 5]).save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_missing_files_and_folders_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="nothing"):
        sh.load(tmp_path / "nothing")
    with pytest.raises(FileNotFoundError, match="no folder"):
        sh.Network([1, 1]).save(tmp_path / "nowhere" / "net")


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: b"",
        lambda data: data[:20],
        lambda data: data[:-1],
        lambda data: b"MATLAB 5.0 MAT-file" + data,
        lambda data: (2**40).to_bytes(8, "little") + data[8:],
        lambda data: safetensors.numpy.save({"weights": np.ones(3)}),
    ],
)
def test_a_truncated_or_foreign_file_is_refused(spoil, path):
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(ValueError, match="not saved by shallows"):
        sh.load(path)


@pytest.mark.once
def test_no_flipped_bit_changes_the_network(path, rng):
    data = path.read_bytes()
    for place in range(0, len(data), 7):
        damaged = bytearray(data)
        damaged[place] ^= 1 << rng.integers(8)
        path.write_bytes(damaged)
        # A change to the 17th digit of a number in the description may leave it the same number.
        with contextlib.suppress(ValueError):
            sh.load(path).save(path)
            assert path.read_bytes() == data


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: data[:-16] + bytes(16),
        lambda data: data.replace(b"say", b"soy"),
        lambda data: data.replace(b'version\\": 3', b'version\\": 1'),
    ],
    ids=["zeroed bytes", "a name", "the version"],
)
def test_damage_that_leaves_a_valid_network_is_found_by_the_checksum(spoil, path):
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(ValueError, match="is damaged"):
        sh.load(path)


@pytest.mark.float64
@pytest.mark.parametrize(
    ("fields", "arrays", "match"),
    [
        ({"version": FORMAT_VERSION + 1}, {}, "newer.*Upgrade"),
        ({"version": "1"}, {}, "version"),
        ({"sizes": [2, 10**9, 1]}, {}, "weights is F64 of shape"),
        ({"sizes": [2, 1]}, {}, "1 layers"),
        ({"sizes": "231"}, {}, "sizes"),
        ({"transfer": [{"name": "elu"}] * 2}, {}, "lacks 'params'"),
        ({"transfer": [3, 4]}, {}, "Cannot load"),
        ({"columns": [["a", "number", []]]}, {}, "suits its column"),
        ({"columns": [["a", "category", []]] * 2}, {}, "categories of text"),
        ({"features": [[0, "value", []], [1, "lookup", [1.0]]]}, {}, "suits its column"),
        ({"classes": ["a", "b", "c"]}, {}, "do not suit 1 outputs"),
        ({}, {"input_softness": np.zeros(2)}, "softness above 0"),
        ({"flat_output": "no"}, {}, "flat_output"),
        ({"sizes": [1, 3, 2], "columns": None}, {}, "Cannot load"),
        ({}, {"weights": np.zeros((2, 13))}, "shape"),
        ({}, {"weights": np.zeros((1, 13), int)}, "I64"),
        ({}, {"weights": np.full((1, 13), np.nan)}, "finite"),
        ({}, {"input_gain": np.zeros(2)}, "no gain 0"),
        ({}, {"output_gain": None}, "no array called output_gain"),
    ],
)
def test_an_inconsistent_or_newer_file_is_refused_with_little_memory(fields, arrays, match, path):
    with safetensors.safe_open(path, "numpy") as file:
        description = json.loads(file.metadata()["shallows"]) | fields
    arrays = safetensors.numpy.load(path.read_bytes()) | arrays
    arrays = {name: array for name, array in arrays.items() if array is not None}
    description["checksum"] = checksum(description, arrays)
    path.write_bytes(safetensors.numpy.save(arrays, {"shallows": json.dumps(description)}))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=match):
            sh.load(path)
        assert tracemalloc.get_traced_memory()[1] < 1e6
    finally:
        tracemalloc.stop()
