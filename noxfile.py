"""The project's checks. Plain `nox` runs the quick tests; `.ci/run` lists what else CI runs."""

import os
import shutil
import sys
from functools import partial
from pathlib import Path

import nox

nox.options.sessions = ["quick"]
nox.options.default_venv_backend = "uv|virtualenv"

ROOT = Path(__file__).parent.resolve()
PROJECT = nox.project.load_toml(ROOT / "pyproject.toml")
BACKENDS = "numpy", "array_api_strict", "torch", "jax", "cupy"
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
PROGRAMS = {
    "octave": "octave-cli",
    "gfortran": "gfortran",
    "gcc-arm-none-eabi": "arm-none-eabi-gcc",
    "libreoffice-calc": "localc",
}
"""Debian's packages, and a program of each."""
ON_ARM = {
    "backend": ["fuse", "linear_algebra", "numpy_kernels", "record", "recur", "replay"],
    "transfer": ["accuracy", "special_values"],
    "trainers": ["every_trainer", "loss_curves"],
}


def group(*names):
    return nox.project.dependency_groups(PROJECT, *names)


def run_pytest(session, *arguments, **variables):
    """Run tests in two processes."""
    session.run("pytest", "-n2", "--dist=worksteal", *arguments, env=variables)


@nox.session
def quick(session):
    """Run the suite on NumPy with no extra installed, less the slow tests."""
    session.install("-e", ".", *group("test"))
    run_pytest(session, "-m", "not slow", *session.posargs, SHALLOWS_BACKEND="numpy", **ONE_THREAD)


@nox.session
@nox.parametrize("backend", [nox.param(name, id=name) for name in BACKENDS])
def tests(session, backend):
    """Run the one suite on a backend. If the backend cannot load, the session fails."""

    def pytest(marks="", on=backend, threads=ONE_THREAD):
        run_pytest(session, "-m", marks, *session.posargs, SHALLOWS_BACKEND=on, **threads)

    def install(*extras):
        session.install("-e", f".[{','.join(extras)}]", *group("test"))

    if backend == "numpy":
        install("all")
        session.install(*group("formats"))
        pytest("not program", threads={})
    elif backend == "array_api_strict":
        install("sklearn", "matlab", "plot")
        session.install("./tests/plugin")
        pytest("not slow")
        pytest("not slow", on="no_float64")
    elif backend == "torch":
        session.install("pip")  # Its settings choose between PyTorch's CPU and CUDA builds.
        session.run("python", "-m", "pip", "install", "-q", "--no-compile", *group("torch"))
        install("sklearn", "matlab", "plot", "torch")
        pytest()
    elif backend == "jax":
        install("sklearn", "jax")
        pytest("tour")  # It compiles for every test's shapes.
    else:
        install("sklearn", "matlab", "plot", os.environ.get("SHALLOWS_CUDA", "cuda13"))
        pytest()


@nox.session
def exports(session):
    """Run each export in the program that it is for. As root on Debian, it installs those."""
    missing = [package for package, program in PROGRAMS.items() if not shutil.which(program)]
    if missing and shutil.which("apt-get") and os.geteuid() == 0:
        install = "apt-get", "install", "-y", "-qq", "--no-install-recommends"
        quietly = {"external": True, "silent": True, "env": {"DEBIAN_FRONTEND": "noninteractive"}}
        session.run("apt-get", "update", "-qq", **quietly)
        session.run(*install, *missing, "libnewlib-dev", **quietly)
    session.install("-e", ".[all]", *group("test", "formats"))
    arguments = "-m", "program", "tests/export", *session.posargs
    run_pytest(session, *arguments, SHALLOWS_PROGRAMS="required", **ONE_THREAD)


@nox.session
def cuda_offline(session):
    """Check the CuPy backend with no GPU: on a double of CuPy, under g++, and with NVRTC."""
    if sys.platform != "linux" or not shutil.which("g++"):
        (session.error if os.environ.get("CI") else session.skip)("It needs Linux and g++.")
    compiler = "cupy-cuda13x>=14.2", "cuda-toolkit[nvrtc]==13.0.*"
    session.install("-e", ".[sklearn,matlab,plot]", *compiler, *group("test"))
    kernels = Path(session.create_tmp(), "kernels")
    shutil.rmtree(kernels, ignore_errors=True)

    def pytest(*arguments):
        variables = {"PYTHONPATH": str(ROOT / "tests/cuda/offline"), **ONE_THREAD}
        run_pytest(session, "-p", "double", f"--kernels={kernels}", *arguments, **variables)

    pytest("-m", "not slow")
    tests = (
        "backend/test_fuse.py",
        "cuda/test_kernels.py",
        "transfer",
        "training/test_derivatives.py",
    )
    pytest("-n0", "--shim", *(f"tests/{each}" for each in tests))
    pytest("tests/cuda/offline/checks.py")


def foreign_python(session, platform, target, site, *packages):
    """Install another system's Python from conda-forge, with the project, and return its folder.

    micromamba calls the system `platform`, and uv calls it `target`. Packages go in `site`.
    """
    folder = session.cache_dir.resolve() / session.name
    python = folder / "python"
    session.install("uv")
    if not python.exists():
        create = "micromamba", "create", "-qy", "--no-pyc", "-c", "conda-forge", "-p", python
        assumed = {"CONDA_OVERRIDE_WIN": "10", "CONDA_OVERRIDE_GLIBC": "2.34"}
        packages = "python=3.12", *packages
        session.run(*create, "--platform", platform, *packages, env=assumed, external=True)
    session.run("uv", "build", "-q", "--wheel", "--clear", "--out-dir", folder / "wheel")
    session.run(
        *(
            "uv",
            "pip",
            "install",
            "-q",
            "--target",
            python / site,
            "--reinstall-package",
            "shallows",
        ),
        *("--python-platform", target, "--python-version", "3.12", "--only-binary", ":all:"),
        f"{next(folder.glob('wheel/*.whl'))}[all]",
        *group("test", "formats"),
    )
    return python


@nox.session
def windows(session):
    """Run the suite on Python for Windows, under Wine. docs/developing.md lists what it needs."""
    python = foreign_python(session, "win-64", "x86_64-pc-windows-msvc", "Lib/site-packages")
    prefix = python.with_name("wine")
    variables = {
        "WINEPREFIX": str(prefix),
        "WINEDEBUG": "-all",
        # No Mono, Gecko, debugger or WMI; and Microsoft's own C runtime, which Python brings.
        "WINEDLLOVERRIDES": "mscoree=;mshtml=;winedbg.exe=;wbemprox=;ucrtbase=n,b",
        "WINEPATH": f"Z:{python};Z:{python}/Library/bin",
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
    # Dask's scheduler waits for the clock to repeat a reading, which Wine's is too fine to do.
    hangs = "--ignore=tests/training/test_dask.py"
    run(*piped, python / "python.exe", "-m", "pytest", hangs, *session.posargs)


@nox.session
def arm(session):
    """Run a part of the suite on 64-bit ARM Linux, under QEMU, which is too slow for the whole."""
    system = "linux-aarch64", "aarch64-manylinux_2_28", "lib/python3.12/site-packages"
    python = foreign_python(session, *system, "sysroot_linux-aarch64>=2.28")
    # The script passes for the interpreter, so that tests can start it again.
    script = python / "bin/emulated"
    script.write_text(
        '#!/bin/sh\nhere=$(dirname "$0")\n'
        'exec qemu-aarch64-static -cpu neoverse-n1 -L "$here/../aarch64-conda-linux-gnu/sysroot" '
        '-E LD_LIBRARY_PATH="$here/../lib" -0 "$0" "$here/python3.12" "$@"\n'
    )
    script.chmod(0o755)
    files = [f"tests/{folder}/test_{name}.py" for folder in ON_ARM for name in ON_ARM[folder]]
    session.run(script, "-m", "pytest", *(session.posargs or files), external=True)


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


@nox.session(venv_backend="virtualenv")  # With pip, as in the manual.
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


@nox.session(venv_backend="virtualenv")
def benchmarks(session):
    """Reproduce the manual's CPU figures: all, or those named, as in `-- adam transfer`."""
    session.install("-e", ".[all]", *group("peers", "formats"))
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
        "exported",
        "stepping",
    ]
    accuracy = ["fashion", "tables", "accuracy", "suite", "series"]
    accuracy += ["gradients", "cheap_runs", "monotone", "counts", "quantiles", "equations"]
    accuracy += ["curves", "spectra", "small_networks", "plant_logs", "forecasts"]
    runs = {
        "accuracy": [["--out", session.create_tmp()], ["--times"]],
        "suite": [["--set", "all"]],
        "curves": [[], ["--fresh"], ["--wide"]],
        "spectra": [[], ["--fresh"]],
        "forecasts": [[], ["--fresh"]],
        "small_networks": [[], ["--fresh"]],
    }
    unpinned = {"OPENBLAS_CORETYPE": None, "OPENBLAS_L2_SIZE": None}  # They select slower kernels.
    for name in session.posargs or [*speed, "large", *accuracy]:
        for arguments in runs.get(name, [[]]):
            session.run("python", f"benchmarks/{name}.py", *arguments, env=unpinned)
