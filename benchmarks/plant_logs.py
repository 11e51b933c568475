"""`NARX` with no options on made-up plants' logs: under feedback, and with lost readings.

python benchmarks/plant_logs.py [SEED ...]

Each seed is one draw of the inputs, the set points and the noise, which the plants share.
"""

from __future__ import annotations

import sys

import numpy as np
from plants import PLANTS, Plant, Signal

import shallows as sh

DRAWS = 400, 500, 600
GIVEN = 20
"""The rows that a simulation starts from."""


def trained(x: Signal, y: Signal) -> sh.NARX:
    sh.train(model := sh.NARX(seed=0), x, y, progress=False)
    return model


def coverage(model: sh.NARX, x: Signal, y: Signal) -> float:
    mean, std = model.simulate(x, y[:GIVEN], return_std=True)
    return float(np.mean((np.abs(mean - y) <= 1.96 * std)[GIVEN:]))


def under_feedback(plant: Plant, seed: int) -> tuple[float, float]:
    """Return the largest error of a step response over its largest value, and the coverage."""
    model, step = trained(*plant.under_control(seed, 800)), np.full(40, 0.3)
    x = np.r_[np.zeros(300), step]
    moved, still = (model.simulate(each, np.zeros(GIVEN))[-len(step) :] for each in (x, 0 * x))
    truth = plant.response(step)
    error = np.abs(moved - still - truth).max() / np.abs(truth).max()
    return error, coverage(model, *plant.under_control(seed + 1, 800))


def with_gaps(plant: Plant, seed: int, is_lost: Signal) -> tuple[float, float]:
    """Return the RMSE over that from a whole record with as many readings, and the coverage."""
    (x, y), (new_x, new_y) = (plant.in_open_loop(each, len(is_lost)) for each in (seed, seed + 1))
    readings, truth = np.count_nonzero(~is_lost), plant.response(new_x)
    models = trained(x, np.where(is_lost, np.nan, y)), trained(x[:readings], y[:readings])
    errors = [np.linalg.norm(each.simulate(new_x, truth[:GIVEN]) - truth) for each in models]
    return errors[0] / errors[1], coverage(models[0], new_x, new_y)


if __name__ == "__main__":
    print("| Draw | Plant | Under feedback | 10% of y lost | y on every fifth row |")
    print("|---|---|---|---|---|")
    for seed in [*map(int, sys.argv[1:])] or DRAWS:
        losses = np.random.default_rng(seed).random(1200) < 0.1, np.arange(1200) % 5 > 0
        for name, plant in PLANTS.items():
            cells = ["{:.0%} ({:.0%})".format(*under_feedback(plant, seed))]
            cells += ["{:.2f} ({:.0%})".format(*with_gaps(plant, seed, each)) for each in losses]
            print(f"| {seed} | {name} | {' | '.join(cells)} |", flush=True)
