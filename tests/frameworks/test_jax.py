"""What is particular to JAX: its switch for float64, its compiler, and its devices."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import shallows as sh

pytestmark = pytest.mark.tour

X = np.linspace(-1, 1, 40)


@pytest.fixture
def compilations():
    """A list that gains an item whenever JAX compiles."""
    found = []

    def note(event, *_, **details):
        found.extend([details] * ("backend_compile" in event))

    jax.monitoring.register_event_duration_secs_listener(note)
    yield found
    jax.monitoring.unregister_event_duration_listener(note)


def test_the_slope_is_kept_where_jaxs_own_is_zero():
    assert jax.grad(jax.nn.sigmoid)(20.0) == 0 or jax.config.jax_enable_x64
    assert jax.grad(sh.logsig)(20.0) == pytest.approx(np.exp(-20), rel=1e-6, abs=0)


def test_float64_follows_jaxs_switch():
    net = sh.Network([1, 3, 1], seed=0, backend="numpy")
    for is_on, dtype, tolerance in (False, "float32", 1e-5), (True, "float64", 1e-13):
        with jax.enable_x64(is_on):
            assert sh.Network([1, 1]).dtype == dtype
            assert_allclose(net(jnp.asarray(X)), net(X).astype(dtype), atol=tolerance, strict=True)


def test_with_float64_training_agrees_with_numpy_to_rounding():
    with jax.enable_x64():
        nets = [sh.Network([1, 3, 1], seed=0, backend=name) for name in ("jax", "numpy")]
        ours, plain = (sh.train(net, X, np.sin(3 * X), trainer="br", epochs=6) for net in nets)
    assert_allclose(ours.loss, plain.loss, rtol=1e-9)


@pytest.mark.parametrize("trainer", ["lm", sh.trainers.Adam(batch_size=10)], ids=["lm", "adam"])
def test_neither_more_epochs_nor_a_second_run_compile_again(compilations, trainer):
    def train(epochs):
        compilations.clear()
        net = sh.Network([1, 17, 1], seed=epochs)  # No other test has compiled this size.
        x = np.linspace(-1, 1, 300)  # On fewer rows, lm would need float64, and so the host.
        sh.train(net, x, np.sin(3 * x), trainer=trainer, epochs=epochs, validation=None)
        return len(compilations)

    assert train(2) > 0
    assert train(9) == 0


def test_a_network_runs_inside_a_scan():
    net, state = sh.Network([1, 3, 1], seed=0, backend="numpy"), np.full((1, 1), 0.5)
    last, _ = jax.lax.scan(lambda state, _: (net(state), None), jnp.asarray(state), length=3)
    assert_allclose(last, net(net(net(state))), rtol=1e-5)


def test_strict_promotion_changes_no_result(float32_results):
    expected = float32_results()
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        results = float32_results()
        with pytest.raises(ValueError, match="rank_promotion"):
            jnp.ones((2, 2)) + jnp.ones(2)
    for result, right in zip(results, expected, strict=True):
        assert_array_equal(result, right, strict=True)


def test_a_derivative_that_broadcasts_is_traced_under_strict_promotion():
    scales = np.array([1, 2], "float32")
    f = sh.TransferFunction(
        "scaled", lambda xp, n: n * xp.asarray(scales), lambda xp, n: 0 * n + xp.asarray(scales)
    )
    with jax.numpy_rank_promotion("raise"):
        slopes = jax.grad(jax.jit(lambda n: f(n).sum()))(jnp.ones((3, 2)))
    assert slopes.tolist() == [[1, 2]] * 3


def test_every_product_has_full_precision(rng):
    # The CPU ignores the precision, so this reads what each product asks for.
    x = rng.uniform(size=(80, 2))
    y, x[::4, 0] = x.sum(axis=1) + 3 * (np.arange(80) % 4 == 0), np.nan
    net = sh.fit(x, y, hidden=3, members=2, epochs=5, seed=0, backend="numpy")
    assert "gap" in [feature.kind for feature in net.input_scaling.features]
    for call in net, net.jacobian, net.interval, jax.jacrev(net):
        with jax.default_matmul_precision("bfloat16"):
            program = jax.jit(call).lower(jnp.asarray(x[:3])).as_text()
        products = re.findall("dot_general.*", program)
        assert products
        assert all("[HIGHEST, HIGHEST]" in product for product in products)


def test_a_compiled_loop_follows_a_variable_and_compiles_only_when_it_changes(
    backend, compilations
):
    def step(window, constants, items):
        return backend.fuse(lambda xp, last: gain * last)(window)

    run, one, steps, counts = backend.recur(step), jnp.ones((1, 1)), jnp.zeros(2), []
    for gain in 2, 2, 3, 3:
        compilations.clear()
        assert run(one, (), (steps,)).tolist() == [[1], [gain], [gain**2]]
        counts.append(len(compilations))
    assert counts == [1, 0, 1, 0]


def test_devices_have_jaxs_names():
    assert sh.get_backend("jax:cpu").device == jax.devices("cpu")[0]
    for name in "cpu:99", "abacus", "cpu:first":
        with pytest.raises(sh.BackendError, match=f"no device {name}.*jax:gpu:1"):
            sh.get_backend(f"jax:{name}")
