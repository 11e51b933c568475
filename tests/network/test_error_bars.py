import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import shallows as sh
from shallows.network.file import checksum
from shallows.trainers import Adam
from shallows.training import budget


def sine(rows, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, rows)
    return x, np.sin(3 * x) + rng.normal(0, 0.1, rows)


X, Y = sine(200)


def std(net, x):
    return net.predict(x, return_std=True)[1]


def coverage(net):
    x, y = sine(2000, seed=1)
    mean, deviation = net.predict(x, return_std=True)
    return np.mean(np.abs(y - mean) < 1.96 * deviation)


def fitted(x=X, y=Y, sizes=(1, 6, 1), dtype=None, **options):
    net = sh.Network(sizes, dtype=dtype, seed=0)
    sh.train(net, x, y, **{"trainer": "br", "epochs": 30} | options)
    return net


def test_an_exact_fit_to_few_rows_takes_its_scale_from_the_held_out_ones(rng):
    x = rng.uniform(-1, 1, (240, 8))
    y = x[:, 0] + rng.normal(0, 0.1, 240)
    net = fitted(x[:30], y[:30], (8, 10, 1), trainer="lm", validation=None)
    sh.train(net, x[:30], y[:30], epochs=0, validation=(x[30:40], y[30:40]))
    mean, deviation = net.predict(x[40:], return_std=True)
    assert 0.5 < np.median(deviation) / np.std(mean - y[40:]) < 3


@pytest.fixture(scope="module")
def ensemble():
    ensemble = sh.Ensemble([1, 6, 1], members=3, seed=0)
    sh.train(ensemble, X, Y, trainer="br", epochs=30)
    return ensemble


@pytest.fixture(scope="module")
def large():
    """Too many weights for a whole matrix."""
    net = sh.Network([1, 64, 64, 1], ["relu", "relu", "purelin"], dtype="float32", seed=0)
    sh.train(net, X, Y, trainer=Adam(0.01, batch_size=None), epochs=200, patience=200)
    assert net.model.posterior.root.shape == (1, 65, 65)
    return net


def test_a_linear_network_gives_bayesian_linear_regression(rng):
    x = rng.normal(size=(20, 4))
    net = sh.Network([4, 1], scale=False, seed=0)
    details = sh.train(net, x, x @ [1, -1, 0.5, 0] + rng.normal(size=20), trainer="br").details
    alpha, beta = details["alpha"][-1], details["beta"][-1]
    a, new = np.c_[x, np.ones(20)], np.c_[5 * rng.normal(size=(9, 4)), np.ones(9)]
    covariance = np.linalg.inv(2 * beta * a.T @ a + 2 * alpha * np.eye(5))
    variance = 0.5 / beta + np.sum(new @ covariance * new, axis=1)
    np.testing.assert_allclose(std(net, new[:, :4]) ** 2, variance, rtol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"trainer": "br"},
        {"trainer": "br", "dtype": "float32"},
        {"trainer": "lm"},
        {"trainer": "lm", "validation": None},
        {"trainer": "lm", "loss": "huber"},
        {"trainer": "lbfgs"},
        {"trainer": "scg"},
        {"trainer": "rp"},
        {"trainer": "gdx", "epochs": 200},
        {"trainer": Adam(0.03)},
    ],
    ids=str,
)
def test_intervals_cover_new_rows_after_any_gradient_trainer(options):
    assert 0.92 < coverage(fitted(**options)) < 0.99


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ensemble", "large"])
def test_intervals_cover_and_keep_growing_away_from_the_data(name, request):
    net = request.getfixturevalue(name)
    assert 0.92 < coverage(net) < 0.99
    for side in -1, 1:
        deviations = std(net, side * np.array([0.5, 1.5, 3, 10, 100, 1e4]))
        assert deviations[0] < 0.15
        assert (deviations[1:] > 1.5 * deviations[:-1]).all()


@pytest.mark.parametrize("trainer", ["br", "lm"])
def test_they_grow_in_a_gap_between_the_rows(trainer):
    sides = np.abs(X) > 0.6
    net = fitted(X[sides], Y[sides], sizes=[1, 10, 1], trainer=trainer)
    assert std(net, 0.0) > 1.5 * std(net, 0.8)


def test_a_curve_through_every_row_is_unsure_between_them():
    x = np.linspace(-1, 1, 6)
    net = fitted(x, np.sin(4 * x), sizes=[1, 10, 1], trainer="lm")
    between = (x[1:] + x[:-1]) / 2
    mean, deviation = net.predict(between, return_std=True)
    assert (np.abs(mean - np.sin(4 * between)) < 3 * deviation).all()
    assert std(net, x).max() < deviation.min() / 100


def test_each_output_has_its_own_noise_in_its_own_units(rng):
    noise = np.array([1e-4, 300])
    y = np.c_[1e-3 * X**2, 1e9 - 1e3 * X] + noise * rng.normal(size=(200, 2))
    net = fitted(1e6 * X, y, sizes=[1, 6, 2])
    mean, deviation = net.predict(1e6 * X, return_std=True)
    assert deviation.shape == mean.shape == (200, 2)
    np.testing.assert_array_equal(mean, net(1e6 * X))
    np.testing.assert_allclose(np.median(deviation, axis=0), noise, rtol=0.15)


def test_an_ensemble_adds_its_spread_to_its_members_variance(ensemble):
    x = np.linspace(-3, 3, 50)
    means, deviations = np.stack([net.predict(x, True) for net in ensemble.members], axis=1)
    expected = np.mean(deviations**2, axis=0) + means.var(axis=0)
    np.testing.assert_allclose(std(ensemble, x) ** 2, expected, rtol=0.02)


def test_errors_that_averaging_cancels_are_not_counted():
    x = np.linspace(-1, 1, 400)
    ensemble = sh.Ensemble([1, 12, 1], members=8, seed=0)
    sh.train(ensemble, x, np.sin(3 * x), trainer="lm", epochs=3, validation=None)
    mean, deviation = ensemble.predict(x, return_std=True)
    error = np.mean((mean - np.sin(3 * x)) ** 2)
    members = np.mean([std(net, x) ** 2 for net in ensemble.members])
    assert error < np.mean(deviation**2) < members


@pytest.mark.float64
def test_the_result_is_the_kind_and_dtype_of_the_mean(large, backend, host):
    x = X.astype(np.float32)
    mean, deviation = large.predict(backend.asarray(x), return_std=True)
    assert isinstance(deviation, backend.array_type)
    assert (deviation.shape, deviation.dtype) == (mean.shape, mean.dtype)
    np.testing.assert_array_equal(host(deviation), std(large, x))
    assert std(large, np.empty(0)).shape == (0,)


@pytest.mark.float64
def test_blocks_change_nothing(ensemble, backend, monkeypatch):
    whole = std(fitted(), X), std(ensemble, X)
    monkeypatch.setattr(backend, "block_bytes", 1 << 15)
    np.testing.assert_allclose([std(fitted(), X), std(ensemble, X)], whole, rtol=1e-5)


@pytest.mark.once
@pytest.mark.parametrize("sizes", [[1, 6, 1], [1, 30, 30, 1]])
def test_dask_partitions_change_nothing(sizes):
    da = pytest.importorskip("dask.array")
    pytest.importorskip("distributed")
    x, y = da.from_array(X, chunks=70), da.from_array(Y, chunks=70)
    options = {"sizes": sizes, "trainer": "lbfgs", "epochs": 3}
    found = std(fitted(x, y, **options), 2 * x)
    np.testing.assert_allclose(found.compute(), std(fitted(**options), 2 * X), rtol=1e-6)


@pytest.mark.float64
def test_skipping_the_zeros_of_a_large_root_changes_nothing(rng):
    x = rng.normal(size=(300, 3))
    net = fitted(x, np.sin(x[:, :2]) + rng.normal(0, 0.1, (300, 2)), (3, 50, 2), epochs=3)
    banded, posterior = std(net, x), net.model.posterior
    assert posterior.root.shape == (1, 302, 302)
    upside_down = replace(posterior, root=posterior.root[:, ::-1].copy())
    net.model = replace(net.model, posterior=upside_down)
    np.testing.assert_allclose(banded, std(net, x), rtol=1e-9)


def test_the_posterior_keeps_to_its_size(monkeypatch):
    monkeypatch.setattr(budget, "LARGEST_POSTERIOR", 50)
    ensemble = sh.Ensemble([1, 8, 1], members=2, seed=0)
    sh.train(ensemble, X, Y, trainer="br", epochs=30)
    assert ensemble.model.posterior.root.shape == (2, 5, 5)
    assert 0.92 < coverage(ensemble) < 0.99


def test_only_a_long_run_pays_for_a_large_matrix():
    def order(epochs):
        net = fitted(*sine(1000), sizes=[1, 20, 20, 1], trainer="lm", epochs=epochs, patience=99)
        return net.model.posterior.root.shape[-1]

    assert (order(1), order(12)) == (21, 481)


class TestWithoutErrorBars:
    def refused(self, net):
        with pytest.raises(ValueError, match="no error bars"):
            net.predict(np.zeros((2, net.sizes[0])), return_std=True)

    def test_untrained(self):
        self.refused(sh.Network([1, 3, 1]))

    @pytest.mark.parametrize("name", ["weights", "bias", "transfer", "input_scaling"])
    def test_assigned(self, name, ensemble):
        net = ensemble.to(ensemble.backend)
        owner = net if name == "input_scaling" else net.layers[0]
        setattr(owner, name, getattr(owner, name))
        self.refused(net)

    def test_interrupted(self, ensemble):
        def interrupt(record):
            raise MemoryError

        net = ensemble.to(ensemble.backend)
        with pytest.raises(MemoryError):
            sh.train(net, X, -Y, callback=interrupt)
        self.refused(net)

    @pytest.mark.parametrize("output", ["softmax", "hardlim"])
    def test_classifier(self, output):
        net = sh.Network([1, 2], [output], seed=0)
        sh.train(net, X, np.c_[X > 0, X <= 0], epochs=2)
        self.refused(net)

    def test_no_epochs_fit_them_to_the_present_weights(self):
        net = fitted()
        net.layers[0].bias = net.layers[0].bias
        before = net(X)
        sh.train(net, X, Y, epochs=0)
        np.testing.assert_array_equal(net(X), before)
        assert 0.92 < coverage(net) < 0.99


class TestSaving:
    @pytest.mark.parametrize("name", ["ensemble", "large"])
    def test_files_and_pickles_keep_them_bit_for_bit(self, name, request, tmp_path):
        net = request.getfixturevalue(name)
        net.save(tmp_path / "net")
        for again in sh.load(tmp_path / "net"), pickle.loads(pickle.dumps(net)):
            np.testing.assert_array_equal(std(again, 3 * X), std(net, 3 * X))

    @pytest.mark.float64
    @pytest.mark.parametrize(
        ("name", "spoil"),
        [
            ("root", lambda a: a[:1]),
            ("root", lambda a: a[:, 1:]),
            ("root", lambda a: a[:, 1:, 1:]),
            ("root", lambda a: a.astype(np.float32)),
            ("root", lambda a: a * np.nan),
            ("noise", lambda a: a[:1]),
            ("noise", np.negative),
            ("low", lambda a: np.tile(a, 2)),
            ("retained", np.negative),
            ("high", lambda a: a - 100),
            ("inflation", np.negative),
            ("sources", lambda a: a + 2),
            ("levels", lambda a: a[..., 1:]),
            ("target_variance", lambda a: np.tile(a, 2)),
        ],
    )
    def test_a_spoilt_posterior_is_refused(self, name, spoil, ensemble, tmp_path):
        path, name = tmp_path / "net", f"posterior_{name}"
        ensemble.save(path)
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata()
        arrays = safetensors.numpy.load(path.read_bytes())
        arrays[name] = np.ascontiguousarray(spoil(arrays[name]))
        description = json.loads(metadata["shallows"])
        description["checksum"] = checksum(description, arrays)
        path.write_bytes(safetensors.numpy.save(arrays, {"shallows": json.dumps(description)}))
        with pytest.raises(ValueError, match="its posterior"):
            sh.load(path)


def test_one_row_gives_no_error_bars():
    net = sh.Network([2, 3, 1], seed=0)
    sh.train(net, [[1, 2]], [3])
    with pytest.raises(ValueError, match="no error bars"):
        net.predict([50, -9], return_std=True)


@pytest.mark.once
def test_the_deviation_of_a_logarithmic_model_is_never_nan_far_outside_its_range(rng):
    x = rng.uniform(size=(60, 1))
    net = sh.fit(x, np.exp(3 * x[:, 0] + rng.normal(0, 0.3, 60)), hidden=[], target_transform="log")
    far = np.outer([-1, 1], np.geomspace(10, 1e6, 30)).reshape(-1, 1)
    mean, deviation = net.predict(far, return_std=True)
    assert not np.isnan(deviation[np.isfinite(mean)]).any()
    assert np.isposinf(deviation[29])
