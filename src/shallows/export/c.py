"""A network as one C99 file."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

from shallows.export.c_interface import Interface
from shallows.export.c_names import check_name
from shallows.export.c_printer import CPrinter
from shallows.export.c_series import SeriesFile
from shallows.export.c_syntax import block
from shallows.export.lowering import lowered, network_of
from shallows.export.program import Program, rewritten, without_doubles
from shallows.files import write_file
from shallows.series import NARX


def to_c(
    net: Any,
    path: str | os.PathLike[str],
    *,
    name: str = "predict",
    dtype: Any = "float64",
    std: bool = False,
) -> None:
    """Write a C99 file that defines ``void predict(const double *x, double *y)``.

    The function takes one sample and gives its outputs, both in the user's units. It needs only
    ``math.h``, allocates nothing and keeps no state. Inputs, categories and outputs have named
    indices. ``predict_category`` finds a category from its text, if there are any, and
    ``predict_label`` gives the most probable class of a network that has labels. If several can
    hold at once, ``predict_labels`` gives a yes or no for each. ``int predict_in_range(const
    double *x)`` says whether a sample is like those in training, and so finds a failed sensor.

    For a `NARX` the file defines a ``predict_state`` for the caller to own, and the functions
    ``predict_start``, ``predict_step`` and ``predict_measure`` in place of ``predict``.

    Parameters
    ----------
    net : Network, Ensemble, NARX or fitted estimator
    path : str or path-like
        The file to write. If the export fails, a file that is there stays as it was.
    name : str
        The name of the function, with which all the file's other names begin.
    dtype : {"float64", "float32"}
        What the functions take, return and work in.
    std : bool
        Whether to define ``void predict_std(const double *x, double *std)`` too, which gives the
        standard deviation of a new measurement. Its tables grow as the square of the weights.

    Examples
    --------
    >>> import pathlib, tempfile, shallows as sh
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "strength.c")
    ...     to_c(sh.Network([8, 10, 1]), path, name="strength")
    ...     "void strength(const double *x, double *y)" in path.read_text()
    True
    """
    check_name(name)
    if isinstance(net, NARX):
        if std:
            raise ValueError("std=True is for static networks. A NARX's C has no error bars.")
        parts = SeriesFile(net.model, name, dtype).parts()
    else:
        program = lowered(network_of(net).model, "in_range", *["std"] * bool(std), dtype=dtype)
        is_single = program.inputs["x"].dtype == "float32"
        parts = file_parts(rewritten(program, without_doubles) if is_single else program, name)
    write_file(path, joined(parts).encode())


def file_parts(program: Program, name: str) -> list[list[str]]:
    """Return the parts of a file that has a function for each of the program's results."""
    interface, printer, functions = Interface(program, name), CPrinter(name), []
    for result, value in program.results.items():
        body = printer.body({result: value})
        if result == "in_range":
            body = [f"{interface.real} in_range[1];", *body, "return in_range[0] > 0;"]
        unused = ["(void)x;"] * (program.inputs["x"] not in printer.names)
        functions.append(block(interface.signatures[result], unused + body))
    return [*interface.heading(), *printer.shared.values(), *functions, *interface.functions()]


def joined(parts: Iterable[list[str]]) -> str:
    """Return the text of a file."""
    return "\n\n".join("\n".join(lines) for lines in parts) + "\n"
