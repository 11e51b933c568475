import shutil
import subprocess

import numpy as np
import pytest

import shallows as sh
from shallows.export import to_c

pytestmark = pytest.mark.once


def test_exports_of_different_names_link_into_one_program(compiled, tmp_path):
    # Some of these are also the names of the file's own variables.
    names = ["predict", "predict_layer1", "weights", "x", "i", "sum", "a0", "strength", "torque"]
    nets = [sh.Network([2, 3, 1], ["poslin", "purelin"], seed=seed) for seed in range(len(names))]
    to_c(nets[0], str(tmp_path / "predict.c"))
    for net, name in zip(nets[1:], names[1:], strict=True):
        to_c(net, tmp_path / f"{name}.c", name=name)
    library = compiled(*tmp_path.iterdir())
    x, y = np.array([0.3, -0.4]), np.empty(1)
    for net, name in zip(nets, names, strict=True):
        library[name](x.ctypes, y.ctypes)
        assert y == pytest.approx(net(x)[0], rel=1e-13)


def test_outputs_may_overwrite_inputs(compiled, tmp_path):
    net = sh.Network([2, 2], seed=0)
    to_c(net, tmp_path / "net.c")
    x = np.array([0.3, -0.4])
    expected = net(x)[0]
    compiled(tmp_path / "net.c").predict(x.ctypes, x.ctypes)
    assert x == pytest.approx(expected, rel=1e-13)


@pytest.fixture
def source(tmp_path):
    """A file with every built-in transfer function."""
    functions = [f for f in vars(sh).values() if isinstance(f, sh.TransferFunction)]
    to_c(sh.Ensemble([2] * (len(functions) + 1), functions, members=2), tmp_path / "net.c")
    return tmp_path / "net.c"


@pytest.mark.skipif(not shutil.which("c++"), reason="there is no C++ compiler")
def test_the_file_is_also_valid_cpp(source):
    flags = ["-x", "c++", "-std=c++11", "-pedantic", "-Wall", "-Wextra", "-Werror", "-fsyntax-only"]
    result = subprocess.run(["c++", *flags, source], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr


def test_the_file_keeps_no_state_and_needs_only_maths(source):
    lines = [line.strip() for line in source.read_text().splitlines()]
    assert [line for line in lines if line.startswith("#")] == ["#include <math.h>"]
    variables = [line for line in lines if line.startswith("static") and "(" not in line]
    assert variables
    assert all(line.startswith("static const ") for line in variables)


def test_only_the_tables_grow_with_the_network(tmp_path):
    def statements(net):
        to_c(net, tmp_path / "net.c")
        return (tmp_path / "net.c").read_text().count(";")

    transfer = ["tansig", "softmax"]
    small, large = (sh.Ensemble([size] * 3, transfer, members=size) for size in (2, 12))
    assert statements(small) == statements(large)


@pytest.mark.parametrize(
    "name",
    [
        *("", "2nd", "my-net", "f(void); int g", "net\n", "größe", "_net", "__LINE__"),
        *("double", "restrict", "class", "main", "tanh", "expf", "y1", "gamma", "isnan", "NAN"),
        *("M_PI", "HUGE_VAL", "float_t", "printf", "free"),
    ],
)
def test_a_name_that_c_cannot_use_is_refused(name, tmp_path):
    with pytest.raises(ValueError, match=r"C identifier|reserves"):
        to_c(sh.Network([1, 1]), tmp_path / "net.c", name=name)
    assert not list(tmp_path.iterdir())


def test_a_name_must_be_text(tmp_path):
    with pytest.raises(TypeError, match="name must be text"):
        to_c(sh.Network([1, 1]), tmp_path / "net.c", name=None)
