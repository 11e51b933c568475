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
from shallows.export.infix import assignments, number
from shallows.export.source import TracedModel, network_of
from shallows.files import write_file
from shallows.series import NARX


def to_c(
    net: Any, path: str | os.PathLike[str], *, name: str = "predict", dtype: Any = "float64"
) -> None:
    """Write a C99 file that defines ``void predict(const double *x, double *y)``.

    The function takes one sample and gives its outputs, both in the user's units. It needs only
    ``math.h``, allocates nothing and keeps no state. Inputs, categories and outputs have named
    indices. ``predict_category`` finds a category from its text, if there are any, and
    ``predict_label`` gives the most probable class of a network that has labels. If several can
    hold at once, ``predict_labels`` gives a yes or no for each.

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
    if isinstance(net, NARX):
        parts = SeriesFile(net.model, name, dtype).parts()
    else:
        parts = _File(TracedModel(network_of(net).model, dtype), name).parts()
    write_file(path, ("\n\n".join("\n".join(lines) for lines in parts) + "\n").encode())


class _File(Printer):
    """The parts of a static network's file, as lines."""

    def parts(self) -> list[list[str]]:
        interface = Interface(self.model, self.name)
        layers = [self.layer(k, layer) for k, layer in enumerate(self.traced.layers, 1)]
        average = [self.average()] if self.averages else []
        functions = [self.inputs(), *layers, *average, block(interface.signature, self.entry())]
        return [*interface.heading(), *self.helpers.values(), *functions, *interface.functions()]

    def inputs(self) -> list[str]:
        """Return the function from the user's columns to the first layer's inputs."""
        coding, real = self.model.input_scaling, self.real
        graph, arrays = self.traced.inputs(squashes=bool(coding.squashes.any()))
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
            v = self.assignments(self.traced.category, v, str(count))[1].text if count else v
            yield f"const double v{i} = {v};"
        yield f"double f[{len(coding.features)}];"
        for i, feature in enumerate(coding.features):
            v, values = f"v{feature.column}", np.array(feature.values, float)
            operands = list(map(literal, values))
            if feature.kind == "lookup":
                yield from table(f"lookup{i}", values)
                operands = [f"lookup{i}[(int){v}]"]
            yield from self.formula(
                f"f[{i}]", self.traced.feature(feature), v, *operands, step=f"f{i}_"
            )

    def formula(self, target: str, graph: Graph, *inputs: str, step: str = "t") -> Iterator[str]:
        """Set `target` to the graph of some numbers, after steps whose names begin with `step`."""
        terms = list(map(number, inputs))
        steps, result = assignments(graph, terms, self.spell, lambda count, _: f"{step}{count}")
        yield from (f"const {TYPES[s.node.dtype.name]} {s.name} = {s.term.text};" for s in steps)
        yield f"{target} = {result.text};"

    def as_double(self, value: str) -> str:
        return value if self.real == "double" else f"(double){value}"

    def average(self) -> list[str]:
        steps, result = self.assignments(self.traced.average, "a[i]")
        body = [*self.statements(steps, self.model.members), f"return {result.text};"]
        return [
            "/* One output of the ensemble, from that output of each member */",
            *block(f"static {self.real} {self.name}_average(const {self.real} *a)", body),
        ]

    def entry(self) -> list[str]:
        model, real = self.model, self.real
        sizes = model.architecture.sizes
        arrays = [f"a{k}" for k in range(len(sizes))]
        layers, output = self.layer_calls(arrays), f"{arrays[-1]}[i]"
        if self.averages:
            keeping = loop(sizes[-1], f"outputs[i][member] = {output};")
            layers = [
                f"{real} outputs[{sizes[-1]}][{model.members}];",
                *loop(model.members, *layers, *keeping, index="member"),
            ]
            output = f"{self.name}_average(outputs[i])"
        return [
            f"{real} {', '.join(f'a{k}[{size}]' for k, size in enumerate(sizes))};",
            f"{self.name}_inputs(x, a0);",
            *layers,
            "",
            *self.outputs(output),
        ]

    def outputs(self, source: str) -> Iterator[str]:
        """Set `y` from the last layer, by way of `z` if that has sines and cosines."""
        coding = self.model.output_scaling
        if coding.angles:
            yield f"{self.real} z[{len(coding.gain)}];"
        yield from self.scaling(*self.traced.outputs(), source, "z[i]" if coding.angles else "y[i]")
        if coding.angles:
            yield from loop(coding.count, "y[i] = z[i];")
        for cosine, (i, *settings) in enumerate(coding.angles, coding.count):
            inputs = f"z[{i}]", f"z[{cosine}]", *map(literal, np.array(settings, float))
            yield from self.formula(f"y[{i}]", self.traced.angle(), *inputs, step=f"y{i}_")

    def scaling(
        self, graph: Graph, arrays: dict[str, NDArray[Any]], source: str, target: str
    ) -> Iterator[str]:
        """Set each ``target`` to the graph of its ``source`` and its item in each of `arrays`."""
        for name, array in arrays.items():
            yield from table(name, array)
        body = self.formula(target, graph, source, *(f"{name}[i]" for name in arrays))
        yield from loop(len(arrays["gain"]), *body)
