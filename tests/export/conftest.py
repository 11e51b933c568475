"""Running each kind of export, with nothing of `shallows` in the way."""

import ctypes
import functools
import itertools
import shutil
import subprocess

import numpy as np
import pytest

import shallows as sh
from shallows.export import to_c, to_equations, to_onnx

C_FLAGS = (
    *("-std=c99", "-pedantic", "-Werror", "-Wall", "-Wextra"),
    *("-Wconversion", "-Wshadow", "-Wmissing-prototypes", "-Wdouble-promotion"),
)

# The whole notation, as docs/deploying.md gives it.
NOTATION = {
    **{name: getattr(np, name) for name in ("abs", "sqrt", "exp", "power", "sin", "cos", "tan")},
    **{name: getattr(np, name) for name in ("atan", "sinh", "cosh", "tanh", "asinh")},
    "ln": np.log,
    "INT": np.floor,
    "max": lambda first, *rest: functools.reduce(np.maximum, rest, first),
    "min": lambda first, *rest: functools.reduce(np.minimum, rest, first),
    "IF": np.where,
    "AND": np.logical_and,
    "OR": np.logical_or,
    "NOT": np.logical_not,
    "ISERROR": np.isnan,
    "NA": lambda: np.nan,
}


def outputs_of(net):
    return getattr(net, "network_", net).sizes[-1]


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    """An endless supply of empty folders."""
    return (tmp_path_factory.mktemp("export") for _ in itertools.count())


@pytest.fixture(scope="session")
def compiled(folders):
    """A function that builds C files into a library, with warnings as errors, and loads it."""
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")

    def build(*sources):
        library = next(folders) / "library.so"
        command = ["cc", *C_FLAGS, "-O1", "-shared", "-fPIC", *sources, "-o", library, "-lm"]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stderr
        return ctypes.CDLL(str(library))

    return build


@pytest.fixture(scope="session")
def run_c(compiled, folders):
    """Like the next two, a function from pairs of a network and samples to exported outputs."""

    def run(cases, dtype="float64"):
        folder = next(folders)
        for k, (net, _) in enumerate(cases):
            to_c(net, folder / f"{k}.c", name=f"net{k}", dtype=dtype)
        (folder / "all.c").write_text("".join(f'#include "{k}.c"\n' for k in range(len(cases))))
        library = compiled(folder / "all.c")
        outputs = [np.empty((len(x), outputs_of(net)), dtype) for net, x in cases]
        for k, (_, x) in enumerate(cases):
            for sample, y in zip(np.array(x, dtype, order="C"), outputs[k], strict=True):
                library[f"net{k}"](sample.ctypes, y.ctypes)
        return outputs

    return run


@pytest.fixture(scope="session")
def run_onnx(folders):
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    options = runtime.SessionOptions()  # Every optimisation is on by default.
    options.intra_op_num_threads = 1
    path = next(folders) / "net.onnx"

    def run(net, x, dtype):
        to_onnx(net, path, dtype=dtype)
        onnx.checker.check_model(path, full_check=True)
        session = runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        return session.run(["y"], {"x": np.asarray(x, dtype)})[0]

    return lambda cases, dtype="float64": [run(net, x, dtype) for net, x in cases]


@pytest.fixture(scope="session")
def run_equations():
    def run(net, x):
        values = {f"x_{i}": column for i, column in enumerate(np.asarray(x, float).T, 1)}
        for line in to_equations(net).splitlines():
            if not line.startswith("#"):
                name, expression = line.split(" = ")
                assert name.isidentifier()
                assert name not in values
                with np.errstate(all="ignore"):
                    values[name] = eval(expression, {"__builtins__": NOTATION}, values)
        outputs = [values[f"y_{i + 1}"] for i in range(outputs_of(net))]
        return np.stack([np.broadcast_to(y, len(x)) for y in outputs], axis=1)

    return lambda cases: [run(net, x) for net, x in cases]


@pytest.fixture(scope="session", params=["c", "onnx", "equations"])
def target(request):
    return request.param


@pytest.fixture(scope="session")
def run(target, request):
    """`run_c`, `run_onnx` and `run_equations` in turn."""
    return request.getfixturevalue(f"run_{target}")


@pytest.fixture
def export(target, tmp_path):
    """Each exporter in turn, as a function of a network and options."""
    if target == "onnx":
        pytest.importorskip("onnx")
    if target == "equations":
        return to_equations
    return functools.partial({"c": to_c, "onnx": to_onnx}[target], path=tmp_path / "export")


@pytest.fixture(scope="session")
def own():
    """A function that makes a user's transfer function of a formula."""

    def make(formula, name="own", **options):
        return sh.TransferFunction(name, formula, lambda xp, n, *_, **__: n, **options)

    return make


@pytest.fixture(scope="session")
def notation():
    return NOTATION
