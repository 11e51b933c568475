"""Function files for MATLAB, run in Octave."""

import runpy
import subprocess
from dataclasses import replace
from pathlib import Path

import exported
import numpy as np
import pytest
import scipy.io

import shallows as sh
from shallows.export import to_matlab
from shallows.export.lowering import lowered
from shallows.export.matlab_function import function_file
from shallows.export.program import Builder, Value

pytestmark = pytest.mark.once

FORMULAS = runpy.run_path(Path(__file__).with_name("test_formulas.py"))
ALL_CASES = """
load in.mat;
for k = 1:numel(xs)
    name = sprintf('net%d', k - 1);
    results = cell(1, nargout(name));
    [results{:}] = feval(name, xs{k});
    assert(size(feval(name, xs{k}(:, []))), [size(results{1}, 1), 0]);
    assert(feval(name, xs{k}(:, 1)), results{1}(:, 1), -1e-9);
    if iscell(results{end})
        results{end} = cellfun(@double, results{end}, 'UniformOutput', false);
    end
    found{k} = results;
end
save -v6 out.mat found;
"""


def octave(folder, script):
    """Run a script, in which syntax that only Octave has is an error within the exported files."""
    strict = "warning('error', 'Octave:language-extension');"
    parse = "".join(f"nargin('{file.stem}');" for file in folder.glob("*.m"))
    script = f"{strict}{parse}warning('off', 'Octave:language-extension');{script}"
    command = [exported.required("octave-cli"), "--norc", "--no-history", "--eval", script]
    result = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8")
    assert result.returncode == 0, result.stderr
    return result.stdout


def results_of(cases, folder):
    """Return the results of each network's file, with samples in rows."""
    xs = np.empty(len(cases), object)
    for k, (net, x) in enumerate(cases):
        to_matlab(net, folder / f"net{k}.m")
        xs[k] = np.asarray(x, float).T
    scipy.io.savemat(folder / "in.mat", {"xs": xs})
    octave(folder, ALL_CASES)
    return [[a.T for a in each[0]] for each in scipy.io.loadmat(folder / "out.mat")["found"][0]]


def texts(cells):
    return [bytes(each.astype(np.uint8).ravel()).decode() for each in cells.ravel()]


@pytest.mark.program
def test_the_examples_agree_and_so_do_their_labels(tmp_path):
    examples = exported.examples()
    found = results_of([(n, exported.numbers(n, x)) for n, x in examples.values()], tmp_path)
    for (name, (net, x)), (y, *labels) in zip(examples.items(), found, strict=True):
        np.testing.assert_allclose(y, np.reshape(net(x), y.shape), 1e-9, 1e-12, err_msg=name)
        if name == "several labels":
            np.testing.assert_array_equal(labels[0], net.classify(x))
        elif name in ("classifier", "one probability"):
            assert texts(labels[0]) == list(net.classify(x))
        else:
            assert not labels


@pytest.mark.program
def test_every_operation_agrees_into_its_tails_and_on_nan(tmp_path, own):
    sizes = [*FORMULAS["ORDINARY"], *FORMULAS["ROOTS"], *FORMULAS["FAR"], *FORMULAS["EXTREME"]]
    rounded = own(lambda xp, n: xp.astype(xp.astype(n, xp.float32) * 0.1, xp.float64))
    cases = [FORMULAS["case"](f, sizes) for f in (*FORMULAS["FUNCTIONS"].values(), rounded)]
    found = results_of([(net, x) for net, x, _ in cases], tmp_path)
    for (net, _, expected), (y, *_) in zip(cases, found, strict=True):
        assert np.isrealobj(y)
        np.testing.assert_allclose(y, expected, 1e-13, 1e-307, err_msg=repr(net.layers[0].transfer))


@pytest.mark.program
def test_names_stay_text_and_a_gap_has_no_label(tmp_path, own):
    names = (*exported.HOSTILE, "'; exit(1); '", "\n%{", "a\rb", "...", "Größe", "plain")
    nets = [
        sh.Network([len(names)] * 3, [own(lambda xp, n: n, "".join(names)), "softmax"])
        for _ in range(2)
    ]
    for net, classes in zip(nets, (names, tuple(range(5, 5 + len(names)))), strict=True):
        for layer in net.layers:
            layer.weights, layer.bias = np.eye(len(names)), np.zeros(len(names))
        net.input_scaling = replace(net.input_scaling, columns=tuple(map(exported.Column, names)))
        net.output_scaling = replace(net.output_scaling, classes=classes)
    x = np.vstack([np.eye(len(names)), np.full(len(names), np.nan)])
    (_, words), (_, numbers) = results_of([(net, x) for net in nets], tmp_path)
    assert texts(words) == [*names, ""]
    np.testing.assert_array_equal(numbers.ravel(), [*range(5, 5 + len(names)), np.nan])


@pytest.mark.program
def test_the_help_the_checks_and_several_inputs_and_results(tmp_path):
    to_matlab(exported.coded(), tmp_path / "f.m")
    program = lowered(sh.Network([2, 1]).model)
    x, state = program.inputs["x"], Value("input", (), np.dtype(float), 2, name="state")
    results = {"state": Builder().apply("add", [state, x], float), "y": state}
    step = replace(program, inputs={"x": x, "state": state}, results=results)
    (tmp_path / "advance.m").write_text(function_file(step, "advance"))
    printed = octave(
        tmp_path,
        """disp(get_help_text('f'));
        try, f(ones(7, 5)); catch problem, disp(problem.message); end
        try, f({1}); catch problem, disp(problem.message); end
        assert(f(int8([3; 1; 100; 0; 2])), f([3; 1; 100; 0; 2]));
        [state, y] = advance([1; 2], [10; 20]); fprintf('%d ', state, y);""",
    )
    assert 'x(5, :) is "town", a category by its index\n     0 for "Town 0"' in printed
    assert "x is 7 by 5, but must be 5 by Q. Samples are columns here" in printed
    assert "x must be a matrix of real numbers" in printed
    assert printed.endswith("11 22 10 20 ")


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        *((name, "Use a letter") for name in ("my-net.m", "1.m", "_f.m", "é.m", "f.mat", "f")),
        ("f" * 64 + ".m", "up to 62"),
        *((name, "is a keyword") for name in ("end.m", "while.m", "until.m")),
        *((name, "would hide a function") for name in ("tanh.m", "size.m", "error.m")),
    ],
)
def test_a_name_that_cannot_be_called_is_refused(name, reason, tmp_path):
    with pytest.raises(ValueError, match=reason):
        to_matlab(sh.Network([2, 3, 1], ["tansig", "purelin"]), tmp_path / name)
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize("name", ["n.mat", "N.MAT"])
def test_saving_as_a_mat_file_points_to_the_export(name, tmp_path):
    x = np.random.default_rng(0).normal(size=(40, 1))
    sh.train(series := sh.NARX([0], [1], hidden=[]), x, np.cumsum(x), epochs=0)
    for net in sh.Network([2, 1]), series:
        with pytest.raises(ValueError, match=r"export\.to_matlab"):
            net.save(tmp_path / name)
    assert not [*tmp_path.iterdir()]
