"""Giving the likeliest linear model a few hidden units, where the evidence favours that.

A disturbance hides a mild nonlinearity from a free run, and large networks fit the disturbance.
These are small, read only the linear model's delays, and are fitted by the likelihood.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from shallows.identification.search import Search
from shallows.identification.stages import Fitted
from shallows.identification.structures import Start, Structure, coordinates, first_weights
from shallows.likelihoods.evidence import POSITIVE_EVIDENCE, STRONG_EVIDENCE
from shallows.series.stretches import Stretches

_UNITS = 4
"""On made-up plants 8 did worse, and 2 more often took a linear plant for a nonlinear one."""
_FAULTS = POSITIVE_EVIDENCE / STRONG_EVIDENCE
"""The prior keeps these networks near the line, so giving that up for them is a lesser fault."""


def small_networks(search: Search, structure: Structure) -> Iterator[list[list[Fitted]]]:
    """Yield a network of the likeliest kind for each fold, and then each fold's whole share.

    There are none if the linear model stands.
    """
    if not search.aims[0].whitens or search.stages.stopped:
        return
    rng = np.random.default_rng(search.seed)

    def untrained(start: Start, data: Stretches = search.sample) -> Fitted:
        space = coordinates(structure, data, search.design.hidden or (_UNITS,), start)
        return Fitted.at(space, first_weights(space.architecture, start, rng))

    kinds = Start.HAMMERSTEIN, Start.AFFINE, Start.ARX
    standings = {kind: search.standing(untrained(kind), _FAULTS) for kind in kinds}
    best = min(kinds, key=standings.__getitem__)
    if not standings[best] < search.standing(Fitted.at(coordinates(structure, search.sample))):
        return
    folds: list[list[Fitted]] = [[] for _ in search.samples]
    for shares in [1] * len(folds), search.shares:
        for fits, (rows, _), share in zip(folds, search.samples, shares, strict=True):
            fits += [search.likeliest(untrained(best, rows), rows) for _ in range(len(fits), share)]
        if not search.stages.stopped:
            yield [[*fits] for fits in folds]
