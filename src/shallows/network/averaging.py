"""How an ensemble's prediction follows from its members' outputs."""

from __future__ import annotations

from shallows.backend import Array, Namespace
from shallows.transfer import TransferFunction, log_softmax

MEMBERS = -3
"""The axis of the members in a layer's output."""


def average(xp: Namespace, a: Array, *, f: TransferFunction, members: int) -> Array:
    """Return the mean of the outputs `a` of a last layer of `f`, keeping the members' axis.

    After `log_softmax` it is the logarithm of the mean probability. The mean of the logarithms
    would give probabilities that do not sum to 1.
    """
    if f != log_softmax:
        return xp.sum(a, axis=MEMBERS, keepdims=True) / members
    largest = xp.max(a, axis=MEMBERS, keepdims=True)
    ratios = _probability_ratio(xp, a, largest)
    return largest + xp.log(xp.sum(ratios, axis=MEMBERS, keepdims=True) / members)


def average_slopes(xp: Namespace, a: Array, *, f: TransferFunction, members: int) -> Array:
    """Return the derivative of `average` by each member's output."""
    if f != log_softmax:
        return xp.full_like(a, 1 / members)
    return _probability_ratio(xp, a, average(xp, a, f=f, members=members)) / members


def _probability_ratio(xp: Namespace, log_p: Array, log_q: Array) -> Array:
    # Where both probabilities are 0, the difference of their logarithms is NaN.
    return xp.exp(xp.where(log_p == log_q, 0.0, log_p - log_q))
