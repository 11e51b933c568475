"""Every way of selecting a backend."""

import asyncio
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import shallows as sh
from shallows.backend import backend_of, registry


@pytest.fixture(autouse=True)
def two_more_backends(monkeypatch):
    registry.backend_names()
    monkeypatch.setattr(registry, "_factories", dict(registry._factories))
    monkeypatch.setattr(registry, "_loaded", dict(registry._loaded))
    for name in "one", "two":
        sh.register_backend(name, lambda name=name: sh.Backend(name, np, np.ndarray))


def python(*arguments, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "SHALLOWS_BACKEND"}
    command = [sys.executable, *arguments]
    return subprocess.check_output(command, env=environment | variables, text=True)


def test_the_argument_beats_the_context_which_beats_the_variable(monkeypatch):
    def chosen(**argument):
        return sh.Network([1, 1], **argument).backend.name

    monkeypatch.delenv("SHALLOWS_BACKEND", raising=False)
    assert chosen() == "numpy"
    monkeypatch.setenv("SHALLOWS_BACKEND", "one")
    with sh.use_backend("two"):
        assert (chosen(), chosen(backend="numpy")) == ("two", "numpy")
    assert chosen() == "one"


def test_a_network_remembers_its_backend():
    with sh.use_backend("one"):
        net = sh.Network([1, 1])
    sh.train(net, [0, 1], [1, 3])
    assert (net.backend.name, net.to("two").backend.name) == ("one", "two")
    assert net(2) == pytest.approx(5)


def test_a_selection_ends_with_its_block_even_on_an_error(backend):
    with pytest.raises(ZeroDivisionError), sh.use_backend("one"):
        _ = 1 / 0
    assert sh.get_backend() is backend


def test_threads_and_tasks_have_their_own_selection(backend):
    async def select(name):
        with sh.use_backend(name):
            await asyncio.sleep(0)
            return sh.get_backend().name

    async def both():
        return await asyncio.gather(select("one"), select("two"))

    assert asyncio.run(both()) == ["one", "two"]
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        with sh.use_backend("one"):
            assert pool.submit(sh.get_backend).result() is backend


def test_an_array_leads_to_its_backend_and_device(backend):
    found = backend_of(backend.asarray([1.0]))
    assert (found.name, found.device) == (backend.name, backend.device)
    assert backend_of([1.0]) is None


def test_a_device_is_named_by_its_number(backend):
    first = sh.get_backend(f"{backend.name}:0")
    assert first.asarray([1.0]).device == first.device
    with pytest.raises(sh.BackendError, match="no device 99"):
        sh.get_backend(f"{backend.name}:99")


@pytest.mark.parametrize(
    ("name", "match"),
    [
        ("cuppy", "no backend called 'cuppy'.*numpy, cupy"),
        ("numpy:first", "'numpy:0'"),
        ("broken", "ModuleNotFoundError.*no_such_library"),
        ("confused", "must return a Backend"),
    ],
)
def test_a_backend_that_cannot_run_raises_and_never_falls_back(name, match, monkeypatch):
    sh.register_backend("broken", lambda: __import__("no_such_library"))
    sh.register_backend("confused", lambda: np)
    assert name not in sh.available_backends()
    monkeypatch.setenv("SHALLOWS_BACKEND", name)
    for ask in sh.get_backend, lambda: sh.Network([1, 1]), lambda: sh.logsig([0]):
        with pytest.raises(sh.BackendError, match=match):
            ask()


@pytest.mark.parametrize("name", ["auto", "a:b", ""])
def test_names_with_another_meaning_cannot_be_registered(name):
    with pytest.raises(ValueError, match="name"):
        sh.register_backend(name, lambda: None)


@pytest.mark.once
def test_the_report_lists_an_installed_plug_in_and_why_cupy_is_unavailable(tmp_path):
    (tmp_path / "mine-1.dist-info").mkdir()
    (tmp_path / "mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    (tmp_path / "mine-1.dist-info/entry_points.txt").write_text(
        "[shallows.backends]\nmine=mine:load"
    )
    (tmp_path / "mine.py").write_text(
        "import numpy, shallows\nload = lambda: shallows.Backend('mine', numpy, numpy.ndarray)"
    )
    (tmp_path / "cupy.py").write_text("raise ModuleNotFoundError('No cupy', name='cupy')")
    path = os.pathsep.join([str(tmp_path), *sys.path])
    lines = python("-m", "shallows", PYTHONPATH=path).splitlines()
    report = dict(line.split(maxsplit=1) for line in lines)
    assert report["mine"] == "cpu; fused kernels off"
    assert "fused kernels" in report["numpy"]
    assert report["cupy"].startswith("unavailable")
    assert "cuda13" in report["cupy"]


@pytest.mark.once
def test_the_report_takes_no_arguments():
    command = [sys.executable, "-m", "shallows", "fit", "data.csv"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert (run.returncode, run.stdout) == (2, "")
    assert "usage: python -m shallows" in run.stderr
    assert "unrecognized arguments: fit data.csv" in run.stderr


@pytest.mark.once
def test_importing_loads_nothing_optional():
    loaded = set(python("-c", "import shallows, sys; print(*sys.modules)").split())
    optional = {"cupy", "llvmlite", "sklearn", "matio", "onnx", "matplotlib", "dask", "pandas"}
    assert "shallows" in loaded
    assert not loaded & {*optional, "torch", "jax"}
