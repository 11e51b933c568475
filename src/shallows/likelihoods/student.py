"""Lines whose errors have Student's heavy tails."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import scipy

from shallows.backend import Numbers


class StudentFit(NamedTuple):
    """A line's weights and errors, and the squared scale and the freedom of their distribution."""

    weights: Numbers
    errors: Numbers
    variance: float
    freedom: float

    @classmethod
    def of(cls, table: Numbers, target: Numbers, freedom: float, rounds: int = 100) -> StudentFit:
        """Start from least squares, and reweight the rows until the scale settles."""
        shares, before = np.ones(len(target)), math.inf
        for _ in range(rounds):
            weighted = table.T * shares
            weights = np.linalg.lstsq(weighted @ table, weighted @ target, rcond=1e-13)[0]
            errors = target - table @ weights
            variance = float(np.average(errors**2, weights=shares)) + 1e-30
            if math.isclose(before, variance, rel_tol=1e-3):
                break
            shares, before = 1 / (1 + errors**2 / (freedom * variance)), variance
        return cls(np.asarray(weights), errors, variance, freedom)

    @property
    def log_likelihood(self) -> float:
        scale = math.sqrt(self.variance)
        return float(scipy.stats.t.logpdf(self.errors, self.freedom, scale=scale).sum())
