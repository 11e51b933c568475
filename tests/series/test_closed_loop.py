"""The closed loop's derivatives against finite differences, and how records are cut up."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter

import shallows as sh
from shallows.likelihoods.whitening import WHITE, NoiseModel
from shallows.network import Architecture, Model
from shallows.series import Delays
from shallows.series.loop import WithShortcut
from shallows.series.objective import ClosedLoop, Coordinates
from shallows.series.stretches import Stretches

CASES = {
    "several signals": (2, 2, ((0, 2), (1, 3)), [3], None, 9.0),
    "no input": (0, 1, ((), (1, 2)), [3, 2], None, 9.0),
    "no feedback": (1, 2, ((0, 1), ()), [2], ["logsig", "tansig"], 9.0),
    "linear and clipped": (1, 1, ((1,), (1, 2)), [], None, 0.4),
}


@pytest.fixture(params=CASES.values(), ids=CASES)
def closed_loop(request, backend, rng):
    """An objective on experiments of unequal lengths, and two members' weights."""
    if backend.widest != "float64":
        pytest.skip("finite differences need float64")
    inputs, outputs, delays, hidden, transfer, limit = request.param
    delays = Delays(*delays)
    sides = ([rng.normal(size=(n, k)) for n in (14, 9, 5)] for k in (inputs, outputs))
    data = Stretches.of(*sides).after(delays.warmup)
    width = delays.width(inputs, outputs)
    shape = WithShortcut.around(Architecture.of([width - 1, *hidden, outputs], transfer))
    centre, scale, *weights = rng.normal(0, 0.5, (4, shape.weight_count))
    space = Coordinates(shape, delays, rng.normal(0, 0.6, (width, width - 1)), centre, scale)
    model = Model(shape, np.array(weights), *map(sh.Scaling.identity, (width - 1, outputs)))
    limits = np.repeat([[-limit], [limit]], outputs, axis=1)
    data, noise = replace(data, hints=rng.normal(size=(len(data.y), 3))), WHITE
    if outputs > 1:
        noise = NoiseModel(*(rng.normal(size=(3, outputs)) for _ in range(2)))
    with backend.running():
        yield ClosedLoop(backend, model, space, data, 7, limits, noise), np.array(weights)


def errors(objective, weights):
    """Return the errors that count, members by errors."""
    backend = objective.backend
    simulations = objective._simulations(backend.asarray(weights))
    parts = [backend.to_numpy(objective._errors(*each)) for each in simulations]
    return np.hstack([part.reshape(len(weights), -1) for part in parts])


def jacobian(objective, weights):
    """Return members by weights by errors, from central differences."""
    steps = 1e-6 * np.eye(weights.shape[1])
    ahead, behind = (
        errors(objective, (weights[:, None] + sign * steps).reshape(-1, len(steps)))
        for sign in (1, -1)
    )
    return (ahead - behind).reshape(*weights.shape, -1) / 2e-6


def test_derivatives_match_finite_differences(closed_loop, backend, host, rng):
    objective, weights = closed_loop
    j, e, count = jacobian(objective, weights), errors(objective, weights), objective.observations
    on_device = backend.asarray(weights)
    losses, gradient = map(host, objective.loss_and_gradient(on_device))
    np.testing.assert_allclose(losses.sum(axis=1), np.sum(e**2, axis=1) / count)
    np.testing.assert_allclose(gradient, 2 * (j @ e[..., None])[..., 0] / count, atol=1e-8)
    curvature = host(objective.curvature(on_device).matrix)
    np.testing.assert_allclose(curvature, 2 * j @ j.mT / count, atol=1e-8)

    direction = rng.normal(0, 1e-4, weights.shape)
    second = errors(objective, weights + direction) - 2 * e + errors(objective, weights - direction)
    found = host(objective.second_derivative(on_device, backend.asarray(direction)))
    wanted = 2 * (j @ second[..., None])[..., 0] / count
    np.testing.assert_allclose(found, wanted, atol=1e-3 * np.abs(wanted).max())


def test_the_sensitivities_carry_over_from_block_to_block(closed_loop, backend, host, monkeypatch):
    objective, weights = closed_loop
    whole = host(objective.curvature(backend.asarray(weights)).matrix)
    monkeypatch.setattr(backend, "block_bytes", 8)
    np.testing.assert_allclose(host(objective.curvature(backend.asarray(weights)).matrix), whole)


def test_the_products_of_errors_are_those_of_a_simulation_by_hand(backend, rng):
    x, y, hints = rng.normal(size=(3, 12, 1))
    data = replace(Stretches.of([x], [y]).after(1), hints=np.r_[[[0]], hints])
    shape = WithShortcut.around(Architecture.of([2, 1]))
    weights = np.array([[0, 0, 0, 1, 0.5]])
    model = Model(shape, weights, *map(sh.Scaling.identity, (2, 1)))
    space, limits = Coordinates.plain(shape, Delays((0,), (1,))), np.array([[-99.0], [99.0]])
    with backend.running():
        found = ClosedLoop(backend, model, space, data, 99, limits).error_products(
            weights, range(2)
        )
    e = lfilter([1], [1, -0.5], np.r_[y[0], x[1:, 0]]) - y[:, 0]
    table = np.c_[e[1:], hints[1:], e[:-1]]
    np.testing.assert_allclose(found[0, 0], table.T @ table, rtol=1e-4)


def stretches(*lengths):
    return Stretches.of([np.zeros((n, 0)) for n in lengths], [np.zeros((n, 1)) for n in lengths])


@pytest.mark.once
def test_one_record_is_held_out_in_contiguous_fifths():
    data = stretches(103).after(3)
    spans = [data.where(fold).spans.tolist() for fold in data.folds(5)]
    assert spans == [[[start, start + 20]] for start in (84, 64, 44, 24, 4)]


@pytest.mark.once
def test_many_experiments_are_held_out_whole():
    data = stretches(*range(30, 54, 2))
    held = [span for fold in data.folds(5) for span in data.where(fold).spans.tolist()]
    assert sorted(held) == data.spans.tolist()


@pytest.mark.once
@pytest.mark.parametrize("horizon", [1, 7, 1000])
def test_segments_cover_each_row_once_and_cross_no_gap(horizon):
    data = stretches(50, 3, 21).after(2)
    blocks = list(data.blocks(horizon, most_rows=30))
    assert sorted(row for rows, counts in blocks for row in rows[counts]) == [
        *np.flatnonzero(data.counts)
    ]
    assert all(len(rows) <= horizon and data.counts[rows].all() for rows, _ in blocks)
