"""The account of a run: the record that `train` returns, and the progress bar."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from shallows import display
from shallows.backend import Numbers
from shallows.data.splits import RowNumbers, Split
from shallows.inference.error_bars import LeftOut
from shallows.training.plan import Plan

_QUIET_SECONDS = 1.0


class StopReason(StrEnum):
    """Why training stopped. Each compares equal to its text, and has a line of `advice`."""

    GOAL = "goal"
    VALIDATION = "validation"
    NO_IMPROVEMENT = "no_improvement"
    SETTLED = "settled"
    MIN_GRADIENT = "min_gradient"
    STALLED = "stalled"
    EPOCHS = "epochs"
    MAX_TIME = "max_time"
    CALLBACK = "callback"
    DIVERGED = "diverged"

    @property
    def advice(self) -> str:
        """What the reason means, and what to try next."""
        return _ADVICE[self]


_ADVICE = {
    StopReason.GOAL: "The loss reached the goal.",
    StopReason.VALIDATION: "The validation loss stopped falling. More patience may get further.",
    StopReason.NO_IMPROVEMENT: "The objective stopped falling. More patience may get further.",
    StopReason.SETTLED: "The loss has stopped falling.",
    StopReason.MIN_GRADIENT: "The gradient vanished. If the fit is poor, try more units or seeds.",
    StopReason.STALLED: "No step lowers the loss. If the fit is poor, try more units or seeds.",
    StopReason.EPOCHS: "The epochs ran out. If the loss was still falling, allow more.",
    StopReason.MAX_TIME: "The time ran out. If the loss was still falling, allow more.",
    StopReason.CALLBACK: "The callback asked to stop.",
    StopReason.DIVERGED: "The loss blew up. Lower the learning rate, or use trainer='lm'.",
}


class Score(NamedTuple):
    """A candidate's description, and its error on rows that it had not seen."""

    description: str
    error: float


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation:
    """How `fit` chose its network: by the errors of several on rows that they had not seen.

    Attributes
    ----------
    predictions : ndarray
        Shaped as ``net(x)`` is: what the winner predicted for each row while it was left out, in
        the user's units. It is NaN for a row that never was.
    error : float
        The RMSE of those, or for classes their log loss. Under ``"poisson"`` and ``"mae"`` it is
        their mean loss, and under a `Residual` the root of that. An angle's error is taken the
        short way round.
    candidates : tuple of (description, error)
        The winner comes first. The others have the error with which they dropped out.
    chosen : str
        The winner's description.
    """

    candidates: tuple[Score, ...]
    left_out: LeftOut
    shape: tuple[int, ...]

    @cached_property
    def predictions(self) -> Numbers:
        predictions = np.full((self.shape[0], self.left_out.predictions.shape[1]), np.nan)
        predictions[self.left_out.rows.numbers] = self.left_out.predictions
        return predictions.reshape(self.shape)

    @property
    def error(self) -> float:
        return self.candidates[0].error

    @property
    def chosen(self) -> str:
        return self.candidates[0].description

    def __repr__(self) -> str:
        lines = [f"{error:>10.4g}  {description}" for description, error in self.candidates]
        heading = f"Errors on {len(self.left_out.predictions):,} rows while they were left out:"
        return "\n".join([heading, f"{lines[0]} (chosen)", *lines[1:]])


@dataclass(repr=False)
class TrainingRecord:
    """What happened in one call of `train`. Lists have an item an epoch, from 0 (before any step).

    Attributes
    ----------
    plan : Plan
        What was chosen for the run. Printing it gives the reasons too.
    loss : list of float
        The loss on the training rows, with no weight penalty, in the user's units. After an epoch
        of mini-batches it is the mean of their losses. Gradients and equations count in it too,
        by the weights that they have at that epoch. An angle counts as its sine and its cosine.
    validation_loss, test_loss : list of float
        The same on the validation rows and on the test rows; empty if there are none.
    details : dict of str to list of float
        What else the method reports, such as ``"mu"``.
    best_epoch : int
        The epoch whose weights the network kept.
    stop_reason : StopReason or None
        None while the run goes on.
    seconds : float
        How long the run took.
    rows : int
        How many rows were given as `x`.
    outliers : ndarray
        The numbers of the rows that have a target which was set aside.
    cross_validation : CrossValidation or None
        The contest by which the network was chosen, if there was one.
    validation_rows : ndarray
        The numbers of the rows that were held out. Both count from 0, in the data as it was given.
    members : list of TrainingRecord
        For an ensemble, each member's record. The ensemble's own lists are then means over the
        members that did not diverge, in which one that has stopped stands at its best epoch. So
        its `best_epoch` is its last, and its `stop_reason` is that of the last to stop.

    Examples
    --------
    >>> import shallows as sh
    >>> record = sh.train(sh.Network([1, 1], seed=0), [0, 1, 2], [1, 3, 5], trainer="gd", epochs=3)
    >>> record.epochs, len(record.loss), record.stop_reason == "epochs"
    (3, 4, True)
    """

    plan: Plan
    loss: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)
    test_loss: list[float] = field(default_factory=list)
    details: dict[str, list[float]] = field(default_factory=dict)
    best_epoch: int = 0
    stop_reason: StopReason | None = None
    seconds: float = 0.0
    rows: int = 0
    members: list[TrainingRecord] = field(default_factory=list)
    outliers: RowNumbers = field(default_factory=lambda: np.zeros(0, np.intp), compare=False)
    cross_validation: CrossValidation | None = field(default=None, compare=False)
    split: Split | None = field(default=None, compare=False)

    @property
    def validation_rows(self) -> RowNumbers:
        """The numbers of the rows that were held out."""
        return self.split.held_rows if self.split else np.zeros(0, np.intp)

    @property
    def trainer(self) -> str:
        """The method's name, whether it was given or chosen."""
        return self.plan.trainer.name

    @property
    def loss_name(self) -> str:
        """The loss's name, such as ``"mse"``. That of a `Residual` is ``"residual"``."""
        return self.plan.loss.name

    @property
    def epochs(self) -> int:
        """How many epochs have run."""
        return len(self.loss) - 1

    @property
    def effective_parameters(self) -> float | None:
        """Under Bayesian regularisation, the effective number of parameters, or None."""
        counts = self.details.get("effective_parameters")
        return counts[self.best_epoch] if counts else None

    @property
    def curves(self) -> dict[str, list[float]]:
        """The losses that were recorded, under ``"training"``, ``"validation"`` and ``"test"``."""
        named = {"training": self.loss, "validation": self.validation_loss, "test": self.test_loss}
        return {name: losses for name, losses in named.items() if losses}

    def _repr_html_(self) -> str:
        chart = display.loss_chart(self.curves)
        return display.panel(repr(self), chart, display.paragraph(str(self.plan)))

    def __repr__(self) -> str:
        best = f"{self.loss_name} {self.loss[self.best_epoch]:.4g}"
        for name, losses in list(self.curves.items())[1:]:
            best += f", {name} {losses[self.best_epoch]:.4g}"
        ending = self.stop_reason.advice if self.stop_reason else "Still running."
        if self.validation_loss and self.best_epoch == 0 < self.epochs:
            ending = "No epoch beat the starting weights. To fit every row, pass validation=None."
        return (
            f"{self.trainer}: {self.epochs} epochs in {self.seconds:.2f} s; "
            f"best at epoch {self.best_epoch} with {best}. {ending}"
        ) + (f"\n{self.cross_validation}" if self.cross_validation else "")


def summarise(summary: TrainingRecord) -> None:
    """Bring an ensemble's record up to date with its members', leaving out those that diverged."""
    if not summary.members:
        return
    stable = [m for m in summary.members if m.stop_reason != StopReason.DIVERGED] or summary.members
    last = max(stable, key=lambda member: (member.stop_reason is None, member.epochs))
    # One that has only now diverged is taken out of the earlier means too.
    is_stale = any(
        m.stop_reason == StopReason.DIVERGED and m.epochs >= summary.epochs for m in summary.members
    )
    first = 0 if is_stale else max(summary.epochs, 0)

    def update(means: list[float], series: list[list[float]]) -> None:
        means[first:] = [
            sum(values[_standing(m, epoch)] for m, values in zip(stable, series, strict=True))
            / len(stable)
            for epoch in range(first, last.epochs + 1)
        ]

    update(summary.loss, [member.loss for member in stable])
    if last.validation_loss:
        update(summary.validation_loss, [member.validation_loss for member in stable])
    if last.test_loss:
        update(summary.test_loss, [member.test_loss for member in stable])
    for name in last.details:
        update(summary.details.setdefault(name, []), [member.details[name] for member in stable])
    summary.best_epoch, summary.stop_reason = last.epochs, last.stop_reason
    summary.seconds = max(member.seconds for member in summary.members)


def _standing(member: TrainingRecord, epoch: int) -> int:
    """Return the epoch whose weights a member has at this epoch of the ensemble."""
    return member.best_epoch if member.stop_reason and epoch >= member.epochs else epoch


class Progress:
    """Shows a bar always (True), never (False), or on a long run that someone watches ("auto")."""

    def __init__(self, mode: bool | str, total: float, unit: str = "epoch") -> None:
        if mode not in (True, False, "auto"):
            raise ValueError(f"progress must be True, False or 'auto'; got {mode!r}.")
        self._mode = sys.stderr is not None and mode  # A windowed program has nowhere to draw.
        self._settings = {"total": total, "unit": unit}
        self._bar: Any = None

    def show(self, record: TrainingRecord) -> None:
        """Bring the bar up to date with a run."""
        losses = {record.loss_name: record.loss[-1]}
        if record.validation_loss:
            losses["validation"] = record.validation_loss[-1]
        self.count(record.trainer, record.epochs, record.seconds, **losses)

    def count(self, name: str, done: int, seconds: float, **figures: float) -> None:
        """Show how much is done."""
        if not self._mode or (self._mode == "auto" and seconds < _QUIET_SECONDS):
            return
        if self._bar is None:
            from tqdm.auto import tqdm  # Slow, and a short run never needs it.

            disable = None if self._mode == "auto" else False  # None: unless it is a terminal.
            self._bar = tqdm(desc=name, initial=done, disable=disable, **self._settings)
        self._bar.set_postfix(figures, refresh=False)
        self._bar.update(done - self._bar.n)

    def close(self) -> None:
        """Finish the bar's line."""
        if self._bar is not None:
            self._bar.close()
