"""The multilayer perceptron that users hold."""

from __future__ import annotations

import os
import secrets
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, ClassVar, Self

from numpy.typing import NDArray

from shallows.arguments import float_dtype, number_within, whole_number
from shallows.backend import Array, Backend, BackendError, call_on, get_backend
from shallows.coding.inputs import Coding
from shallows.coding.scaling import Scaling
from shallows.coding.targets import Label, TargetCoding
from shallows.network import file
from shallows.network.architecture import Architecture
from shallows.network.following import Prediction, Predictors
from shallows.network.importance import importance, sampled_rows
from shallows.network.initialisation import random_start
from shallows.network.labels import labels_of
from shallows.network.layer import Layer, host_array
from shallows.network.model import Model
from shallows.network.notebook import network_html
from shallows.network.predictor import Predictor
from shallows.tables.columns import Name
from shallows.transfer import TransferFunction

MAX_MEMBERS = 10_000
"""Far more than averaging gains from. Drawing that many starts already takes about a second."""


class Network:
    """A multilayer perceptron, with the scaling of its inputs and outputs built in.

    Unlike in MATLAB, samples are rows, and `sizes` includes the inputs and the outputs.

    Parameters
    ----------
    sizes : sequence of int
        The number of inputs, then each layer's number of units.
    transfer : sequence of str or TransferFunction, optional
        One for each layer. By default ``tansig``, with ``purelin`` for the last.
    scale : bool
        Whether the first training fits `input_scaling` and `output_scaling`.
    dtype : {"float64", "float32"}, optional
        What the layers work in: by default float64, or float32 on a device that lacks it.
        Training scales the data in float64 either way.
    seed : int, optional
        Fixes the starting weights and, by default, training's split and order of rows.
    backend : str or Backend, optional
        See `get_backend`.

    Examples
    --------
    >>> net = Network([2, 1], ["hardlim"], backend="numpy")
    >>> net.layers[0].weights = [[1], [1]]
    >>> net.layers[0].bias = [-1.5]
    >>> net([[0, 1], [1, 1]])
    array([[0.],
           [1.]])
    """

    is_ensemble: ClassVar[bool] = False
    _why_fixed: str | None = None
    record: Any = None
    """The `TrainingRecord` of the last training, or None. `train` sets it.

    It belongs to this object alone: a saved, pickled or copied network has none.
    """

    def __init__(
        self,
        sizes: Iterable[int],
        transfer: Iterable[str | TransferFunction] | None = None,
        *,
        scale: bool = True,
        dtype: Any = None,
        seed: int | None = None,
        backend: str | Backend | None = None,
    ) -> None:
        self._backend = get_backend(backend)
        dtype = self._backend.widest if dtype is None else dtype
        self.model = new_model(Architecture.of(sizes, transfer), 1, scale, dtype, seed)

    @classmethod
    def from_model(cls, model: Model, backend: str | Backend | None = None) -> Self:
        """Wrap a `Model`, such as one that was read from a file."""
        network = cls.__new__(cls)
        network._backend, network.model = get_backend(backend), model
        return network

    @property
    def backend(self) -> Backend:
        """Where the network predicts and trains."""
        return self._backend

    @property
    def model(self) -> Model:
        """Everything that decides the predictions, as one immutable value."""
        return self._predictors.model

    @model.setter
    def model(self, model: Model) -> None:
        self.require_changeable()
        self._predictors = Predictors(model)

    def require_changeable(self) -> None:
        """Raise `ValueError` if a change to this network would be lost."""
        if self._why_fixed:
            raise ValueError(
                f"This network is fixed: {self._why_fixed}. Change a copy: net.to(net.backend)."
            )

    @contextmanager
    def fixed(self, why: str) -> Iterator[None]:
        """Refuse changes inside this block, for the reason given."""
        self._why_fixed = why
        try:
            yield
        finally:
            self._why_fixed = None

    @property
    def sizes(self) -> tuple[int, ...]:
        """The number of the user's columns, then each layer's number of units.

        Categories, dates and gaps can give the first layer more inputs than there are columns.
        A target with a period counts once, though the last layer has two units for it.
        """
        hidden = self.model.architecture.sizes[1:-1]
        return len(self.input_scaling.columns), *hidden, self.output_scaling.count

    @property
    def columns(self) -> tuple[Name, ...] | None:
        """The names of the inputs, if the network was trained on a table."""
        return self.model.columns

    @property
    def targets(self) -> tuple[Name, ...] | None:
        """The names of the targets, if they had any."""
        return self.model.output_scaling.names

    @property
    def classes(self) -> tuple[Label, ...] | None:
        """The class labels, sorted as the outputs are, if the network was trained on labels."""
        return self.model.output_scaling.classes

    @property
    def dtype(self) -> str:
        """What the layers work in, either ``"float64"`` or ``"float32"``."""
        return self.model.dtype

    @property
    def layers(self) -> tuple[Layer, ...]:
        """The layers, from the first hidden one to the output."""
        return tuple(Layer(self, index) for index in range(len(self.sizes) - 1))

    @property
    def parameters(self) -> NDArray[Any]:
        """All weights and biases as one read-only vector. To change them, assign the whole of it.

        Each layer's matrix, in C order, is followed by its biases, and each member by the next.
        """
        return self.model.weights.reshape(-1)

    @parameters.setter
    def parameters(self, values: Any) -> None:
        self.model = self.model.with_parameters(host_array(values, "parameters"))

    @property
    def input_scaling(self) -> Coding:
        """The whole map from the user's columns to the first layer's inputs."""
        return self.model.input_scaling

    @input_scaling.setter
    def input_scaling(self, scaling: Scaling) -> None:
        self.model = self.model.with_scaling("input", scaling)

    @property
    def output_scaling(self) -> TargetCoding:
        """The map from the user's targets to the last layer's outputs; prediction undoes it."""
        return self.model.output_scaling

    @output_scaling.setter
    def output_scaling(self, scaling: Scaling) -> None:
        self.model = self.model.with_scaling("output", scaling)

    def predict(self, x: Any, return_std: bool = False, *, noise: bool = True) -> Array:
        """Return the outputs for `x`, in the user's units. ``net(x)`` is the same.

        Parameters
        ----------
        x : array_like or table
            Samples by inputs. A 1-D `x` is samples if the network has one input, else one sample.
            A table's columns are matched by name.
        return_std : bool
            Whether to give error bars too. They need a network that `train` has fitted to values,
            not classes.
        noise : bool
            Whether they include the noise. Without it they are the uncertainty of `mean` itself,
            which is largest where another measurement would teach the most.

        Returns
        -------
        mean : array
            Samples by outputs, or 1-D if the network was trained on 1-D target values. It is
            the kind of array that `x` is, on its device and in its floating dtype, whatever the
            network's backend. Host data gives float64, unless both it and the network are float32.
        std : array
            With `return_std`, the standard deviation of a new measurement about `mean`: from the
            noise, the uncertainty in the weights, and the spread of an ensemble's members.
        """
        shaped = (slice(None), 0) if self.model.flat_output else ...
        mean = self._compute(Predictor.outputs, x)[shaped]
        if not return_std:
            return mean
        return mean, self._compute(partial(Predictor.deviations, noise=noise), x)[shaped]

    __call__ = predict

    def interval(self, x: Any, level: float = 0.95) -> tuple[Array, Array]:
        """Return the low and high ends between which a new measurement falls with this chance.

        They are two of `quantile`, so they are lopsided about the prediction where the noise is.
        """
        tail = (1 - number_within("level", level, 0, 1, ends="()")) / 2
        ends = self._quantiles(x, tail, min(1 - tail, 1 - sys.float_info.epsilon))
        return ends[..., 0], ends[..., 1]

    def quantile(self, x: Any, p: float) -> Array:
        """Return the value that a new measurement falls below with the chance `p`.

        It is shaped as ``net(x)`` is. Under a log transform it is positive. That of an angle is
        within half a period of the prediction, and so may pass the ends of the angle's range.

        Examples
        --------
        >>> import numpy as np, shallows as sh
        >>> x, noise = np.random.default_rng(0).normal(size=(2, 1000))
        >>> sh.fit(x, x + noise, hidden=[], seed=0).quantile([0, 1], 0.84).round()
        array([1., 2.])
        """
        return self._quantiles(x, number_within("p", p, 0, 1, ends="()"))[..., 0]

    def _quantiles(self, x: Any, *chances: float) -> Array:
        found = self._compute(partial(Predictor.quantiles, chances=chances), x)
        return found[:, 0, :] if self.model.flat_output else found

    def importance(self, x: Any, *, by_output: bool = False) -> NDArray[Any]:
        """Return each column's share in how the predictions vary over the rows of `x`.

        The shares sum to 1. Each is in proportion to the mean squared change in the outputs when
        that column alone is shuffled. Outputs count as the layers give them: scaled, and before
        a log transform is undone. With `by_output`, each output has a row of shares of its own.

        Examples
        --------
        >>> net = Network([2, 1])
        >>> net.parameters = [1, 3, 0]
        >>> net.importance([[0, 0], [1, 1]]).round(2)
        array([0.1, 0.9])
        """
        rows = sampled_rows(self.input_scaling.numbers(x))
        return importance(self.model, self._backend, rows, by_output=by_output)

    def classify(self, x: Any) -> Array:
        """Return each row's most probable label, or its class index if there are no `classes`.

        Where outputs are independent, as those of ``logsig`` are, it is a boolean for each of them,
        rows by labels. The result is a NumPy array, or a Dask array if `x` is one.

        Examples
        --------
        >>> net = Network([1, 2], ["softmax"])
        >>> net.parameters = [-1, 1, 0, 0]
        >>> net.classify([-3, 3])
        array([0, 1])
        """
        return labels_of(self._compute(Predictor.outputs, x), self.model)

    def jacobian(self, x: Any) -> Array:
        """Return the outputs' derivatives, samples by outputs by inputs, in the user's units.

        They are by the day for a date, and 0 for a category or a gap that is filled.

        Examples
        --------
        >>> net = Network([2, 1], backend="numpy")
        >>> net.layers[0].weights = [[3], [4]]
        >>> net.jacobian([0.5, 0.5])
        array([[[3., 4.]]])
        """
        return self._compute(Predictor.jacobian, x)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the network to one safetensors file, which `load` opens on any backend.

        A file that is already at `path` is replaced only once the new one is complete.
        """
        file.write(path, self.model, is_ensemble=self.is_ensemble)

    def to(self, backend: str | Backend, dtype: Any = None) -> Self:
        """Return a copy of the network on another backend or device, or with another `dtype`."""
        model = self.model if dtype is None else self.model.astype(float_dtype(dtype))
        return self.from_model(model, backend)

    def __repr__(self) -> str:
        model = self.model
        names = [f.name for f in model.architecture.transfers]
        keys = model.columns or range(len(model.monotone))
        signs = {key: sign for key, sign in zip(keys, model.monotone, strict=False) if sign}
        members = f"members={model.members}, " if self.is_ensemble else ""
        return (
            f"{type(self).__name__}({list(self.sizes)}, {names}, {members}"
            f"dtype={self.dtype!r}, backend={self._backend.full_name!r})\n"
            f"  input_scaling:  {model.input_scaling}\n"
            f"  output_scaling: {model.output_scaling}"
        ) + f"\n  monotone:       {signs}" * bool(signs)

    def _repr_html_(self) -> str:
        return network_html(self.model, type(self).__name__, self._backend.full_name)

    def __setattr__(self, name: str, value: Any) -> None:
        if not (name.startswith("_") or hasattr(type(self), name)):
            raise AttributeError(
                f"A network has no setting {name!r}. Transfer functions and weights belong to "
                "net.layers[i], and the options of training are arguments of train."
            )
        super().__setattr__(name, value)

    def __copy__(self) -> Self:
        return self.to(self._backend)

    def __deepcopy__(self, memo: object) -> Self:
        return self.to(self._backend)

    def __getstate__(self) -> tuple[Model, str]:
        return self.model, self._backend.full_name

    def __setstate__(self, state: tuple[Model, str]) -> None:
        self.model, name = state
        try:
            self._backend = get_backend(name)
        except BackendError:  # Pickled on a machine with a GPU, opened on one without.
            self._backend = get_backend()

    def _compute(self, method: Prediction, x: Any) -> Array:
        return call_on(Predictors.compute, (self._predictors, method, self._backend), x)


def new_model(
    architecture: Architecture, members: int, scale: bool, dtype: Any, seed: int | None
) -> Model:
    """Return an untrained model, checking the arguments as the user gave them."""
    if scale not in (True, False):
        raise TypeError(f"scale must be True or False; got {scale!r}.")
    if (members := whole_number("members", members)) > MAX_MEMBERS:
        raise ValueError(
            f"members must be at most {MAX_MEMBERS:,}; got {members:,}. Averaging gains little "
            "beyond a few dozen."
        )
    dtype = float_dtype(dtype)
    seed = secrets.randbits(32) if seed is None else whole_number("seed", seed, least=0)
    return Model(
        architecture,
        random_start(architecture, members, seed).astype(dtype, copy=False),
        Coding.identity(architecture.sizes[0]),
        TargetCoding.identity(architecture.sizes[-1]),
        seed,
        awaits_scaling=("input", "output") if scale else (),
    )
