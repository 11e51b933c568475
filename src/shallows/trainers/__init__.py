"""The methods of training, one a file, and the names that `train` knows them by."""

from __future__ import annotations

import difflib
from dataclasses import replace
from typing import Any

from shallows.trainers.adam import Adam
from shallows.trainers.base import Trainer
from shallows.trainers.bayesian import BayesianRegularization
from shallows.trainers.conjugate_gradient import ScaledConjugateGradient
from shallows.trainers.gradient_descent import GradientDescent
from shallows.trainers.lbfgs import LBFGS
from shallows.trainers.levenberg_marquardt import LevenbergMarquardt
from shallows.trainers.perceptron import Perceptron
from shallows.trainers.rprop import Rprop
from shallows.trainers.schedules import Cosine, ExponentialDecay, StepDecay

__all__ = [
    "LBFGS",
    "Adam",
    "BayesianRegularization",
    "Cosine",
    "ExponentialDecay",
    "GradientDescent",
    "LevenbergMarquardt",
    "Perceptron",
    "Rprop",
    "ScaledConjugateGradient",
    "StepDecay",
    "Trainer",
]

BY_NAME: dict[str, Trainer[Any]] = {
    trainer.name: trainer
    for trainer in (
        Perceptron(),
        GradientDescent(),
        GradientDescent(momentum=0.9),
        GradientDescent(momentum=0.9, adaptive=True),
        Adam(),
        Rprop(),
        ScaledConjugateGradient(),
        LBFGS(),
        LevenbergMarquardt(),
        BayesianRegularization(),
    )
}

BY_MATLAB_NAME: dict[str, Trainer[Any]] = {
    "learnp": BY_NAME["perceptron"],
    **{
        f"train{name}": replace(BY_NAME[name], is_preset=True)
        for name in ("gd", "gdm", "gdx", "rp", "scg")
    },
    "trainlm": LevenbergMarquardt(mu_dec=0.1, mu_inc=10, is_preset=True),
    "trainbr": BayesianRegularization(mu_dec=0.1, mu_inc=10, is_preset=True),
}


def named(name: str) -> Trainer[Any]:
    """Return the trainer that has this name, ours or MATLAB's."""
    known = BY_NAME | BY_MATLAB_NAME
    if name in known:
        return known[name]
    close = difflib.get_close_matches(name.lower().removeprefix("train"), BY_NAME, n=1, cutoff=0.5)
    raise ValueError(
        f"There is no trainer called {name!r}. "
        + (f"Did you mean {close[0]!r}? " if close else "")
        + f"Choose from auto, {', '.join(BY_NAME)}."
    )
