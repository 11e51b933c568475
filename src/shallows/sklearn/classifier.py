"""The classifier."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets, unique_labels

from shallows.backend import Array, Namespace, backend_of, get_backend
from shallows.coding.targets import Label
from shallows.preparation.outputs import MOST_CLASSES
from shallows.sklearn.base import MLP
from shallows.sklearn.data import Samples, checked_weights, device_of, on_host, plain_labels
from shallows.sklearn.translation import LossUnits


@dataclass(eq=False, repr=False, kw_only=True)
class MLPClassifier(ClassifierMixin, MLP):  # type: ignore[misc]
    """A multilayer perceptron for classes or labels, which scales its own data and needs no tuning.

    It also takes the arguments of ``sklearn.neural_network.MLPClassifier`` and sets its attributes;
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
    monotone : dict, optional
        As for `shallows.train`, with two classes or several labels.
    periods : dict, optional
        As for `shallows.train`, for inputs.
    class_weight : dict, list of dict or "balanced", optional
        What each class's rows are weighted by, on top of `sample_weight`.

    Attributes
    ----------
    network_ : Network or Ensemble
        It maps inputs in the user's units to probabilities; of two classes, the second's alone.
    record_ : TrainingRecord
        The account of the last `fit`.

    Examples
    --------
    >>> x = np.arange(40)[:, None]
    >>> model = MLPClassifier(random_state=0).fit(x, ["cold"] * 20 + ["warm"] * 20)
    >>> model.predict([[5], [35]]).tolist()
    ['cold', 'warm']
    """

    class_weight: dict[Any, float] | list[dict[int, float]] | str | None = None

    @available_if(MLP._streams)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Train for one epoch on these rows, going on from the last call. The default is Adam.

        The first call must give `classes`: every label that will ever come.
        """
        if classes is None and not hasattr(self, "classes_"):
            raise ValueError("classes must be passed on the first call to partial_fit.")
        if self.class_weight == "balanced":
            raise ValueError(
                "One batch cannot say what class_weight='balanced' is. Give the weights as a dict."
            )
        classes = self.classes_ if classes is None else unique_labels(on_host(classes))
        return self._partial_fit(X, y, sample_weight, classes=classes)

    def predict(self, X: Any) -> Array:
        """Return the likeliest class, or 0 or 1 for each label. Text labels are on the host."""
        labels = self._decided(on_host(self._outputs(X)))
        labels = labels if self._is_multilabel else self.classes_[labels]
        device = device_of(X)
        return device.asarray(labels) if device and labels.dtype.kind in "biuf" else labels

    def predict_proba(self, X: Any) -> Array:
        """Return the probabilities, samples by `classes_`."""
        p = self._outputs(X)
        if self.out_activation_ == "softmax":  # float32 layers sum to 1 only in float32.
            return _apply(lambda xp: p / xp.sum(p, axis=1, keepdims=True), p)
        return p if p.ndim == 2 else _apply(lambda xp: xp.stack([1 - p, p], axis=1), p)

    def predict_log_proba(self, X: Any) -> Array:
        """Return the logarithms of the probabilities."""
        p = self.predict_proba(X)
        return _apply(lambda xp: xp.log(p), p)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the share of the samples whose labels are all right."""
        predicted = on_host(self.predict(X))
        return float(
            accuracy_score(plain_labels(y), predicted, sample_weight=on_host(sample_weight))
        )

    @property
    def _is_multilabel(self) -> bool:
        return self.out_activation_ == "logistic" and self.n_outputs_ > 1

    def _coded(self, samples: Samples, *, first: bool, classes: Any = None) -> Samples:
        y = samples.y
        check_classification_targets(y)
        if y.ndim == 2 and not np.isin(y, (0, 1)).all():
            raise ValueError(
                "y has several columns, which must then hold only 0 and 1. For several outputs of "
                "many classes each, use MultiOutputClassifier."
            )
        found = unique_labels(y)
        classes = found if classes is None else classes
        if y.ndim == 1 and len(classes) > max(MOST_CLASSES, len(y) / 2):
            raise ValueError(
                f"y has {len(classes):,} distinct labels, most of them on one row only, so they "
                "are not classes that can be learnt. For values, use MLPRegressor."
            )
        if first:
            self._set_classes(classes, multilabel=y.ndim == 2)
        if not np.array_equal(classes, self.classes_) or not np.isin(found, classes).all():
            raise ValueError(
                f"y and classes have the labels {np.union1d(found, classes)}, but this network's "
                f"classes are {self.classes_}, and further training cannot change them."
            )

        weight = samples.weight
        if self.class_weight is not None:
            weight = compute_sample_weight(self.class_weight, y) * (1 if weight is None else weight)
            weight = checked_weights(weight, len(y), "class_weight")
        return samples._replace(
            y=y == 1 if y.ndim == 2 else np.searchsorted(classes, y), weight=weight
        )

    def _labels(self) -> tuple[Label, ...] | None:
        labels = tuple(self.classes_.tolist())
        is_plain = all(isinstance(label, Label) for label in labels)
        return labels if is_plain and not self._is_multilabel else None

    def _set_classes(self, classes: NDArray[Any], *, multilabel: bool) -> None:
        if len(classes) < 2:
            raise ValueError(f"There is only one class, {classes}; a classifier needs two or more.")
        self.classes_ = classes
        self.n_outputs_ = len(classes) if multilabel or len(classes) > 2 else 1
        self.out_activation_ = "logistic" if multilabel or len(classes) == 2 else "softmax"

    def _decided(self, outputs: NDArray[Any]) -> NDArray[np.intp]:
        if self.out_activation_ == "softmax":
            return np.asarray(outputs.argmax(axis=1))
        return (outputs > 0.5).astype(np.intp)

    def _score_outputs(self, y: NDArray[Any], outputs: NDArray[Any], weight: Any) -> float:
        return float(accuracy_score(y, self._decided(outputs), sample_weight=weight))

    def _loss(self) -> LossUnits:
        terms = self.n_outputs_ if self._is_multilabel else 1
        return LossUnits("crossentropy", terms, terms)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def _apply(work: Callable[[Namespace], Array], beside: Array) -> Array:
    """Do some array work on the device of the array `beside`."""
    backend = get_backend(backend_of(beside))
    with backend.running():
        return work(backend.xp)
