"""A network as one C99 file."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shallows.backend.graph import Graph
from shallows.export.c_interface import Interface
from shallows.export.c_names import check_name
from shallows.export.c_printer import Printer
from shallows.export.c_series import SeriesFile
from shallows.export.c_syntax import TYPES, block, literal, loop, table
from shallows.export.infix import (
    Term,
    assignments,
)
from shallows.export.source import (
    average_graph,
    category_graph,
    feature_graph,
    input_graph,
    model_of,
    output_graph,
)
from shallows.files import write_file
from shallows.network.model import Model
from shallows.series import NARX


def to_c(
    net: Any, path: str | os.PathLike[str], *, name: str = "predict", dtype: Any = "float64"
) -> None:
    """Write a C99 file that defines ``void predict(const double *x, double *y)``.

    The function takes one sample and gives its outputs, both in the user's units. It needs only
    ``math.h``, allocates nothing and keeps no state. Inputs, categories and outputs have named
    indices. ``predict_category`` finds a category from its text, if there are any, and
    ``predict_label`` gives the most probable class of a network that has labels.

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
        What the function takes, returns and works its layers in. Scaling is always in float64.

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
    file = (
        SeriesFile(net, name, dtype) if isinstance(net, NARX) else _File(model_of(net, dtype), name)
    )
    write_file(path, file.text().encode())


class _File(Printer):
    """The parts of a static network's file, as lines."""

    def __init__(self, model: Model, name: str) -> None:
        super().__init__(model, name)
        self.interface = Interface(model, name)

    def text(self) -> str:
        arrays = self.model.architecture.split(np, self.model.weights)
        layers = [self.layer(k, *arrays[2 * k : 2 * k + 2]) for k in range(len(arrays) // 2)]
        average = [self.average()] if self.averages else []
        functions = [self.inputs(), *layers, *average, self.entry()]
        interface = self.interface
        parts = [*interface.heading(), *self.helpers.values(), *functions, *interface.functions()]
        return "\n\n".join("\n".join(lines) for lines in parts) + "\n"

    def inputs(self) -> list[str]:
        """Return the function from the user's columns to the first layer's inputs."""
        coding, real = self.model.input_scaling, self.real
        graph, arrays = input_graph(self.model, squashes=bool(coding.squashes.any()))
        features = [] if coding.is_columnwise else list(self.features())
        source = "f[i]" if features else self.as_double("x[i]")
        body = [*features, *self.scaling(graph, arrays, source, "a[i]")]
        return [
            "/* The first layer's inputs */",
            *block(f"static void {self.name}_inputs(const {real} *x, {real} *a)", body),
        ]

    def features(self) -> Iterator[str]:
        coding = self.model.input_scaling
        for i in sorted(set(coding.sources)):
            v, count = self.as_double(f"x[{i}]"), len(coding.columns[i].categories)
            v = self.assignments(category_graph(), v, str(count))[1].text if count else v
            yield f"const double v{i} = {v};"
        yield f"double f[{len(coding.features)}];"
        for i, feature in enumerate(coding.features):
            v, values = f"v{feature.column}", np.array(feature.values, float)
            operands = list(map(literal, values))
            if feature.kind == "lookup":
                yield from table(f"lookup{i}", values)
                operands = [f"lookup{i}[(int){v}]"]
            yield f"f[{i}] = {self.assignments(feature_graph(feature), v, *operands)[1].text};"

    def as_double(self, value: str) -> str:
        return value if self.real == "double" else f"(double){value}"

    def average(self) -> list[str]:
        steps, result = self.assignments(average_graph(self.model), "a[i]")
        body = [*self.statements(steps, self.model.members), f"return {result.text};"]
        return [
            "/* One output of the ensemble, from that output of each member */",
            *block(f"static {self.real} {self.name}_average(const {self.real} *a)", body),
        ]

    def entry(self) -> list[str]:
        model, real = self.model, self.real
        sizes, last = model.architecture.sizes, len(model.architecture.transfers)
        layers = [
            f"{self.name}_layer{k}({'member, ' * self.averages}a{k - 1}, a{k});"
            for k in range(1, last + 1)
        ]
        output = f"a{last}[i]"
        if self.averages:
            keeping = loop(sizes[-1], f"outputs[i][member] = {output};")
            layers = [
                f"{real} outputs[{sizes[-1]}][{model.members}];",
                *loop(model.members, *layers, *keeping, index="member"),
            ]
            output = f"{self.name}_average(outputs[i])"
        body = [
            f"{real} {', '.join(f'a{k}[{size}]' for k, size in enumerate(sizes))};",
            f"{self.name}_inputs(x, a0);",
            *layers,
            "",
            *self.scaling(*output_graph(model), output, "y[i]"),
        ]
        return block(self.interface.signature, body)

    def scaling(
        self, graph: Graph, arrays: dict[str, NDArray[Any]], source: str, target: str
    ) -> Iterator[str]:
        """Set each ``target`` to the graph of its ``source`` and its item in each of `arrays`."""
        inputs = [Term(source), *(Term(f"{name}[i]") for name in arrays)]
        steps, result = assignments(graph, inputs, self.spell)
        for name, array in arrays.items():
            yield from table(name, array)
        body = (f"const {TYPES[s.node.dtype.name]} {s.name} = {s.term.text};" for s in steps)
        yield from loop(len(arrays["gain"]), *body, f"{target} = {result.text};")
