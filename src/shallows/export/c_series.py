"""A time-series network as one C99 file, whose state the caller owns."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from shallows.backend import Array
from shallows.coding import Coding, Scaling, TargetCoding
from shallows.coding.scaling import scale
from shallows.coding.targets import unscale
from shallows.export.c_printer import CPrinter
from shallows.export.c_syntax import TYPES, block, comment, loop
from shallows.export.legend import quoted
from shallows.export.lowering import exportable
from shallows.export.program import Program, ordered, rewritten, without_doubles
from shallows.export.step_lowering import legend_of
from shallows.export.symbolic import Symbolic
from shallows.network import Model
from shallows.series import SeriesModel
from shallows.series.step import Step, aged, tilted

_MOST_ROUNDING = 0.02
"""The share of a step's held-out error, or of a hundredth of the range, that rounding may add."""


_PUSH = """\
/* Drop the oldest of some rows, and put a new one last. */
static void {name}_push({real} *rows, int size, const {real} *row, int width) {{
    for (int i = width; i < size; i++) rows[i - width] = rows[i];
    for (int i = 0; i < width; i++) rows[size - width + i] = row[i];
}}"""


class SeriesFile:
    """The parts of the file, as lines. All of its arithmetic is lowered from the library's `Step`.

    The state is what `Step.estimate` takes, but scaled, so that float32 loses no digits to an
    offset. It is changed in place, so that the stack need not hold a copy of a long one.
    """

    def __init__(self, series: SeriesModel, name: str, dtype: Any) -> None:
        self.series, self.name = series, name
        self.dtype = exportable(_on_regressors(series), dtype).dtype
        self.real, self.printer = TYPES[self.dtype], CPrinter(name)
        if self.dtype == "float32":
            _require_precision(series)
        network = replace(series.network, output_scaling=TargetCoding.identity(series.outputs))
        scaled = replace(series, network=network, input_scaling=Scaling.identity(series.inputs))
        self.backend = Symbolic()
        self.stepper = Step(scaled, self.backend)
        self.size, self.width = series.state_size + series.inputs, network.members * series.outputs
        self.y_start = self.size - series.delays.depth * self.width
        state, real = f"{name}_state *state", self.real
        self.signatures = {
            "start": f"void {name}_start({state}, const {real} *x, const {real} *y)",
            "step": f"int {name}_step({state}, const {real} *x, {real} *y)",
            "measure": f"void {name}_measure({state}, const {real} *y)",
        }

    def parts(self) -> list[list[str]]:
        push = _PUSH.format(name=self.name, real=self.real).splitlines()
        functions = [push, self.take_x(), self.start(), self.step(), self.measure()]
        return [
            *self.heading(),
            [f"#ifndef {self.name}_DECLARATIONS_ONLY", "#include <math.h>"],
            *self.printer.shared.values(),
            *functions,
            ["#endif"],
        ]

    def heading(self) -> Iterator[list[str]]:
        series, name, members = self.series, self.name, self.series.network.members
        combination = "median" if series.smoothing is None else "centre"
        what = (
            f"The {combination} of {members} time-series networks"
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
        fields = [f"{self.real} past[{self.size}]; /* The latest rows, scaled */"]
        fields.append(f"{self.real} age[{series.outputs}]; /* Rows since each output's reading */")
        yield [*block("typedef struct", fields)[:-1], f"}} {name}_state;"]
        comments = {
            "start": f"Begin from {name}_warmup measured rows of x and of y, the oldest first.",
            "step": "Estimate the next row of y from that of x. Returns 1 if it runs away, else 0.",
            "measure": "After a step, tilt the estimates to meet the measured y, except where NAN.",
        }
        for key, signature in self.signatures.items():
            yield [f"/* {comments[key]} */", f"{signature};"]

    def take_x(self) -> list[str]:
        name, real, inputs, lines = (
            self.name,
            self.real,
            self.series.inputs,
            ["(void)state, (void)x;"],
        )
        if inputs:
            push = f"{name}_push(state->past, {self.y_start}, row, {inputs});"
            lines = [f"{real} row[{inputs}];", *self.body(row=self.scaled("x")), push]
        return block(f"static void {name}_take_x({name}_state *state, const {real} *x)", lines)

    def taking_y(self, **results: Array) -> list[str]:
        """Return the lines that work out some `results`, and put the one named row in the state."""
        rows = f"state->past + {self.y_start}, {self.size - self.y_start}"
        push = f"{self.name}_push({rows}, row, {self.width});"
        return [f"{self.real} row[{self.width}];", *self.body(**results), push]

    def start(self) -> list[str]:
        series, name, delays = self.series, self.name, self.series.delays
        each = [f"{name}_take_x(state, x);", f"x += {series.inputs};"] if delays.inputs else []
        if delays.feedback:
            row = self.backend.xp.concat([self.scaled("y")] * series.network.members)
            each += [*self.taking_y(row=row), f"y += {series.outputs};"]
        blank = f"static const {name}_state blank = {{0}};", "*state = blank;", "(void)x, (void)y;"
        return block(self.signatures["start"], [*blank, *loop(delays.warmup, *each, index="t")])

    def step(self) -> list[str]:
        series, real, scaling = self.series, self.real, self.series.network.output_scaling
        y, row, estimates = self.stepper.estimate(self.given("past", self.size, 1))
        y = self.backend.fuse(unscale)(y.mT, scaling.offset, scaling.gain, log=False)
        body = [
            f"{real} *past = state->past, sound[{series.outputs}];",
            f"{self.name}_take_x(state, x);",
            *self.taking_y(y=y, row=row, sound=self.stepper.sound_members(estimates)),
            *loop(series.outputs, "state->age[i] += 1;"),
            *loop(series.outputs, f"if (2 * sound[i] <= {series.network.members}) return 1;"),
            "return 0;",
        ]
        return block(self.signatures["step"], body)

    def measure(self) -> list[str]:
        real, fuse, outputs, rows = (
            self.real,
            self.backend.fuse,
            self.series.outputs,
            self.stepper.y_rows,
        )
        row, latest = (self.given(a, self.width // outputs, outputs) for a in ("row", "latest"))
        y, age = self.scaled("y"), self.given("age", outputs)
        tilt = [
            f"{real} *row = state->past + {self.y_start} + t * {self.width};",
            f"const {real} back[1] = {{({real})({rows - 1} - t)}};",
            *self.body(row=fuse(tilted)(row, latest, y, age, self.given("back", 1))),
        ]
        names = f"{real} *age = state->age, *latest = state->past + {self.size - self.width};"
        body = [names, *loop(rows, *tilt, index="t"), *self.body(age=fuse(aged)(age, y))]
        return block(self.signatures["measure"], body)

    def given(self, name: str, *shape: int) -> Array:
        """Return the C array of this name."""
        return self.backend.xp.astype(self.backend.input(name, shape, self.dtype), "float64")

    def scaled(self, name: str) -> Array:
        """Return the caller's row of x or of y, in scaled units."""
        scaling = self.series.input_scaling if name == "x" else self.series.network.output_scaling
        values = self.given(name, len(scaling.gain))
        return self.backend.fuse(scale)(values, scaling.offset, scaling.gain, dtype="float64")

    def body(self, **results: Array) -> list[str]:
        """Return the lines that write each result to the C array of its name."""
        values = {name: self.backend.flat(each) for name, each in results.items()}
        read = {each.name: each for each in ordered(values.values()) if each.op == "input"}
        program = Program(read, values, legend_of(self.series))
        if self.dtype == "float32":
            program = rewritten(program, without_doubles)
        return self.printer.body(program.results)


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
