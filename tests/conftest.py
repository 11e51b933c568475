"""One suite for every backend: ``SHALLOWS_BACKEND`` names the one under test."""

import os
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import shallows as sh
from shallows.network import Architecture, Model
from shallows.series import Delays, SeriesModel

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure(config):
    """Keep the kernels of this run and its child processes out of the user's cache."""
    folder = tempfile.TemporaryDirectory(prefix="shallows-", ignore_cleanup_errors=True)
    config.add_cleanup(folder.cleanup)
    os.environ["SHALLOWS_CACHE"] = folder.name


def pytest_report_header():
    backend = sh.get_backend()
    return f"backend: {backend.name} ({backend.describe()})"


def pytest_collection_modifyitems(config, items):
    # A backend that was asked for and cannot load raises here, and fails the run.
    backend = sh.get_backend()

    def is_left_out(item):
        if item.get_closest_marker("once"):
            return backend.name != "numpy"
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        takes_float64 = any(isinstance(each, str) and each == "float64" for each in parameters)
        return backend.widest != "float64" and (takes_float64 or item.get_closest_marker("float64"))

    config.hook.pytest_deselected(items=list(filter(is_left_out, items)))
    items[:] = [item for item in items if not is_left_out(item)]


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


@pytest.fixture
def random_narx(rng):
    """A function that returns a `NARX` with random weights and scaling, and error bars."""

    def random_narx(
        inputs=2, outputs=2, delays=((0, 2), (1, 3)), hidden=(4,), members=3, transfer=None, **more
    ):
        delays = Delays(*delays)
        width = delays.width(inputs, outputs)
        architecture = Architecture.of([width, *hidden, outputs], transfer)
        x_scaling, y_scaling = (
            sh.Scaling(rng.normal(size=n), rng.uniform(0.5, 1.5, n)) for n in (inputs, outputs)
        )
        weights = rng.normal(0, 0.3, (members, architecture.weight_count))
        network = Model(architecture, weights, sh.Scaling.identity(width), y_scaling)
        shortcut = rng.normal(0, 0.1, (members, width, outputs))
        settings = {
            "bounds": np.repeat([[-9.0], [9.0]], outputs, axis=1),
            "variances": np.outer([0.01, 0.04, 0.09], np.ones(outputs)),
        }
        model = SeriesModel(network, shortcut, delays, x_scaling, **settings | more)
        return sh.NARX.from_model(model)

    return random_narx
