"""From a user's gradients and equations to the terms of a scaled model's objective."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from shallows.backend import Backend, Mask
from shallows.coding.inputs import HOST, Encoder
from shallows.data import Dataset
from shallows.data.sample import Sample
from shallows.data.splits import Split
from shallows.inference.pilot import Pilot
from shallows.network import Model
from shallows.objective.equation_term import EquationTerm
from shallows.objective.gradient_term import GradientTerm
from shallows.objective.term import Term
from shallows.training.observations import Observations


def terms_of(
    rows: Observations,
    fitted: Dataset,
    held: Split | None,
    model: Model,
    backend: Backend,
    points: Sequence[Mask] = (),
) -> list[Term]:
    """Return the term for the gradients of the rows that are not `held`, and each equation's."""
    slopes, equations = rows.slopes, rows.equations
    if slopes and held:
        slopes = slopes.take((slopes.numbers < 0) | ~held.keeps(slopes.numbers))
    if not (slopes or equations):
        return []
    columns = len(model.input_scaling.columns)
    x = np.concat([Sample.of(fitted).x[:, :columns], *(each.at for each in equations)])
    spreads = Encoder(model.input_scaling, HOST)(x, "float64").std(axis=0)
    spreads = np.where(spreads > 0, spreads, 1)
    terms: list[Term] = [GradientTerm.of(slopes, model, spreads)] if slopes else []
    for index, each in enumerate(equations):
        counts = points[index] if points else np.ones(len(each.at), bool)
        terms.append(EquationTerm.of(each, f"equations[{index}]", model, spreads, backend, counts))
    return terms


def informed(pilot: Pilot, terms: Sequence[Term], model: Model) -> Pilot:
    """Return a pilot that has no trust, since it saw only the targets, and what gradients show."""
    relevance = pilot.relevance
    for term in terms:
        if isinstance(term, GradientTerm) and ((sizes := term.sizes) > 0).any():
            sizes = (sizes / np.nanmax(sizes))[model.input_scaling.sources]
            relevance = np.where(np.isnan(sizes), relevance, sizes)
    return Pilot(relevance, pilot.noise)
