"""The regressor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.metaestimators import available_if

from shallows.backend import Array
from shallows.coding.angles import lifted, lowered, nearest
from shallows.likelihoods import Residual
from shallows.preparation.slopes import Equation
from shallows.sklearn.base import MLP
from shallows.sklearn.data import Samples, on_host
from shallows.sklearn.translation import LossUnits


@dataclass(eq=False, repr=False, kw_only=True)
class MLPRegressor(RegressorMixin, MLP):  # type: ignore[misc]
    """A multilayer perceptron for regression, which scales its own data and needs no tuning.

    It also takes the arguments of ``sklearn.neural_network.MLPRegressor`` and sets its attributes;
    the manual's page "Coming from scikit-learn" lists what differs.

    Parameters
    ----------
    hidden_layer_sizes : int or sequence of int, optional
    activation : str or TransferFunction, optional
        scikit-learn's names, or any of ours.
    solver : str or Trainer
        ``"auto"`` chooses whatever is left unset by the data's shape. With ``"adam"``, ``"sgd"`` or
        ``"lbfgs"``, what is left unset has scikit-learn's default. Our trainers serve too.
    members : int, optional
        How many networks to average.
    max_weights : int, optional
        As for `shallows.fit`: the best single network with at most so many weights and biases.
    folds : "auto" or int
        As for `shallows.fit`: 0 skips the contest between networks.
    backend : str, optional
        Where to train. By default where `X` is, if that is a device; else see `get_backend`.
    loss : {"squared_error", "huber", "poisson", "mae"} or Residual, optional
        By default the squared error, with outliers set aside. ``"absolute_error"`` is ``"mae"``.
    monotone, bounds, periods, equations : optional
        As for `shallows.train`.
    target_transform : {"auto", "log", None}
        As for `shallows.fit`.

    Attributes
    ----------
    network_ : Network or Ensemble
        It maps inputs to predictions, both in the user's units.
    record_ : TrainingRecord
        The account of the last `fit`.

    Examples
    --------
    >>> import numpy as np
    >>> x = np.linspace(0, 6, 60)[:, None]
    >>> model = MLPRegressor(random_state=0).fit(x, 1000 * np.sin(x[:, 0]))
    >>> model.predict([[np.pi / 2]]).round(-1)
    array([1000.])
    """

    loss: str | Residual | None = None
    target_transform: str | None = "auto"
    bounds: Any = None
    equations: Sequence[Equation] | None = None

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        gradients: Any = None,
        low_fidelity: Any = None,
    ) -> Self:
        """Fit a new network, or with `warm_start` train the present one further.

        Parameters
        ----------
        X : array_like, data frame, sparse matrix or a backend's array
            Samples by features.
        y : array_like
            1-D, or samples by outputs.
        sample_weight, gradients : array_like, optional
        low_fidelity : (X, y), optional
            As for `shallows.train`.
        """
        return self._fit(X, y, sample_weight, gradients=gradients, low_fidelity=low_fidelity)

    @available_if(MLP._streams)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one epoch on these rows, going on from the last call. The default is Adam."""
        return self._partial_fit(X, y, sample_weight)

    def predict(self, X: Any, return_std: bool = False, *, noise: bool = True) -> Array:
        """Return the predictions and, if `return_std`, the standard deviations of their errors.

        With ``noise=False`` those are the uncertainty of the predictions alone.
        """
        return self._outputs(X, return_std, noise=noise)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R², averaged over the outputs. Angles differ by the short way round."""
        return self._score_outputs(on_host(y), on_host(self.predict(X)), on_host(sample_weight))

    def _coded(self, samples: Samples, *, first: bool) -> Samples:
        outputs = samples.y[0].size
        if first:
            self.n_outputs_, self.out_activation_ = (
                outputs,
                "exp" if self.loss == "poisson" else "identity",
            )
        if outputs != self.n_outputs_:
            raise ValueError(
                f"y has {outputs} outputs, but this network has {self.n_outputs_}, and further "
                "training cannot change that. Fit a clone."
            )
        return samples

    def _score_outputs(self, y: NDArray[Any], outputs: NDArray[Any], weight: Any) -> float:
        if angles := self.network_.output_scaling.angles:
            y, outputs = (np.asarray(each, float).reshape(len(each), -1) for each in (y, outputs))
            mean = np.average(lifted(np, y, angles), axis=0, weights=weight, keepdims=True)
            y = nearest(y, lowered(mean, angles), angles)
            outputs = nearest(outputs, y, angles)
        return float(r2_score(y, outputs, sample_weight=weight))

    def _loss(self) -> LossUnits:
        outputs, name = self.n_outputs_, "mae" if self.loss == "absolute_error" else self.loss
        if isinstance(name, Residual) or name == "huber" or name == "mae":
            return LossUnits(name, outputs, 1)
        if name not in ("squared_error", "poisson", None):
            raise ValueError(
                "loss must be 'squared_error', 'huber', 'poisson', 'mae' or a Residual(f); "
                f"got {self.loss!r}."
            )
        return LossUnits("mse" if name == "squared_error" else name or "auto", outputs / 2, 1 / 2)
