"""The file that a network is saved in: safetensors, with a JSON description in its metadata."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from shallows.arguments import whole_number
from shallows.coding.stored import coding_arrays, coding_fields, read_inputs, read_outputs
from shallows.files import write_file
from shallows.network.architecture import Architecture
from shallows.network.model import Model
from shallows.network.posterior import Posterior, without_corrections
from shallows.transfer import TransferFunction, transfer_function
from shallows.transfer.names import BUILT_IN

T = TypeVar("T")

FORMAT_VERSION = 3

_PROBE = (-2.5, -0.75, 0.25, 0.625, 3.0)
"""Net inputs whose outputs are stored, to tell a function from another of the same name."""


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
    description = {
        "version": FORMAT_VERSION,
        "ensemble": is_ensemble,
        "sizes": model.architecture.sizes,
        "transfer": [_describe(f) for f in model.architecture.transfers],
        **coding_fields(model.input_scaling, model.output_scaling),
        "flat_output": model.flat_output,
        "awaits_scaling": model.awaits_scaling,
        "seed": model.seed,
        "trainer": model.trainer,
        "row_keys": [f"{key:016x}" for key in model.row_keys],
        "frozen": model.architecture.frozen,
        "first_rows": model.first_rows,
        "choice": model.choice,
        "posterior": model.posterior is not None,
    }
    arrays = {"weights": model.weights, **coding_arrays(model.input_scaling, model.output_scaling)}
    if model.posterior is not None:
        arrays |= {f"posterior_{name}": array for name, array in vars(model.posterior).items()}
    if model.extent is not None:
        arrays["extent"] = model.extent
    if series:
        description["series"], arrays = series[0], arrays | series[1]
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    description["checksum"] = checksum(description, arrays)
    write_file(path, safetensors.numpy.save(arrays, {"shallows": json.dumps(description)}))


def read(
    path: str | os.PathLike[str], build: Callable[[Model, dict[str, Any], Callable[..., Any]], T]
) -> T:
    """Return what `build` makes of a file's model, its description, and a reader of its arrays."""
    Path(path).open("rb").close()  # Python's errors for a missing file name it.
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            return build(*_parse(file), partial(_array, file))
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


def _parse(file: Any) -> tuple[Model, dict[str, Any]]:
    metadata = file.metadata() or {}
    if "shallows" not in metadata:
        raise ValueError("it is a safetensors file, but was not saved by shallows.")
    description = json.loads(metadata["shallows"])
    if (version := whole_number("its version", description["version"])) > FORMAT_VERSION:
        raise ValueError(
            f"its format is version {version}, newer than the {FORMAT_VERSION} that this shallows "
            "reads. Upgrade shallows."
        )
    if version > 1 or "checksum" in description:
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if description["checksum"] != checksum(description, arrays):
            raise ValueError(
                "it is damaged, as its contents do not match its checksum. Use another copy, or "
                "save the network again."
            )

    def field(name: str, kind: Any) -> Any:
        if not isinstance(description[name], kind):
            raise ValueError(f"its {name} is {description[name]!r:.60}, which is not valid.")
        return description[name]

    architecture = Architecture.of(
        field("sizes", list), map(_transfer_from, field("transfer", list))
    )
    members = None if field("ensemble", bool) else 1
    weights = _array(file, "weights", (members, architecture.weight_count), ("F32", "F64"))
    if version == 1:
        description |= {"row_keys": [], "frozen": []}
        description["awaits_scaling"] = ["input", "output"] * field("awaits_scaling", bool)
    if version < 3:
        description |= {"first_rows": 0, "choice": None}
    model = Model(
        replace(architecture, frozen=tuple(field("frozen", list))),
        weights,
        read_inputs(field, partial(_array, file), architecture.sizes[0], version),
        read_outputs(field, partial(_array, file), architecture.sizes[-1], version),
        seed=whole_number("its seed", description["seed"], least=0),
        row_keys=tuple(int(np.uint64(int(key, 16))) for key in field("row_keys", list)),
        first_rows=field("first_rows", int),
        choice=tuple(field("choice", list | None) or ()) or None,
        trainer=field("trainer", str | None),
        awaits_scaling=tuple(field("awaits_scaling", list)),
        flat_output=field("flat_output", bool),
        posterior=_posterior(file, version, architecture, weights)
        if field("posterior", bool)
        else None,
    )
    if "extent" in file.keys():  # noqa: SIM118
        model = replace(model, extent=_array(file, "extent", (2, architecture.sizes[0])))
    return model, description


def _posterior(
    file: Any, version: int, architecture: Architecture, weights: NDArray[Any]
) -> Posterior:
    (members, count), sizes = weights.shape, architecture.sizes
    inputs, outputs = sizes[0], sizes[-1]
    root = _array(file, "posterior_root", (members, None, None), (f"F{8 * weights.itemsize}",))
    order = root.shape[1]
    if root.shape[2] != order or not (order == count or order <= sizes[-2] + 1):
        raise ValueError(
            f"its posterior_root has shape {root.shape}, but its matrices must be square, of order "
            f"{count} or at most {sizes[-2] + 1}."
        )
    shapes: dict[str, tuple[int | None, ...]] = {"noise": (members, outputs)}
    shapes |= dict.fromkeys(["low", "high"], (inputs,))
    shapes["target_variance"] = (outputs,)
    arrays = without_corrections(inputs, outputs)
    retained = "posterior_retained" if version > 2 else "posterior_uncancelled"
    arrays["retained"] = _array(file, retained, (outputs,))
    if version > 2:
        shapes["skew"] = arrays["skew"].shape
    if version > 1:
        arrays["sources"] = _array(file, "posterior_sources", (outputs, None), ("I64",))
        arrays["knots"] = _array(file, "posterior_knots", (*arrays["sources"].shape, None))
        shapes |= dict.fromkeys(["inflation", "uncovered", "scatter"], (outputs,))
        shapes |= {"relevance": (inputs,), "levels": arrays["knots"].shape}
    arrays |= {name: _array(file, f"posterior_{name}", shape) for name, shape in shapes.items()}
    unsigned = arrays.keys() - {"low", "high", "knots", "levels", "skew"}
    if any((arrays[name] < 0).any() for name in unsigned) or any(arrays["low"] > arrays["high"]):
        raise ValueError("its posterior has a negative variance or range.")
    if arrays["sources"].max() > inputs:
        raise ValueError("its posterior_sources names an input that there is not.")
    return Posterior(root=root, **arrays)


def _array(
    file: Any, name: str, shape: tuple[int | None, ...], dtypes: tuple[str, ...] = ("F64",)
) -> NDArray[Any]:
    """Read an array, once its header shows it to be right. None in `shape` is any length."""
    if name not in file.keys():  # noqa: SIM118 (the file is not a mapping)
        raise ValueError(f"it has no array called {name}.")
    header = file.get_slice(name)
    found = tuple(header.get_shape())
    fits = len(found) == len(shape) and all(
        size > 0 and wanted in (size, None) for size, wanted in zip(found, shape, strict=True)
    )
    if not fits or header.get_dtype() not in dtypes:
        raise ValueError(
            f"its {name} is {header.get_dtype()} of shape {found}, but its description calls for "
            f"{' or '.join(dtypes)} of shape {shape}."
        )
    array: NDArray[Any] = file.get_tensor(name)
    if not np.isfinite(array).all():
        raise ValueError(f"its {name} is not all finite.")
    return array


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
