"""From a network to the `Program` that predicts as it does."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from shallows.arguments import float_dtype
from shallows.backend import Array, Namespace, Numbers
from shallows.backend.graph import REDUCTIONS, UntraceableError
from shallows.backend.tracer import trace
from shallows.coding.features import index_or_gap
from shallows.coding.inputs import Encoder
from shallows.export.legend import Legend, quoted
from shallows.export.program import Program, named
from shallows.export.symbolic import Symbol, Symbolic
from shallows.network import Model, Network
from shallows.network.angle_predictor import predictor_of
from shallows.network.passes import UNITS, Pass
from shallows.network.resolution import require_float32_resolution
from shallows.series import NARX
from shallows.transfer import TransferFunction


def network_of(net: Any) -> Network:
    """Return a network as it is, or the one inside a fitted estimator."""
    if isinstance(net, NARX):
        raise TypeError(
            "A NARX keeps a state from row to row, which this export cannot hold. Use to_c, "
            "to_casadi, to_fmu, to_fortran, to_matlab or to_onnx."
        )
    if not isinstance(network := getattr(net, "network_", net), Network):
        raise TypeError(
            f"net must be a Network, an Ensemble, or an MLPRegressor or MLPClassifier that has "
            f"been fitted; got {type(net).__name__}."
        )
    return network


def lowered(model: Model, *results: str, dtype: Any = "float64") -> Program:
    """Return the program from ``x``, the user's columns as numbers, to ``y`` and other `results`.

    Those may be ``std``, the deviation of a new measurement, and ``in_range``, which is 1 or 0. All
    are in `dtype`, as the layers are, but the scaling is in float64.
    """
    model, backend = exportable(model, dtype), Symbolic()
    coding = model.input_scaling
    x = given = backend.input("x", (1, len(coding.columns)), model.dtype)
    if (counts := np.array([len(each.categories) for each in coding.columns], x.dtype)).any():
        x = backend.fuse(_with_categories)(x, counts)
        named(backend.flat(x), "c")
    predictor = predictor_of(model, backend)
    named(backend.flat(Encoder(coding, backend).features(x)), "f")
    name_layers(forward := predictor.forward(x))
    found = {"y": predictor.outputs(x)}
    if "std" in results:
        found["std"] = predictor.deviations(x)
    if "in_range" in results:
        found["in_range"] = _in_range(model, given, x, forward.inputs[0])
    values = {name: backend.flat(each) for name, each in found.items()}
    return Program({"x": given.value}, values, Legend.of(model))


def exportable(model: Model, dtype: Any) -> Model:
    """Return the model with its layers in `dtype`, or say why it cannot be exported so."""
    model = model.astype(float_dtype(dtype))
    if model.dtype == "float32":
        cure = "Export with dtype='float64', or subtract a constant before training."
        require_float32_resolution(model, cure)
    for f in model.architecture.transfers:
        _require_traceable(f, model.dtype)
    return model


def name_layers(forward: Pass) -> None:
    """Name the first layer's inputs, and each layer's net inputs and outputs."""
    backend = forward.backend
    assert isinstance(backend, Symbolic)
    named(backend.flat(forward.inputs[0]), "a0")
    for k, (z, bias) in enumerate(zip(forward.products, forward.biases, strict=True)):
        note = f"Layer {k + 1}: {quoted(forward.transfers[k].name)}"
        named(backend.flat(z + bias), f"n{k + 1}", note, len(bias))
        named(backend.flat(forward.output(k)), f"a{k + 1}", "", len(bias))


def _with_categories(xp: Namespace, x: Array, counts: Array) -> Array:
    return xp.where(counts > 0, index_or_gap(xp, x, counts), x)


def _in_range(model: Model, given: Symbol, x: Symbol, inputs: Symbol) -> Array:
    """Return 1 if each column that is read is within its training range, or a gap as it was there.

    Of reduced inputs it is the scores that have a range, since a new spectrum nearly always has
    some wavelength outside its own.
    """
    backend, coding, ends = x.backend, model.input_scaling, model.innermost.training_extent
    core = model.core if model.core and model.core.side == "input" else None
    limits = np.outer([-1, 1], np.full(len(coding.columns), np.finfo(x.dtype).max))
    if ends is not None and not core:
        is_value, own = coding.of_kind("value"), replace(coding, columns=(), features=()).undo(ends)
        limits[:, coding.sources[is_value]] = _widened(own, x.dtype)[:, is_value]
    read, gapped = np.unique(coding.sources), coding.gap_columns
    cells = (backend.xp.take(each, read, axis=1) for each in (x, given))
    flags = np.isin(read, gapped).astype(x.dtype)
    found = backend.fuse(_all_within)(*cells, *limits[:, read].astype(x.dtype), flags)
    if ends is None or not core:
        return found
    matrix, bias = (each.astype(inputs.dtype) for each in core.link)
    scores = (backend.matmul(matrix.T, inputs) + bias[:, None]).mT
    ranges = *_widened(ends, x.dtype).astype(x.dtype), np.zeros(1, x.dtype)
    return backend.xp.multiply(found, backend.fuse(_all_within)(scores, scores, *ranges))


def _widened(ends: Numbers, dtype: Any) -> Numbers:
    """Return ranges that hold the rows at their ends, however those were rounded."""
    slack = 2 * np.finfo(dtype).eps * np.abs(ends).max(axis=0) + 1e-5 * np.ptp(ends, axis=0)
    return np.asarray(np.sort(ends, axis=0) + np.outer([-1, 1], slack))


def _all_within(xp: Namespace, x: Array, given: Array, *limits: Array) -> Array:
    low, high, may_lack = limits
    is_within = ((x >= low) & (x <= high)) | (xp.isnan(given) & (may_lack > 0))
    return xp.min(xp.astype(is_within, x.dtype), axis=-1, keepdims=True)


def _require_traceable(f: TransferFunction, dtype: str) -> None:
    try:
        graph = trace(lambda xp, n: xp.astype(f.value(xp, n, UNITS), n.dtype), [dtype], ndim=3)
        if graph.axis not in (None, UNITS):
            raise UntraceableError("it works along another axis than the one that it is given")
        has_units: list[bool] = []
        for node in graph.nodes:
            inherits = node.op not in REDUCTIONS and any(has_units[k] for k in node.operands)
            has_units.append(node.op == "input" or inherits)
            if node.dtype.name not in ("bool", "float32", "float64"):
                raise UntraceableError(f"it works in {node.dtype}")
        if not has_units[graph.outputs[0]]:
            raise UntraceableError("it does not return one value for each unit")
    except UntraceableError as error:
        raise ValueError(
            f"The transfer function {f.name!r} cannot be exported, because its formula cannot be "
            f"traced: {error}. Write it with arithmetic and the functions of xp, such as xp.where."
        ) from error
