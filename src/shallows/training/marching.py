"""A start for a network whose equations reach beyond its rows.

Fitted everywhere at once, a differential equation is often met by some other solution than the one
through the rows, with a short stretch of error to get there. So the fit spreads out from the rows
as an integrator would (Krishnapriyan and others, 2021). That also finds the size of the outputs,
which an initial value does not tell.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from shallows.backend import Numbers
from shallows.coding import Scaling
from shallows.coding.inputs import HOST
from shallows.data.sample import Sample
from shallows.network import Model
from shallows.network.predictor import Predictor
from shallows.objective import Prior
from shallows.trainers import LevenbergMarquardt
from shallows.training.problem import Problem
from shallows.transfer import purelin

_STAGES, _EPOCHS, _MU, _DECAY = 8, 10, 1e-6, 1e-10
"""Each stage has to converge, as errors grow along a solution. These carry a logistic curve from a
hundredth of its limit over twenty time constants, which half the epochs or more damping do not."""
_ROWS = 200


def marched(problem: Problem) -> Problem:
    """Return a new network's problem, with weights that solve its equations roughly."""
    rows, plan = problem.observations, problem.plan
    is_second_order = isinstance(plan.trainer, LevenbergMarquardt) and plan.epochs
    if not (rows.equations and is_second_order and rows.model.awaits_scaling):
        return problem
    known = Sample.of(problem.fitted, _ROWS).x[:, : rows.equations[0].at.shape[1]]
    points = np.concat([each.at for each in rows.equations])
    distances = _beyond(known, points)
    stages = math.ceil(_STAGES * np.mean(distances > 0))
    trainer, ends = LevenbergMarquardt(_MU), np.cumsum([len(each.at) for each in rows.equations])
    prior = Prior(
        _DECAY + plan.most_noise / rows.summary.size
    )  # About what the evidence would ask.
    fitted = problem.fitted
    for reach in np.quantile(distances, np.linspace(np.mean(distances == 0), 1, stages + 1))[1:]:
        is_near = distances <= reach
        stage = replace(problem, plan=replace(plan, prior=prior), fitted=fitted)
        objective, _ = stage.objectives(np.split(is_near, ends[:-1]))
        state = trainer.init(objective, objective.backend.asarray(objective.model.weights))
        for _ in range(_EPOCHS):
            state = trainer.step(objective, state)
        model = replace(problem.model, weights=state.point.weights.astype(problem.model.dtype))
        x = np.concat([known, points[is_near]])
        outputs, coding = Predictor(model, HOST).layer_outputs(x), model.output_scaling
        # What is found so far stands as rows, or a growing solution would be cheapest to shrink.
        y = outputs / coding.gain + coding.offset
        fitted = Sample(np.arange(len(x)), x, y, np.ones(len(x))).like(problem.fitted)
        if "output" in rows.model.awaits_scaling:
            model = _scaled_for(outputs, model)
        problem = replace(problem, model=model)
    return problem


def _beyond(known: Numbers, points: Numbers) -> Numbers:
    """Return how far each point lies outside the range of the `known` rows, in ranges of all."""
    low, high = np.fmin.reduce(known), np.fmax.reduce(known)
    outside = np.nan_to_num(np.maximum(np.maximum(low - points, points - high), 0))
    return np.asarray(
        np.linalg.norm(outside / np.fmax(outside.max(axis=0), np.finfo(float).tiny), axis=1)
    )


def _scaled_for(outputs: Numbers, model: Model) -> Model:
    """Return the model that predicts the same, with these outputs of mean 0 and deviation 1."""
    layers, coding = model.architecture, model.output_scaling
    if layers.transfers[-1] != purelin or layers.frozen:
        return model
    mean, size = outputs.mean(axis=0), outputs.std(axis=0)
    size = np.where(size > np.finfo(model.dtype).eps ** 0.5 * np.abs(mean), size, 1)
    *_, matrix, bias = layers.split(np, weights := model.weights.copy())
    matrix[...], bias[...] = matrix / size, (bias - mean[:, None]) / size[:, None]
    scaling = Scaling(coding.offset + mean / coding.gain, coding.gain / size)
    return replace(model, weights=weights, output_scaling=coding.with_scaling(scaling))
