"""Fortran modules, compiled by gfortran with warnings as errors."""

import re
import runpy
import subprocess
from dataclasses import replace
from pathlib import Path

import exported
import numpy as np
import pytest

import shallows as sh
from shallows.export import to_fortran
from shallows.export.fortran import module_file
from shallows.export.lowering import lowered
from shallows.export.program import Builder, Value

pytestmark = pytest.mark.once

FORMULAS = runpy.run_path(Path(__file__).with_name("test_formulas.py"))
FLAGS = "-std=f2008", "-pedantic", "-Wall", "-Wextra", "-Werror", "-fcheck=bounds"
ONE_CASE = """
block
  use {name}_module, only: &
    f => {name}, &
    in_range => {name}_in_range {imports}
  double precision :: x({inputs}), y({outputs})
  do row = 1, {rows}
    read (10) x
    call f(x, y)
    write (11) y, merge(1d0, 0d0, in_range(x))
    {label}
  end do
end block
"""
STATEMENTS = {
    "": "print '(a)', ''",
    "label": "print '(*(z2.2))', ichar(transfer(trim(label(y)), ['a']))",
    "labels": "print '(*(l1))', labels(y)",
}


def gfortran(folder, modules, statements):
    """Return what a main program prints."""
    source = "\n".join([*modules, "program main", statements, "end program\n"]).encode()
    assert max(map(len, source.splitlines())) <= 132
    (folder / "main.f90").write_bytes(source)
    for command in [exported.required("gfortran"), *FLAGS, "main.f90", "-omain"], [folder / "main"]:
        result = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8")
        assert result.returncode == 0, result.stderr
    return result.stdout


def results_of(cases, folder, prefix="net"):
    """Return each network's outputs, whether its rows are in range, and its printed labels."""
    modules, blocks = [], []
    for k, (net, x) in enumerate(cases):
        to_fortran(net, folder / "net.f90", name=(name := f"{prefix}{k}"))
        modules.append((folder / "net.f90").read_text(encoding="utf-8"))
        kind = "".join(re.findall(rf"{name}_(labels?)\(y\)", modules[-1]))
        sizes = {"rows": len(x), "inputs": x.shape[1], "outputs": net.sizes[-1]}
        imports = f", &\n{kind} => {name}_{kind}" * bool(kind)
        blocks.append(ONE_CASE.format(name=name, imports=imports, label=STATEMENTS[kind], **sizes))
    np.concat([x.ravel() for _, x in cases]).tofile(folder / "x")
    files = "open (10, file='x', access='stream')\nopen (11, file='y', access='stream')"
    lines = iter(gfortran(folder, modules, f"integer :: row\n{files}{''.join(blocks)}").split("\n"))
    ends = np.cumsum([len(x) * (net.sizes[-1] + 1) for net, x in cases])
    parts = np.split(np.fromfile(folder / "y"), ends[:-1])
    tables = [part.reshape(len(x), -1) for part, (_, x) in zip(parts, cases, strict=True)]
    return [(each[:, :-1], each[:, -1], [next(lines) for _ in each]) for each in tables]


def texts(lines):
    return [bytes.fromhex(line).decode() for line in lines]


@pytest.mark.program
def test_the_examples_agree_and_so_do_their_labels_and_ranges(tmp_path):
    examples = exported.examples()
    cases = [(net, exported.numbers(net, x)) for net, x in examples.values()]
    trained, rows = examples["classifier"]
    cases.append((trained, np.vstack([np.median(rows, axis=0), [3, 500, 0], [3, 350, np.nan]])))
    *found, (_, in_range, _) = results_of(cases, tmp_path)
    assert in_range.tolist() == [1, 0, 0]
    for (name, (net, x)), (y, _, labels) in zip(examples.items(), found, strict=True):
        np.testing.assert_allclose(y, np.reshape(net(x), y.shape), 1e-9, 1e-12, err_msg=name)
        if name == "several labels":
            assert [[c == "T" for c in line] for line in labels] == net.classify(x).tolist()
        elif name in ("classifier", "one probability"):
            assert texts(labels) == list(net.classify(x))


@pytest.mark.program
def test_every_operation_agrees_into_its_tails_and_on_nan(tmp_path, own):
    sizes = [*FORMULAS["ORDINARY"], *FORMULAS["ROOTS"], *FORMULAS["FAR"], *FORMULAS["EXTREME"]]
    others = (
        own(lambda xp, n: xp.astype(xp.astype(n, xp.float32) * 0.1, xp.float64)),
        own(lambda xp, n: n * 1e-310 * 1e300),
        own(lambda xp, n: xp.full_like(n, -np.inf)),
    )
    cases = [FORMULAS["case"](f, sizes) for f in (*FORMULAS["FUNCTIONS"].values(), *others)]
    found = results_of([(net, x) for net, x, _ in cases], tmp_path)
    for (net, _, expected), (y, _, _) in zip(cases, found, strict=True):
        np.testing.assert_allclose(y, expected, 1e-13, 1e-307, err_msg=repr(net.layers[0].transfer))


@pytest.mark.program
def test_long_names_stay_text_and_a_large_network_compiles(tmp_path, own):
    names = (
        *exported.HOSTILE,
        "'; stop 1; '",
        "&",
        "\n!$ stop",
        "@",
        "温" * 90,
        "long " * 60 + "x",
    )
    net = sh.Network([len(names)] * 3, [own(lambda xp, n: n, "".join(names)), "softmax"])
    for layer in net.layers:
        layer.weights, layer.bias = np.eye(len(names)), np.zeros(len(names))
    net.input_scaling = replace(net.input_scaling, columns=tuple(map(exported.Column, names)))
    net.output_scaling = replace(net.output_scaling, classes=names)
    x = np.vstack([np.eye(len(names)), np.full(len(names), np.nan)])
    large, rows = sh.Network([8, 8300, 1], seed=0), np.random.default_rng(0).normal(size=(2, 8))
    (_, _, labels), (y, _, _) = results_of([(net, x), (large, rows)], tmp_path, "N" * 53)
    assert texts(labels) == [*names, ""]
    np.testing.assert_allclose(y, np.reshape(large(rows), y.shape), 1e-9)


@pytest.mark.program
def test_a_program_may_have_several_inputs_and_results(tmp_path):
    program = lowered(sh.Network([2, 1]).model)
    x, state = program.inputs["x"], Value("input", (), np.dtype(float), 2, name="state")
    results = {"y": state, "new_state": Builder().apply("add", [state, x], float)}
    step = replace(program, inputs={"x": x, "state": state}, results=results)
    main = """use step_module
        double precision :: y(2), state(2)
        call step([1d0, 2d0], [10d0, 20d0], y, state)
        print *, nint(y), nint(state)"""
    assert gfortran(tmp_path, [module_file(step, "step")], main).split() == ["10", "20", "11", "22"]


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        *((name, "must be a letter") for name in ("", "_f", "1f", "a-b", "é", "f" * 55, "f\n")),
        *((name, "itself uses") for name in ("X", "Tanh", "real64", "weights1", "random_number")),
    ],
)
def test_a_name_that_would_not_compile_is_refused(name, reason, tmp_path):
    with pytest.raises(ValueError, match=reason):
        to_fortran(sh.Network([2, 3, 1], ["tansig", "purelin"]), tmp_path / "f.f90", name=name)
    assert not [*tmp_path.iterdir()]
