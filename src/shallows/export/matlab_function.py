"""A network as one function file for MATLAB and Octave."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from shallows.export.legend import Legend
from shallows.export.matlab_printer import MatlabPrinter, literal, string
from shallows.export.program import Program
from shallows.export.step_lowering import program_of
from shallows.files import write_file

# MATLAB's, and then those that Octave adds.
_KEYWORDS = """
    break case catch classdef continue else elseif end for function global if otherwise parfor
    persistent return spmd switch try while
    do end_try_catch end_unwind_protect endarguments endclassdef endenumeration endevents endfor
    endfunction endif endmethods endparfor endproperties endspmd endswitch endwhile until
    unwind_protect unwind_protect_cleanup
"""

_CHECK = """\
if ~(isnumeric({x}) || islogical({x})) || ~isreal({x}) || ~ismatrix({x})
    error('shallows:type', '{x} must be a matrix of real numbers.');
elseif size({x}, 1) ~= {rows}
    error('shallows:rows', ['{x} is %d by %d, but must be {rows} by Q. ', ...
        'Samples are columns here: transpose it if yours are rows.'], size({x}, 1), size({x}, 2));
end
{x} = full(double({x}));"""

_SAME_COLUMNS = """\
if size({other}, 2) ~= size({first}, 2)
    error('shallows:columns', '{first} and {other} must have the same number of columns.');
end"""


def to_matlab(net: Any, path: str | os.PathLike[str]) -> None:
    """Write a function file for MATLAB or Octave, which needs no toolbox.

    The function has the file's name. ``y = strength(x)`` takes a column for each sample, as
    MATLAB's own networks do, and gives a column of outputs for each, both in the user's units. For
    a classifier, ``[y, labels] = strength(x)`` gives the labels too. ``help strength`` lists the
    inputs, the outputs and the index of each category, which counts from 0.

    It is tested in Octave, and written for MATLAB from R2016b on, which has not been tried.

    A `NARX` gives one step, ``[next_state, y] = plant(state, x)``. Its help describes the state.

    Parameters
    ----------
    net : Network, Ensemble, NARX or fitted estimator
    path : str or path-like
        The file to write, whose name is an identifier and ``.m``. If the export fails, a file that
        is there stays as it was.

    Examples
    --------
    >>> import pathlib, tempfile, shallows as sh
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "strength.m")
    ...     to_matlab(sh.Network([8, 10, 1]), path)
    ...     path.read_text().splitlines()[0]
    'function y = strength(x)'
    """
    program, file = program_of(net), Path(path)
    if not re.fullmatch(r"[A-Za-z]\w{0,62}\.m", file.name, re.ASCII):
        raise ValueError(
            f"The function is named after its file, which is {file.name!r}. Use a letter, then up "
            "to 62 ASCII letters, digits or _, and then .m, as in 'predict_strength.m'."
        )
    write_file(path, function_file(program, file.stem).encode())


def function_file(program: Program, name: str) -> str:
    """Return the text of a function from the program's inputs to its results, and any labels."""
    printer, legend = MatlabPrinter(), program.legend
    checks = [_CHECK.format(x=x, rows=value.size) for x, value in program.inputs.items()]
    first, *others = program.inputs
    checks += [_SAME_COLUMNS.format(first=first, other=each) for each in others]
    labels = [*_labels(legend, program.results["y"].size)]
    body = [*"\n".join(checks).splitlines(), "", *printer.body(program), *labels]
    code = [*(line and f"    {line}" for line in body), "end"]
    code += ["", *printer.helpers] * bool(printer.helpers)
    _check_name(name, "\n".join(code))
    results = [*program.results, *["labels"] * bool(labels)]
    left = f"[{', '.join(results)}]" if results[1:] else results[0]
    usage = f"{left} = {name}({', '.join(program.inputs)})"
    about = [f"%   {line}".rstrip() for line in ("", usage, "", *_help(program))]
    return "\n".join([f"function {usage}", f"%{name} {legend.summary}", *about, "", *code, ""])


def _check_name(name: str, code: str) -> None:
    code = re.sub(r"'[^'\n]*'|%.*", "", code)
    called = {*re.findall(r"\b[A-Za-z]\w*", code)} - {*re.findall(r"(\w+) = ", code)}
    if (is_keyword := name in _KEYWORDS.split()) or name in called:
        fault = "is a keyword" if is_keyword else "would hide a function that the file calls"
        raise ValueError(
            f"The function is named after its file, and {name!r} {fault}. "
            f"Choose another name, such as 'predict_{name}.m'."
        )


def _help(program: Program) -> Iterator[str]:
    legend = program.legend
    for name, value in *program.inputs.items(), *program.results.items():
        yield f"{name} is {value.size} by Q, with a column for each of Q samples."
    if legend.threshold is not None:
        yield "labels has the size of y, and is true for each yes."
    elif legend.classes:
        yield "labels is 1 by Q, and has the most probable classes."
    if any(column.categories for column in legend.columns):
        yield "Categories count from 0, not 1. A number that is not listed counts as a gap."
    yield from legend.lines("{}({}, :)", 1, "NaN")


def _labels(legend: Legend, outputs: int) -> Iterator[str]:
    if legend.threshold is not None:
        yield f"labels = y > {literal(legend.threshold)};"
    elif classes := legend.classes:
        yield from ["", "% The last is for a sample whose outputs are NaN."]
        if all(not isinstance(each, str) and float(each) == each for each in classes):
            yield f"classes = [{', '.join(literal(float(each)) for each in classes)}, NaN];"
        else:
            yield from ["classes = { ...", *(f"    {string(c)}, ..." for c in classes), "    ''};"]
        yield "[~, best] = max(y, [], 1);" if outputs > 1 else "best = 1 + (y > 0.5);"
        yield f"best(any(isnan(y), 1)) = {len(classes) + 1};"
        yield "labels = classes(best);"
