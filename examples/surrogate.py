"""Model a costly simulator from a few runs and what else is known, and find its best inputs."""

import numpy as np
from scipy.optimize import minimize
from scipy.stats import qmc, sobol_indices, uniform

import shallows as sh

NAMES = "temperature (K)", "time (s)", "stirring (rpm)"
LOW, HIGH = np.array([320, 60, 100]), np.array([380, 600, 900])
MOST_WASTE = 0.1


def simulator(x, energy=6000):
    """The yield of B and the waste C from A -> B -> C in a batch reactor."""
    temperature, time, stirring = x.T
    forming = 0.010 * np.exp(3000 * (1 / 350 - 1 / temperature)) * (stirring / 500) ** 0.02
    decaying = 0.003 * np.exp(energy * (1 / 350 - 1 / temperature))
    left = np.exp(-forming * time)
    made = forming / (decaying - forming) * (left - np.exp(-decaying * time))
    return np.stack([made, 1 - left - made], axis=-1)


def rough_simulator(x):
    """A cheap model with the wrong activation energy."""
    return simulator(x, energy=5000)


def slopes(x):
    """Finite differences stand in for an adjoint solver: runs by outputs by inputs."""
    steps = np.diag(HIGH - LOW) * 1e-5
    return np.stack([(simulator(x + h) - simulator(x - h)) / (2 * h.sum()) for h in steps], -1)


def design(runs, seed):
    return qmc.scale(qmc.LatinHypercube(len(NAMES), seed=seed).random(runs), LOW, HIGH)


x, cheap_x, points = design(15, seed=0), design(100, seed=1), design(1000, seed=2)
known = {
    "the values alone": {},
    "cheap runs": {"low_fidelity": (cheap_x, rough_simulator(cheap_x))},
    "gradients": {"gradients": slopes(x)},
}
for name, options in known.items():
    net = sh.fit(x, simulator(x), bounds=(0, 1), seed=0, **options)
    print(f"the error from {name}: {np.sqrt(np.mean((net(points) - simulator(points)) ** 2)):.5f}")

# Run the simulator where the surrogate is least sure of itself.
for _ in range(2):
    _, deviation = net.predict(points, return_std=True, noise=False)
    x = np.vstack([x, points[deviation.max(axis=1).argmax()]])
    print(f"run {len(x)} at {x[-1].round()}, which was unsure by {deviation.max():.5f}")
    net = sh.fit(x, simulator(x), gradients=slopes(x), bounds=(0, 1), seed=0)

# SciPy has samples in columns.
ranges = [uniform(low, high - low) for low, high in zip(LOW, HIGH, strict=True)]
sobol = sobol_indices(func=lambda columns: net(columns.T).T, n=4096, dists=ranges)
shares = net.importance(points, by_output=True)
for name, own, total in zip(NAMES, shares.T, sobol.total_order.T, strict=True):
    print(f"{name}: importance {own.round(2)}, total Sobol indices {total.round(2)}")


def point_at(fractions):
    """The optimiser works on fractions of each range, which are alike in size."""
    return LOW + fractions * (HIGH - LOW)


limit = {
    "type": "ineq",
    "fun": lambda u: MOST_WASTE - net(point_at(u))[0, 1],
    "jac": lambda u: -net.jacobian(point_at(u))[0, 1] * (HIGH - LOW),
}
found = minimize(
    lambda u: -net(point_at(u))[0, 0],
    np.full(3, 0.5),
    jac=lambda u: -net.jacobian(point_at(u))[0, 0] * (HIGH - LOW),
    bounds=[(0, 1)] * 3,
    constraints=limit,
)
best = point_at(found.x)
print(f"best inputs {best.round()}: a yield and a waste of {net(best)[0].round(3)}")
print(f"the simulator gives {simulator(best).round(3)} there")
