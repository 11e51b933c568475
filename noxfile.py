"""The project's checks. Plain `nox` runs all that need no GPU, bar the benchmarks."""

import os
import shutil
import sys
from functools import partial
from pathlib import Path

import nox

nox.options.sessions = [
    "lint",
    "types",
    "package",
    "docs",
    "tests(numpy)",
    "tests(array_api_strict)",
    "tests(torch)",
    "tests(jax)",
    "cuda_offline",
]

ROOT = Path(__file__).parent.resolve()
PROJECT = nox.project.load_toml(ROOT / "pyproject.toml")
BACKENDS = "numpy", "array_api_strict", "torch", "jax", "cupy"
ON_ARM = "backend", "transfer", "trainers/test_every_trainer.py"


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


def foreign_python(session, platform, target, extras, *packages):
    """Install another system's Python from conda-forge, and the project's wheels for it.

    Returns the folders of the two.
    """
    folder = session.cache_dir.resolve() / session.name
    python, site = folder / "python", folder / "site"
    session.install("uv")
    if not python.exists():
        create = "micromamba", "create", "-qy", "--no-pyc", "-c", "conda-forge", "-p", python
        assumed = {"CONDA_OVERRIDE_WIN": "10", "CONDA_OVERRIDE_GLIBC": "2.34"}
        packages = "python=3.12", *packages
        session.run(*create, "--platform", platform, *packages, env=assumed, external=True)
    session.run("uv", "build", "-q", "--wheel", "--clear", "--out-dir", folder / "wheel")
    session.run(
        *("uv", "pip", "install", "-q", "--target", site, "--reinstall-package", "shallows"),
        *("--python-platform", target, "--python-version", "3.12", "--only-binary", ":all:"),
        f"{next(folder.glob('wheel/*.whl'))}[{extras}]",
        *group("test", "formats"),
    )
    return python, site


@nox.session
def windows(session):
    """Run the suite on Python for Windows, under Wine. docs/developing.md lists what it needs."""
    python, site = foreign_python(session, "win-64", "x86_64-pc-windows-msvc", "all")
    prefix = python.with_name("wine")
    variables = {
        "WINEPREFIX": str(prefix),
        "WINEDEBUG": "-all",
        # No Mono, Gecko, debugger or WMI; and Microsoft's own C runtime, which Python brings.
        "WINEDLLOVERRIDES": "mscoree=;mshtml=;winedbg.exe=;wbemprox=;ucrtbase=n,b",
        "WINEPATH": f"Z:{python};Z:{python}/Library/bin",
        "PYTHONPATH": f"Z:{site}",
    }
    run = partial(session.run, env=variables, external=True)
    run("wine", "winecfg", "-v", "win10")
    # Wine 8 lacks the library that wheels written in Rust get their random numbers from.
    if not (library := prefix / "drive_c/windows/system32/bcryptprimitives.dll").exists():
        exports, empty = prefix / "exports.def", prefix / "empty.o"
        exports.write_text("EXPORTS\nProcessPrng = advapi32.SystemFunction036\n")
        run("x86_64-w64-mingw32-as", os.devnull, "-o", empty)
        run("x86_64-w64-mingw32-ld", "--shared", "-e", "0", "-o", library, empty, exports)
    # Under Wine, Python starts only if its standard streams are pipes or a console.
    piped = "bash", "-o", "pipefail", "-c", ': | wine "$@" 2>&1 | cat', "wine"
    run(*piped, python / "python.exe", "-m", "pytest", *session.posargs)


@nox.session
def arm(session):
    """Run a part of the suite on 64-bit ARM Linux, under QEMU, which is too slow for the whole."""
    system = "linux-aarch64", "aarch64-manylinux_2_28"
    python, site = foreign_python(session, *system, "all", "sysroot_linux-aarch64>=2.28")
    # The script passes for the interpreter, so that tests can start it again.
    script = python / "bin/emulated"
    script.write_text(
        '#!/bin/sh\nhere=$(dirname "$0")\n'
        'exec qemu-aarch64-static -cpu neoverse-n1 -L "$here/../aarch64-conda-linux-gnu/sysroot" '
        '-E LD_LIBRARY_PATH="$here/../lib" -0 "$0" "$here/python3.12" "$@"\n'
    )
    script.chmod(0o755)
    tests = session.posargs or [f"tests/{each}" for each in ON_ARM]
    session.run(script, "-m", "pytest", *tests, env={"PYTHONPATH": str(site)}, external=True)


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
def docs(session):
    """Build the documentation site in docs/_build. A warning or an undescribed name fails it."""
    session.install("--no-compile", "-e", ".[sklearn,matlab,plot]", *group("docs"))
    session.run("sphinx-build", "--fail-on-warning", "--fresh-env", "-q", "docs", "docs/_build")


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
