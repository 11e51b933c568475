"""The backend "auto", with stand-ins that claim to be cards. None of this says how fast one is."""

import pickle
from functools import partial

import numpy as np
import pytest

import shallows as sh
from shallows.backend import Speeds, registry

xp = pytest.importorskip("array_api_strict")
pytestmark = pytest.mark.once

CPU = Speeds(1e11, 5e10)
FAST = Speeds(2e13, 1e13, launch=2e-5, relaunch=3e-6, transfer=1e10, compilation=0.05)
SLOW_FLOAT64 = FAST._replace(float64=6e10)
INSTANT = Speeds(1e20, 1e20, launch=0, relaunch=0)


class Card(sh.Backend):
    """Its arrays refuse to mix with NumPy's. It counts its products, or refuses them."""

    speeds, block_bytes, products, refuses = FAST, 1 << 30, 0, False

    def __init__(self):
        super().__init__("cupy", xp, type(xp.empty(0)), xp.Device("device1"))

    def matmul(self, a, b):
        self.products += 1
        if self.refuses:
            raise Reached
        return super().matmul(a, b)


class Reached(Exception):
    """Work has reached a card, and need not be finished."""


@pytest.fixture
def card(monkeypatch):
    registry.backend_names()
    monkeypatch.setattr(registry, "_factories", dict(registry._factories))
    monkeypatch.setattr(registry, "_loaded", {"numpy": sh.get_backend("numpy")})
    monkeypatch.setattr(type(sh.get_backend("numpy")), "speeds", CPU)
    card = Card()
    sh.register_backend("cupy", lambda: card)
    yield card
    registry._owner.cache_clear()


@pytest.fixture
def always(card, monkeypatch):
    """A card beside a CPU that claims to be so slow that the smallest work goes to the card."""
    monkeypatch.setattr(type(sh.get_backend("numpy")), "speeds", Speeds(1e3, 1e3))
    card.speeds = INSTANT
    return sh.get_backend("cupy")


def data(rows, inputs=3):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (rows, inputs))
    return x, np.sin(2 * x[:, 0]) + x[:, 1] + rng.normal(0, 0.05, rows)


def series(rows):
    x = np.random.default_rng(0).normal(size=rows)
    return x, np.tanh(np.convolve(x, [0, 1, 0.5])[:rows])


def first_epoch(sizes, rows, dtype="float64", backend="auto", **options):
    """Return the plan of a long run, which is stopped at once."""
    net = sh.Network(sizes, dtype=dtype, seed=0, backend=backend)
    options = {"validation": None, "loss": "mse", "callback": lambda record: True} | options
    return sh.train(net, *data(rows, sizes[0]), **options).plan


large_lm = partial(first_epoch, [3, 20, 20, 1], 2000, trainer="lm", epochs=5000)
large_adam = partial(
    first_epoch, [3, 256, 256, 1], 2000, trainer=sh.trainers.Adam(batch_size=1000), epochs=20_000
)


def test_small_work_does_not_even_load_the_card(card):
    sh.register_backend("cupy", partial(pytest.fail, "It was loaded."))
    x, y = data(150)
    with sh.use_backend("auto"):
        net = sh.fit(x, y, seed=0)
        assert isinstance(sh.tansig([1.0]), np.ndarray)
    net.predict(data(2000)[0], return_std=True)
    assert net.record.plan.backend == "numpy"
    assert "The contest ran on numpy: it is too short" in str(net.record.plan)
    assert np.array_equal(net.parameters, sh.fit(x, y, seed=0, backend="numpy").parameters)


def test_large_work_goes_to_a_fast_card(card):
    plan = large_lm()
    assert (plan.backend, card.products > 0) == ("cupy", True)
    assert plan.reasons[-1].startswith("Training ran on cupy: the GPU needs an estimated")


def test_a_card_with_slow_float64_gets_only_float32_work(card):
    card.speeds = SLOW_FLOAT64
    assert "not clearly faster" in large_lm().reasons[-1]
    assert (large_adam("float64").backend, card.products) == ("numpy", 0)
    assert large_adam("float32").backend == "cupy"


@pytest.mark.parametrize(
    "burden", [{"compilation": 1.0}, {"transfer": 1e3}, {"launch": 1e-3}, {"relaunch": 1e-4}]
)
def test_each_overhead_can_keep_work_on_the_cpu(card, burden):
    card.speeds = FAST._replace(**burden)
    assert (large_lm().backend, card.products) == ("numpy", 0)


@pytest.mark.parametrize(
    "early", [{"validation": 0.2, "patience": 6}, {"goal": 1e-3}, {"max_time": 3}]
)
def test_a_run_that_may_end_early_is_counted_as_short(card, early):
    assert large_lm(**early).backend == "numpy"


def test_rows_that_would_fill_the_card_stay_on_the_host(card):
    card.block_bytes = 4096
    assert "memory" in large_lm().reasons[-1]


def test_with_no_gpu_it_is_numpy(card):
    sh.register_backend("cupy", lambda: __import__("no_such_library"))
    assert sh.get_backend("auto").name == "numpy"
    assert large_lm().reasons[-1] == "Training ran on numpy: no GPU works here."


def test_a_named_backend_is_obeyed(card):
    assert (large_lm(backend="numpy").backend, card.products) == ("numpy", 0)
    plan = first_epoch([3, 2, 1], 20, backend="cupy")
    assert (plan.backend, card.products > 0) == ("cupy", True)
    assert "ran on" not in str(plan)


def test_arrays_on_a_device_stay_there(card):
    x, y = map(sh.get_backend("cupy").asarray, data(40))
    net = sh.fit(x, y, hidden=2, members=1, epochs=2, backend="auto")
    assert net.record.plan.reasons[-1] == "Training ran on cupy: the rows were there."
    assert sh.train(net, *data(40), epochs=1, test=(x, y)).plan.backend == "cupy"
    assert sh.train(net, *data(40), epochs=1).plan.backend == "numpy"
    assert net(x).device == x.device


@pytest.mark.parametrize("kind", ["repeats", "classes", "table"])
def test_a_moved_run_ends_as_on_the_cpu(always, kind):
    x, y = data(60)
    options = {"hidden": 3, "members": 2, "epochs": 4, "seed": 0}
    if kind == "repeats":
        x[:20], options["sample_weight"], options["test"] = x[20:40], 1 + x[:, 2] ** 2, data(9)
    elif kind == "classes":
        y, options["validation"] = y > 0.5, 0.2
    else:
        x = pytest.importorskip("pandas").DataFrame({"a": x[:, 0], "b": ["p", "q", "r"] * 20})
    moved, kept = (sh.fit(x, y, backend=name, **options) for name in ("auto", "numpy"))
    assert (moved.record.plan.backend, always.products > 0) == ("cupy", True)
    np.testing.assert_allclose(moved(x), kept(x), atol=1e-6)


def test_the_contest_is_placed_apart_from_its_winner(card, monkeypatch):
    monkeypatch.setattr(type(sh.get_backend("numpy")), "speeds", Speeds(1e7, 1e7))
    card.speeds, x = INSTANT, data(30, 2)[0]
    net = sh.fit(x, x @ [1.0, 2.0], epochs=14, seed=0, backend="auto")  # A line wins.
    assert "The contest ran on cupy" in net.record.plan.reasons[-2]
    assert (net.record.plan.backend, card.products > 0) == ("numpy", True)
    np.testing.assert_allclose(net(x), x @ [1.0, 2.0], atol=1e-3)


def test_only_a_large_prediction_goes_to_the_card(card):
    net = sh.Network([1, 1000, 1000, 1], backend="auto", seed=0)
    net(np.zeros(1000))
    assert not card.products
    card.refuses = True
    with pytest.raises(Reached):
        net(np.zeros(500_000))


@pytest.mark.parametrize("way", ["pickle", "load", "variable"])
def test_a_stored_network_goes_on_choosing(always, way, tmp_path, monkeypatch):
    x, y = data(1000)
    net = sh.fit(x, y, hidden=2, epochs=2, members=1, backend="numpy")
    net.save(path := tmp_path / "net.safetensors")
    if way == "variable":
        monkeypatch.setenv("SHALLOWS_BACKEND", "auto")
    opened = sh.load(path, "auto" if way == "load" else None)
    opened = pickle.loads(pickle.dumps(net.to("auto"))) if way == "pickle" else opened
    opened(x[:5])
    assert (always.products, "backend='auto'" in repr(opened)) == (0, True)
    np.testing.assert_allclose(opened.predict(x, True), net.predict(x, True))
    np.testing.assert_allclose(opened.jacobian(x), net.jacobian(x))
    assert always.products


def test_an_estimator_is_placed_and_stays_automatic(always):
    estimators = pytest.importorskip("shallows.sklearn")
    new = partial(estimators.MLPRegressor, (3,), members=1, random_state=0, backend="auto")
    x, y = data(40)
    fitted = new(solver="br", max_iter=3).fit(x, y)
    assert (fitted.record_.plan.backend, fitted.network_.backend.full_name) == ("cupy", "auto")
    streamed, kept = new(), new(backend="numpy")
    for rows in x, always.asarray(x):
        always.products = 0
        streamed.partial_fit(rows, y)
        kept.partial_fit(x, y)
        assert always.products
    np.testing.assert_allclose(streamed.predict(x), kept.predict(x))


def test_an_estimators_generous_max_iter_is_not_taken_for_its_length(card):
    estimators, card.refuses = pytest.importorskip("shallows.sklearn"), True
    settings = {"solver": "adam", "max_iter": 10**6, "tol": 0.1, "backend": "auto"}
    new = partial(estimators.MLPRegressor, (400, 400), random_state=0, **settings)
    assert new().fit(*data(200)).record_.plan.backend == "numpy"
    with pytest.raises(Reached):
        new(n_iter_no_change=10**5).fit(*data(200))


def test_a_narx_stays_on_the_cpu_because_each_step_waits_for_the_last(card):
    record = sh.train(sh.NARX(backend="auto"), *series(4000), callback=lambda record: True)
    assert (record.plan.backend, card.products) == ("numpy", 0)
    assert "not clearly faster" in record.plan.reasons[-1]


def test_a_narx_goes_to_a_card_that_is_faster(always):
    narx = sh.NARX([1], [1], hidden=2, members=1, horizon=2, seed=0, backend="auto")
    assert sh.train(narx, *series(80), epochs=1).plan.backend == "cupy"
    assert always.products
    assert pickle.loads(pickle.dumps(narx)).backend.full_name == "auto"
