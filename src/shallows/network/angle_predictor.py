"""Predicting in the user's terms where some targets are angles."""

from __future__ import annotations

from collections.abc import Sequence

from shallows.backend import Array, Backend
from shallows.coding.angles import angle_deviation, angle_of, angle_quantile, angle_slope, places
from shallows.network.model import Model
from shallows.network.predictor import Predictor


def predictor_of(model: Model, backend: Backend, arrays: Sequence[Array] = ()) -> Predictor:
    """Return the predictor of the user's targets. A plain one gives the columns of training."""
    return (AnglePredictor if model.output_scaling.angles else Predictor)(model, backend, arrays)


class AnglePredictor(Predictor):
    """Gives one result for each sine and its cosine."""

    def __init__(self, model: Model, backend: Backend, arrays: Sequence[Array] = ()) -> None:
        coding = model.output_scaling
        sines, periods, starts = map(list, zip(*coding.angles, strict=True))
        super().__init__(model, backend, arrays)
        self._count, self._widest = coding.count, backend.widest
        self._sines = backend.asarray(sines, "int64")
        self._places = backend.asarray(places(coding.angles, coding.count), "int64")
        self._periods, self._starts = (backend.asarray(a, self._widest) for a in (periods, starts))

    def _outputs(self, x: Array, dtype: str) -> Array:
        outputs = super()._outputs(x, self._widest)
        return self._merged(outputs, self._angles(outputs), dtype)

    def _deviations(self, noise: bool, x: Array, dtype: str) -> Array:
        outputs = super()._outputs(x, self._widest)
        deviations = super()._deviations(noise, x, self._widest)
        return self._merged(deviations, self._of_angles(outputs, deviations), dtype)

    def _quantiles(self, scores: Array, x: Array, dtype: str) -> Array:
        outputs = super()._outputs(x, self._widest)
        deviations = self._of_angles(outputs, super()._deviations(True, x, self._widest))
        arrays = (each[..., None] for each in (self._angles(outputs), deviations, self._periods))
        own = self.backend.xp.take(scores, self._sines, axis=0)
        ends = self.backend.fuse(angle_quantile)(own, *arrays)
        return self._merged(super()._quantiles(scores, x, self._widest), ends, dtype)

    def _jacobian(self, x: Array, dtype: str) -> Array:
        outputs, slopes = super()._outputs(x, self._widest), super()._jacobian(x, self._widest)
        arrays = *self._pairs(outputs[..., None]), *self._pairs(slopes), self._periods[:, None]
        return self._merged(slopes, self.backend.fuse(angle_slope)(*arrays), dtype)

    def _angles(self, outputs: Array) -> Array:
        return self.backend.fuse(angle_of)(*self._pairs(outputs), self._periods, self._starts)

    def _of_angles(self, outputs: Array, deviations: Array) -> Array:
        arrays = *self._pairs(outputs), *self._pairs(deviations), self._periods
        return self.backend.fuse(angle_deviation)(*arrays)

    def _pairs(self, results: Array) -> tuple[Array, Array]:
        """Return the results for the sines, and those for the cosines."""
        return self.backend.xp.take(results, self._sines, axis=1), results[:, self._count :, ...]

    def _merged(self, results: Array, of_angles: Array, dtype: str) -> Array:
        xp = self.backend.xp
        both = xp.concat([results[:, : self._count, ...], of_angles], axis=1)
        return xp.astype(xp.take(both, self._places, axis=1), getattr(xp, dtype), copy=False)
