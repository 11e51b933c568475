"""One suite for every backend: ``SHALLOWS_BACKEND`` names the one under test."""

import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import shallows as sh

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_report_header():
    backend = sh.get_backend()
    return f"backend: {backend.name} ({backend.describe()})"


def pytest_collection_modifyitems(config, items):
    # A backend that was asked for and cannot load raises here, and fails the run.
    if sh.get_backend().name != "numpy":
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("once")])
        items[:] = [item for item in items if not item.get_closest_marker("once")]


@pytest.fixture(scope="session")
def backend():
    """The backend under test, which is also the default for lists and new networks."""
    return sh.get_backend()


@pytest.fixture(scope="session")
def host(backend):
    """A function that brings an array of the backend under test to NumPy."""
    return lambda array: array if isinstance(array, np.ndarray) else backend.to_numpy(array)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets and MATLAB files."""
    if "SHALLOWS_DATA" not in os.environ:
        pytest.skip("SHALLOWS_DATA does not name a folder of real data")
    return Path(os.environ["SHALLOWS_DATA"])
