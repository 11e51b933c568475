"""The file that a network is saved in: safetensors, with a JSON description in its metadata."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from shallows.arguments import whole_number
from shallows.coding import Coding, Feature, TargetCoding
from shallows.coding.angles import Angle
from shallows.files import write_file
from shallows.network.architecture import Architecture
from shallows.network.core import Core
from shallows.network.model import Model
from shallows.network.old_files import NO_LIMIT, upgrade
from shallows.network.posterior import SCORES, Posterior
from shallows.tables.columns import Column
from shallows.transfer import TransferFunction, transfer_function
from shallows.transfer.names import BUILT_IN

FORMAT_VERSION = 3

_PROBE = (-2.5, -0.75, 0.25, 0.625, 3.0)
"""Net inputs whose outputs are stored, to tell a function from another of the same name."""
_INPUTS = "offset", "gain", "low", "high", "softness"
_OUTPUTS = "offset", "gain", "excess", "ceiling", "low", "high"
_CORE = "basis", "variances", "remainder", "correction"


def write(
    path: str | os.PathLike[str],
    model: Model,
    *,
    is_ensemble: bool,
    series: tuple[dict[str, Any], dict[str, NDArray[Any]]] | None = None,
) -> None:
    """Save a model, with the fields and arrays that a time-series network has besides.

    The file at `path` is replaced only once the new one is complete.
    """
    if os.fspath(path).lower().endswith(".mat"):
        raise ValueError(
            f"save writes safetensors, not the MAT-file that {os.fspath(path)!r} suggests. For "
            "MATLAB, shallows.export.to_matlab(net, 'predict.m') writes a function. To load the "
            "network in Python again, end the name with .safetensors."
        )
    description, arrays = _parts(model, is_ensemble)
    if series:
        description["series"], arrays = series[0], arrays | series[1]
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    description["checksum"] = checksum(description, arrays)
    write_file(path, safetensors.numpy.save(arrays, {"shallows": json.dumps(description)}))


def _parts(model: Model, is_ensemble: bool) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    inputs, outputs = model.input_scaling, model.output_scaling
    description = {
        "version": FORMAT_VERSION,
        "ensemble": is_ensemble,
        "sizes": model.architecture.sizes,
        "transfer": [_describe(f) for f in model.architecture.transfers],
        "columns": [[c.name, c.kind, c.categories, c.has_zone, c.period] for c in inputs.columns],
        "features": [[each.column, each.kind, each.values] for each in inputs.features],
        "fills": inputs.fills,
        "gap_columns": inputs.gap_columns,
        "targets": outputs.names,
        "classes": outputs.classes,
        "log": outputs.log,
        "angles": outputs.angles,
        "flat_output": model.flat_output,
        "awaits_scaling": model.awaits_scaling,
        "seed": model.seed,
        "trainer": model.trainer,
        "row_keys": [f"{key:016x}" for key in model.row_keys],
        "frozen": model.architecture.frozen,
        "first_rows": model.first_rows,
        "choice": model.choice,
        "monotone": model.monotone,
        "loss": model.loss,
        "knows_more": model.knows_more,
        "posterior": model.posterior is not None,
    }
    arrays = {"weights": model.weights}
    for side, coding, names in ("input", inputs, _INPUTS), ("output", outputs, _OUTPUTS):
        arrays |= {f"{side}_{name}": np.nan_to_num(getattr(coding, name)) for name in names}
    if model.posterior is not None:
        arrays |= {f"posterior_{name}": array for name, array in vars(model.posterior).items()}
    if model.extent is not None:
        arrays["extent"] = model.extent
    if core := model.core:
        inner, own = _parts(core.model, is_ensemble)
        description["core"] = inner | {"side": core.side}
        own |= {name: getattr(core, name) for name in _CORE}
        arrays |= {f"core_{name}": array for name, array in own.items()}
    return description, arrays


@contextmanager
def opened(
    path: str | os.PathLike[str],
) -> Iterator[tuple[Model, dict[str, Any], Callable[..., Any]]]:
    """Give a file's model, description and reader of arrays. Errors in the block name the file."""
    Path(path).open("rb").close()  # Python's errors for a missing file name it.
    try:
        description, arrays = _contents(path)
        yield _model(description, arrays), description, partial(_array, arrays)
    except safetensors.SafetensorError as error:
        raise ValueError(
            f"{path} is cut short, or was not saved by shallows ({error}). "
            "For a .mat file, use shallows.matlab.load."
        ) from error
    except KeyError as error:
        raise ValueError(f"Cannot load {path}: its description lacks {error}.") from error
    except (AttributeError, TypeError, ValueError, OverflowError, RecursionError) as error:
        raise ValueError(f"Cannot load {path}: {error}") from error


def checksum(description: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> str:
    """Return the SHA-256 of the description, less its checksum, and of the arrays by name."""
    fields = {name: value for name, value in description.items() if name != "checksum"}
    digest = hashlib.sha256(json.dumps(fields, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.name} {list(array.shape)}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


def _contents(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    """Return the description and the arrays of a file that is ours, and is undamaged."""
    with safetensors.safe_open(path, framework="numpy") as file:
        metadata = file.metadata() or {}
        if "shallows" not in metadata:
            raise ValueError("it is a safetensors file, but was not saved by shallows.")
        description = json.loads(metadata["shallows"])
        if (version := whole_number("its version", description["version"])) > FORMAT_VERSION:
            raise ValueError(
                f"its format is version {version}, newer than the {FORMAT_VERSION} that this "
                "shallows reads. Upgrade shallows."
            )
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    is_summed = version > 1 or "checksum" in description
    if is_summed and description["checksum"] != checksum(description, arrays):
        raise ValueError(
            "it is damaged, as its contents do not match its checksum. Use another copy, or "
            "save the network again."
        )
    return description, arrays


def _model(description: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> Model:
    def field(name: str, kind: Any) -> Any:
        if not isinstance(description[name], kind):
            raise ValueError(f"its {name} is {description[name]!r:.60}, which is not valid.")
        return description[name]

    def optional_tuple(name: str) -> Any:
        return None if field(name, list | None) is None else tuple(description[name])

    layers = Architecture.of(field("sizes", list), map(_transfer_from, field("transfer", list)))
    members = None if field("ensemble", bool) else 1
    weights = _array(arrays, "weights", (members, layers.weight_count), ("F32", "F64"))
    inputs, outputs = layers.sizes[0], layers.sizes[-1]
    upgrade(description, arrays, inputs, outputs)
    input_scaling = Coding(
        **{name: _unlimited(_array(arrays, f"input_{name}", (inputs,))) for name in _INPUTS},
        columns=tuple(
            Column(n, kind, tuple(names), *rest) for n, kind, names, *rest in field("columns", list)
        ),
        features=tuple(Feature(n, kind, tuple(rest)) for n, kind, rest in field("features", list)),
        fills=field("fills", bool),
    )
    gapped, count = description.get("gap_columns", ()), len(input_scaling.columns)
    if not all(type(each) is int and 0 <= each < count for each in gapped):
        raise ValueError("its gap_columns names a column that there is not.")
    input_scaling = input_scaling.with_gaps_in(gapped)
    output_scaling = TargetCoding(
        **{name: _unlimited(_array(arrays, f"output_{name}", (outputs,))) for name in _OUTPUTS},
        names=optional_tuple("targets"),
        classes=optional_tuple("classes"),
        log=field("log", bool),
        angles=tuple(Angle(*each) for each in description.get("angles", ())),
    )
    if (output_scaling.ceiling <= 0).any() or (output_scaling.low >= output_scaling.high).any():
        raise ValueError("its output_ceiling is not above 0, or output_high not above output_low.")
    monotone = tuple(field("monotone", list))
    if len(monotone) not in (0, len(input_scaling.columns)) or not {*monotone} <= {1, -1, 0}:
        raise ValueError("its monotone is not a sign for each column.")
    return Model(
        replace(layers, frozen=tuple(field("frozen", list))),
        weights,
        input_scaling,
        output_scaling,
        seed=whole_number("its seed", description["seed"], least=0),
        row_keys=tuple(int(np.uint64(int(key, 16))) for key in field("row_keys", list)),
        first_rows=field("first_rows", int),
        choice=optional_tuple("choice") or None,
        monotone=monotone,
        knows_more=field("knows_more", bool),
        loss=field("loss", str | None),
        trainer=field("trainer", str | None),
        awaits_scaling=tuple(field("awaits_scaling", list)),
        flat_output=field("flat_output", bool),
        posterior=_posterior(arrays, layers.sizes, weights) if field("posterior", bool) else None,
        extent=_array(arrays, "extent", (2, inputs)) if "extent" in arrays else None,
        core=_core(field("core", dict), arrays, layers, weights) if "core" in description else None,
    )


def _core(
    description: dict[str, Any],
    arrays: Mapping[str, NDArray[Any]],
    layers: Architecture,
    weights: NDArray[Any],
) -> Core:
    own = {name[5:]: array for name, array in arrays.items() if name.startswith("core_")}
    model, side = _model(description, own), description["side"]
    sizes, end = [*model.architecture.sizes], 0 if side == "input" else -1
    rank = len(model.input_scaling.columns) if side == "input" else sizes[-1]
    sizes[end] = columns = layers.sizes[end]
    is_alike = (model.members, model.dtype) == (len(weights), weights.dtype.name)
    if side not in ("input", "output") or tuple(sizes) != layers.sizes or not is_alike:
        raise ValueError("its core does not fit its layers.")
    shapes = (rank, columns), (rank + 1,), (columns,), (columns,)
    found = [_array(arrays, f"core_{n}", shape) for n, shape in zip(_CORE, shapes, strict=True)]
    if any((array < 0).any() for array in found[1:]):
        raise ValueError("its core has a negative variance.")
    return Core(model, side, *found)


def _posterior(
    arrays: Mapping[str, NDArray[Any]], sizes: tuple[int, ...], weights: NDArray[Any]
) -> Posterior:
    (members, count), inputs, outputs = weights.shape, sizes[0], sizes[-1]
    root = _array(arrays, "posterior_root", (members, None, None), (_dtype(weights),))
    order = root.shape[1]
    if root.shape[2] != order or not (order == count or order <= sizes[-2] + 1):
        raise ValueError(
            f"its posterior_root has shape {root.shape}, but its matrices must be square, of order "
            f"{count} or at most {sizes[-2] + 1}."
        )
    sources = _array(arrays, "posterior_sources", (outputs, None), ("I64",))
    knots = _array(arrays, "posterior_knots", (*sources.shape, None))
    shapes = {"noise": (members, outputs), "levels": knots.shape, "skew": (outputs, len(SCORES))}
    shapes |= dict.fromkeys(["low", "high", "relevance"], (inputs,))
    variances = "target_variance", "retained", "inflation", "uncovered", "scatter", "is_whole"
    shapes |= dict.fromkeys(variances, (outputs,))
    found = {name: _array(arrays, f"posterior_{name}", shape) for name, shape in shapes.items()}
    unsigned = "noise", "relevance", *variances
    if any((found[name] < 0).any() for name in unsigned) or any(found["low"] > found["high"]):
        raise ValueError("its posterior has a negative variance or range.")
    if sources.min() < 0 or sources.max() > inputs:
        raise ValueError("its posterior_sources names an input that there is not.")
    return Posterior(root=root, sources=sources, knots=knots, **found)


def _array(
    arrays: Mapping[str, NDArray[Any]],
    name: str,
    shape: tuple[int | None, ...],
    dtypes: tuple[str, ...] = ("F64",),
) -> NDArray[Any]:
    """Return an array, if it is what the description calls for. None in `shape` is any length."""
    if (array := arrays.get(name)) is None:
        raise ValueError(f"it has no array called {name}.")
    fits = array.ndim == len(shape) and all(
        size > 0 and wanted in (size, None) for size, wanted in zip(array.shape, shape, strict=True)
    )
    if not fits or _dtype(array) not in dtypes:
        raise ValueError(
            f"its {name} is {_dtype(array)} of shape {array.shape}, but its description calls for "
            f"{' or '.join(dtypes)} of shape {shape}."
        )
    if not np.isfinite(array).all():
        raise ValueError(f"its {name} is not all finite.")
    return array


def _dtype(array: NDArray[Any]) -> str:
    """Return the name that safetensors has for an array's dtype."""
    return f"{array.dtype.kind.upper()}{8 * array.itemsize}"


def _unlimited(array: NDArray[Any]) -> Any:
    """Undo `numpy.nan_to_num`, by which an infinite limit is stored."""
    return np.where(np.abs(array) == NO_LIMIT, np.copysign(np.inf, array), array)


def _describe(f: TransferFunction) -> dict[str, Any]:
    if f.name in BUILT_IN and f.with_params(**f.info("fpdefaults")) != BUILT_IN[f.name]:
        raise ValueError(
            f"Your own function is called {f.name!r}, so it would load as the built-in one. "
            "Give it another name."
        )
    return {"name": f.name, "params": dict(f.params), "probe": _probe(f)}


def _transfer_from(entry: dict[str, Any]) -> TransferFunction:
    name = entry["name"]
    try:
        f = transfer_function(name)
    except ValueError:
        raise ValueError(
            f"it uses the transfer function {name!r}, which is not built in. Define that as it was "
            "when the file was saved, and pass it to shallows.register_transfer before loading."
        ) from None
    f = f.with_params(**entry["params"])
    if not np.allclose(_probe(f), entry["probe"], rtol=1e-9, atol=1e-12):
        raise ValueError(
            f"the transfer function known as {name!r} gives other values than the one it was "
            "saved with. Pass the original to shallows.register_transfer."
        )
    return f


def _probe(f: TransferFunction) -> list[float]:
    with np.errstate(all="ignore"):
        values: list[float] = np.nan_to_num(f.value(np, np.array(_PROBE), 0)).tolist()
    return values
