"""A time-series model near an operating point, as a small linear system."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from shallows.backend import Mask, Numbers, get_backend
from shallows.coding import Scaling
from shallows.series.combination import combined
from shallows.series.loop import Loop, Segments
from shallows.series.model import SeriesModel
from shallows.series.realisation import System, from_lags, in_parallel, reduced
from shallows.series.step import Step
from shallows.tables.one_row import owner_of, row_of

if TYPE_CHECKING:
    from scipy.signal import StateSpace

_NUDGE = 1e-5
"""The step of central differences in scaled units, where their error is then about 1e-10."""
_STARTS = -0.8, 0.0, 0.8
"""Scaled outputs to settle from, across the range of the training data."""
_SETTLING_STEPS, _NEWTON_STEPS = 2000, 20
_SLOWEST_POLE = 1 - 1e-4
"""A time constant of over 10,000 rows cannot be told from an integrator."""
_SAME = 0.02
"""Steady states within a hundredth of the range count as one."""


class _Local(NamedTuple):
    """Each member's next outputs, and their slopes as members by outputs by regressors."""

    outputs: Numbers
    slopes: Numbers


def linearized(model: SeriesModel, x: Any, y: Any) -> StateSpace:
    """Return what `NARX.linearize` does."""
    from scipy.signal import StateSpace

    if not model.delays.inputs:
        raise ValueError("This model reads no inputs, so it has no response to linearize.")
    inputs, outputs = model.input_scaling, model.network.output_scaling
    members = _Members(model, _point(x, "x", inputs, model.labels.inputs))
    with np.errstate(all="ignore"):
        if y is None:
            system = members.about_steady_state()
        else:
            system = members.about(_point(y, "y", outputs, model.labels.outputs))
    a, b, c, d = system
    gain, seconds = outputs.gain[:, None], model.labels.seconds
    return StateSpace(a, b * inputs.gain, c / gain, d * inputs.gain / gain, dt=seconds or True)


def _point(data: Any, name: str, scaling: Scaling, columns: tuple[str, ...] | None) -> Numbers:
    row = row_of(data, name, len(scaling.gain), columns)
    values = np.ravel(owner.to_numpy(row) if (owner := owner_of(row)) else row)
    if len(values) != len(scaling.gain) or not np.isfinite(values).all():
        raise ValueError(f"{name} must be one row of finite numbers; got {values}.")
    return scaling.apply(values)


class _Members:
    """A model's members under a constant input. Everything is in scaled units."""

    def __init__(self, model: SeriesModel, x: Numbers) -> None:
        self.model, self.x, self.backend = model, x, get_backend("numpy")
        self.step, self.count = Step(model, self.backend), model.network.members

    def about(self, y: Numbers) -> System:
        """Linearise the estimate of one row, when all earlier outputs were measured as `y`."""
        local = self._local(np.tile(y, (self.count, 1)))
        if not self._is_within(self._combined(local.outputs)).all():
            raise ValueError(
                "At this x and y the model leaves three times the range of its training data, "
                "where it is clipped. Choose a point nearer that data."
            )
        shares = self._shares(local.outputs, np.ones(self.count, bool))
        return self._system((shares[:, :, None] * local.slopes).sum(axis=0))

    def about_steady_state(self) -> System:
        """Linearise the free run, in which each member has come to its own rest."""
        rests = [self._rest(each) for each in self._settled()]
        if any(2 * is_stable.sum() <= self.count for _, is_stable in rests):
            raise ValueError(
                "The model does not settle under this x: it integrates, oscillates or runs away. "
                "Pass y= to name the outputs to linearize about."
            )
        levels = np.array([self._combined(y) for y, _ in rests])
        if np.ptp(levels, axis=0).max() > _SAME:
            found = self.model.network.output_scaling.undo(levels).round(6).tolist()
            raise ValueError(
                f"Under this x the model settles at several outputs, such as {found}. Pass y= to "
                "name the one to linearize about."
            )
        y, is_stable = rests[len(rests) // 2]
        systems = [self._system(each) for each in self._local(y).slopes[is_stable]]
        if len(systems) == 1:
            return systems[0]
        return reduced(in_parallel(systems, self._shares(y, is_stable)[is_stable]))

    def _settled(self) -> Numbers:
        """Return where long runs end: starts by members by outputs."""
        model, first = self.model, self.model.delays.warmup
        y = np.repeat(_STARTS, (first + 1) * model.outputs).reshape(-1, model.outputs)
        origins = first + (first + 1) * np.arange(len(_STARTS))
        rows = np.tile(origins, (_SETTLING_STEPS, 1))
        segments = Segments.of(self.backend, model.delays, np.tile(self.x, (len(y), 1)), y, rows)
        loop = Loop(self.backend, model.architecture, model.delays, model.limits)
        return np.asarray(loop([np.array(each) for each in model.arrays], segments)[-1].T)

    def _rest(self, ends: Numbers) -> tuple[Numbers, Mask]:
        """Finish settling by Newton's method, and say which members are then stably at rest."""
        outputs, fed = self.model.outputs, len(self.model.delays.inputs) * self.model.inputs
        y = ends = np.nan_to_num(ends, nan=1e100).clip(-1e100, 1e100)
        for _ in range(_NEWTON_STEPS):
            local = self._local(y)
            errors, slopes = local.outputs - y, np.nan_to_num(local.slopes)
            is_at_rest = (np.abs(errors) < 1e-12 * (1 + np.abs(y))).all(axis=1)
            if is_at_rest.all():
                break
            loop = slopes[..., fed:].reshape(self.count, outputs, -1, outputs).sum(axis=2)
            y = y + (np.linalg.pinv(np.eye(outputs) - loop) @ errors[..., None])[..., 0]
        poles = np.array([np.abs(np.linalg.eigvals(self._system(a).a)).max() for a in slopes])
        is_sound = self._is_within(y) & (np.abs(y) < 1e6)
        is_stable = is_at_rest & (poles < _SLOWEST_POLE) & is_sound.all(axis=1)
        return np.where(is_stable[:, None], y, ends), is_stable

    def _is_within(self, y: Numbers) -> Mask:
        low, high = self.model.limits
        return np.asarray((y > low + _NUDGE) & (y < high - _NUDGE))

    def _local(self, y: Numbers) -> _Local:
        delays = self.model.delays
        driven = np.tile(self.x, (self.count, len(delays.inputs)))
        regressors = np.hstack([driven, np.tile(y, len(delays.feedback))])
        nudges = _NUDGE * np.eye(width := regressors.shape[1])
        around = np.hstack([np.zeros((width, 1)), nudges, -nudges])
        found = self.step.estimates(regressors[..., None] + around)
        above, below = np.split(found[..., 1:], 2, axis=-1)
        return _Local(found[..., 0], (above - below) / (2 * _NUDGE))

    def _combined(self, y: Numbers) -> Numbers:
        return np.asarray(combined(self.backend, y, self.model.smoothing)[0])

    def _shares(self, y: Numbers, counts: Mask) -> Numbers:
        """Return the result's slopes by the outputs of the members that count. They sum to 1."""
        nudges = _NUDGE / 100 * np.diag(counts)[:, :, None]
        slopes = self._combined(y[:, None] + nudges) - self._combined(y[:, None] - nudges)
        return np.asarray(slopes / slopes.sum(axis=0))

    def _system(self, slopes: Numbers) -> System:
        model, delays = self.model, self.model.delays
        driven, fed = np.split(slopes, [len(delays.inputs) * model.inputs], axis=1)
        order = max(delays.warmup, 1)
        on_x = np.zeros((order + 1, model.outputs, model.inputs))
        on_y = np.zeros((order + 1, model.outputs, model.outputs))
        for lags, own, part in (on_x, delays.inputs, driven), (on_y, delays.feedback, fed):
            lags[list(own)] = part.reshape(model.outputs, len(own), lags.shape[2]).swapaxes(0, 1)
        return from_lags(on_x, on_y)
