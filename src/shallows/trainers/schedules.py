"""Learning rates that change with the epoch, counted from 0. Unlike a lambda, they pickle."""

from __future__ import annotations

import math
from dataclasses import dataclass

from shallows.arguments import number_within, whole_number


@dataclass(frozen=True)
class Cosine:
    """A rate that falls along half a cosine (Loshchilov and Hutter, 2017), and then stays.

    Parameters
    ----------
    learning_rate : float
        The highest rate.
    epochs : int
        The epoch that reaches `final_rate`. By default `train` runs so many.
    warmup : int
        How many of those epochs first climb to the highest rate, in equal steps.
    final_rate : float

    Examples
    --------
    >>> [round(Cosine(0.1, epochs=4, warmup=1)(epoch), 3) for epoch in range(6)]
    [0.05, 0.1, 0.075, 0.025, 0.0, 0.0]
    """

    learning_rate: float
    epochs: int
    warmup: int = 0
    final_rate: float = 0.0

    def __post_init__(self) -> None:
        highest = number_within("learning_rate", self.learning_rate)
        number_within("final_rate", self.final_rate, 0, highest, ends="[]")
        epochs = whole_number("epochs", self.epochs)
        number_within("warmup", whole_number("warmup", self.warmup, least=0), 0, epochs, ends="[)")

    def __call__(self, epoch: int) -> float:
        if epoch < self.warmup:
            return self.learning_rate * (epoch + 1) / (self.warmup + 1)
        progress = min((epoch - self.warmup) / (self.epochs - self.warmup), 1)
        height = (1 + math.cos(math.pi * progress)) / 2
        return self.final_rate + (self.learning_rate - self.final_rate) * height


@dataclass(frozen=True)
class ExponentialDecay:
    """A rate that is multiplied by `factor` after each epoch.

    Examples
    --------
    >>> [ExponentialDecay(0.1, factor=0.5)(epoch) for epoch in range(3)]
    [0.1, 0.05, 0.025]
    """

    learning_rate: float
    factor: float

    def __post_init__(self) -> None:
        number_within("learning_rate", self.learning_rate)
        number_within("factor", self.factor, 0, 1, ends="(]")

    def __call__(self, epoch: int) -> float:
        return self.learning_rate * self.factor**epoch


@dataclass(frozen=True)
class StepDecay(ExponentialDecay):
    """A rate that is multiplied by `factor` after `every` epochs, and again after as many more.

    Examples
    --------
    >>> [StepDecay(0.1, factor=0.5, every=2)(epoch) for epoch in range(5)]
    [0.1, 0.1, 0.05, 0.05, 0.025]
    """

    every: int

    def __post_init__(self) -> None:
        super().__post_init__()
        whole_number("every", self.every)

    def __call__(self, epoch: int) -> float:
        return super().__call__(epoch // self.every)
