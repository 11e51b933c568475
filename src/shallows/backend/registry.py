"""Finding a backend by its name, from the surrounding context, or from one of its arrays."""

from __future__ import annotations

import copy
import os
import pkgutil
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

import numpy as np

from shallows.backend.contract import Backend, BackendError

_BUILT_IN = "numpy", "cupy", "torch", "jax"
"""Each is named after the package that its arrays come from."""


def _built_in(name: str) -> Backend:
    return pkgutil.resolve_name(f"shallows_{name}:load")()  # type: ignore[no-any-return]


_factories: dict[str, Callable[[], Backend]] = {
    name: partial(_built_in, name) for name in _BUILT_IN
}
_loaded: dict[str, Backend] = {}
_loading = threading.RLock()
_selected: ContextVar[Backend | None] = ContextVar("shallows_backend", default=None)


def register_backend(name: str, factory: Callable[[], Backend]) -> None:
    """Make a backend known by name. `factory` is called once, when it is first needed.

    An installed package does the same with an entry point in the group ``shallows.backends``.

    Examples
    --------
    >>> import numpy as np
    >>> register_backend("portable", lambda: Backend("portable", np, np.ndarray))
    >>> get_backend("portable").name
    'portable'
    """
    if not isinstance(name, str) or not name or name == "auto" or ":" in name:
        raise ValueError(
            f"A backend's name is text other than 'auto', with no colon; got {name!r}."
        )
    if not callable(factory):
        raise TypeError(f"factory must be a function that returns a Backend; got {factory!r}.")
    with _loading:
        _factories[name] = factory
        _loaded.pop(name, None)
        _owner.cache_clear()


def backend_names() -> list[str]:
    """Return the name of every known backend, whether or not it works here."""
    _register_plugins()
    return list(_factories)


def available_backends() -> list[str]:
    """Return the names of the backends that work on this machine.

    Examples
    --------
    >>> "numpy" in available_backends()
    True
    """
    return [name for name in backend_names() if _works(name)]


def get_backend(name: str | Backend | None = None) -> Backend:
    """Return a backend, or raise `BackendError` with the reason that it cannot run.

    Parameters
    ----------
    name : str or Backend, optional
        ``"numpy"``, ``"cupy"``, ``"torch"``, ``"jax"``, a device such as ``"cupy:1"`` or
        ``"torch:mps"``, a plug-in's name, or ``"auto"``, which is NumPy but for work that
        CuPy should end much sooner. By default the backend of the enclosing `use_backend`, else
        the one in the variable ``SHALLOWS_BACKEND``, else NumPy.

    Examples
    --------
    >>> get_backend("numpy").name
    'numpy'
    """
    if name is None:
        name = _selected.get() or os.environ.get("SHALLOWS_BACKEND") or "numpy"
    if isinstance(name, Backend):
        return name
    if not isinstance(name, str):
        raise TypeError(f"A backend is a name such as 'numpy', or a Backend; got {name!r}.")
    if name == "auto":
        return _automatic(_load("numpy"))
    library, colon, index = name.partition(":")
    backend = _load(library)
    moved = backend.on_device(int(index) if index.isdecimal() else index) if colon else backend
    if moved is not backend:
        moved.full_name = name
    return moved


@contextmanager
def use_backend(name: str | Backend) -> Iterator[Backend]:
    """Select the backend for lists, new networks and loaded files, in this thread or task.

    Examples
    --------
    >>> with use_backend("numpy"):
    ...     get_backend().name
    'numpy'
    """
    backend = get_backend(name)
    token = _selected.set(backend)
    try:
        yield backend
    finally:
        _selected.reset(token)


def backend_of(data: object) -> Backend | None:
    """Return the backend of an array, on its device; None for lists, data frames and the like."""
    if isinstance(data, (np.ndarray, np.generic)):
        return _load("numpy")
    kind: type = type(data)
    name = _owner(kind)
    return _load(name).following(data) if name else None


def with_float64(backend: Backend) -> Backend:
    """Return `backend` if its device has float64, and else NumPy, to do the work that needs it."""
    return backend if backend.widest == "float64" else _load("numpy")


def call_on(function: Callable[..., Any], constants: tuple[Any, ...], *data: Any) -> Any:
    """Return ``function(*constants, *data)``, through `Backend.call` if the first is an array."""
    name = _owner_name(type(data[0]))
    return _load(name).call(function, constants, *data) if name else function(*constants, *data)


def _owner_name(kind: type) -> str | None:
    return _owner(kind)


# The mark by which torch.compile calls a function once, rather than reading its code.
_owner_name._dynamo_marked_constant = True  # type: ignore[attr-defined]


@cache
def _owner(array_type: type) -> str | None:
    """Return the name of the backend that has such arrays, which is then loaded."""
    if not hasattr(array_type, "__dlpack__"):
        return None
    # Asking a built-in backend would import its library, so those go by the class's package.
    packages = {base.__module__.partition(".")[0] for base in array_type.__mro__}
    for name in _BUILT_IN:
        if name in packages and _works(name):
            return name
    for name in sorted(backend_names(), key=lambda name: name not in _loaded):
        with suppress(BackendError):
            may_ask = name in _loaded or name not in _BUILT_IN
            if may_ask and issubclass(array_type, _load(name).array_type):
                return name
    return None


@cache
def _automatic(cpu: Backend) -> Backend:
    """Return the CPU's backend under the name that lets `automatic` send its work elsewhere."""
    backend = copy.copy(cpu)
    backend.full_name = "auto"
    return backend


def _works(name: str) -> bool:
    try:
        _load(name)
    except BackendError:
        return False
    return True


def _load(name: str) -> Backend:
    if name not in _loaded:
        with _loading:
            if name not in _loaded:
                _loaded[name] = _build(name)
    return _loaded[name]


def _build(name: str) -> Backend:
    if name not in _factories and name not in backend_names():
        raise BackendError(
            f"There is no backend called {name!r}. Choose from {', '.join(backend_names())}, "
            "or install the package that provides it."
        )
    try:
        backend = _factories[name]()
    except BackendError:
        raise
    except Exception as error:
        raise BackendError(
            f"Backend {name!r} failed to load ({type(error).__name__}: {error}). "
            "Repair the package that provides it, or choose another backend."
        ) from error
    if not isinstance(backend, Backend):
        raise BackendError(f"The factory of {name!r} must return a Backend; it gave {backend!r}.")
    return backend


@cache
def _register_plugins() -> None:
    from importlib.metadata import entry_points  # Slow, and most programs never need it.

    for entry in entry_points(group="shallows.backends"):
        _factories.setdefault(entry.name, lambda entry=entry: entry.load()())  # type: ignore[misc]
