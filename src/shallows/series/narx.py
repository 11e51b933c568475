"""The time-series network that users hold."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from shallows import display
from shallows.arguments import whole_number
from shallows.backend import Backend, BackendError, get_backend
from shallows.series import file
from shallows.series.delays import checked_delays
from shallows.series.linearisation import linearized
from shallows.series.model import SeriesModel
from shallows.series.records import is_several
from shallows.series.requests import Request, forecasts, predictions, simulations
from shallows.series.simulator import Simulator
from shallows.series.stepping import State, Stepper

MOST_MEMBERS = 100
"""Every member is chosen from several trained networks, so more would take hours."""
_SETTINGS = "input_delays", "feedback_delays", "hidden", "horizon", "members"


@dataclass(frozen=True)
class SeriesDesign:
    """What a user fixed of a `NARX`. Training chooses whatever is None, the horizon aside."""

    input_delays: tuple[int, ...] | None
    feedback_delays: tuple[int, ...] | None
    hidden: tuple[int, ...] | None
    horizon: int | None
    members: int | None
    seed: int


class NARX:
    """A model of a system that moves: each output from earlier outputs and from the inputs.

    It is MATLAB's ``narxnet``; with ``x=None`` its ``narnet``; and with ``feedback_delays=[]`` its
    ``timedelaynet``. Unlike them it is trained on its own simulations, it chooses its delays, and
    it needs neither ``preparets`` nor ``closeloop``: rows are time steps, and row t of a result
    always estimates ``y[t]``.

    Parameters
    ----------
    input_delays, feedback_delays : "auto" or sequence of int
        ``[1, 2]`` means t-1 and t-2. Input delays may start at 0, and feedback delays at 1.
    hidden : "auto", int or sequence of int
        The sizes of the hidden layers; ``[]`` for a linear model.
    horizon : int, optional
        How many steps ahead the model is trained to be right. By default, in a free run.
    members : "auto" or int
        How many networks are simulated. The result is a smooth centre of them, which ignores
        a few that stray.
    seed : int, optional
        Fixes the starting weights.
    backend : str or Backend, optional
        See `get_backend`.

    Examples
    --------
    >>> import numpy as np, shallows as sh
    >>> x, y = np.random.default_rng(0).normal(size=200), np.zeros(200)
    >>> for t in range(1, 200):
    ...     y[t] = 0.5 * y[t - 1] + x[t - 1]
    >>> model = NARX([1], [1], hidden=[])
    >>> record = sh.train(model, x, y)
    >>> model.simulate([1, 1, 1, 1], y_start=[0]).round(3)
    array([0.  , 1.  , 1.5 , 1.75])
    """

    __slots__ = ("_backend", "_design", "_model", "_simulator", "_stepper", "record")

    _model: SeriesModel | None
    _simulator: Simulator | None
    _stepper: Stepper | None
    record: Any
    """The record of the last training, or None. A saved, pickled or copied model has none."""

    def __init__(
        self,
        input_delays: str | Iterable[int] = "auto",
        feedback_delays: str | Iterable[int] = "auto",
        hidden: str | int | Iterable[int] = "auto",
        horizon: int | None = None,
        members: str | int = "auto",
        seed: int | None = None,
        backend: str | Backend | None = None,
    ) -> None:
        design = SeriesDesign(
            checked_delays(input_delays, "input_delays", least=0),
            checked_delays(feedback_delays, "feedback_delays", least=1),
            None if _is_auto(hidden) else _hidden_sizes(hidden),
            None if horizon is None else whole_number("horizon", horizon),
            None if _is_auto(members) else whole_number("members", members),
            secrets.randbits(32) if seed is None else whole_number("seed", seed, least=0),
        )
        if design.input_delays == design.feedback_delays == ():
            raise ValueError(
                "input_delays and feedback_delays are both empty, so the model would read nothing. "
                "Give at least one of them a delay."
            )
        if (design.members or 0) > MOST_MEMBERS:
            raise ValueError(f"members must be at most {MOST_MEMBERS}; got {members}.")
        self._become(design, None, get_backend(backend))

    @classmethod
    def from_model(
        cls, model: SeriesModel, backend: str | Backend | None = None, horizon: int | None = None
    ) -> Self:
        """Wrap a `SeriesModel`, such as one that was read from a file."""
        narx = cls(horizon=horizon, seed=model.network.seed, backend=backend)
        narx.model = model
        return narx

    @property
    def backend(self) -> Backend:
        """Where the model runs and trains."""
        return self._backend

    @property
    def design(self) -> SeriesDesign:
        """The arguments that it was made with."""
        return self._design

    @property
    def is_trained(self) -> bool:
        """Whether it has weights yet, from training or from a file."""
        return self._model is not None

    @property
    def model(self) -> SeriesModel:
        """Everything that decides the results, as one immutable value."""
        if self._model is None:
            raise ValueError("This NARX is not trained yet. Call shallows.train(model, x, y).")
        return self._model

    @model.setter
    def model(self, model: SeriesModel) -> None:
        self._model, self._simulator, self._stepper = model, None, None

    @property
    def input_delays(self) -> list[int] | str:
        """The delays of the inputs, or ``"auto"`` until training has chosen them."""
        return _listed(self._model.delays.inputs if self._model else self._design.input_delays)

    @property
    def feedback_delays(self) -> list[int] | str:
        """The delays of the outputs, or ``"auto"`` until training has chosen them."""
        return _listed(self._model.delays.feedback if self._model else self._design.feedback_delays)

    @property
    def hidden(self) -> list[int] | str:
        """The hidden layers' sizes, which a linear model has none of, or ``"auto"``."""
        return _listed(self._model.architecture.sizes[1:-1] if self._model else self._design.hidden)

    @property
    def members(self) -> int | str:
        """How many networks are simulated, or ``"auto"``."""
        return self._model.network.members if self._model else self._design.members or "auto"

    @property
    def horizon(self) -> int | None:
        """How many steps ahead training aims at; None for the free run."""
        return self._design.horizon

    @property
    def warmup(self) -> int:
        """The longest delay, and so the number of rows before the first that is estimated."""
        inputs, feedback = self._design.input_delays, self._design.feedback_delays
        if self._model is None and inputs is not None and feedback is not None:
            return max(inputs + feedback)
        return self.model.delays.warmup

    def simulate(self, x: Any, y_start: Any = None, *, return_std: bool = False) -> Any:
        """Run the model freely: after `y_start`, it is fed its own outputs.

        Parameters
        ----------
        x : array_like, table, or a list of them
            The inputs, with a row for each time step. A list gives a list of results.
        y_start : array_like, table, or a list of them
            The first measured outputs: at least `warmup` rows. A model without feedback needs
            none, and its first `warmup` rows are then NaN.
        return_std : bool
            Whether to give error bars too.

        Returns
        -------
        mean : array
            A row for each of `x`, beginning with `y_start`.
        std : array
            With `return_std`, the standard deviation of a measurement about `mean`. It is 0 for
            the rows of `y_start`.

        Warns
        -----
        RuntimeWarning
            If the simulation runs away.
        """
        requests = simulations(self.model, x, y_start)
        return self._answer(requests, is_several(x), return_std)

    def predict(self, x: Any, y: Any = None, steps: int = 1, *, return_std: bool = False) -> Any:
        """Estimate each row from the inputs, and from the measured `y` up to `steps` rows before.

        The first `warmup` rows are NaN, as are those just after a gap in `x`. The rows that follow
        them are estimated from fewer than `steps` rows before, as nothing earlier is known. The
        arguments and results are otherwise those of `simulate`.
        """
        requests = predictions(self.model, x, y, whole_number("steps", steps))
        return self._answer(requests, is_several(x) or is_several(y), return_std)

    def forecast(
        self,
        y_past: Any,
        steps: int,
        x: Any = None,
        *,
        return_std: bool = False,
        dated: bool = False,
    ) -> Any:
        """Return the `steps` rows that follow `y_past`.

        `x` covers both the past and those rows. The results are otherwise those of `simulate`.

        Parameters
        ----------
        dated : bool
            Whether to give tables with the dates of the forecast rows, where `y_past` has dates.
        """
        requests = forecasts(self.model, x, y_past, whole_number("steps", steps), dated=dated)
        return self._answer(requests, is_several(y_past), return_std)

    def start(self, x_past: Any, y_past: Any = None) -> State:
        """Return the state after some measured rows, for `step` to go on from.

        Parameters
        ----------
        x_past, y_past : array_like or table
            The same rows of both, of which the last `warmup` are enough. `x_past` is None for a
            model without inputs, and a model without feedback needs no `y_past`.
        """
        return self._stepping().start(x_past, y_past)

    def step(self, state: State, x_now: Any = None, measured: Any = None) -> tuple[State, Any]:
        """Estimate the next row. Steps give what `simulate` does, or with `measured`, `predict`.

        Arrays of PyTorch or JAX are answered in kind, with gradients. With other data, a step
        warns if the model runs away. A reading after a gap tilts the estimates since the one
        before, so that they meet it.

        Parameters
        ----------
        state : State
            From `start` or from the step before. It does not change, so it can be used again.
        x_now : array_like, dict or row of a table
            That row's inputs. A leading axis steps so many schedules at once.
        measured : array_like, dict or row of a table, optional
            That row's measured outputs, which later steps go on from. NaN is ignored.

        Returns
        -------
        state : State
        y_next : array
            The estimate, which does not depend on `measured`. It has a last axis of outputs,
            unless the model was trained on a `y` of one dimension.

        Examples
        --------
        >>> import numpy as np, shallows as sh
        >>> x, y = np.random.default_rng(0).normal(size=200), np.zeros(200)
        >>> for t in range(1, 200):
        ...     y[t] = 0.5 * y[t - 1] + x[t]
        >>> model = NARX([0], [1], hidden=[])
        >>> record = sh.train(model, x, y)
        >>> state, y_next = model.step(model.start([0], [2]), [1, 2, 3])
        >>> y_next.round(3)
        array([2., 3., 4.])
        """
        return self._stepping().step(state, x_now, measured)

    def linearize(self, x: Any, y: Any = None) -> Any:
        """Return a discrete ``scipy.signal.StateSpace`` about the steady state for one row `x`.

        Its inputs and outputs are departures from that point, in the user's units. Its ``dt`` is
        the seconds from row to row, or True if training saw no times.

        Parameters
        ----------
        x : array_like, dict or row of a table
        y : array_like, dict or row of a table, optional
            The outputs to linearize about. They are needed where the model has no single steady
            state, as an integrator has not. The result then has the slopes of one step from `y`.
        """
        return linearized(self.model, x, y)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one safetensors file, which `load` opens on any backend."""
        file.write(path, self.model, self.horizon)

    def to(self, backend: str | Backend) -> Self:
        """Return a copy of the model on another backend or device."""
        copy = type(self).__new__(type(self))
        copy._become(self._design, self._model, get_backend(backend))
        return copy

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={getattr(self, name)!r}" for name in _SETTINGS)
        return f"NARX({settings}, backend={self._backend.full_name!r})"

    def _repr_html_(self) -> str:
        rows = [(name, getattr(self, name)) for name in _SETTINGS]
        if model := self._model:
            rows.append(("inputs", ", ".join(map(str, model.labels.inputs or [model.inputs]))))
            rows.append(("outputs", ", ".join(map(str, model.labels.outputs or [model.outputs]))))
        title = f"{'NARX' if model else 'Untrained NARX'}, on {self._backend.full_name}"
        return display.panel(title, display.table(["setting", "value"], rows))

    def __deepcopy__(self, memo: object) -> Self:
        return self.to(self._backend)

    def __getstate__(self) -> tuple[SeriesDesign, SeriesModel | None, str]:
        return self._design, self._model, self._backend.full_name

    def __setstate__(self, state: tuple[SeriesDesign, SeriesModel | None, str]) -> None:
        try:
            backend = get_backend(state[2])
        except BackendError:  # Pickled on a machine with a GPU, opened on one without.
            backend = get_backend()
        self._become(*state[:2], backend)

    def _become(self, design: SeriesDesign, model: SeriesModel | None, backend: Backend) -> None:
        self._design, self._model, self._backend, self.record = design, model, backend, None
        self._simulator = self._stepper = None

    def _stepping(self) -> Stepper:
        self._stepper = self._stepper or Stepper(self.model, self._backend)
        return self._stepper

    def _answer(self, requests: list[Request], as_list: bool, return_std: bool) -> Any:
        with self._backend.running():
            self._simulator = self._simulator or Simulator(self.model, self._backend)
            answers = [request.answer(self._simulator, return_std) for request in requests]
        mean, std = map(list, zip(*answers, strict=True)) if as_list else answers[0]
        return (mean, std) if return_std else mean


def _is_auto(argument: object) -> bool:
    return isinstance(argument, str) and argument == "auto"


def _hidden_sizes(hidden: Any) -> tuple[int, ...]:
    sizes = hidden if isinstance(hidden, Iterable) and not isinstance(hidden, str) else [hidden]
    return tuple(whole_number("Each of hidden", size) for size in sizes)


def _listed(values: tuple[int, ...] | None) -> list[int] | str:
    return "auto" if values is None else list(values)
