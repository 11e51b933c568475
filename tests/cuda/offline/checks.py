"""What only the double can show, and the proof that the double and the shim can fail.

``nox -s cuda_offline`` runs this last, on the kernels that the suite left in ``--kernels``.
"""

import gc
import inspect
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import cupy
import double
import numpy as np
import pytest
from double_arrays import real
from double_cuda import Card

import shallows as sh
import shallows_cupy
from shallows.data import Dataset
from shallows.data.statistics import ColumnStatistics
from shallows_cupy import backend as cupy_backend
from shallows_cupy import cholesky, copying, kernels, libraries, printer, products

ROOT = Path(__file__).parents[3]
SHARES = 4


def compiled(source, target, *options):
    nvrtc = real.cuda.nvrtc
    program = nvrtc.createProgram(printer.PRELUDE + source, "kernels.cu", [], [])
    from_cupy = "-ftz=true", f"-arch={target}", "--device-as-default-execution-space"
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(sys.modules, "cupy", real)
            nvrtc.compileProgram(program, [*printer.OPTIONS, *from_cupy, *options])
    except nvrtc.NVRTCError:
        pytest.fail(nvrtc.getProgramLog(program))
    return program


@pytest.mark.parametrize("share", range(SHARES))
@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
def test_every_kernel_compiles(pytestconfig, target, share):
    paths = sorted(pytestconfig.option.kernels.glob("*.cu"))[share::SHARES]
    assert len(paths) > 100
    written = copying.SOURCE, products.source(), *(cholesky.source(np.dtype(t)) for t in "fd")
    source = written[share] + "".join(
        f"#define {printer.NAME} kernel_{path.stem}\n{path.read_text()}#undef {printer.NAME}\n"
        for path in paths
    )
    binary = real.cuda.nvrtc.getCUBIN(compiled(source, target, "--Ofast-compile=max"))
    assert all(f"kernel_{path.stem}".encode() in binary for path in paths)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("name", "axis"), [("tansig", -1), ("softmax", 0), ("softmax", 1)])
def test_large_arrays_are_read_and_written_in_whole_packs(backend, monkeypatch, name, axis, dtype):
    sources, kernel = [], kernels.kernel
    monkeypatch.setattr(kernels, "kernel", lambda *a: sources.append(a[0]) or kernel(*a))
    formula = backend.fuse(lambda xp, n: sh.transfer_function(name).value(xp, n, axis))
    formula(cupy.zeros((512, 1024), dtype))
    ptx = real.cuda.nvrtc.getPTX(compiled(sources[0], "compute_90")).decode()
    moves = re.findall(r"\b(?:ld|st)\.global\S*", ptx)
    assert len(moves) >= 8
    assert all(".v" in move for move in moves)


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


def per_epoch(counts, net, rows, warm_up=2, **options):
    """Count what an epoch asks of the device, once the run is under way."""
    x, tallies = np.random.default_rng(0).normal(size=(rows, 8)), []
    options = {"epochs": 10, "patience": 10, "loss": "mse", **options}
    y = np.sin(x[:, 0]) + x[:, 1] * x[:, 2]
    sh.train(net, x, y, callback=lambda _: tallies.append(+counts), **options)
    used, epochs = tallies[-1] - tallies[warm_up], len(tallies) - 1 - warm_up
    return Counter({kind: n / epochs for kind, n in used.items()})


@pytest.mark.parametrize(
    ("trainer", "members"), [("lm", 1), ("trainlm", 1), ("lm", 8), ("trainbr", 1), ("trainbr", 8)]
)
def test_an_epoch_of_levenberg_marquardt_is_a_few_calls(counts, trainer, members):
    net = sh.Ensemble([8, 10, 1], members=members, seed=0)
    used = per_epoch(counts, net, 400, trainer=trainer)
    assert used["calls"] <= 12
    assert 1 <= used["waits"] <= 2
    assert used["kernels"] == 0


@pytest.mark.parametrize("members", [1, 8])
def test_revising_the_gains_captures_no_graph_again(counts, members, monkeypatch):
    monkeypatch.setattr("shallows.objective.Objective.bears_float32", lambda *_: False)
    net = sh.Ensemble([8, 10, 1], members=members, seed=0)
    used = per_epoch(counts, net, 400, trainer="br", warm_up=9, epochs=22, patience=22)
    assert net.record.plan.relevance
    assert used["calls"] <= 20
    assert used["waits"] <= 2.5
    assert used["kernels"] <= 0.5  # Every fourth epoch, x and y are scaled anew.


def test_br_waits_little_even_while_it_captures_and_looks_for_outliers(counts):
    used = per_epoch(counts, sh.Network([8, 10, 1], seed=0), 400, 2, trainer="br", loss="auto")
    assert used["calls"] <= 60
    assert used["waits"] <= 3


def test_a_hundred_steps_of_adam_are_a_few_graphs(counts):
    net, adam = sh.Network([8, 32, 32, 1], dtype="float32", seed=0), sh.trainers.Adam(batch_size=32)
    used = per_epoch(counts, net, 3200, trainer=adam, validation=None, epochs=5)
    assert used["calls"] <= 150
    assert (used["waits"], used["graphs"]) == (2, 13)


def test_an_eager_mini_batch_step_neither_waits_nor_uploads(backend, counts, monkeypatch):
    monkeypatch.setattr(backend, "graphs", False)
    options = {"trainer": "adam", "validation": None, "epochs": 4}
    few, many = (per_epoch(counts, sh.Network([8, 4, 1]), 64 * n, **options) for n in (2, 32))
    assert (many["waits"], many["uploads"]) == (few["waits"], few["uploads"])
    assert many["kernels"] > few["kernels"]


def test_passes_over_many_blocks_upload_no_row_numbers(backend, counts, monkeypatch):
    monkeypatch.setattr(backend, "block_bytes", 1 << 18)  # A block is 630 rows.
    options = {"trainer": "gd", "validation": 0.2, "epochs": 4}
    few, many = (per_epoch(counts, sh.Network([8, 2, 1]), rows, **options) for rows in (700, 4000))
    assert many["kernels"] > 2 * few["kernels"]
    assert many["uploads"] == few["uploads"]


def test_the_statistics_of_long_columns_fill_the_card(backend, monkeypatch):
    grids, launch = [], cupy.RawKernel.__call__
    monkeypatch.setattr(cupy.RawKernel, "__call__", lambda *a: grids.append(a[1]) or launch(*a))
    monkeypatch.setattr(backend, "block_bytes", 1 << 30)
    x = np.random.default_rng(0).normal(size=(1_000_000, 2))
    found = ColumnStatistics.of(Dataset(backend, cupy.asarray(x), cupy.asarray(x[:, :1])), "x")
    np.testing.assert_allclose(found.deviation, x.std(axis=0))
    assert min(grids[:-1]) >= (100,)  # The last joins the results.


def test_a_fit_leaves_the_card_as_it_found_it():
    x = np.random.default_rng(0).normal(size=(60, 2))
    gc.collect()
    before = Card.taken
    sh.fit(x, np.sin(x[:, 0]), seed=0, epochs=5)
    assert Card.taken == before


def test_a_full_card_takes_nothing_from_under_a_graph(backend, monkeypatch):
    def corner(a, b):
        return copying.copies(backend.matmul(a.mT, b)[:, :1, 0])[0]

    def work(x):
        return corner(x[:, :, 1:], x) + corner(x, x)

    x, run = np.ones((1, 1, 500)), backend.record(work)
    run(x), run(x)
    monkeypatch.setattr(Card, "capacity", Card.taken + 3_000_000)  # Each product takes 2 MB.
    with pytest.warns(RuntimeWarning, match="Out of memory"):
        assert run(x).tolist() == [[2]]


@pytest.mark.parametrize(("ratio", "least", "most"), [(2, 1, 2), (64, 16, 64), (0, 16, 64)])
def test_the_speeds_allow_for_the_cards_float64(backend, monkeypatch, ratio, least, most):
    monkeypatch.setitem(cupy.cuda.Device.attributes, "SingleToDoublePrecisionPerfRatio", ratio)
    monkeypatch.setattr(cupy_backend, "_speeds", cupy_backend._speeds.__wrapped__)
    assert least <= backend.speeds.float32 / backend.speeds.float64 <= most
    assert 1e12 < backend.speeds.float32 < 67e12  # The double is an H100, and that is its peak.


def test_a_large_upload_pins_no_memory(backend, counts):
    before = counts["pinned bytes"]
    backend.asarray(np.ones((100_000, 8)))
    assert counts["pinned bytes"] == before


def test_a_card_too_old_for_the_compiler_is_refused_with_the_cure(monkeypatch):
    monkeypatch.setattr(cupy.cuda.Device, "compute_capability", "61")
    with pytest.raises(sh.BackendError, match=r"6\.1.*7\.5.*cuda12"):
        shallows_cupy.load()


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
            "cholesky.cuh",
            "__syncthreads();\n        if (ahead > 0)",
            "if (ahead > 0)",
            ["--shim", "tests/cuda/test_kernels.py", "-k", "small_systems"],
            "Not equal to tolerance",
        ),
        (
            "ordering.py",
            "self._readers.pop(block, ())",
            "()",
            ["tests/cuda/test_graphs.py", "-k", "side_by_side"],
            "results differ",
        ),
        (
            "kernels.py",
            "        with ordering.launching(",
            "        arrays[0].get()\n        with ordering.launching(",
            [__file__, "-k", "neither_waits"],
            'assert (many["waits"]',
        ),
        (
            "backend.py",
            "status[:, None, None] != 0",
            "status[:, None, None] < 0",
            ["tests/cuda/test_linear_algebra.py", "-k", "failed_cholesky"],
            "assert solved.tolist()",
        ),
        (
            "capture.py",
            "using_allocator(self._memory)",
            "using_allocator(cupy.cuda.get_allocator())",
            ["tests/cuda/test_graphs.py", "-k", "equal_the_eager and br"],
            "memory has been freed",
        ),
        (
            "memory.py",
            "self._spare = list(self._spare)",
            "pass",
            ["tests/cuda/test_graphs.py", "-k", "a_later_turn"],
            "results differ",
        ),
        (
            "memory.py",
            "cupy.cuda.get_allocator()",
            "cupy.cuda.MemoryPool().malloc",
            [__file__, "-k", "leaves_the_card"],
            "assert Card.taken",
        ),
        (
            "capture.py",
            "using_allocator(self._memory)",
            "using_allocator(cupy.cuda.MemoryPool().malloc)",
            [__file__, "-k", "a_full_card"],
            "memory has been freed",
        ),
        (
            "layout.py",
            "math.gcd(start // size, width,",
            "math.gcd(width,",
            ["--shim", "tests/cuda/test_kernels.py", "-k", "where_they_lie"],
            "Illegal instruction",
        ),
    ],
    ids=[
        "missing barrier",
        "unknown read too soon",
        "overwritten while it is read",
        "host wait",
        "unnoticed failed Cholesky",
        "freed graph",
        "reused too soon",
        "leaking pool",
        "pool on a full card",
        "misaligned",
    ],
)
def test_a_planted_fault_is_caught(tmp_path, file, right, wrong, arguments, complaint):
    package = shutil.copytree(Path(shallows_cupy.__file__).parent, tmp_path / "shallows_cupy")
    source = (package / file).read_text()
    assert source.count(right) == 1
    (package / file).write_text(source.replace(right, wrong))
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "double", "-x", "--tb=short", *arguments],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])},
        capture_output=True,
        text=True,
    )
    assert result.returncode
    assert complaint in result.stdout + result.stderr, result.stdout
