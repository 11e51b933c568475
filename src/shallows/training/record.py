"""The account of a run that `train` returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum

from shallows.training.plan import Plan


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


@dataclass(repr=False)
class TrainingRecord:
    """What happened in one call of `train`. Lists have an item an epoch, from 0 (before any step).

    Attributes
    ----------
    plan : Plan
        What was chosen for the run. Printing it gives the reasons too.
    loss : list of float
        The loss on the training rows, with no weight penalty, in the user's units. After an epoch
        of mini-batches it is the mean of their losses.
    validation_loss : list of float
        The same on the validation rows; empty if there are none.
    details : dict of str to list of float
        What else the method reports, such as ``"mu"``.
    best_epoch : int
        The epoch whose weights the network kept.
    stop_reason : StopReason or None
        None while the run goes on.
    seconds : float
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
    details: dict[str, list[float]] = field(default_factory=dict)
    best_epoch: int = 0
    stop_reason: StopReason | None = None
    seconds: float = 0.0
    members: list[TrainingRecord] = field(default_factory=list)

    @property
    def trainer(self) -> str:
        """The method's name, whether it was given or chosen."""
        return self.plan.trainer.name

    @property
    def loss_name(self) -> str:
        """``"mse"``, ``"huber"`` or ``"crossentropy"``."""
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

    def __repr__(self) -> str:
        best = f"{self.loss_name} {self.loss[self.best_epoch]:.4g}"
        if self.validation_loss:
            best += f", validation {self.validation_loss[self.best_epoch]:.4g}"
        ending = self.stop_reason.advice if self.stop_reason else "Still running."
        if self.validation_loss and self.best_epoch == 0 < self.epochs:
            ending = "No epoch beat the starting weights. To fit every row, pass validation=None."
        return (
            f"{self.trainer}: {self.epochs} epochs in {self.seconds:.2f} s; "
            f"best at epoch {self.best_epoch} with {best}. {ending}"
        )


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
    for name in last.details:
        update(summary.details.setdefault(name, []), [member.details[name] for member in stable])
    summary.best_epoch, summary.stop_reason = last.epochs, last.stop_reason
    summary.seconds = max(member.seconds for member in summary.members)


def _standing(member: TrainingRecord, epoch: int) -> int:
    """Return the epoch whose weights a member has at this epoch of the ensemble."""
    return member.best_epoch if member.stop_reason and epoch >= member.epochs else epoch
