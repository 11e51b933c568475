"""Choosing among the candidates, by how well they simulate rows that they were not fitted to."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from shallows.arguments import given
from shallows.backend.automatic import Work
from shallows.identification.stages import Fitted, Fold, Stages
from shallows.identification.structures import (
    UNITS,
    Start,
    Structure,
    coordinates,
    first_weights,
)
from shallows.network import Architecture
from shallows.series import SeriesModel
from shallows.series.narx import SeriesDesign
from shallows.series.stretches import Stretches
from shallows.trainers import LevenbergMarquardt
from shallows.training.options import is_auto
from shallows.training.placing import epoch_of, whole_run

MEMBERS = 10
LONGEST_HORIZON = 4096
"""Longer than this, a free run is trained in segments, which then run side by side."""
_DRIVEN_HORIZONS = (512, LONGEST_HORIZON)
"""A record has few long runs, so one can be right by luck. It cannot fake many short ones too."""
_UNDRIVEN_HORIZONS = (1, 4, 16)
"""With no input to keep it in step, a long run drifts out of phase, and would learn the mean."""
_EARLY_HORIZONS = {Start.ARX: (1, 8, 64, 512), Start.RANDOM: (1, 64, 512)}
_SEARCHED_ROWS = 3 * LONGEST_HORIZON
"""Candidates are compared on this many rows. Those that are kept then see all of them."""
_POLISHING_EPOCHS = 10
_USUAL_EPOCHS = 30
"""About how many a network has over all of its stages."""
_STEP_LAUNCHES = 40
"""Those that an epoch makes for each time step, over its simulations and their derivatives."""
_HOPELESS = 2.0
"""A candidate is dropped once its squared error has been so many times the best, on average."""


@dataclass(frozen=True)
class Search:
    """The structures to try on some folds, and the horizons to judge them at."""

    stages: Stages
    design: SeriesDesign
    structures: list[Structure]
    folds: list[Fold]

    @property
    def horizons(self) -> tuple[int, ...]:
        """The horizons that a model is judged at, the last of which it is trained for."""
        delays = self.structures[0].delays
        if not delays.feedback:
            return (1,)
        if self.design.horizon:
            return (self.design.horizon,)
        return _DRIVEN_HORIZONS if delays.inputs else _UNDRIVEN_HORIZONS

    def work(self, model: SeriesModel | None) -> Work:
        """Return the least that the search asks for, or training a `model` further."""
        data, options, hidden = self._samples[0].fitted, self.stages.options, self.design.hidden
        inputs, outputs = data.x.shape[1], data.y.shape[1]
        layers: Architecture
        if model:
            layers, members, runs = model.architecture, model.network.members, 1
            data = self.folds[0].fitted
        else:
            width = self.structures[0].delays.width(inputs, outputs)
            layers = Architecture.of([width, *given(hidden, (UNITS,)), outputs])
            members, runs = 1, self.design.members or MEMBERS
        trainer = LevenbergMarquardt() if is_auto(options.trainer) else options.trainer
        epoch = epoch_of(trainer, layers, members, data.rows, "float64")
        steps = min(self.horizons[-1], data.longest)  # Each waits for the one before.
        epoch = epoch._replace(relaunches=epoch.relaunches + _STEP_LAUNCHES * steps)
        epochs = runs * min(given(options.epochs, _USUAL_EPOCHS), _USUAL_EPOCHS)
        return whole_run(epoch, epochs, options, 8 * data.rows * layers.sizes[0])

    def or_one_step(self) -> Search:
        """Return this search, or the same for one step ahead if that is clearly better.

        Whitened errors are of one step too, so the two compare. A plant that is stable only
        under its controller has no free run to be trained on.
        """
        nearer = replace(self, design=replace(self.design, horizon=1))
        is_unstable = self.beats(total_error(nearer.linear[1]), total_error(self.linear[1]))
        return nearer if is_unstable else self

    def least_squares(self) -> list[Fitted]:
        """Return each fold's ARX model, of the structure that is best over all of them."""
        fits = [
            [self._linear(each, fold, False) for fold in self._samples] for each in self.structures
        ]
        return min(fits, key=total_error)

    @cached_property
    def linear(self) -> tuple[Structure, list[Fitted]]:
        """The best structure for a linear model that is trained on its runs, and its fits."""
        fits = {s: [self._linear(s, fold, True) for fold in self._samples] for s in self.structures}
        # A longer structure has to be better by more than rounding or chance.
        least = min(map(total_error, fits.values()))
        return next(each for each in fits.items() if not self.beats(least, total_error(each[1])))

    def refitted(self, structure: Structure, data: Stretches) -> Fitted:
        """Return the linear model of all the rows."""
        return self._linear(structure, Fold(data, data), True)

    def networks(self) -> list[list[Fitted]]:
        """Return the best few networks of each fold, for as many folds as there is time for.

        They model differences as the best linear model does, and as a plain integrator, whose
        merit a linear model cannot show if its inputs do not act linearly.
        """
        levels = [each for each in self.structures if not each.differences]
        integrators = [each for each in self.structures if each.inputs and not each.feedback]
        structures = dict.fromkeys([*levels, self.linear[0], *integrators])
        candidates = [(structure, start) for structure in structures for start in Start]
        members = self.design.members or MEMBERS
        seed = given(self.stages.options.seed, self.design.seed)
        shares = np.diff(np.ceil(np.linspace(0, members, len(self.folds) + 1))).astype(int)
        behind = dict.fromkeys(candidates, 0.0)
        kept: list[list[Fitted]] = []
        for index, (fold, share) in enumerate(zip(self._samples, shares, strict=True)):
            rng = np.random.default_rng([seed, index])
            tried = candidates * math.ceil(share / len(candidates))
            fits = [
                self._network(structure, start, fold, rng)
                for structure, start in tried
                if not self.stages.stopped
            ]
            if not fits or (self.stages.stopped and kept):
                kept.append([])
                continue
            best = sorted(fits, key=lambda fit: fit.error)[:share]
            kept.append(best)
            for candidate, fit in zip(candidates, fits, strict=False):
                behind[candidate] += math.log((fit.error + 1e-30) / (best[0].error + 1e-30))
            candidates.sort(key=behind.__getitem__)
            # One bad fold may be bad luck, so the benefit of the doubt is that of one more.
            limit = behind[candidates[0]] + (index + 2) * math.log(_HOPELESS) / 2
            candidates = candidates[:2] + [each for each in candidates[2:] if behind[each] <= limit]
        return kept

    def polished(self, networks: list[list[Fitted]]) -> list[list[Fitted]]:
        """Return each fold's networks trained on all its rows, if they have seen only a sample."""

        def polish(fit: Fitted, fold: Fold) -> Fitted:
            if fold.fitted.rows <= _SEARCHED_ROWS:
                return fit
            space, weights = fit.coordinates, fit.weights
            return self.stages.climb(space, weights, fold, (), self.horizons, _POLISHING_EPOCHS)

        pairs = zip(networks, self.folds, strict=True)
        return [[polish(fit, fold) for fit in fits] for fits, fold in pairs]

    def beats(self, error: float, simpler: float) -> bool:
        """Whether a held-out error is below that of a simpler model by more than chance explains.

        The best of several candidates, each stopped at its best epoch, flatters itself: the more
        so, the fewer rows a fold has.
        """
        rows = np.mean([fold.held.rows for fold in self.folds])
        return bool(error * (1.02 + 8 / rows) + 1e-16 < simpler)

    @cached_property
    def _samples(self) -> list[Fold]:
        samples = []
        for index, (fitted, held) in enumerate(self.folds):
            sample = fitted.thinned(_SEARCHED_ROWS, LONGEST_HORIZON, index)
            judge = sample if held is fitted else held.thinned(_SEARCHED_ROWS, LONGEST_HORIZON, 0)
            samples.append(Fold(sample, judge))
        return samples

    def _linear(self, structure: Structure, fold: Fold, is_trained: bool) -> Fitted:
        space = coordinates(structure, (), Start.ARX, fold.fitted)
        weights = np.zeros((1, space.architecture.weight_count))
        if not is_trained:
            return self.stages.judged(space, weights, fold, self.horizons)
        return self.stages.climb(space, weights, fold, (64,), self.horizons)

    def _network(
        self, structure: Structure, start: Start, fold: Fold, rng: np.random.Generator
    ) -> Fitted:
        space = coordinates(structure, self.design.hidden or (UNITS,), start, fold.fitted)
        weights = first_weights(space.architecture, start, rng)
        return self.stages.climb(space, weights, fold, _EARLY_HORIZONS[start], self.horizons)


def total_error(fits: list[Fitted]) -> float:
    """Return the mean of the folds' held-out errors."""
    return float(np.mean([fit.error for fit in fits]))
