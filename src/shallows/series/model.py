"""Everything that decides a time-series network's results, as one immutable value on the host."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Numbers
from shallows.coding import Scaling
from shallows.network import Model
from shallows.series.combination import SOFTNESS
from shallows.series.delays import Delays
from shallows.series.labels import Labels
from shallows.series.loop import WithShortcut


@dataclass(frozen=True, eq=False)
class SeriesModel:
    """Members that are each simulated on their own. The result is their centre.

    Attributes
    ----------
    network : Model
        The layers, which take the scaled regressors, and the scaling of the outputs.
    shortcut : ndarray
        Members by regressors by outputs; see `WithShortcut`.
    delays : Delays
    input_scaling : Scaling
    bounds : ndarray
        The least and the greatest of each scaled output that a sound simulation is taken to reach.
    clips : bool
        Whether the members' outputs are clipped to `bounds`.
    variances : ndarray, optional
        The scaled outputs' squared errors on held-out rows, octaves by outputs: row k is for
        estimates that are up to ``2**k`` steps from the last measurement, and over half that.
    labels : Labels
    softness : float, optional
        Members that agree to within this, in scaled units, are averaged; see `smooth_centre`. With
        None the result is the median. So it is if the members are not clipped, since they may
        then overflow.
    input_range : ndarray, optional
        The least and the greatest of each scaled input in training.
    """

    network: Model
    shortcut: Numbers
    delays: Delays
    input_scaling: Scaling
    bounds: Numbers
    clips: bool = False
    variances: Numbers | None = None
    labels: Labels = field(default_factory=Labels)
    softness: float | None = SOFTNESS
    input_range: Numbers | None = None

    def __post_init__(self) -> None:
        if self.delays.width(self.inputs, self.outputs) != self.architecture.sizes[0]:
            raise ValueError(
                f"its {self.architecture.sizes[0]} regressors do not fit {self.inputs} inputs and "
                f"{self.outputs} outputs with {self.delays}."
            )

    @property
    def inputs(self) -> int:
        return len(self.input_scaling.gain)

    @property
    def outputs(self) -> int:
        return self.architecture.sizes[-1]

    @property
    def architecture(self) -> WithShortcut:
        return WithShortcut.around(self.network.architecture)

    @property
    def arrays(self) -> Sequence[Numbers]:
        """The weights, as `architecture` splits them."""
        return *self.network.architecture.split(np, self.network.weights), self.shortcut

    @property
    def state_size(self) -> int:
        """How many numbers a `Step` keeps: `Delays.input_depth` rows of x, and each member's y."""
        ys = self.delays.depth * self.network.members * self.outputs
        return self.delays.input_depth * self.inputs + ys

    @property
    def limits(self) -> Numbers:
        """What the members' outputs are clipped to."""
        return self.bounds if self.clips else unbounded(self.outputs)

    @property
    def smoothing(self) -> float | None:
        """The softness with which the members are combined, or None for their median."""
        return self.softness if self.clips and self.network.members > 1 else None

    def variance_after(self, steps: NDArray[np.intp]) -> Numbers:
        """Return the held-out variance of each scaled output, so many steps from a measurement."""
        if self.variances is None:
            raise ValueError(
                "This model has no error bars, as they come from rows that its training held out. "
                "Train it here, with validation='auto'; epochs=0 leaves its weights as they are."
            )
        return np.asarray(self.variances[np.minimum(octave(steps), len(self.variances) - 1)])

    def reach(self, x: Numbers) -> Numbers:
        """Return how far scaled inputs are from the middle of their range, whose ends are at 1.

        An input that was constant in training is infinitely far at any other value.
        """
        if self.input_range is None:
            return np.zeros_like(x)
        low, high = self.input_range
        distance = np.nan_to_num(np.abs(2 * x - (low + high)))
        constant = np.where(distance > 1e-9, np.inf, 0)
        return np.asarray(np.divide(distance, high - low, out=constant, where=high > low))


def octave(steps: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return the row of `SeriesModel.variances` for each number of steps."""
    return np.ceil(np.log2(np.maximum(steps, 1))).astype(np.intp)


def bounds_around(low: Numbers, high: Numbers) -> Numbers:
    """Return three times the range of the scaled outputs, or some room if they are constant."""
    width = np.where(high > low, high - low, 1.0)
    return np.array([low - width, high + width])


def unbounded(outputs: int) -> Numbers:
    """Return bounds that nothing finite passes."""
    return np.repeat([[-np.inf], [np.inf]], outputs, axis=1)
