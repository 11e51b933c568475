"""Choosing among the candidates, by how well they simulate rows that they were not fitted to."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from statistics import fmean

import numpy as np

from shallows.arguments import given
from shallows.backend import Numbers
from shallows.backend.automatic import Work
from shallows.identification.stages import Aim, Fitted, Fold, Stages
from shallows.identification.structures import UNITS, Start, Structure, coordinates, first_weights
from shallows.network import Architecture
from shallows.series import SeriesModel
from shallows.series.narx import SeriesDesign
from shallows.series.stretches import Stretches
from shallows.trainers import LevenbergMarquardt
from shallows.training import judge
from shallows.training.options import is_auto
from shallows.training.placing import epoch_of, whole_run

MEMBERS = 10
LONGEST_HORIZON = 4096
"""Longer than this, a free run is trained in segments, which then run side by side."""
_DRIVEN_HORIZONS = (512, LONGEST_HORIZON)
"""A record has few long runs, so one can be right by luck. It cannot fake many short ones too."""
_UNDRIVEN_HORIZONS = (1, 4, 16)
"""With no input to keep it in step, a long run drifts out of phase, and would learn the mean."""
_SEARCHED_ROWS = 3 * LONGEST_HORIZON
"""Candidates are compared on this many rows. Those that are kept then see all of them."""
_POLISHING_EPOCHS, _FINISHING_EPOCHS = 6, (4, 12)
_LIKELIHOOD_EPOCHS = 12
_USUAL_EPOCHS = 30
"""About how many a network has over all of its stages."""
_STEP_LAUNCHES = 40
"""Those that an epoch makes for each time step, over its simulations and their derivatives."""
_FLATTERY, _FAULTS = 1.02, 4 / 3
"""The best of several candidates, each stopped at its best epoch, flatters itself by so much."""
_HOPELESS = 2.0
"""A candidate is dropped once its squared error has been so many times the best, on average."""


@dataclass(frozen=True)
class Search:
    """The structures to try on some folds of the `data`, and what to judge them by."""

    stages: Stages
    design: SeriesDesign
    structures: list[Structure]
    folds: list[Fold]
    data: Stretches
    controlled: list[int]
    is_unstable: bool = False

    @property
    def horizons(self) -> tuple[int, ...]:
        """The horizons that a model is judged at, the last of which it is trained for."""
        delays = self.structures[0].delays
        if not delays.feedback or self.is_unstable:
            return (1,)
        if self.design.horizon:
            return (self.design.horizon,)
        return _DRIVEN_HORIZONS if delays.inputs else _UNDRIVEN_HORIZONS

    @property
    def aims(self) -> list[Aim]:
        """A free run's whitened errors, where it can have them; and its plain ones, if unbiased."""
        if self.horizons != _DRIVEN_HORIZONS or not self.data.paired:
            return [Aim(self.horizons)]
        return [Aim(self.horizons, whitens=True), Aim(self.horizons)][: 1 if self.controlled else 2]

    @property
    def aim(self) -> Aim:
        """What networks are trained for."""
        return self.aims[-1]

    @property
    def warmup(self) -> int:
        """The longest delay that the folds leave room for."""
        return max(each.delays.warmup for each in self.structures)

    @property
    def seed(self) -> int:
        """What the starting weights are drawn with."""
        return given(self.stages.options.seed, self.design.seed)

    @property
    def shares(self) -> list[int]:
        """How many of the members each fold supplies."""
        edges = np.linspace(0, self.design.members or MEMBERS, len(self.folds) + 1)
        return [int(share) for share in np.diff(np.ceil(edges))]

    @cached_property
    def sample(self) -> Stretches:
        """Enough of the rows to choose a linear model by."""
        return self.data.thinned(LONGEST_HORIZON * self.data.spacing, LONGEST_HORIZON // 2, 0)

    @cached_property
    def samples(self) -> list[Fold]:
        """Enough of each fold to compare networks on."""
        samples = []
        for index, (fitted, held) in enumerate(self.folds):
            sample = fitted.thinned(_SEARCHED_ROWS, LONGEST_HORIZON, index)
            judge = sample if held is fitted else held.thinned(_SEARCHED_ROWS, LONGEST_HORIZON, 0)
            samples.append(Fold(sample, judge))
        return samples

    def work(self, model: SeriesModel | None) -> Work:
        """Return the least that the search asks for, or training a `model` further."""
        data, options, hidden = self.samples[0].fitted, self.stages.options, self.design.hidden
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

    def or_one_step(self, fit: Fitted, rival: Fitted | None = None) -> Search:
        """Return this search, or the same for one step if that clearly beats a model's free run.

        The step is a `rival`'s, by default an ARX model's. Whitened errors are of one step too, so
        they compare. A plant that is stable only under its controller has no free run to train on.
        """
        if not self.aim.whitens:
            return self
        level, data = min(self.structures, key=lambda each: len(each.differences)), self.sample
        one = self.stages.judged(rival or Fitted.at(coordinates(level, data)), data, Aim((1,)))
        free = self.stages.judged(fit, data, self.aim)
        return replace(self, is_unstable=True) if self.beats(one.error, free.error) else self

    def networks(self, linear: Structure, simpler: list[list[Fitted]]) -> list[list[Fitted]]:
        """Return the best few networks of each fold, for as many folds as there is time for.

        They model the level; what the best `linear` model does; a plain integrator, whose merit a
        linear model cannot show if its inputs do not act linearly; and a mass with friction.
        There are none if they beat the `simpler` models on neither of the first two folds.
        """
        levels = [each for each in self.structures if not each.differences]
        changes = [each for each in self.structures if each.inputs and each.differences]
        structures = dict.fromkeys([*levels, linear, *changes[:1]])
        candidates = [*itertools.product(structures, (Start.ARX, Start.RANDOM))]
        candidates += [(each, Start.AFFINE) for each in changes[1:]]
        behind = dict.fromkeys(candidates, 0.0)
        kept: list[list[Fitted]] = []
        for index, (fold, share) in enumerate(zip(self.samples, self.shares, strict=True)):
            rng = np.random.default_rng([self.seed, index])
            tried = candidates * math.ceil(share / len(candidates))
            fits = [self._network(each, fold, rng) for each in tried if not self.stages.stopped]
            if not fits or (self.stages.stopped and kept):
                kept.append([])
                continue
            if linear.differences and self.aims[0].whitens and not index:
                # An integrator sums its disturbances, so a leak flatters its free run by chance.
                new = [self.stages.judged(fit, fold.held, self.aims[0]).error for fit in fits]
                pairs = [*zip(tried, new, strict=False)]
                own = min((error for (each, _), error in pairs if each == linear), default=np.inf)
                is_kept = [each.differences or self.beats(error, own) for (each, _), error in pairs]
                candidates = [*dict.fromkeys(itertools.compress(tried, is_kept))]
                fits = [*itertools.compress(fits, is_kept)]
            best = sorted(fits, key=lambda fit: fit.error)[:share]
            kept.append(best)
            if index == 1 and not any(map(self.beats, *self._errors(kept, simpler, self.aim))):
                return []
            for candidate, fit in zip(candidates, fits, strict=False):
                behind[candidate] += math.log((fit.error + 1e-30) / (best[0].error + 1e-30))
            candidates.sort(key=behind.__getitem__)
            # One bad fold may be bad luck, so the benefit of the doubt is that of one more.
            limit = behind[candidates[0]] + (index + 2) * math.log(_HOPELESS) / 2
            candidates = candidates[:2] + [each for each in candidates[2:] if behind[each] <= limit]
        return kept

    def polished(self, fit: Fitted, fold: Fold, aim: Aim) -> Fitted:
        """Return a network trained on all of its fold's rows, if it has seen only a sample."""
        if fold.fitted.rows <= _SEARCHED_ROWS:
            return fit
        return self.stages.climb(fit, fold, (), aim, _POLISHING_EPOCHS)

    def finished(self, fit: Fitted, aim: Aim) -> Fitted:
        """Return a network trained briefly on its held-out rows too, unless the user chose those.

        Only the longest run shows how an integrator drifts, so that is not cut into segments.
        """
        if not is_auto(self.stages.options.validation):
            return fit
        is_whole = fit.coordinates.integrates and self.horizons == _DRIVEN_HORIZONS
        aim = aim._replace(horizons=(self.data.longest if is_whole else self.horizons[-1],))
        # A few rows would soon be overfitted, but a long record or run is new to the network.
        epochs = _FINISHING_EPOCHS[is_whole or self.data.rows > _SEARCHED_ROWS]
        trained = self.stages.climb(fit, Fold(self.data, self.data), (), aim, epochs)
        return replace(trained, records=fit.records)

    def outdoes(self, rivals: list[list[Fitted]], simpler: list[list[Fitted]]) -> bool:
        """Whether some fits of each fold are clearly better on its held-out rows than others.

        A slow disturbance leaves the error of a free run much to chance, and those rows picked any
        networks from many. So the rivals also have to win with each run counted as one reading, or
        in what is new in each error, or by their evidence. Without that, on every fold.
        """
        errors = partial(self._errors, rivals, simpler)
        if not any(rivals) or not self.beats(*(own := errors(self.aim)).mean(axis=1)):
            return False
        new = Aim((1,)) if self.horizons == _UNDRIVEN_HORIZONS else self.aims[0]
        runs = fmean(len(held.segments(_DRIVEN_HORIZONS[0])) for _, held in self.samples)
        if self.beats(own[0].mean(), own[1].mean(), runs) or self.beats(*errors(new).mean(axis=1)):
            return True
        if new.whitens and rivals[0][0].coordinates.architecture.has_hidden_layers:
            bar = self.standing(simpler[0][0])
            return any(self.standing(fits[0], faults=1) < bar for fits in rivals if fits)
        return all(own[0] < own[1])

    def likeliest(self, fit: Fitted, data: Stretches) -> Fitted:
        """Return a model trained on the whitened errors of some rows, with none held out."""
        return self.stages.climb(fit, Fold(data, data), (), self.aims[0], _LIKELIHOOD_EPOCHS)

    def standing(self, fit: Fitted, faults: float = 0) -> float:
        """Return the judge's standing of a model by its evidence, once it is the `likeliest`."""
        data = self.sample.paired or self.sample
        evidence = self.stages.evidence(self.likeliest(fit, data), data, self.aims[0])
        return judge.standing(-evidence / data.readings, data.readings, faults)

    def beats(self, error: float, simpler: float, readings: float | None = None) -> bool:
        """Whether the judge prefers a squared error on a fold's `readings` to a simpler one's."""
        held = fmean(fold.held.readings for fold in self.folds) / self.data.y.shape[1]
        readings = given(readings, held)
        loss, simpler = np.log(np.add([error * _FLATTERY, simpler], 1e-16)) / 2
        return judge.standing(loss, readings, _FAULTS) < judge.standing(simpler, readings)

    def _errors(self, rivals: list[list[Fitted]], simpler: list[list[Fitted]], aim: Aim) -> Numbers:
        """Return the held-out errors of both, on each fold for which they have fits."""
        judged = [
            [total_error([self.stages.judged(fit, held, aim) for fit in fits]) for fits in both]
            for *both, (_, held) in zip(rivals, simpler, self.samples, strict=False)
            if all(both)
        ]
        return np.transpose(judged)

    def _network(
        self, kind: tuple[Structure, Start], fold: Fold, rng: np.random.Generator
    ) -> Fitted:
        structure, start = kind
        space = coordinates(structure, fold.fitted, self.design.hidden or (UNITS,), start)
        weights = first_weights(space.architecture, start, rng)
        early = (1, 64, 512) if start is Start.RANDOM else (1, 8, 64, 512)
        return self.stages.climb(Fitted.at(space, weights), fold, early, self.aim)


def total_error(fits: list[Fitted]) -> float:
    """Return the mean of the folds' held-out errors."""
    return float(np.mean([fit.error for fit in fits]))
