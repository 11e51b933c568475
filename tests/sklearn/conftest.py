import numpy as np
import pytest


@pytest.fixture
def curve(rng):
    """Inputs in awkward units, and a smooth target with a little noise."""
    u = rng.uniform(-1, 1, (120, 2))
    y = np.sin(2 * u[:, 0]) + u[:, 1] ** 2 + rng.normal(0, 0.05, 120)
    return u * [1e4, 1e-3] + [5e4, 2], 300 * y + 1e4


@pytest.fixture
def clusters(rng):
    """Three clusters that barely touch, with text labels."""
    index = np.arange(90) % 3
    x = np.array([[0, 0], [5, 0], [0, 5]])[index] + rng.normal(size=(90, 2))
    return 100 * x, np.array(["oak", "ash", "elm"])[index]
