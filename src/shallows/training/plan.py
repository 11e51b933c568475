"""How a network is trained: the method and its limits, chosen by one pure function."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

from shallows.arguments import given
from shallows.data import Summary
from shallows.inference.relevance import ByEvidence, BySensitivity
from shallows.likelihoods import Likelihood
from shallows.network import Architecture, Model
from shallows.objective import Prior
from shallows.trainers import BY_NAME, Adam, BayesianRegularization, Cosine, Trainer
from shallows.trainers.update import BayesianUpdate
from shallows.training import budget
from shallows.training.budget import BAYESIAN_EPOCHS, clip
from shallows.training.options import Options, is_auto
from shallows.transfer.checking import check_derivative

FEWEST_ROWS = 10
"""Fewer rows than this, such as a truth table's, would all be explained as noise."""
_HELD_OUT, _FEWEST_HELD = 0.15, 5


@dataclass(frozen=True)
class Plan:
    """What a run trains, by which method, and until when. Printing it gives the reasons too.

    Attributes
    ----------
    architecture : Architecture
    members : int
    dtype : str
    trainer : Trainer
    loss : Likelihood
    prior : Prior
    relevance : ByEvidence, optional
        How the inputs' gains are revised during the run.
    holdout : float
        The share of the rows that is held out for validation.
    epochs, patience, goal, min_gradient, max_time
        As for `train`.
    settles_after : float
        From this epoch on, a member stops once ten epochs have lowered its loss by less than 1%.
    rehearses : bool
        Whether rows are made up from the network's own answers, so that it keeps them.
    weighs_outputs : bool
        Whether each output's errors count by the inverse of its noise variance.
    weighs_rows : bool
        Whether each row's do, if the noise turns out to grow with the target.
    most_noise : float
        The most of the scaled targets' variance that counts as noise, where they are weighed
        against gradients or equations. Those could otherwise be met by giving up the targets.
    reasons : tuple of str
    backend : str
        Where the run took place. If ``"auto"`` chose that, the last of the `reasons` says why.
    """

    architecture: Architecture
    members: int
    dtype: str
    trainer: Trainer[Any]
    loss: Likelihood
    prior: Prior = field(default_factory=Prior)
    relevance: ByEvidence | None = None
    holdout: float = 0.0
    epochs: float = math.inf
    patience: float = math.inf
    goal: float = 0.0
    min_gradient: float = 0.0
    max_time: float = math.inf
    settles_after: float = math.inf
    rehearses: bool = False
    weighs_outputs: bool = False
    weighs_rows: bool = False
    most_noise: float = 1.0
    reasons: tuple[str, ...] = ()
    backend: str = "numpy"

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


def make_plan(data: Summary, model: Model, loss: Likelihood, options: Options) -> Plan:
    """Return the plan for training `model`."""
    plan = Plan(model.architecture, model.members, model.dtype, BY_NAME["lm"], loss)
    chosen = _with_method(plan, data, model, options)
    if is_auto(options.trainer):
        plan = chosen
    else:
        plan = _with_trainer(plan, data, options.trainer)
        if options.design and plan.trainer.name == chosen.trainer.name == "br":
            plan = replace(plan, epochs=chosen.epochs, settles_after=chosen.settles_after)
    _require_trainable(plan, data)
    is_new = "input" in model.awaits_scaling and data.size >= FEWEST_ROWS
    if is_new and not (plan.architecture.frozen or options.is_literal(loss)):
        plan = _with_relevance(plan, model, options)
    return _with_options(plan, data, options)


def _with_method(plan: Plan, data: Summary, model: Model, options: Options) -> Plan:
    """Choose the trainer, and the regularisation and the epochs that go with it."""
    architecture, size = plan.architecture, f"{data.rows:,} rows"
    size += f" and {plan.members * architecture.weight_count:,} weights"
    is_linear = not architecture.has_hidden_layers
    if is_linear and not architecture.transfers[0].differentiable:
        reason = "Only the perceptron rule trains a layer of thresholds."
        return _with_trainer(plan, data, BY_NAME["perceptron"], reason)
    is_first_order = options.design and options.design.is_first_order
    if is_first_order or not budget.is_solvable(architecture, plan.members, data):
        reason = f"With {size}, Gauss-Newton steps would take too long."
        if is_first_order and is_linear:
            plan = _with_trainer(plan, data, BY_NAME["lbfgs"], reason)
            return replace(plan, holdout=0.0, epochs=BAYESIAN_EPOCHS)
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
        return replace(plan, rehearses=True, settles_after=2 * BAYESIAN_EPOCHS)
    if is_update:
        reason = "The network has learnt from other rows, so what it knows is the prior for these."
        return _with_trainer(plan, data, BayesianUpdate(1 - data.share_seen), reason)
    if not options.design and data.size < FEWEST_ROWS:
        return _with_trainer(plan, data, BY_NAME["lm"], "So few rows are taken to be exact.")

    reason = (
        f"With {size}, Bayesian regularisation is affordable. It finds its own weight decay, "
        "so it needs no rows held out."
    )
    plan = _with_trainer(plan, data, BayesianRegularization().suited_to(architecture), reason)
    affordable = budget.bayesian_epochs(architecture, data.size, budget.FIXED_COST) / plan.members
    most = clip(affordable, BAYESIAN_EPOCHS, plan.trainer.epochs)
    usual = min(most, 4 * BAYESIAN_EPOCHS // 3)
    return replace(plan, epochs=most, settles_after=0 if is_linear else usual)


def _with_trainer(plan: Plan, data: Summary, trainer: Trainer[Any], *reasons: str) -> Plan:
    """Give the plan a trainer, with that trainer's own defaults."""
    stops_early = trainer.uses_derivatives and not trainer.regularises
    rate = getattr(trainer, "learning_rate", None)
    return replace(
        plan,
        trainer=trainer,
        holdout=_share_to_hold(data.rows) if stops_early else 0.0,
        epochs=rate.epochs if isinstance(rate, Cosine) else trainer.epochs,
        patience=trainer.default_patience,
        # Equations are ill-conditioned: their gradient vanishes digits before their error does.
        min_gradient=0.0 if data.slopes else trainer.min_gradient,
        reasons=reasons,
    )


def _share_to_hold(rows: int) -> float:
    return _HELD_OUT * (_HELD_OUT * rows >= _FEWEST_HELD)


def _with_adam(plan: Plan, rows: int, epochs: int | None) -> Plan:
    """Give the plan Adam, with a learning rate that has fallen to zero by the last epoch."""
    (wanted, affordable), sizes = (
        budget.adam_epochs(plan.architecture, rows),
        plan.architecture.sizes,
    )
    epochs = epochs or clip(affordable / plan.members, min(wanted, 20), wanted)
    trainer = Adam(Cosine(3e-3, epochs, warmup=epochs // 20), budget.batch_size(rows))
    # Keeping the best epoch is not enough where there are few rows for each input.
    decay = min((sizes[0] / rows) ** 2, 0.03)
    decay /= 10 if plan.loss.name == "crossentropy" else sizes[-1]
    holdout = min(0.1, 20_000 / rows, _share_to_hold(rows))
    return replace(plan, trainer=trainer, epochs=epochs, prior=Prior(decay), holdout=holdout)


def _with_relevance(plan: Plan, model: Model, options: Options) -> Plan:
    """Have the inputs' gains learnt, unless the network is a plain linear one."""
    if model.is_linear:
        return plan
    if plan.trainer.name == "br":
        return replace(plan, relevance=ByEvidence())
    if is_auto(options.trainer) and plan.trainer.name == "adam":
        return replace(plan, relevance=BySensitivity())
    return plan


def _with_options(plan: Plan, data: Summary, options: Options) -> Plan:
    """Let what the user set override what was chosen."""
    holdout, sizes = plan.holdout, plan.architecture.sizes
    if (
        options.groups is not None
    ):  # Rows are not separate evidence, so only other groups can judge.
        holdout = holdout or _HELD_OUT
    # Huber's loss pays for every step toward an outlier, and the evidence would let it take them.
    if plan.loss.name == "huber" and is_auto(options.trainer) and plan.trainer.name == "br":
        holdout = holdout or _share_to_hold(data.rows)
    is_given = options.has_validation_data or options.has_validation_rows
    if not is_auto(options.validation):
        holdout = 0.0 if is_given else options.validation or 0.0
    is_judged = bool(holdout or is_given)
    weighs = options.leaves_noise_open(plan.loss) and len(sizes) > 2 and not data.slopes
    # An output's noise is told from its overfitting by the evidence, or by rows that are held out.
    can_weigh = plan.trainer.regularises or (is_auto(options.trainer) and is_judged)
    is_ours = plan.trainer.name == "br" and not options.is_literal(plan.loss)
    return replace(
        plan,
        prior=plan.prior if options.weight_decay is None else Prior(options.weight_decay),
        holdout=holdout,
        epochs=given(options.epochs, plan.epochs),
        patience=given(options.patience, plan.patience if is_judged else math.inf),
        goal=options.goal,
        weighs_outputs=weighs and sizes[-1] > 1 and can_weigh,
        weighs_rows=weighs and sizes[-1] == 1 and is_ours,
        min_gradient=given(options.min_gradient, plan.min_gradient),
        max_time=given(options.max_time, math.inf),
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
