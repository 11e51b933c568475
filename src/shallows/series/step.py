"""One step of a time-series model, on a flat state. Stepping and its exports all run this."""

from __future__ import annotations

import numpy as np

from shallows.backend import Array, Backend, Namespace
from shallows.coding.scaling import scale
from shallows.coding.targets import unscale
from shallows.series.combination import combined
from shallows.series.loop import outputs_of, side_by_side
from shallows.series.model import SeriesModel


class Step:
    """A model's arrays on a backend. Schedules run along the last axis of all that it is given.

    A state is in the user's units. It holds the latest `x_rows` rows of x, and then the latest
    `y_rows` rows of y, both oldest first. Each of its rows of y is repeated for every member.
    """

    def __init__(self, model: SeriesModel, backend: Backend) -> None:
        self.model, self.backend = model, backend
        delays, members = model.delays, model.network.members
        self.x_rows, self.y_rows, self.size = delays.input_depth, delays.depth, model.state_size

        def constant(array: Array) -> Array:
            return backend.asarray(np.array(array, np.float64))

        self._arrays = [*map(constant, side_by_side(np, model.arrays))]
        self._bounds = [constant(each[:, None]) for each in model.bounds]
        self._limits = [constant(a[:, None, None]) for a in model.bounds] if model.clips else []
        self._rows_back = constant(np.arange(self.y_rows)[::-1, None, None, None])
        x, y = ([s.offset, s.gain] for s in (model.input_scaling, model.network.output_scaling))
        scalings = np.tile(x, self.x_rows + 1), np.tile(y, self.y_rows * members)
        self._scaling = [constant(each[:, None]) for each in np.hstack(scalings)]
        self._output_scaling = [constant(each[:, None]) for each in y]

        # Where each member's regressors are, once this row of x has joined the earlier ones.
        xs = np.arange(scalings[0].shape[1]).reshape(self.x_rows + 1, model.inputs)
        ys = xs.size + np.arange(scalings[1].shape[1]).reshape(self.y_rows, members, -1)
        places = [np.tile(xs[-1 - delay], (members, 1)) for delay in delays.inputs]
        places += [ys[-delay] for delay in delays.feedback]
        self._places = backend.asarray(np.hstack(places).ravel())

    def advance(self, state: Array, x: Array) -> tuple[Array, Array, Array]:
        """Return the next state, the estimate for `x`, and each member's scaled estimate."""
        xp, inputs, split = self.backend.xp, self.model.inputs, self.x_rows * self.model.inputs
        known = _joined(xp, state, (0, split), x, (split, self.size))
        y, latest, estimates = self.estimate(known)
        kept = (inputs, split + inputs), (split + inputs + latest.shape[0], known.shape[0])
        return _joined(xp, known, *kept, latest), y, estimates

    def estimate(self, known: Array) -> tuple[Array, Array, Array]:
        """Return the estimate, the state's next row of y, and each member's scaled estimate.

        `known` is a state with this row of x after the earlier ones.
        """
        backend, xp, count = self.backend, self.backend.xp, known.shape[1]
        scaled = backend.fuse(scale)(known, *self._scaling, dtype=backend.widest)
        regressors = xp.take(scaled, self._places, axis=0)
        estimates = self.estimates(xp.reshape(regressors, (self.model.network.members, -1, count)))
        y = combined(backend, estimates, self.model.smoothing)
        y, latest = (
            backend.fuse(unscale)(a, *self._output_scaling, log=False) for a in (y, estimates)
        )
        return y[0, ...], xp.reshape(latest, (-1, count)), estimates

    def measure(self, state: Array, age: Array, measured: Array) -> tuple[Array, Array]:
        """Return the state after a step, tilted to meet that row's readings, and their next age.

        `age` is how many steps each output has taken since a reading. The tilt is that of
        `Readings`, which says why it is needed, but each member is tilted by its own miss.
        """
        backend, xp, count = self.backend, self.backend.xp, state.shape[1]
        split = self.x_rows * self.model.inputs
        ys = xp.reshape(state[split:, :], (self.y_rows, -1, self.model.outputs, count))
        ys = backend.fuse(tilted)(ys, ys[-1:, ...], measured, age, self._rows_back)
        state = _joined(xp, state, (0, split), xp.reshape(ys, (-1, count)))
        return state, backend.fuse(aged)(age, measured)

    def sound_members(self, estimates: Array) -> Array:
        """Return for each output how many members' scaled estimates are inside the bounds."""
        return self.backend.fuse(_count_inside)(estimates, *self._bounds)[0, ...]

    def estimates(self, regressors: Array) -> Array:
        """Return each member's scaled outputs, from its scaled regressors."""
        layers = self.model.network.architecture
        y = outputs_of(self.backend, layers, self._arrays, regressors, *self._limits)
        return self.backend.xp.permute_dims(y, (1, 0, 2))


def _joined(xp: Namespace, source: Array, *parts: Array) -> Array:
    """Join arrays and ranges of the rows of `source`, leaving out whichever are empty."""
    arrays = [source[slice(*a), :] if isinstance(a, tuple) else a for a in parts if _has_rows(a)]
    return xp.concat(arrays, axis=0)


def _has_rows(part: Array) -> bool:
    return bool(part[0] < part[1]) if isinstance(part, tuple) else part is not None


def tilted(
    xp: Namespace, ys: Array, latest: Array, measured: Array, age: Array, back: Array
) -> Array:
    """The formula of `Step.measure`, for estimates that lie `back` rows before the `latest`."""
    is_gap = xp.isnan(measured)
    miss = xp.where(is_gap, 0.0, measured - latest)  # A NaN here would reach the gradients.
    moved = xp.where(back < age, ys + (1 - back / age) * miss, ys)
    return xp.where(is_gap, ys, xp.where(back == 0, measured, moved))


def aged(xp: Namespace, age: Array, measured: Array) -> Array:
    return xp.where(xp.isnan(measured), age, 0.0)


def _count_inside(xp: Namespace, values: Array, low: Array, high: Array) -> Array:
    is_inside = (values > low) & (values < high)
    return xp.sum(xp.astype(is_inside, values.dtype), axis=0, keepdims=True)
