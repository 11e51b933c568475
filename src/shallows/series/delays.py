"""Which past rows a time-series network reads."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

import numpy as np

from shallows.arguments import whole_number
from shallows.backend import Numbers

LONGEST_DELAY = 10_000
"""The loop keeps every output back to the longest delay, and its work grows with that."""


@dataclass(frozen=True)
class Delays:
    """The delays of the inputs and of the outputs that are fed back, in rising order.

    The regressors of row t are ``x[t - d]`` for each d of `inputs`, and then ``y[t - d]`` for each
    d of `feedback`.
    """

    inputs: tuple[int, ...]
    feedback: tuple[int, ...]

    def __or__(self, other: Delays) -> Delays:
        inputs, feedback = {*self.inputs, *other.inputs}, {*self.feedback, *other.feedback}
        return Delays(tuple(sorted(inputs)), tuple(sorted(feedback)))

    def __str__(self) -> str:
        lines = ("input", self.inputs), ("feedback", self.feedback)
        return " and ".join(f"{name} delays {_in_short(each)}" for name, each in lines if each)

    @property
    def warmup(self) -> int:
        """How many rows come before the first that can be estimated."""
        return max((*self.inputs, *self.feedback), default=0)

    @property
    def input_depth(self) -> int:
        """How many earlier rows of the inputs a step needs."""
        return max(self.inputs, default=0)

    @property
    def depth(self) -> int:
        """How many of its outputs the loop keeps. With no feedback it keeps one, unread."""
        return max(self.feedback, default=1)

    def width(self, inputs: int, outputs: int) -> int:
        """Return the number of regressors."""
        return len(self.inputs) * inputs + len(self.feedback) * outputs

    def spread(self, outputs: int) -> Numbers:
        """Return the matrix that puts the fed-back regressors in their places in the window."""
        places = np.eye(self.depth)[:, [self.depth - delay for delay in self.feedback]]
        return np.asarray(np.kron(places, np.eye(outputs)), dtype=np.float64)


def checked_delays(delays: object, name: str, least: int) -> tuple[int, ...] | None:
    """Return a user's delays in rising order, or None for ``"auto"``."""
    if isinstance(delays, str) and delays == "auto":
        return None
    if isinstance(delays, str) or not isinstance(delays, Iterable):
        raise TypeError(
            f"{name} must be 'auto' or a list, such as [1, 2] for t-1 and t-2; got {delays!r}."
        )
    given = islice(delays, LONGEST_DELAY + 2)
    listed = [whole_number(f"Each of {name}", delay, least=0) for delay in given]
    if min(listed, default=least) < least:
        raise ValueError(
            f"{name} has a delay of 0, which would feed y[t] to its own estimate. Feedback "
            "delays start at 1, as in [1, 2]."
        )
    if max(listed, default=0) > LONGEST_DELAY:
        raise ValueError(
            f"{name} may reach back {LONGEST_DELAY:,} rows at most; got {max(listed):,}. Resample "
            "the record more coarsely."
        )
    if len(set(listed)) < len(listed):
        raise ValueError(f"{name} must name each delay once; got {listed!r:.80}.")
    return tuple(sorted(listed))


def _in_short(delays: tuple[int, ...]) -> str:
    is_range = len(delays) > 2 and delays[-1] - delays[0] == len(delays) - 1
    return f"{delays[0]} to {delays[-1]}" if is_range else ", ".join(map(str, delays))
