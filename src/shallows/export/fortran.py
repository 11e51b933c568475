"""A network as one Fortran 2008 module."""

from __future__ import annotations

import os
import re
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from shallows.export.fortran_printer import FortranPrinter, declared
from shallows.export.legend import Legend
from shallows.export.program import Program
from shallows.export.step_lowering import program_of
from shallows.files import write_file

_INTRINSIC_SUBROUTINES = """
    atomic_define atomic_ref cpu_time date_and_time execute_command_line get_command
    get_command_argument get_environment_variable move_alloc mvbits random_number random_seed
    system_clock
"""
_OPENING = (
    "use, intrinsic :: iso_fortran_env, only: int32, int64, real32, real64",
    "use, intrinsic :: ieee_arithmetic, only: ieee_is_nan",
    "implicit none",
    "private",
)
_NAME = "@"
"""It stands for the user's name in statements, until that is known to clash with nothing there."""


def to_fortran(net: Any, path: str | os.PathLike[str], *, name: str = "predict") -> None:
    """Write the Fortran 2008 module ``predict_module``, with the pure subroutine ``predict(x, y)``.

    The subroutine takes one sample and gives its outputs, both as ``real64`` vectors in the user's
    units. It keeps no state. The logical function ``predict_in_range(x)`` says whether a sample is
    like those in training. ``predict_label(y)`` gives the most probable class of a network that
    has labels. If several can hold at once, ``predict_labels(y)`` gives a logical for each. The
    opening comment lists the inputs, the outputs and the index of each category, from 0.

    A `NARX` gives one step, ``predict(state, x, next_state, y)``, and no other procedure. The
    opening comment describes the state.

    Parameters
    ----------
    net : Network, Ensemble, NARX or fitted estimator
    path : str or path-like
        The file to write, in free form. If the export fails, a file that is there stays as it was.
    name : str
        The name of the subroutine, with which the module's name and its other public names begin.

    Examples
    --------
    >>> import pathlib, tempfile, shallows as sh
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "strength.f90")
    ...     to_fortran(sh.Network([8, 10, 1]), path, name="strength")
    ...     "subroutine strength(x, y)" in path.read_text()
    True
    """
    if not isinstance(name, str):
        raise TypeError(f"name must be text, such as 'predict'; got {name!r}.")
    if not re.fullmatch(r"[A-Za-z]\w{0,53}", name, re.ASCII):  # With _in_range, that makes 63.
        raise ValueError(
            f"name must be a letter and then up to 53 ASCII letters, digits or _; got {name!r}."
        )
    write_file(path, module_file(program_of(net, "in_range"), name).encode())


def module_file(program: Program, name: str) -> str:
    """Return the text of a module, whose subroutine has the program's inputs and then its results.

    A result ``in_range`` has a function of its own.
    """
    printer, legend, outputs = FortranPrinter(), program.legend, program.results["y"].size
    procedures = {_NAME: _prediction(printer, program)}
    if "in_range" in program.results:
        procedures[f"{_NAME}_in_range"] = _in_range(printer, program)
    if legend.threshold is not None:
        procedures[f"{_NAME}_labels"] = _labels(legend.threshold, outputs)
    elif legend.classes:
        procedures[f"{_NAME}_label"] = _label(legend, outputs)
    opening = [*_OPENING, f"public :: {', '.join(procedures)}", "", *printer.shared]
    contents = [line for lines in procedures.values() for line in ("", *lines)]
    code = [f"module {_NAME}_module", *_indented(opening), "", "contains", *_indented(contents)]
    _check_name(name, "\n".join(code))
    about = [legend.summary, *legend.lines("{}({})", 1, "NaN")]
    lines = [*(f"! {line}" for line in about), *code, "end module"]
    return "".join(_folded(line, name) + "\n" for line in lines)


def _check_name(name: str, code: str) -> None:
    used = re.findall(r"\b[a-z]\w*", re.sub(r"'[^'\n]*'|!.*", "", code))
    if name.lower() in {*used, *_INTRINSIC_SUBROUTINES.split()}:
        raise ValueError(
            f"name is {name!r}, which Fortran or the module itself uses, in capitals or not. "
            f"Choose another, such as 'predict_{name}'."
        )


def _prediction(printer: FortranPrinter, program: Program) -> list[str]:
    results = {name: each for name, each in program.results.items() if name != "in_range"}
    body = [*declared(results, ", intent(out)"), *printer.body(replace(program, results=results))]
    # Being recursive keeps large arrays off static storage, which threads would share.
    head = f"pure recursive subroutine {_NAME}({', '.join([*program.inputs, *results])})"
    return ["! Gives the outputs for one sample.", head, *_indented(body), "end subroutine"]


def _in_range(printer: FortranPrinter, program: Program) -> list[str]:
    results = {"in_range": program.results["in_range"]}
    body = [*declared(results), *printer.body(replace(program, results=results))]
    return [
        "! Says whether every input is within the range of the training rows.",
        f"pure recursive logical function {_NAME}_in_range({', '.join(program.inputs)})",
        *_indented([*body, f"{_NAME}_in_range = in_range(1) > 0"]),
        "end function",
    ]


def _labels(threshold: float, outputs: int) -> list[str]:
    return [
        "! Gives a yes or a no for each label, from the outputs.",
        f"pure function {_NAME}_labels(y) result(labels)",
        f"  real(real64), intent(in) :: y({outputs})",
        f"  logical :: labels({outputs})",
        f"  labels = y > {float(threshold)!r}_real64",
        "end function",
    ]


def _label(legend: Legend, outputs: int) -> list[str]:
    texts = [str(each).encode(errors="replace") for each in legend.classes]
    cases = [line for k, text in enumerate(texts, 1) for line in (f"case ({k})", *_spelt(text))]
    return [
        "! Gives the most probable class in UTF-8, from the outputs. It is blank if they are NaN.",
        f"pure function {_NAME}_label(y) result(label)",
        f"  real(real64), intent(in) :: y({outputs})",
        f"  character(len={max(map(len, texts))}) :: label",
        "  label = ''",
        "  if (any(ieee_is_nan(y))) return",
        f"  select case ({'maxloc(y, 1)' if outputs > 1 else 'merge(2, 1, 2 * y(1) > 1)'})",
        *_indented([*cases, "end select"]),
        "end function",
    ]


def _spelt(text: bytes) -> Iterator[str]:
    """Yield short statements that put the text in ``label``. Only the plainest is in quotes."""
    for piece in re.finditer(rb"([\w .,:<>=()+-]{1,60})|.", text, re.DOTALL):
        part = f"'{piece[1].decode()}'" if piece[1] else f"char({piece[0][0]})"
        yield f"  label({piece.start() + 1}:{piece.end()}) = {part}"


def _folded(line: str, name: str) -> str:
    """Return a comment or a statement, with the name in it, as lines of at most 132 bytes."""
    text = line.lstrip()
    indent = line.removesuffix(text)
    if text.startswith("!"):
        width = 96 if text.isascii() or len(text.encode()) < 96 else 30  # Of up to 4 bytes each.
        return "\n".join(f"{indent}! {part}" for part in textwrap.wrap(text[2:], width))
    options: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}
    parts = textwrap.wrap(line.replace(_NAME, name), 100, subsequent_indent=indent * 2, **options)
    return " &\n".join(parts)


def _indented(lines: Iterable[str]) -> list[str]:
    return [line and f"  {line}" for line in lines]
