"""What a run may spend, and what its steps cost, in operations.

The budget grows with the rows. It buys Bayesian regularisation if it can, and otherwise Adam. The
constants were chosen with ``benchmarks/accuracy.py``.
"""

from __future__ import annotations

import math

from shallows.data import Summary
from shallows.network import Architecture, Model
from shallows.objective.gauss_newton import gauss_newton_cost

BAYESIAN_EPOCHS = 60
"""Bayesian regularisation is affordable if so many epochs of it are."""
BAYESIAN_RANK = 16
"""The most components of the outputs for which it is."""
LARGEST_POSTERIOR = 4_000_000
"""The most numbers in the members' matrices together: 32 MB in float64."""
_OPERATIONS_A_ROW = 1.2e8
_BUDGETED_ROWS = (500, 15_000)
"""Fewer rows than the first get its budget, and more than the second get that one's."""
_AFFORDABLE_EPOCH = 2e10
"""The most operations in a Gauss-Newton epoch of a network whose size the user chose."""
FIXED_COST = 4e7
"""The operations that take as long as the bookkeeping of one member's epoch."""
_ADAM_STEPS = 30_000


def bayesian_epochs(architecture: Architecture, rows: int, fixed: float = 0) -> float:
    """Return how many epochs one member can have. Each factorises three times more than lm's."""
    order = min(architecture.weight_count, rows * architecture.sizes[-1])
    return _budget(rows) / (gauss_newton_cost(architecture, rows) + 3 * order**3 + fixed)


def allowance(data: Summary) -> float:
    """Return the factor on the budget. Components of many outputs are worth several fits."""
    return max(1, min(min(data.scores, BAYESIAN_RANK) / 3, _BUDGETED_ROWS[1] / max(data.size, 1)))


def adam_epochs(architecture: Architecture, rows: int) -> tuple[int, float]:
    """Return how many epochs are wanted, and how many one member can have."""
    wanted = clip(_ADAM_STEPS * batch_size(rows) // rows, 10, 200)
    return wanted, _budget(rows) / (6 * architecture.weight_count * rows)


def batch_size(rows: int) -> int:
    return clip(math.isqrt(rows) // 32 * 16, 32, 512)


def is_solvable(architecture: Architecture, members: int, data: Summary) -> bool:
    """Say whether Gauss-Newton steps take a tolerable time."""
    if data.is_partitioned:  # Workers share the sums over rows, but one machine solves the system.
        return members * architecture.weight_count**3 <= _AFFORDABLE_EPOCH / 10
    epoch = members * gauss_newton_cost(architecture, data.size)
    return epoch <= max(_AFFORDABLE_EPOCH, allowance(data) * _budget(data.size) / BAYESIAN_EPOCHS)


def posterior_order(model: Model, rows: int, epochs: int, *, is_second_order: bool) -> int:
    """Return how many weights error bars can cover, in a tenth of the run or a few milliseconds."""
    architecture = model.architecture
    weights, residuals = architecture.weight_count, rows * architecture.sizes[-1]
    epoch = gauss_newton_cost(architecture, rows) if is_second_order else 6 * weights * rows
    budget = max(epochs * epoch / 10, 7 * FIXED_COST)
    largest = max(1, math.isqrt(LARGEST_POSTERIOR // model.members))
    whole = weights**2 * (min(residuals, max(weights, 2 * rows)) + weights)
    if weights <= largest and (whole <= budget or not architecture.has_hidden_layers):
        return weights
    # A part that could pass through every row would say nothing of how sure the whole is.
    most = min(architecture.sizes[-2] + 1, largest, weights - 1, rows // 2)
    return max(1, min(most, int(math.sqrt(budget / (rows + most)))))


def clip(value: float, least: int, most: int) -> int:
    return min(max(int(value), least), most)


def _budget(rows: int) -> float:
    return _OPERATIONS_A_ROW * clip(rows, *_BUDGETED_ROWS)
