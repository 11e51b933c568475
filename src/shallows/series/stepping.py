"""`start` and `step`: running a model one row at a time, from a state that the caller holds."""

from __future__ import annotations

import math
import zlib
from typing import Any, NamedTuple

import numpy as np

from shallows.backend import Array, Backend, Namespace, Numbers, with_float64
from shallows.backend.intake import float_name, real_array
from shallows.series.labels import Labels
from shallows.series.model import SeriesModel
from shallows.series.records import Signal, require_same_start
from shallows.series.requests import warn_of_runaway, without_codes, without_gaps
from shallows.series.simulator import Simulator
from shallows.series.step import Step
from shallows.tables.one_row import owner_of, row_of, widened

_MOST_RECORDED = 1024
"""Beside the work on more schedules than this, Python's time is slight."""


class State(NamedTuple):
    """What a `NARX` remembers between steps. `NARX.start` gives the first, and none ever changes.

    Attributes
    ----------
    vector : array
        In the user's units: the last ``max(input_delays)`` rows of x, and then the last
        ``max(feedback_delays)`` rows of y, or one row without feedback. Rows are oldest first, and
        each row of y is there once for every member. A leading axis is schedules.
    checksum : float
        Tells which model the state belongs to.
    age : array
        For each output, how many of the latest rows had no reading. The next reading tilts the
        estimates of those rows. It has a leading axis of schedules if `vector` has.
    """

    vector: Array
    checksum: float
    age: Array


class Stepper:
    """A model, and its `Step` on each device that it has stepped on."""

    def __init__(self, model: SeriesModel, home: Backend) -> None:
        self.model, self._inputs, self._outputs = model, model.inputs, model.outputs
        content = b"".join(each.tobytes() for each in model.arrays) + str(model.delays).encode()
        self._checksum = float(zlib.crc32(content) % 2**24)  # float32 holds it exactly.
        self._home, self._steps = with_float64(home), dict[object, Step]()
        self._recording: Any = None
        self._size = model.state_size

    def start(self, x_past: Any, y_past: Any) -> State:
        """Return the state after some measured rows."""
        x, y = self._past(x_past, y_past)
        has_records = y is not None and (x is not None or not self._inputs)
        can_fill = has_records and self.model.delays.feedback and not owner_of(x, y)
        y = without_codes(self.model, y, "y_past") if can_fill else y
        if can_fill and np.isnan(y[-self.model.delays.depth :]).any():
            return self._through_gaps(np.empty((len(y), 0)) if x is None else x, y)
        return self._state(x, y)

    def _through_gaps(self, x: Numbers, y: Numbers) -> State:
        """Start at the last reading, with the gaps before it filled, and step on from there."""
        read = len(y) - int(np.argmin(np.isnan(y[::-1]).all(axis=1)))
        read = max(read, self.model.delays.warmup)
        with self._home.running():
            filled = without_gaps(Simulator(self.model, self._home), x[:read], y[:read])
        age = np.argmin(np.isnan(y[:read][::-1]), axis=0).astype(np.float64)
        state = self._state(x[:read], filled)._replace(age=age)
        for row in x[read:]:
            state, _ = self.step(state, row if self._inputs else None, None)
        return state

    def _state(self, x: Array, y: Array) -> State:
        """Return the state that keeps the last rows of `x` and of `y`."""
        model, delays = self.model, self.model.delays
        x = _latest(x, "x_past", delays.input_depth) if delays.input_depth else None
        unread = model.network.output_scaling.offset[None, :]
        y = _latest(y, "y_past", delays.depth) if delays.feedback else unread
        owner = owner_of(x, y)
        xp, y = (owner.xp, widened(y, owner)) if owner else (np, y)
        ys = xp.broadcast_to(y[:, None, :], (delays.depth, model.network.members, model.outputs))
        xs = [] if x is None else [widened(x, owner) if owner else x]
        vector, age = xp.concat([*xs, ys], axis=None), xp.zeros_like(y[0, :])
        if not owner:
            vector.flags.writeable = age.flags.writeable = False
        return State(vector, self._checksum, age)

    def step(self, state: State, x_now: Any, measured: Any) -> tuple[State, Array]:
        """Return the next state, and the estimate of one row."""
        (vector, age), labels, x = self._arrays(state), self.model.labels, None
        if self._inputs or x_now is not None:
            x = row_of(x_now, "x_now", self._inputs, labels.inputs)
        if measured is not None:
            measured = row_of(measured, "measured", self._outputs, labels.outputs)
        counts = {a.shape[0] for a in (vector, x, measured) if a is not None and a.ndim == 2}
        if len(counts - {1}) > 1:
            given = zip(("state", "x_now", "measured"), (vector, x, measured), strict=True)
            sizes = (
                f"{name} has {a.shape[0]}" for name, a in given if a is not None and a.ndim == 2
            )
            raise ValueError(
                f"The numbers of schedules differ: {', '.join(sizes)}. Give each the same, or one."
            )
        count = max(counts, default=1)
        if owner := owner_of(x, vector, measured, age):
            vector, age, y = self._on_device(owner, count, vector, x, measured, age)
        else:
            vector, age, y = self._on_host(count, vector, x, measured, age)
        if not counts:
            vector, age, y = vector[0, :], age[0, :], y[0, :]
        if self.model.network.flat_output:
            y = y[:, 0] if counts else y[0]
        return State(vector, state.checksum, age), y

    def _on_host(
        self, count: int, vector: Array, x: Array, measured: Array, age: Array
    ) -> tuple[Array, Array, Array]:
        size, outputs = self._size, self._outputs
        aged = size + outputs
        end = aged + outputs
        packed = np.empty((1, end + self._inputs, count))
        rows = packed[0].T
        rows[:, :size], rows[:, size:aged] = vector, age
        rows[:, aged:end] = np.nan if measured is None else measured
        if x is not None:
            rows[:, end:] = x
            if not math.isfinite(sum(x.ravel().tolist())):
                _require_inputs(np, x)
        if measured is not None:
            _require_readings(np, measured)
        if self._recording is None:
            with self._home.running():
                step = Step(self.model, self._home)
            self._recording = self._home.record(work := _PackedStep(step))
            self._eager = Backend.record(self._home, work)
        with self._home.running():
            found = (self._recording if count <= _MOST_RECORDED else self._eager)(packed)[0].T
        found.setflags(write=False)
        sound = found[:, end:]
        fewest = min(sound.tolist()[0]) if count == 1 else sound.min()
        if 2 * fewest <= self.model.network.members:
            output = int(sound.min(axis=0).argmin())
            warn_of_runaway(self.model, output, "The model runs away in this step", "this state")
        return found[:, :size], found[:, size:aged], found[:, aged:end].copy()

    def _on_device(self, backend: Backend, count: int, *given: Array) -> tuple[Array, Array, Array]:
        xp, like = backend.xp, given[1] if owner_of(given[1]) else None
        with backend.running():
            arrays = [None if each is None else widened(each, backend) for each in given]
            for array, require in zip(
                arrays[1:3], (_require_inputs, _require_readings), strict=True
            ):
                if array is not None and backend.has_values(array):
                    require(xp, array)
            key = backend.name, str(backend.device), backend.widest
            step = self._steps.get(key) or Step(self.model, backend)
            if all(backend.has_values(each) for each in arrays if each is not None):
                self._steps[key] = step
            columns: list[Array] = [
                a if a is None else xp.broadcast_to(a, (count, a.shape[-1])).mT for a in arrays
            ]
            vector, x, measured, age = columns
            (vector, y, _), age = step.advance(vector, x), age + 1
            if measured is not None:
                vector, age = step.measure(vector, age, measured)
            if like is not None and float_name(xp, like.dtype):
                y = xp.astype(y, like.dtype, copy=False)
            return vector.mT, age.mT, y.mT

    def _arrays(self, state: State) -> tuple[Array, Array]:
        if not isinstance(state, State):
            raise TypeError(
                f"state must come from model.start or model.step; got {type(state).__name__}. A "
                "step returns a pair: state, y_next = model.step(state, x_now)."
            )
        vector, checksum, age = state
        if checksum.__class__ is float:
            is_ours = checksum == self._checksum
        else:  # A library that takes the state as a tree has made an array of it.
            owner = owner_of(checksum)
            is_traced = owner is not None and not owner.has_values(checksum)
            is_ours = is_traced or (owner.xp if owner else np).all(checksum == self._checksum)
        if not is_ours:
            raise ValueError(
                "This state belongs to another model, or to this one before it was trained again. "
                "Get a new one from model.start(x_past, y_past)."
            )
        if vector.__class__ is not np.ndarray:
            vector, _ = real_array(vector, "state.vector")
        if vector.ndim not in (1, 2) or vector.shape[-1] != self._size:
            raise ValueError(
                f"state.vector has shape {tuple(vector.shape)}, but this model's has {self._size} "
                "numbers for each schedule."
            )
        if age.__class__ is not np.ndarray:
            age, _ = real_array(age, "state.age")
        if age.shape != (self._outputs,) and age.shape != (*vector.shape[:-1], self._outputs):
            raise ValueError(
                f"state.age has shape {tuple(age.shape)}, but state.vector needs "
                f"{(*vector.shape[:-1], self._outputs)}. Pick the same schedules from both."
            )
        return vector, age

    def _past(self, x_past: Any, y_past: Any) -> tuple[Array, Array]:
        """Return the checked rows of x and of y, either of which may be None."""
        model, labels = self.model, self.model.labels
        x, x_signal = _record(x_past, "x_past", model.inputs, labels.inputs, labels)
        y, y_signal = _record(y_past, "y_past", model.outputs, labels.outputs, labels)
        if x is not None and y is not None and x.shape[0] != y.shape[0]:
            raise ValueError(
                f"x_past has {x.shape[0]} rows, but y_past has {y.shape[0]}. They need the same "
                "rows, which end just before the first step."
            )
        if x_signal is not None and y_signal is not None:
            require_same_start(x_signal, y_signal)
        return x, y


class _PackedStep:
    """A step from one array to one, which is the quickest kind of work for a backend to repeat.

    It takes the vector, the age, the readings and x. It gives the next vector, the next age, the
    estimate and the number of sound members.
    """

    def __init__(self, step: Step) -> None:
        self._step = step

    def __call__(self, packed: Array) -> Array:
        step, rows = self._step, packed[0, ...]
        aged, end = step.size + step.model.outputs, step.size + 2 * step.model.outputs
        x = rows[end:, :] if step.model.inputs else None
        vector, y, estimates = step.advance(rows[: step.size, :], x)
        vector, age = step.measure(vector, rows[step.size : aged, :] + 1, rows[aged:end, :])
        found = vector, age, y, step.sound_members(estimates)
        return step.backend.xp.concat(found, axis=0)[None, ...]


def _record(
    data: Any, name: str, width: int, columns: tuple[str, ...] | None, labels: Labels
) -> tuple[Array, Signal | None]:
    """Return rows by columns. A library's array stays in it, and so keeps its gradients."""
    if data is None:
        return None, None
    if not owner_of(data):
        signal = Signal.of(data, name)
        return signal.matching(width, columns, labels), signal
    array, _ = real_array(data, name)
    Signal.of(np.zeros(array.shape), name).matching(width, None, labels)
    return array[:, None] if array.ndim == 1 else array, None


def _latest(record: Array, name: str, rows: int) -> Array:
    if record is None or record.shape[0] < rows:
        raise ValueError(
            f"{name} {'is None' if record is None else f'has {record.shape[0]} rows'}, but the "
            f"model looks {rows} back in it, so it needs at least {rows} rows."
        )
    record, owner = record[record.shape[0] - rows :, :], owner_of(record)
    xp = owner.xp if owner else np
    if (not owner or owner.has_values(record)) and not xp.all(xp.isfinite(record)):
        raise ValueError(
            f"{name} has a gap in its last {rows} rows, which the model starts from. Fill it, or "
            "start from other rows."
        )
    return record


def _require_inputs(xp: Namespace, x: Array) -> None:
    if not xp.all(xp.isfinite(x)):
        raise ValueError(
            "x_now has a gap or an infinity, and a step needs every input. Fill it, for instance "
            "with the last value, or start again after it."
        )


def _require_readings(xp: Namespace, measured: Array) -> None:
    if xp.any(xp.isinf(measured)):
        raise ValueError("measured is infinite. Mark a bad reading with NaN.")
