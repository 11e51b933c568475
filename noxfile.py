"""The project's checks. Plain `nox` runs all that need no GPU, bar the benchmarks."""

import os
import shutil
import sys
from pathlib import Path

import nox

nox.options.sessions = [
    "lint",
    "types",
    "package",
    "tests(numpy)",
    "tests(array_api_strict)",
    "tests(torch)",
    "tests(jax)",
    "cuda_offline",
]

ROOT = Path(__file__).parent.resolve()
PROJECT = nox.project.load_toml(ROOT / "pyproject.toml")
BACKENDS = "numpy", "array_api_strict", "torch", "jax", "cupy"


def group(*names):
    return nox.project.dependency_groups(PROJECT, *names)


@nox.session
@nox.parametrize("backend", [nox.param(name, id=name) for name in BACKENDS])
def tests(session, backend):
    """Run the one suite on a backend. If the backend cannot load, the session fails."""

    def pytest(*arguments, on=backend, **variables):
        variables["SHALLOWS_BACKEND"] = on
        session.run("pytest", *arguments, *session.posargs, env=variables)

    if backend == "numpy":
        session.install("-e", ".", *group("test"))
        session.run("python", "-m", "pip", "uninstall", "-qy", "llvmlite")  # If it is reused.
        pytest()
        session.install("-e", ".[all]", *group("formats"))
        pytest()
    elif backend == "array_api_strict":
        session.install("-e", ".[sklearn,matlab,plot]", "./tests/plugin", *group("test"))
        pytest()
        pytest("-m", "tour", on="no_float64")
    elif backend == "cupy":
        cuda = os.environ.get("SHALLOWS_CUDA", "cuda13")
        session.install("-e", f".[sklearn,matlab,plot,{cuda}]", *group("test"))
        pytest()
    else:
        # Most of these libraries is never imported, so it need not be compiled.
        extras = f".[sklearn,matlab,plot,{backend}]"
        session.install("--no-compile", "-e", extras, "pytest-xdist", *group("test", backend))
        part = ["-m", "tour"] if backend == "jax" else []  # It compiles for every test's shapes.
        pytest("-n2", *part, OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")


@nox.session
def cuda_offline(session):
    """Check the CuPy backend with no GPU: on a double of CuPy, under g++, and with NVRTC."""
    if sys.platform != "linux" or not shutil.which("g++"):
        (session.error if os.environ.get("CI") else session.skip)("It needs Linux and g++.")
    compiler = "cupy-cuda13x>=14.2", "cuda-toolkit[nvrtc]==13.0.*"
    session.install("-e", ".[sklearn,matlab,plot]", "pytest-xdist", *compiler, *group("test"))
    kernels = Path(session.create_tmp(), "kernels")
    shutil.rmtree(kernels, ignore_errors=True)

    def pytest(*arguments):
        variables = {"PYTHONPATH": str(ROOT / "tests/cuda/offline"), "OPENBLAS_NUM_THREADS": "1"}
        session.run("pytest", "-p", "double", f"--kernels={kernels}", *arguments, env=variables)

    pytest("-n2")
    tests = (
        "backend/test_fuse.py",
        "cuda/test_kernels.py",
        "transfer",
        "training/test_derivatives.py",
    )
    pytest("--shim", *(f"tests/{each}" for each in tests))
    pytest("-n2", "tests/cuda/offline/checks.py")


@nox.session
def lint(session):
    """Check the style and the formatting of all code."""
    session.install("ruff")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")


@nox.session
def types(session):
    """Check the source's annotations."""
    session.install("-e", ".[all]", "mypy")
    session.run("mypy")


@nox.session
def package(session):
    """Install from a built wheel and from a git URL, and fit a network outside the checkout."""
    folder = Path(session.create_tmp()).resolve()
    session.install("build")
    session.run("python", "-m", "build", "--outdir", folder, silent=True)
    session.chdir(folder)
    for source in str(next(folder.glob("*.whl"))), f"git+{ROOT.as_uri()}":
        session.run("python", "-m", "pip", "uninstall", "-qy", "shallows")
        session.install(source)
        session.run("python", "-I", "-m", "shallows")
        session.run("python", "-I", ROOT / "examples" / "xor.py")


@nox.session
def benchmarks(session):
    """Reproduce the manual's CPU figures: all, or those named, as in `-- adam transfer`."""
    session.install("-e", ".[all]", *group("peers"))
    speed = [
        "transfer",
        "adam",
        "levenberg",
        "frameworks",
        "latency",
        "threads",
        "cluster",
        "growth",
        "long_tables",
    ]
    runs = {"accuracy": [["--out", session.create_tmp()], ["--times"]]}
    unpinned = {"OPENBLAS_CORETYPE": None, "OPENBLAS_L2_SIZE": None}  # They select slower kernels.
    for name in session.posargs or [*speed, "large", "fashion", "tables", "accuracy", "series"]:
        for arguments in runs.get(name, [[]]):
            session.run("python", f"benchmarks/{name}.py", *arguments, env=unpinned)
