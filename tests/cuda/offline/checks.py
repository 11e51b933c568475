"""What only the double can show, and the proof that the double and the shim can fail.

``nox -s cuda_offline`` runs this last, on the kernels that the suite left in ``--kernels``.
"""

import inspect
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import cupy
import double
import numpy as np
import pytest
from double_arrays import real

import shallows as sh
import shallows_cupy
from shallows_cupy import libraries, printer

ROOT = Path(__file__).parents[3]
SHARES = 4


@pytest.mark.parametrize("share", range(SHARES))
@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
def test_every_kernel_compiles(pytestconfig, monkeypatch, target, share):
    monkeypatch.setitem(sys.modules, "cupy", real)
    paths = sorted(pytestconfig.option.kernels.glob("*.cu"))[share::SHARES]
    assert len(paths) > 100
    source = printer.PRELUDE + "".join(
        f"#define {printer.NAME} kernel_{path.stem}\n{path.read_text()}#undef {printer.NAME}\n"
        for path in paths
    )
    nvrtc = real.cuda.nvrtc
    program = nvrtc.createProgram(source, "kernels.cu", [], [])
    from_cupy = "-ftz=true", f"-arch={target}", "--device-as-default-execution-space"
    try:
        nvrtc.compileProgram(program, [*printer.OPTIONS, *from_cupy, "--Ofast-compile=max"])
    except nvrtc.NVRTCError:
        pytest.fail(nvrtc.getProgramLog(program))
    binary = nvrtc.getCUBIN(program)
    assert all(f"kernel_{path.stem}".encode() in binary for path in paths)


def parameters(function):
    """Return a function's parameters' names, from its docstring if it is compiled."""
    try:
        signature = str(inspect.signature(function))
    except ValueError:
        signature = "(*args)"
    if signature.startswith("(*args") or signature.startswith("(self, /, *args"):
        signature = re.search(r"\(.*\)", function.__doc__)[0]
    signature = re.sub(r": *'[^']*'|=[^,]*|\) *->.*", "", signature)
    names = [
        re.findall(r"\w+", part)[-1] for part in signature.split(",") if re.search(r"\w", part)
    ]
    return [name for name in names if name != "self"]


def differences(ours, theirs, path):
    """Yield each place where the double has a name or a parameter that CuPy does not."""
    if isinstance(ours, type | SimpleNamespace):
        for name, member in vars(ours).items():
            if not hasattr(theirs, name) and not name.startswith("_"):
                yield f"{path}.{name}"
            elif not name.startswith("_"):
                yield from differences(member, getattr(theirs, name), f"{path}.{name}")
    if inspect.isfunction(ours) and ours.__name__ == "call":
        return  # It checks each call against CuPy's signature as it is made.
    if inspect.isfunction(ours) or (isinstance(ours, type) and "__init__" in vars(ours)):
        own = parameters(ours)
        if own != parameters(theirs)[: len(own)]:
            yield f"{path}{own}"


def test_the_double_offers_nothing_that_cupy_lacks():
    assert not list(differences(SimpleNamespace(**double.OWN), real, "cupy"))
    assert "(self, grid, block, args" in real.RawKernel.__call__.__doc__
    assert "stream" in parameters(real.cuda.Function.linear_launch)


def test_the_double_refuses_host_arrays():
    with pytest.raises(TypeError):
        cupy.ones(2) + np.ones(2)
    with pytest.raises(TypeError):
        np.asarray(cupy.ones(2))


def epoch_traffic(counts, rows, **options):
    """Count what the second epoch of a run asks of the host."""
    x = np.random.default_rng(0).normal(size=(rows, 4))
    tallies = []
    options |= {"epochs": 2, "validation": None, "callback": lambda _: tallies.append(+counts)}
    sh.train(sh.Network([4, 8, 1], seed=0), x, x[:, 0], **options)
    return tallies[1] - tallies[0]


@pytest.mark.parametrize("graphs", [False, True])
def test_a_mini_batch_step_neither_waits_nor_uploads(backend, counts, monkeypatch, graphs):
    monkeypatch.setattr(backend, "graphs", graphs)
    few, many = (epoch_traffic(counts, 64 * steps, trainer="adam") for steps in (2, 64))
    assert (many["waits"], many["uploads"]) == (few["waits"], few["uploads"])
    assert many["graphs"] == 2 * graphs
    assert (many["kernels"] == few["kernels"]) == graphs


def test_an_epoch_of_levenberg_marquardt_sends_the_host_no_matrix(monkeypatch, rng):
    sizes, largest, get = [], [], cupy.ndarray.get
    monkeypatch.setattr(cupy.ndarray, "get", lambda a: sizes.append(a.size) or get(a))
    x, net = rng.normal(size=(500, 4)), sh.Network([4, 8, 1], seed=0)

    def note(record):
        largest.append(max(sizes))
        sizes.clear()

    sh.train(net, x, x[:, 0], trainer="lm", epochs=4, callback=note)
    assert largest == [x.size, 49, 49, 49]  # The search for copies, then weights for the callback.


def test_without_cupy_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(sh.BackendError, match=r"not installed.*cuda13"):
        shallows_cupy.load()


def test_without_a_library_the_error_names_it(monkeypatch):
    def find(name):
        if name == "cusolver":
            raise RuntimeError

    monkeypatch.setattr(libraries, "open_library", find)
    with pytest.raises(sh.BackendError, match=r"cusolver.*cuda13"):
        shallows_cupy.load()


def test_the_real_cupy_without_a_gpu_says_what_to_check():
    variables = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    report = subprocess.check_output([sys.executable, "-m", "shallows"], env=variables, text=True)
    assert re.search(r"cupy +unavailable.*no GPU.*nvidia-smi", report)


@pytest.mark.parametrize(
    ("file", "right", "wrong", "arguments", "complaint"),
    [
        (
            "prelude.cuh",
            "__syncthreads();\n        if (thread() == first)",
            "if (thread() == first)",
            ["--shim", "tests/cuda/test_kernels.py", "-k", "several_packs and shape2"],
            "depends on the order of threads",
        ),
        (
            "backend.py",
            "    return launch.result",
            "    operands[0].get()\n    return launch.result",
            [__file__, "-k", "neither_waits"],
            'assert (many["waits"]',
        ),
        (
            "cholesky.py",
            "finite & (status == 0)",
            "finite",
            ["tests/cuda/test_linear_algebra.py", "-k", "failed_cholesky"],
            "assert solved.tolist()",
        ),
        (
            "replay.py",
            "for need in needs:",
            "for need in ():",
            ["tests/cuda/test_replay.py", "-k", "equals_the_eager"],
            "diverged",
        ),
    ],
    ids=["missing barrier", "host wait", "unnoticed failed Cholesky", "missing dependency"],
)
def test_a_planted_fault_is_caught(tmp_path, file, right, wrong, arguments, complaint):
    package = shutil.copytree(Path(shallows_cupy.__file__).parent, tmp_path / "shallows_cupy")
    source = (package / file).read_text()
    assert source.count(right) == 1
    (package / file).write_text(source.replace(right, wrong))
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "double", "-x", "--tb=short", *arguments],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": f"{tmp_path}{os.pathsep}{Path(__file__).parent}"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == pytest.ExitCode.TESTS_FAILED
    assert complaint in result.stdout
