"""What is assumed of the noise: its family, one a file, and how its level and shape are found."""

from __future__ import annotations

from shallows.likelihoods.categorical import BinaryCrossEntropy, CrossEntropy
from shallows.likelihoods.family import Likelihood
from shallows.likelihoods.gaussian import SquaredError
from shallows.likelihoods.huber import CappedHuber, Huber
from shallows.likelihoods.laplace import AbsoluteError
from shallows.likelihoods.poisson import Poisson
from shallows.likelihoods.residual import Residual, SquaredResidual
from shallows.transfer import TransferFunction, log_softmax, logsig, softmax

__all__ = [
    "CappedHuber",
    "Huber",
    "Likelihood",
    "Poisson",
    "Residual",
    "SquaredError",
    "choose_loss",
]

_FOR_VALUES: dict[str, type[Likelihood]] = {
    "mse": SquaredError,
    "huber": Huber,
    "mae": AbsoluteError,
    "poisson": Poisson,
}


def choose_loss(name: str | Residual, f: TransferFunction, *, mapped: bool) -> Likelihood:
    """Return the loss called `name` after `f`, whose outputs may be `mapped` to other units."""
    exclusive = f in (softmax, log_softmax)
    if name == "auto":
        name = "crossentropy" if exclusive and not mapped else "mse"
    if not isinstance(name, Residual) and name not in (*_FOR_VALUES, "crossentropy"):
        raise ValueError(
            "loss must be 'auto', 'mse', 'crossentropy', 'huber', 'mae', 'poisson' or a "
            f"Residual(f); got {name!r:.60}."
        )
    if name != "mse" and not f.differentiable:
        raise ValueError(f"A {f.name} output is trained on 'mse'; got loss={name!r}.")
    if f.fullderiv and name not in ("mse", "huber", "crossentropy"):
        raise ValueError(f"loss={name!r:.60} is for values, but the output layer is {f.name}.")
    if isinstance(name, Residual):
        return SquaredResidual(f, name.f)
    if name != "crossentropy":
        return _FOR_VALUES[name](f)
    if not exclusive and f != logsig:
        raise ValueError(
            f"Cross-entropy needs probabilities, but the output layer is {f.name}. "
            "Make it softmax or logsig, or use loss='mse'."
        )
    if mapped:
        raise ValueError(
            "Cross-entropy needs probabilities, but this network's output_scaling maps them to "
            "other units. Use loss='mse', or assign Scaling.identity to it."
        )
    return CrossEntropy(f) if exclusive else BinaryCrossEntropy(f)
