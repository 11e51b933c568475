"""What a time-series network adds to a functional mock-up unit: a first state, and a clock."""

from __future__ import annotations

from collections.abc import Iterator

from shallows.export.c_syntax import block, loop
from shallows.export.fmu_description import Variable, with_unique_names
from shallows.export.headings import Headings
from shallows.export.program import Program
from shallows.series import SeriesModel

_CLOCK = """\
static void begin(Values *v) { v->is_running = 1; }

/* Row k is estimated k model steps after the origin, from the inputs then, and is held until the
 * next. A step that ends just on a row leaves that row open to the inputs that are set next. */
static int advance(Values *v, double time, double step) {
    if (!v->has_origin) v->origin = time;
    v->has_origin = v->is_running = 1;
    const double rows = (time + step - v->origin) / v->seconds[0], slack = 1e-6;
    if (!(v->seconds[0] > 0 && step >= 0 && rows < 1e15)) return 1;
    for (; v->row + 1 <= rows + slack; v->row++) {
        memcpy(v->state, v->next_state, sizeof v->state);
        estimate(v);
    }
    v->is_holding = rows > v->row + slack;
    return 0;
}"""


def series_variables(model: SeriesModel, program: Program) -> list[Variable]:
    """Return the inputs, the outputs and the parameters, in the order of their references."""
    headings, levels = Headings.of(program), model.network.output_scaling.offset.tolist()
    typical, outputs = program.legend.typical, list(enumerate(headings.outputs))
    is_direct, before = 0 in model.delays.inputs, "The output before the start"
    seconds, clock = float(model.labels.seconds or 1), "The time from one row to the next"
    return with_unique_names(
        [
            *(Variable(name, "x", i, start=typical[i]) for i, name in enumerate(headings.inputs)),
            *(Variable(name, "y", i, is_direct=is_direct) for i, name in outputs),
            *(
                Variable(f"{n}_start", "y_start", i, start=levels[i], about=before)
                for i, n in outputs
            ),
            Variable("step_seconds", "seconds", 0, start=seconds, about=clock),
        ]
    )


def series_parts(model: SeriesModel, sizes: dict[str, int], predict: str) -> Iterator[list[str]]:
    """Yield ``Values``, ``update``, ``begin`` and ``advance``, around the call `predict`."""
    arrays = sizes | {"y_start": model.outputs, "seconds": 1}
    fields = [f"double {name}[{size}];" for name, size in arrays.items()]
    fields += ["double origin, row;", "int is_running, has_origin, is_holding;"]
    yield [*block("typedef struct", fields)[:-1], "} Values;"]
    yield block("static void estimate(Values *v)", [predict])
    split = model.delays.input_depth * model.inputs
    past = loop(split, f"v->state[i] = v->x[i % {model.inputs}];") if split else []
    past += loop(
        sizes["state"] - split, f"v->state[{split} + i] = v->y_start[i % {model.outputs}];"
    )
    body = [*block("if (!v->is_running)", past), "if (!v->is_holding) estimate(v);"]
    yield block("static void update(Values *v)", body)
    yield _CLOCK.splitlines()
