"""A stand-in for CuPy's arrays and functions: NumPy's, made as unforgiving as CuPy's."""

import inspect
import operator
from contextlib import suppress
from functools import cache, cached_property, partial
from types import ModuleType, SimpleNamespace

import cupy as real
import numpy as np
from double_cuda import (
    Device,
    allocated,
    counts,
    get_current_stream,
    host_traffic,
    runtime,
)

_HOST = np.empty(0).__dlpack_device__()
_ARITHMETIC = "add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or"
_WAITING = {"nonzero", "flatnonzero", "argwhere", "unique", "bincount", "repeat", "compress"}
_WRITING = {"copyto", *(f"__i{each}__" for each in _ARITHMETIC)}
_VIEWING = {"reshape", "transpose", "moveaxis", "broadcast_to", "expand_dims", "squeeze", "flip"}


class ndarray:
    """An array in host memory that acts as one on a device. A new one is full of NaN."""

    __array_ufunc__ = __hash__ = None

    def __init__(self, shape, dtype=float):
        self._host, self.device = allocated(np.empty(shape, dtype)), Device()
        _spoil(self._host)

    dtype, shape, strides, ndim, size, itemsize, nbytes, flags = (
        property(operator.attrgetter(f"_host.{name}"))
        for name in ("dtype", "shape", "strides", "ndim", "size", "itemsize", "nbytes", "flags")
    )
    T = property(lambda self: _wrap(self._host.T, self.device))
    mT = property(lambda self: _wrap(self._host.mT, self.device))

    @cached_property
    def data(self):
        whole = self._host
        while isinstance(whole, np.ndarray) and whole.base is not None:
            whole = whole.base
        memory = SimpleNamespace(ptr=whole.__array_interface__["data"][0])
        return SimpleNamespace(ptr=self._host.ctypes.data, mem=memory)

    def get(self):
        host_traffic("waits")
        return self._host.copy()

    def set(self, arr):
        host_traffic("uploads")
        assert (arr.shape, arr.dtype, arr.strides) == (self.shape, self.dtype, self.strides)
        self._host[...] = arr

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def __bool__(self):
        return bool(self.get())

    def __float__(self):
        return float(self.get())

    def __int__(self):
        return int(self.get())

    def __repr__(self):
        return repr(self._host)

    def __len__(self):
        return len(self._host)

    def __iter__(self):
        return (self[index] for index in range(len(self)))

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __dlpack__(self, *, dl_device=None, **options):
        if dl_device != _HOST:
            raise BufferError("Only a copy can go to another library.")
        return self.get().__dlpack__(**options)

    def __getitem__(self, key):
        return _computed(partial(self._host.__getitem__, _index(key)), [self._host], self.device)

    def __setitem__(self, key, value):
        _queue(partial(self._host.__setitem__, _index(key), unwrap(value)))


def _spoil(host):
    host[...] = np.nan if host.dtype.kind == "f" else host.dtype.type(1)


def _queue(work):
    get_current_stream()._queue(work)


def _computed(compute, operands, device=None):
    """Return a view at once. In a capture, give a new array its values only at each launch."""
    with np.errstate(all="ignore"):
        result = compute()
    if isinstance(result, np.ndarray | np.generic):
        result = np.asarray(result)
        arrays = [each for each in operands if isinstance(each, np.ndarray)]
        if not any(np.may_share_memory(result, each) for each in arrays):
            values, result = result, allocated(result)
            if get_current_stream()._graph:
                _spoil(result)
                _queue(lambda: np.copyto(result, compute()))
            else:
                counts["calls"] += 1
                result[...] = values
    return _wrap(result, device)


def _index(key):
    parts = list(key) if isinstance(key, tuple) else [key]
    for place, part in enumerate(parts):
        if isinstance(part, ndarray | np.ndarray | list):
            parts[place] = unwrap(asarray(part))
            if parts[place].dtype == bool:
                host_traffic("waits")
    return tuple(parts) if any(part is ... for part in parts) else (*parts, ...)


def unwrap(value, anywhere=False):
    """Return the NumPy array behind a device array, which must be on the current device."""
    if isinstance(value, ndarray):
        if not anywhere and value.device.id != runtime.getDevice():
            raise ValueError(f"The array is on {value.device}, which is not the current device.")
        return value._host
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(value, (list, tuple)):
        return type(value)([unwrap(item, anywhere) for item in value])
    return value


def _wrap(value, device=None):
    if isinstance(value, list | tuple):
        return tuple(_wrap(item, device) for item in value)
    if not isinstance(value, np.ndarray | np.generic):
        return value
    array = object.__new__(ndarray)
    array._host, array.device = np.asarray(value), device or Device()
    return array


def _on_device(function, original):
    """Make a NumPy function work on device arrays, with only the arguments that CuPy's takes."""
    name = function.__name__

    @cache
    def check(count, keywords):
        with suppress(ValueError):  # Compiled functions have no signature to check.
            if not isinstance(original, real.ufunc):
                inspect.signature(original).bind(*range(count), **dict.fromkeys(keywords))

    def call(*arguments, **options):
        check(len(arguments), tuple(options))
        if name in _WAITING:
            host_traffic("waits")
        views = name in _VIEWING
        hosts = unwrap(arguments, anywhere=views)
        compute = partial(function, *hosts, **{key: unwrap(each) for key, each in options.items()})
        if name == "concatenate" and len(hosts[0]) > 8:
            host_traffic("uploads")
        if name in _WRITING:
            _queue(compute)
            return None if name == "copyto" else arguments[0]
        result = _computed(compute, hosts, arguments[0].device if views else None)
        return arguments[0] if hosts and getattr(result, "_host", None) is hosts[0] else result

    return call


for _name in (
    *("all", "any", "astype", "copy", "max", "min", "ravel", "reshape", "sum", "swapaxes"),
    *("transpose", "view", "__abs__", "__neg__", "__pos__", "__invert__", "__matmul__"),
    *(f"__{each}__" for each in ("eq", "ne", "lt", "le", "gt", "ge")),
    *(f"__{side}{each}__" for each in _ARITHMETIC for side in ("", "r", "i")),
):
    setattr(ndarray, _name, _on_device(getattr(np.ndarray, _name), getattr(real.ndarray, _name)))


def asarray(a, dtype=None):
    return array(a, dtype, copy=None)


def array(obj, dtype=None, copy=True):
    if isinstance(obj, ndarray):
        if obj.device != Device() and not obj._host.flags.forc:
            raise NotImplementedError("CuPy cannot copy non-contiguous array between devices.")
        copied = partial(np.array, obj._host, dtype, copy=copy or obj.device != Device() or None)
        result = _computed(copied, [obj._host])
        return obj if result._host is obj._host else result
    host = np.array(obj, dtype)
    if host.dtype.kind not in "biufc" or host.dtype.char in "gG":
        raise ValueError(f"Unsupported dtype {host.dtype}")
    if isinstance(obj, np.ndarray) or host.ndim:
        host_traffic("uploads")
        counts["pinned bytes"] += host.nbytes
    result = allocated(host)
    result[...] = host
    return _wrap(result)


def take(a, indices, axis=None):
    return _computed(partial(np.take, unwrap(a), unwrap(asarray(indices)), axis, mode="wrap"), [])


def cholesky(a):
    """Like CuPy's, this returns finite numbers for a matrix that has no factor."""
    with suppress(np.linalg.LinAlgError):
        return _wrap(np.linalg.cholesky(unwrap(a)))
    return _wrap(np.tril(unwrap(a)))


def mirror(original, twin, **own):
    """Return a module that has a name only if CuPy's `original` does, with NumPy behind it."""
    module = ModuleType(original.__name__)
    module.__spec__, module.__path__ = original.__spec__, []
    for name, value in vars(original).items():
        if name.startswith("_") or isinstance(value, ModuleType) or not hasattr(twin, name):
            continue
        shared = value is getattr(twin, name) or not callable(value)
        with suppress(AttributeError):
            setattr(module, name, value if shared else _on_device(getattr(twin, name), value))
    vars(module).update(own)
    return module
