"""Every default of `fit`, `train` and the estimators, chosen by one pure function.

A run gets a budget of operations that grows with the rows. It buys Bayesian regularisation if it
can, and otherwise Adam. The constants were chosen with ``benchmarks/accuracy.py``.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from shallows.data import Summary
from shallows.inference.pilot import BLOCK, MOST_INPUTS, Pilot
from shallows.inference.relevance import ByEvidence, BySensitivity, Relevance
from shallows.likelihoods.losses import Loss
from shallows.network import Architecture, Model
from shallows.objective import Prior
from shallows.objective.gauss_newton import gauss_newton_cost
from shallows.trainers import BY_NAME, Adam, BayesianRegularization, Cosine, Trainer
from shallows.trainers.update import BayesianUpdate
from shallows.training.options import Design, Options, is_auto
from shallows.transfer import purelin
from shallows.transfer.checking import check_derivative

T = TypeVar("T")

_OPERATIONS_A_ROW = 1.2e8
_BUDGETED_ROWS = (500, 15_000)
"""Fewer rows than the first get its budget, and more than the second get that one's."""
_MOST_BAYESIAN_ROWS = 50_000
"""More rows than this repay a larger network than Bayesian regularisation can afford."""
_BAYESIAN_EPOCHS = 60
_USUAL_EPOCHS = 80
_MOST_MEMBERS = 4
"""Eight gain about 2% for twice the time. Classifiers, whose members differ more, get them."""
_MOST_NARROWED_ROWS = 5000
"""More rows than this can show effects that are too slight for a pilot to see."""
_ROWS_AN_INPUT = 5
"""With fewer, a network that finds only a linear trend does worse than ridge regression."""
_ROWS_A_LINEAR_WEIGHT = 20
"""With more, a wide network finds a linear trend about as well as a linear one does."""
_NOISY = 0.004
"""The share of the targets' variance that a pilot leaves, above which they are not exact."""
_SMALL_NETWORKS = (24, 16), (20, 12), (16, 10)
_AFFORDABLE_EPOCH = 2e10
"""The most operations in a Gauss-Newton epoch of a network whose size the user chose."""
_FIXED_COST = 4e7
"""The operations that take as long as the bookkeeping of one member's epoch."""
_ADAM_STEPS = 30_000
_HELD_OUT = 0.15
_ENOUGH_TO_JUDGE_NOISE = 10
"""Fewer rows than this, such as a truth table's, would all be explained as noise."""
_ENOUGH_TO_SPLIT = 34
"""Of fewer rows than this, under five would be held out."""


@dataclass(frozen=True)
class Plan:
    """What a run trains, by which method, and until when. Printing it gives the reasons too.

    Attributes
    ----------
    architecture : Architecture
    members : int
    dtype : str
    trainer : Trainer
    loss : Loss
    prior : Prior
    relevance : Relevance, optional
        How the inputs' gains are revised during the run.
    holdout : float
        The share of the rows that is held out for validation.
    epochs, patience, goal, min_gradient, max_time
        As for `train`.
    settles_after : float
        From this epoch on, a member stops once ten epochs have lowered its loss by less than 1%.
    merges_rows, resists_outliers : bool
        Whether rows with equal inputs become one, and whether wild targets are set aside.
    rehearses : bool
        Whether rows are made up from the network's own answers, so that it keeps them.
    weighs_outputs : bool
        Whether each output's errors count by the inverse of its noise variance.
    weighs_rows : bool
        Whether each row's do, if the noise turns out to grow with the target.
    tries_linear : bool
        Whether a linear network takes this one's place if it does better on the held-out rows.
    reasons : tuple of str
    """

    architecture: Architecture
    members: int
    dtype: str
    trainer: Trainer[Any]
    loss: Loss
    prior: Prior = field(default_factory=Prior)
    relevance: Relevance | None = None
    holdout: float = 0.0
    epochs: float = math.inf
    patience: float = math.inf
    goal: float = 0.0
    min_gradient: float = 0.0
    max_time: float = math.inf
    settles_after: float = math.inf
    merges_rows: bool = False
    resists_outliers: bool = False
    rehearses: bool = False
    weighs_outputs: bool = False
    weighs_rows: bool = False
    tries_linear: bool = False
    reasons: tuple[str, ...] = ()

    @property
    def evens_classes(self) -> bool:
        """Whether the weights of classes are applied to the odds, rather than to the loss."""
        f, sizes = self.loss.f, self.architecture.sizes
        is_exclusive = self.loss.name == "crossentropy" and (f.fullderiv or sizes[-1] == 1)
        is_last_free = len(sizes) - 2 not in self.architecture.frozen
        return self.trainer.name == "br" and is_exclusive and is_last_free

    def __str__(self) -> str:
        networks = f"{self.members} networks" if self.members > 1 else "One network"
        transfers = ", ".join(f.name for f in self.architecture.transfers)
        training = f"Trained by {self.trainer.name} on {self.loss.name}"
        if decay := self.prior.weight_decay:
            training += f" with a weight decay of {decay:.2g}"
        training += f", for at most {self.epochs:,} epochs"
        if self.holdout:
            training += f", with {self.holdout:.0%} of the rows held out"
        shape = f"{networks} of {self.architecture} ({transfers}) in {self.dtype}."
        relevance = [str(self.relevance)] if self.relevance else []
        noise = ["Each output counts by the inverse of its own noise."] * self.weighs_outputs
        return "\n".join([shape, f"{training}.", *self.reasons, *relevance, *noise])


def make_plan(
    data: Summary, model: Model, loss: Loss, options: Options, pilot: Pilot | None = None
) -> Plan:
    """Return the plan for training `model`, or under a design for a network with its outputs."""
    plan = Plan(model.architecture, model.members, model.dtype, BY_NAME["lm"], loss)
    if options.design:
        plan = _with_network(plan, data, options.design, pilot)
    chosen = _with_method(plan, data, model, options)
    if is_auto(options.trainer):
        plan = chosen
    else:
        plan = _with_trainer(plan, data, options.trainer)
        if options.design and plan.trainer.name == chosen.trainer.name == "br":
            plan = replace(plan, epochs=chosen.epochs, settles_after=chosen.settles_after)
    _require_trainable(plan, data)
    plan = _with_options(_with_relevance(plan, data, model, options, pilot), data.rows, options)
    plan = replace(plan, tries_linear=_could_lose_to_linear(plan, data.rows, options))
    if left_out := model.architecture.sizes[0] - plan.architecture.sizes[0]:
        reason = f"{left_out} inputs showed next to no effect, and are left out."
        return replace(plan, reasons=(*plan.reasons, reason))
    if options.design and options.design.hidden is None and len(plan.architecture.sizes) == 2:
        reason = "The rows are few for so many inputs, and show no more than a linear trend."
        return replace(plan, reasons=(reason, *plan.reasons))
    return plan


def wants_pilot(plan: Plan, data: Summary, options: Options) -> bool:
    """Say whether a first look at the rows could change this plan."""
    if not plan.relevance or plan.loss.name == "crossentropy":
        return False
    could_narrow = _is_open(options.design) and data.rows <= _MOST_NARROWED_ROWS
    is_useful = could_narrow or isinstance(plan.relevance, ByEvidence)
    return is_useful and plan.architecture.sizes[0] <= MOST_INPUTS


def linear_plan(plan: Plan, decay: float) -> Plan:
    """Return the plan for ridge or logistic regression, in place of one that `tries_linear`."""
    (inputs, *_, outputs), last = plan.architecture.sizes, plan.architecture.transfers[-1]
    return Plan(
        Architecture.of([inputs, outputs], [last]),
        1,
        plan.dtype,
        BY_NAME["lbfgs"],
        plan.loss,
        Prior(decay),
        epochs=_USUAL_EPOCHS,
        min_gradient=1e-4,
        merges_rows=plan.merges_rows,
        reasons=("On held-out rows, a linear network did better than one with hidden layers.",),
    )


def _could_lose_to_linear(plan: Plan, rows: int, options: Options) -> bool:
    """Say whether Adam's wide network was our choice, on rows too few to be sure that it pays."""
    inputs, *_, outputs = plan.architecture.sizes
    is_ours = _is_open(options.design) and is_auto(options.trainer) and is_auto(options.validation)
    limits = options.epochs, options.weight_decay, options.max_time
    is_limited = options.goal > 0 or any(limit is not None for limit in limits)
    is_scarce = rows < _ROWS_A_LINEAR_WEIGHT * inputs * outputs
    is_judged = plan.trainer.name == "adam" and plan.holdout > 0
    return is_ours and is_judged and is_scarce and not is_limited


def _is_open(design: Design | None) -> bool:
    """Say whether the whole shape of the network is the plan's to choose."""
    return design is not None and design == Design(dtype=design.dtype)


def _with_network(plan: Plan, data: Summary, design: Design, pilot: Pilot | None) -> Plan:
    """Choose an ensemble that the budget affords under Bayesian regularisation, or a wide one."""
    inputs, outputs = plan.architecture.sizes[0], plan.architecture.sizes[-1]
    last, rows, needed = plan.architecture.transfers[-1], data.rows, inputs
    if pilot and _is_open(design) and rows <= _MOST_NARROWED_ROWS:
        needed = int(pilot.is_needed.sum())
        is_scarce = rows < _ROWS_AN_INPUT * inputs
        if is_scarce and not pilot.beats_linear and _is_solvable(plan.architecture, 1, data):
            return replace(plan, members=1, dtype=design.dtype or "float64")

    def shaped(inputs: int, hidden: tuple[int, ...], first: str, later: str) -> Architecture:
        transfers = [design.transfer or (later if k else first) for k in range(len(hidden))]
        return Architecture.of([inputs, *hidden, outputs], [*transfers, last])

    classifies = plan.loss.name == "crossentropy"
    # The odds from rectifiers have no bound, and on few rows they grow too sure. They are the best
    # at smooth functions, but carry what they have fitted of noise far beyond the rows.
    first = "tansig" if classifies else "silu"
    later = "tansig" if classifies or (pilot and pilot.noise > _NOISY) else "silu"
    most = 2 * _MOST_MEMBERS if classifies else _MOST_MEMBERS
    for hidden, fewest in _small_networks(data, needed, outputs, design, classifies):
        small = shaped(needed, hidden, first, later)
        affordable = _budget(rows) / (_BAYESIAN_EPOCHS * _bayesian_cost(small, rows))
        members = design.members or _clip(affordable, 1, most)
        if affordable >= fewest and _is_solvable(small, members, data):
            return replace(
                plan, architecture=small, members=members, dtype=design.dtype or "float64"
            )

    wide = shaped(inputs, _given(design.hidden, (128, 128)), "silu", "silu")
    members = _clip(_affordable_adam_epochs(wide, rows) / _wanted_adam_epochs(rows), 1, 4)
    plan = replace(plan, architecture=wide, members=design.members or members)
    return replace(plan, dtype=design.dtype or "float32", trainer=BY_NAME["adam"])


def _small_networks(
    data: Summary, inputs: int, outputs: int, design: Design, classifies: bool
) -> Iterator[tuple[tuple[int, ...], float]]:
    """Yield hidden layers in order of preference, each with the fewest members worth having."""
    if design.hidden is not None:
        yield design.hidden, 0
    elif data.is_partitioned:  # Adam cannot serve, and the workers share the cost of the rows.
        yield from (((max(24, 2 * outputs), max(16, outputs)), 0), ((max(16, outputs),), 0))
    elif data.rows <= _MOST_BAYESIAN_ROWS:
        for first, second in _SMALL_NETWORKS:
            sizes = max(first, 2 * outputs), max(second, outputs)
            if data.rows * outputs >= 1.5 * Architecture.of([inputs, *sizes, outputs]).weight_count:
                yield sizes, 3 if classifies else _MOST_MEMBERS
        if classifies:
            yield from (((max(units, 2 * outputs),), 2) for units in (24, 12))
        else:
            yield (max(12, 2 * outputs), max(8, outputs)), 0.5


def _with_method(plan: Plan, data: Summary, model: Model, options: Options) -> Plan:
    """Choose the trainer, and the regularisation and the epochs that go with it."""
    architecture, size = plan.architecture, f"{data.rows:,} rows"
    size += f" and {plan.members * architecture.weight_count:,} weights"
    if len(architecture.transfers) == 1 and not architecture.transfers[0].differentiable:
        reason = "Only the perceptron rule trains a layer of thresholds."
        return _with_trainer(plan, data, BY_NAME["perceptron"], reason)
    if plan.trainer.name == "adam" or not _is_solvable(architecture, plan.members, data):
        reason = f"With {size}, Gauss-Newton steps would take too long."
        if data.is_partitioned:
            return _with_trainer(plan, data, BY_NAME["lbfgs"], reason)
        return replace(_with_adam(plan, data.rows, options.epochs), reasons=(reason,))

    if not options.design and (options.validation is None or options.weight_decay):
        reason = "Regularisation was decided by validation=None or weight_decay."
        return _with_trainer(plan, data, BY_NAME["lm"], reason)
    has_learnt = not model.awaits_scaling and (model.trainer or not model.input_scaling.is_identity)
    is_update = has_learnt and data.share_seen <= 0.5
    if is_update and data.leaves_range:
        reason = "These rows cover a new range, so the network's answers on the old one are added."
        plan = _with_trainer(plan, data, BY_NAME["br"], reason)
        return replace(plan, rehearses=True, settles_after=2 * _BAYESIAN_EPOCHS)
    if is_update:
        reason = "The network has learnt from other rows, so what it knows is the prior for these."
        return _with_trainer(plan, data, BayesianUpdate(1 - data.share_seen), reason)
    if not options.design and data.rows < _ENOUGH_TO_JUDGE_NOISE:
        return _with_trainer(plan, data, BY_NAME["lm"], "So few rows are taken to be exact.")

    cost = _bayesian_cost(architecture, data.rows)
    budget = _budget(data.rows) / plan.members
    usual = _clip(budget / cost, _BAYESIAN_EPOCHS, _USUAL_EPOCHS)
    reason = (
        f"With {size}, Bayesian regularisation is affordable. It finds its own weight decay, "
        "so it needs no rows held out."
    )
    plan = _with_trainer(plan, data, BY_NAME["br"], reason)
    most = _clip(budget / (cost + _FIXED_COST), usual, plan.trainer.epochs)
    return replace(plan, epochs=most, settles_after=usual)


def _with_trainer(plan: Plan, data: Summary, trainer: Trainer[Any], *reasons: str) -> Plan:
    """Give the plan a trainer, with that trainer's own defaults."""
    stops_early = trainer.uses_derivatives and not trainer.regularises
    rate = getattr(trainer, "learning_rate", None)
    return replace(
        plan,
        trainer=trainer,
        holdout=_HELD_OUT if stops_early and data.rows >= _ENOUGH_TO_SPLIT else 0.0,
        epochs=rate.epochs if isinstance(rate, Cosine) else trainer.epochs,
        patience=trainer.default_patience,
        min_gradient=trainer.min_gradient,
        reasons=reasons,
    )


def _with_adam(plan: Plan, rows: int, epochs: int | None) -> Plan:
    """Give the plan Adam, with a learning rate that has fallen to zero by the last epoch."""
    wanted, sizes = _wanted_adam_epochs(rows), plan.architecture.sizes
    affordable = _affordable_adam_epochs(plan.architecture, rows) / plan.members
    epochs = epochs or _clip(affordable, min(wanted, 20), wanted)
    trainer = Adam(Cosine(3e-3, epochs, warmup=epochs // 20), _batch_size(rows))
    # Keeping the best epoch is not enough where there are few rows for each input.
    decay = min((sizes[0] / rows) ** 2, 0.03) / (
        10 if plan.loss.name == "crossentropy" else sizes[-1]
    )
    holdout = min(0.1, 20_000 / rows) if rows >= _ENOUGH_TO_SPLIT else 0.0
    return replace(plan, trainer=trainer, epochs=epochs, prior=Prior(decay), holdout=holdout)


def _with_relevance(
    plan: Plan, data: Summary, model: Model, options: Options, pilot: Pilot | None
) -> Plan:
    """Have the inputs' gains learnt, if they are ours to set and the method is not MATLAB's."""
    trainer, hidden = plan.trainer, plan.architecture.transfers[:-1]
    is_new = "input" in model.awaits_scaling and data.rows >= _ENOUGH_TO_JUDGE_NOISE
    if not is_new or plan.architecture.frozen or all(f == purelin for f in hidden):
        return plan
    rectifies = math.isinf(hidden[0].output[1])
    # One network keeps a plain scaling, so that an estimator can give its weights in raw units.
    limits = rectifies and plan.members > 1 and options.design is not None
    if isinstance(trainer, BayesianRegularization) and not trainer.follows_matlab:
        # Rectifiers start too nearly straight, and the evidence would keep them so.
        relevance = ByEvidence(2.0 if rectifies else 1.0, limits)
        if pilot:
            is_narrowed = plan.architecture.sizes[0] < len(pilot.relevance)
            found = pilot.relevance[pilot.is_needed] if is_narrowed else pilot.relevance
            relevance = relevance.guided(found, pilot.noise, min(1, BLOCK / data.rows))
        return replace(plan, relevance=relevance)
    if is_auto(options.trainer) and trainer.name == "adam":
        return replace(plan, relevance=BySensitivity(limits_inputs=limits))
    return plan


def _with_options(plan: Plan, rows: int, options: Options) -> Plan:
    """Let what the user set override what was chosen."""
    # Groups say that rows are not separate evidence, so only other groups can judge the fit.
    holdout = plan.holdout if options.groups is None else plan.holdout or _HELD_OUT
    # Huber's loss pays for every step toward an outlier, and the evidence would let it take them.
    if plan.loss.name == "huber" and is_auto(options.trainer) and plan.trainer.name == "br":
        holdout = holdout or _HELD_OUT * (rows >= _ENOUGH_TO_SPLIT)
    is_given = options.has_validation_data or options.has_validation_rows
    if not is_auto(options.validation):
        holdout = 0.0 if is_given else options.validation or 0.0
    patience = plan.patience if holdout or is_given else math.inf
    has_outputs_to_weigh = plan.architecture.sizes[-1] > 1 and len(plan.architecture.sizes) > 2
    has_rows_to_weigh = plan.architecture.sizes[-1] == 1 and len(plan.architecture.sizes) > 2
    has_rows_to_weigh &= plan.trainer.name == "br" and not options.is_literal(plan.loss)
    # An output's noise is told from its overfitting by the evidence, or by rows that are held out.
    can_weigh = plan.trainer.regularises or (is_auto(options.trainer) and bool(holdout or is_given))
    takes_steps_as_asked = not is_auto(options.trainer) and plan.trainer.batch_size is not None
    return replace(
        plan,
        prior=plan.prior if options.weight_decay is None else Prior(options.weight_decay),
        holdout=holdout,
        epochs=_given(options.epochs, plan.epochs),
        patience=_given(options.patience, patience),
        goal=options.goal,
        merges_rows=not (takes_steps_as_asked or options.is_literal(plan.loss)),
        resists_outliers=options.resists_outliers(plan.loss),
        weighs_outputs=options.resists_outliers(plan.loss) and has_outputs_to_weigh and can_weigh,
        weighs_rows=options.resists_outliers(plan.loss) and has_rows_to_weigh,
        min_gradient=_given(options.min_gradient, plan.min_gradient),
        max_time=_given(options.max_time, math.inf),
        settles_after=math.inf if options.goal or options.min_gradient else plan.settles_after,
    )


def _require_trainable(plan: Plan, data: Summary) -> None:
    name = plan.trainer.name
    if len(plan.architecture.frozen) == len(plan.architecture.transfers):
        raise ValueError("Every layer is frozen, so there is nothing to train. Unfreeze one.")
    if data.is_partitioned and plan.trainer.batch_size is not None:
        raise ValueError(
            f"{name!r} steps through mini-batches, which a Dask array cannot serve. Use a "
            "full-batch trainer such as 'lm', 'br' or 'lbfgs', or arrays that are in memory."
        )
    if not plan.trainer.uses_derivatives:
        return
    for index, f in enumerate(plan.architecture.transfers):
        if not f.differentiable:
            raise ValueError(
                f"Layer {index} is {f.name}, whose derivative is zero, so {name!r} cannot train "
                "it. Use tansig or logsig, or trainer='perceptron' for a single layer."
            )
        check_derivative(f, plan.architecture.sizes[index + 1])


def _budget(rows: int) -> float:
    return _OPERATIONS_A_ROW * _clip(rows, *_BUDGETED_ROWS)


def _is_solvable(architecture: Architecture, members: int, data: Summary) -> bool:
    if data.is_partitioned:  # Workers share the sums over rows, but one machine solves the system.
        return members * architecture.weight_count**3 <= _AFFORDABLE_EPOCH / 10
    epoch = members * gauss_newton_cost(architecture, data.rows)
    return epoch <= max(_AFFORDABLE_EPOCH, _budget(data.rows) / _BAYESIAN_EPOCHS)


def _bayesian_cost(architecture: Architecture, rows: int) -> float:
    """Return the operations in a member's epoch, which factorises three times more than lm's."""
    order = min(architecture.weight_count, rows * architecture.sizes[-1])
    return gauss_newton_cost(architecture, rows) + 3 * order**3


def _batch_size(rows: int) -> int:
    return _clip(math.isqrt(rows) // 32 * 16, 32, 512)


def _wanted_adam_epochs(rows: int) -> int:
    return _clip(_ADAM_STEPS * _batch_size(rows) // rows, 10, 200)


def _affordable_adam_epochs(architecture: Architecture, rows: int) -> float:
    return _budget(rows) / (6 * architecture.weight_count * rows)


def _clip(value: float, least: int, most: int) -> int:
    return min(max(int(value), least), most)


def _given(value: T | None, default: T) -> T:
    return default if value is None else value
