"""A time-series network as one C99 file, whose state the caller owns."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from shallows.coding import Coding, Scaling
from shallows.export.c_printer import CPrinter
from shallows.export.c_syntax import TYPES, block, comment, loop, table
from shallows.export.legend import quoted
from shallows.export.lowering import exportable, name_layers
from shallows.export.symbolic import Symbolic
from shallows.network import Model
from shallows.network.passes import Pass, activate
from shallows.series import SeriesModel
from shallows.series.combination import combined

_MOST_ROUNDING = 0.02
"""The share of a step's held-out error, or of a hundredth of the range, that rounding may add."""

_MEDIAN = """\
/* The median of the members' values, which it sorts. NaN counts as the greatest. */
static {real} {name}_median({real} *a) {{
    for (int i = 1; i < {members}; i++) {{
        for (int j = i; j > 0 && (a[j] < a[j - 1] || isnan(a[j - 1])); j--) {{
            const {real} moved = a[j];
            a[j] = a[j - 1];
            a[j - 1] = moved;
        }}
    }}
    return a[({members} - 1) / 2] / 2 + a[{members} / 2] / 2;
}}"""


class SeriesFile:
    """The parts of the file, as lines. The state holds scaled values, the latest first."""

    def __init__(self, series: SeriesModel, name: str, dtype: Any) -> None:
        self.model, self.series, self.name = exportable(_on_regressors(series), dtype), series, name
        self.real, self.printer = TYPES[self.model.dtype], CPrinter(name)
        if self.model.dtype == "float32":
            _require_precision(series)
        self.x_rows = max(series.delays.inputs) + 1 if series.delays.inputs else 0
        self.y_rows = series.delays.depth + 1
        self.combination = "median" if series.smoothing is None else "centre"
        state, real = f"{name}_state *state", self.real
        self.signatures = {
            "start": f"void {name}_start({state}, const {real} *x, const {real} *y)",
            "step": f"int {name}_step({state}, const {real} *x, {real} *y)",
            "measure": f"void {name}_measure({state}, const {real} *y)",
        }

    def parts(self) -> list[list[str]]:
        functions = [self.layers(), self.centre(), self.advance(), self.measure()]
        return [
            *self.heading(),
            [f"#ifndef {self.name}_DECLARATIONS_ONLY", "#include <math.h>"],
            *self.printer.shared.values(),
            *functions,
            self.start(),
            self.step(),
            ["#endif"],
        ]

    def heading(self) -> Iterator[list[str]]:
        series, name, members = self.series, self.name, self.model.members
        what = (
            f"The {self.combination} of {members} time-series networks"
            if members > 1
            else "A time-series network"
        )
        about = [
            f"{what} on {series.delays}, exported by shallows.",
            f"A row of x has {series.inputs} numbers and a row of y has {series.outputs}, in the "
            "units of the training data.",
            *(f"  x[{i}] is {quoted(each)}" for i, each in enumerate(series.labels.inputs or ())),
            *(f"  y[{i}] is {quoted(each)}" for i, each in enumerate(series.labels.outputs or ())),
            f"To include this file as its own header, first define {name}_DECLARATIONS_ONLY.",
        ]
        yield comment(about)
        yield [f"enum {{ {name}_warmup = {series.delays.warmup} }};"]
        fields = [f"{self.real} x[{self.x_rows}][{series.inputs}];"] if self.x_rows else []
        fields.append(f"{self.real} y[{self.y_rows}][{series.outputs}][{members}];")
        fields.append(f"{self.real} age[{series.outputs}]; /* Rows since each output's reading */")
        yield [*block("typedef struct", fields)[:-1], f"}} {name}_state;"]
        comments = {
            "start": f"Begin from {name}_warmup measured rows of x and of y, the oldest first.",
            "step": "Estimate the next row of y from that of x. Returns 1 if it runs away, else 0.",
            "measure": "After a step, tilt the estimates to meet the measured y, except where NAN.",
        }
        for key, signature in self.signatures.items():
            yield [f"/* {comments[key]} */", f"{signature};"]

    def layers(self) -> list[str]:
        """Return the function from each member's scaled regressors to its scaled estimates."""
        model, backend, real = self.model, Symbolic(), self.real
        layers, shortcut = model.architecture, self.series.shortcut.astype(model.dtype)
        x = backend.input("in", (model.members, layers.sizes[0], 1), model.dtype)
        name_layers(forward := Pass(backend, layers, layers.split(np, model.weights), x))
        n = forward.products[-1] + forward.biases[-1], backend.matmul(shortcut.mT, x)
        estimates = backend.flat(backend.fuse(activate)(*n, f=layers.transfers[-1]))
        head = f"static void {self.name}_layers(const {real} *in, {real} *out)"
        return block(head, self.printer.body({"out": estimates}))

    def centre(self) -> list[str]:
        """Return the function that combines the members' values of one output."""
        name, real, members, backend = self.name, self.real, self.model.members, Symbolic()
        if self.series.smoothing is None:
            return _MEDIAN.format(name=name, real=real, members=members).splitlines()
        values = backend.input("a", (members,), self.model.dtype)
        centre = backend.flat(combined(backend, values, self.series.smoothing))
        body = [f"{real} centre[1];", *self.printer.body({"centre": centre}), "return centre[0];"]
        about = "/* A smooth centre of the members' values, which a few stray ones do not move. */"
        return [about, *block(f"static {real} {name}_centre(const {real} *a)", body)]

    def advance(self) -> list[str]:
        series, real = self.series, self.real
        moves = _moved_back("y", self.y_rows, "[i][member]", f"({real})NAN")
        members = loop(self.model.members, *moves, index="member")
        body = loop(series.outputs, *members, "state->age[i] += 1;")
        if self.x_rows:
            moves = _moved_back("x", self.x_rows, "[i]", self.scaled("x[i]"))
            body = [*self.scaling_tables(series.input_scaling), *body, *loop(series.inputs, *moves)]
        else:
            body.append("(void)x;")
        head = f"static void {self.name}_advance({self.name}_state *state, const {real} *x)"
        return ["/* Make room for a row, and take in its inputs */", *block(head, body)]

    def measure(self) -> list[str]:
        """Return the function that takes in readings, as `Step.measure` does."""
        real = self.real
        tilt = [
            f"const {real} miss = reading - state->y[0][i][member];",
            *block(
                f"for (int k = 1; k < {self.y_rows} && ({real})k < state->age[i]; k++)",
                [f"state->y[k][i][member] += (1 - ({real})k / state->age[i]) * miss;"],
            ),
            "state->y[0][i][member] = reading;",
        ]
        body = loop(
            self.series.outputs,
            "if (isnan(y[i])) continue;",
            f"const {real} reading = {self.scaled('y[i]')};",
            *loop(self.model.members, *tilt, index="member"),
            "state->age[i] = 0;",
        )
        return block(
            self.signatures["measure"], [*self.scaling_tables(self.model.output_scaling), *body]
        )

    def start(self) -> list[str]:
        series, name = self.series, self.name
        body = [f"static const {name}_state blank = {{0}};", "*state = blank;"]
        rows = [f"{name}_advance(state, {f'x + row * {series.inputs}' if self.x_rows else 'x'});"]
        if series.delays.feedback:
            rows.append(f"{name}_measure(state, y + row * {series.outputs});")
        else:
            body.append("(void)y;")
        return block(
            self.signatures["start"], body + loop(series.delays.warmup, *rows, index="row")
        )

    def step(self) -> list[str]:
        series, name, real = self.series, self.name, self.real
        members, outputs = self.model.members, series.outputs
        low, high = series.bounds.astype(self.model.dtype)
        clip = (
            "state->y[0][i][member] = value < low[i] ? low[i] : value > high[i] ? high[i] : value;"
        )
        keep = [
            f"const {real} value = out[member * {outputs} + i];",
            clip if series.clips else "state->y[0][i][member] = value;",
            "sound[i] += value > low[i] && value < high[i];",
        ]
        combine = [
            f"{real} values[{members}];",
            *loop(members, "values[member] = state->y[0][i][member];", index="member"),
            f"y[i] = {name}_{self.combination}(values) / gain[i] + offset[i];",
            f"strayed = strayed || 2 * sound[i] <= {members};",
        ]
        body = [
            *self.scaling_tables(self.model.output_scaling),
            *table("low", low),
            *table("high", high),
            f"int sound[{outputs}] = {{0}}, strayed = 0;",
            "",
            f"{name}_advance(state, x);",
            *self.network(),
            *loop(members, *loop(outputs, *keep), index="member"),
            *loop(outputs, *combine),
            "return strayed;",
        ]
        return block(self.signatures["step"], body)

    def network(self) -> list[str]:
        """Return the lines that put the members' scaled estimates in ``out``."""
        delays, inputs, members = self.series.delays, self.series.inputs, self.model.members
        regressors, outputs = self.model.architecture.sizes[0], self.series.outputs
        x_start, y_start = f"member * {regressors}", len(delays.inputs) * inputs
        y_source = "state->y[{}][i][member]"
        gathering = [
            *_gathered("x_delays", delays.inputs, inputs, x_start, "state->x[{}][i]"),
            *_gathered("y_delays", delays.feedback, outputs, f"{x_start} + {y_start}", y_source),
        ]
        return [
            f"{self.real} in[{members * regressors}], out[{members * outputs}];",
            *loop(members, *gathering, index="member"),
            f"{self.name}_layers(in, out);",
        ]

    def scaled(self, value: str) -> str:
        return f"({value} - offset[i]) * gain[i]"

    def scaling_tables(self, scaling: Scaling) -> list[str]:
        offset, gain = (each.astype(self.model.dtype) for each in (scaling.offset, scaling.gain))
        return [*table("offset", offset), *table("gain", gain)]


def _moved_back(field: str, rows: int, at: str, latest: str) -> list[str]:
    """Return the lines that make one value of the state a row older, and put `latest` before it."""
    move = f"state->{field}[k]{at} = state->{field}[k - 1]{at};"
    older = block(f"for (int k = {rows - 1}; k > 0; k--)", [move])
    return [*older, f"state->{field}[0]{at} = {latest};"]


def _gathered(name: str, delays: tuple[int, ...], width: int, start: str, source: str) -> list[str]:
    """Return the lines that copy one delay line's regressors to ``in``, from place `start`."""
    if not delays:
        return []
    copy = f"in[{start} + k * {width} + i] = {source.format(f'{name}[k]')};"
    listed = f"static const int {name}[{len(delays)}] = {{{', '.join(map(str, delays))}}};"
    return [listed, *loop(len(delays), *loop(width, copy), index="k")]


def _on_regressors(series: SeriesModel) -> Model:
    """Return the layers with the regressors' scaling, so that they are checked as a network is."""
    lines = [series.input_scaling] * len(series.delays.inputs)
    lines += [series.network.output_scaling] * len(series.delays.feedback)
    coding = Coding(np.concat([s.offset for s in lines]), np.concat([s.gain for s in lines]))
    return replace(series.network, input_scaling=coding)


def _require_precision(series: SeriesModel) -> None:
    """Refuse float32 where the dynamics lie in differences that it would round away."""
    *layers, shortcut = map(np.abs, series.arrays)
    gains = layers[0]
    for matrix in layers[2::2]:
        gains = gains @ matrix
    rounding = np.finfo(np.float32).eps * np.linalg.norm(gains + shortcut, axis=1).max(axis=0)
    error = 0.02 if series.variances is None else np.sqrt(series.variances[0])
    if (rounding > _MOST_ROUNDING * error).any():
        raise ValueError(
            "float32 is too coarse for this model: its rounding would add noticeably to the error "
            "of each step, and a free run sums those. Export with dtype='float64'."
        )
