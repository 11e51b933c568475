"""Model a costly simulator from a few runs, choose further runs, and optimise its inputs."""

import numpy as np
from scipy.optimize import minimize
from scipy.stats import qmc

import shallows as sh

NAMES = "temperature (K)", "time (s)", "stirring (rpm)"
LOW, HIGH = np.array([320, 60, 100]), np.array([380, 600, 900])


def simulator(x):
    """The yield of B from A -> B -> C in a batch reactor. Stirring hardly matters."""
    temperature, time, stirring = x.T
    forming = 0.010 * np.exp(3000 * (1 / 350 - 1 / temperature)) * (stirring / 500) ** 0.02
    decaying = 0.003 * np.exp(6000 * (1 / 350 - 1 / temperature))
    return forming / (decaying - forming) * (np.exp(-forming * time) - np.exp(-decaying * time))


def design(runs, seed):
    return qmc.scale(qmc.LatinHypercube(len(NAMES), seed=seed).random(runs), LOW, HIGH)


x = design(20, seed=0)
y = simulator(x)
net = sh.fit(x, y, seed=0)

# Run the simulator where the surrogate is least sure of itself.
for step in range(1, 7):
    candidates = design(1000, seed=step)
    _, deviation = net.predict(candidates, return_std=True, noise=False)
    chosen = candidates[[deviation.argmax()]]
    x, y = np.vstack([x, chosen]), np.append(y, simulator(chosen))
    print(
        f"run {len(x)} at {chosen[0].round()}, where the yield was unsure by {deviation.max():.4f}"
    )
    net = sh.fit(x, y, seed=0)

for name, share in zip(NAMES, net.importance(candidates), strict=True):
    print(f"{name} accounts for {share:.1%} of the variation")


def negative_yield(fractions):
    """Return the value to minimise and its gradient, for inputs as fractions of their ranges."""
    point = LOW + fractions * (HIGH - LOW)
    return -net(point)[0], -net.jacobian(point)[0, 0] * (HIGH - LOW)


start = (candidates[net(candidates).argmax()] - LOW) / (HIGH - LOW)
best = LOW + minimize(negative_yield, start, jac=True, bounds=[(0, 1)] * 3).x * (HIGH - LOW)
(low,), (high,) = net.interval(best)
print(f"best inputs {best.round()}: a yield of {low:.3f} to {high:.3f}")
print(f"the simulator gives {simulator(best):.3f} there")
