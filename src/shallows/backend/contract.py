"""What a backend offers, with a portable default for every member."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property, partial
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from shallows.backend.thread_limit import ThreadLimit
from shallows.backend.trees import map_arrays, pick, put

Array: TypeAlias = Any
Namespace: TypeAlias = Any
Numbers: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]
Formula: TypeAlias = Callable[..., Any]
Step: TypeAlias = Callable[[tuple[Array, ...], tuple[Array, ...]], tuple[Array, ...]]
Recurrence: TypeAlias = Callable[[Array, tuple[Array, ...], tuple[Array, ...]], Array]
T = TypeVar("T")


class BackendError(RuntimeError):
    """A backend that was asked for cannot run. The message gives the cause and the cure."""


class Speeds(NamedTuple):
    """About how fast a backend works, from which ``"auto"`` estimates where work ends soonest.

    A factor of two is near enough. For a device, err on the slow side.
    """

    float32: float
    """The operations a second that it sustains in a network's products. A multiply-add is two."""
    float64: float
    """The same in float64, which on a workstation's card is 32 or 64 times less."""
    launch: float = 3e-6
    """The seconds that one kernel or product takes, however small, when Python asks for it."""
    relaunch: float = 2e-7
    """The same inside work that `Backend.record` or `Backend.replay` repeats without Python."""
    transfer: float = math.inf
    """The bytes a second that move between the host and the device."""
    compilation: float = 0.0
    """The seconds that a kernel takes to compile or load, the first time that a process uses it."""


class Backend:
    """An array library on one device.

    A backend changes how a formula runs, never what it says. Subclasses override members for
    speed. Every member leaves its arguments as they were.

    Parameters
    ----------
    name : str
        The name that the backend is registered under.
    xp : module
        A namespace that follows the array API standard, with its ``linalg`` extension.
    array_type : type
        The class of its arrays.
    device : optional
        Where new arrays go; by default, wherever `xp` puts them.

    Examples
    --------
    >>> import numpy as np
    >>> plain = Backend("plain", np, np.ndarray)
    >>> plain.fuse(lambda xp, n: xp.abs(n) + 1)(plain.asarray([-1.0, 2.0]))
    array([2., 3.])
    """

    block_bytes: int = 4 << 20
    """The working memory to spend on one block of rows."""

    def __init__(self, name: str, xp: Namespace, array_type: type, device: Any = None) -> None:
        self.name = self.full_name = name
        """`full_name` is as it was chosen: with its device, or ``"auto"``."""
        self._copies: list[Any] = [self]
        self.xp = xp
        self.array_type = array_type
        self.device = xp.empty(0).device if device is None else device

    def __repr__(self) -> str:
        return f"<backend {self.name!r} on {self.device}>"

    @cached_property
    def widest(self) -> str:
        """The device's most precise dtype, ``"float64"``, or ``"float32"`` if it lacks that."""
        info = self.xp.__array_namespace_info__()
        return "float64" if "float64" in info.dtypes(device=self.device) else "float32"

    @property
    def is_on_host(self) -> bool:
        """Whether its arrays are known to be in the host's memory, and so count as host data."""
        return False

    @property
    def float64_cure(self) -> str:
        """What a user can do to get float64, where the device lacks it."""
        return "choose a device that has it, or the backend 'numpy'"

    @property
    def speeds(self) -> Speeds:
        """How fast this device works. By default it is a CPU, with as many cores as BLAS may use.

        It is read for each piece of work that ``"auto"`` places, so it must be quick, and must
        neither run nor compile anything on the device.
        """
        # Epochs on many rows ran at about this rate on 2 and on 16 cores. They are bound by memory
        # and by Python, so further cores add little.
        rate = 4e10 * ThreadLimit.get_num_threads() ** 0.25
        return Speeds(float32=2 * rate, float64=rate)

    def describe(self) -> str:
        """Say in one line which device this is, and whether formulas are compiled."""
        return f"{self.device}; fused kernels off"

    def on_device(self, index: int | str) -> Self:
        """Return this backend on the device after the colon of ``"cupy:1"`` or ``"torch:mps"``."""
        if isinstance(index, str):
            raise BackendError(
                f"'{self.name}:{index}' names no device. Write its number, as in '{self.name}:0'."
            )
        devices = self.xp.__array_namespace_info__().devices()
        if index >= len(devices):
            raise BackendError(
                f"Backend {self.name!r} has no device {index}. "
                f"Choose one from 0 to {len(devices) - 1}."
            )
        return self._moved(devices[index])

    def following(self, array: Array) -> Self:
        """Return this backend on the device that holds `array`."""
        return self if array.device == self.device else self._moved(array.device)

    def _moved(self, device: Any) -> Self:
        """Return the one copy of this backend on a device, so that settings made on it last."""
        for known in self, *self._copies:
            if known.device == device:
                return known
        moved = copy.copy(self)
        moved.device, moved.full_name = device, self.name
        vars(moved).pop("widest", None)
        self._copies.append(moved)
        return moved

    def block_rows(self, numbers: int) -> int:
        """Return how many rows fit in `block_bytes`, if each needs so many `numbers`."""
        return max(1, self.block_bytes // (8 * numbers))

    def running(self) -> AbstractContextManager[object]:
        """Return the context that every public call does its array work in. It may be nested.

        Inside it the device is current, overflow and NaN pass without a warning, and running
        out of memory raises `MemoryError`.
        """
        return np.errstate(all="ignore")

    @contextmanager
    def _running_with_memory_errors(self, *signs: str) -> Iterator[None]:
        """Be `running` for a library that raises a `RuntimeError` with one of these phrases."""
        try:
            with np.errstate(all="ignore"):
                yield
        except RuntimeError as error:
            if not any(sign in str(error) for sign in signs):
                raise
            raise MemoryError(
                f"Device {self.device} is out of memory ({error}). Pass fewer rows at a time, or "
                "use a smaller batch_size, fewer members or units, or dtype='float32'."
            ) from error

    def has_values(self, array: Array) -> bool:
        """Say whether the values of `array` can be read, as they cannot while it is being traced.

        If they cannot, no array that is made now may be kept for a later call.
        """
        return True

    def call(self, function: Callable[..., T], constants: tuple[Any, ...], *arrays: Array) -> T:
        """Return ``function(*constants, *arrays)``, which may be part of a user's compiled program.

        Public calls on a user's arrays start here, so that a backend can tell its library's
        compiler how to treat them. The constants are immutable.
        """
        return function(*constants, *arrays)

    def asarray(self, data: Any, dtype: str | None = None) -> Array:
        """Put host data, or an array of this backend, on the device, copying only if needed.

        By default it keeps its dtype, except that float64 from the host is rounded to `widest`.
        """
        if not isinstance(data, self.array_type):
            data = self._host_array(data, dtype)
        return self.xp.asarray(data, dtype=dtype and getattr(self.xp, dtype), device=self.device)

    def _host_array(self, data: Any, dtype: str | None) -> NDArray[Any]:
        array = np.asarray(data)
        if not dtype and array.dtype.kind == "f" and array.itemsize >= 8:
            dtype = self.widest
        return array.astype(dtype or array.dtype.newbyteorder("="), copy=False)

    def to_numpy(self, array: Array) -> NDArray[Any]:
        """Return `array` on the host, waiting for the device. The two may share memory."""
        return np.from_dlpack(array, device="cpu")

    def take_rows(self, array: Array, rows: NDArray[np.intp]) -> Array:
        """Gather along the first axis, by valid indices on the host or on the device."""
        return self.xp.take(array, self.asarray(rows), axis=0)

    def fuse(self, formula: Formula) -> Callable[..., Any]:
        """Return a function that runs ``formula(xp, *arrays, **settings)``, at best as one kernel.

        A formula does elementwise work on arrays that broadcast together, and reductions along
        one axis with ``keepdims=True``. It returns an array or a tuple of them. Its settings
        are hashable constants; a kernel is built for each combination of them.
        """
        return partial(formula, self.xp)

    def compiled(self, function: Callable[..., T]) -> Callable[..., T]:
        """Return `function`, at best compiled as a whole.

        It takes arrays, or tuples of them, and returns the same. It may call `xp` and this
        backend's arithmetic, but it reads no array's values and changes nothing. An argument that
        goes straight to `asarray`, or is the `rows` of `take_rows`, may be on the host.
        """
        return function

    def matmul(self, a: Array, b: Array) -> Array:
        """Multiply matrices, or stacks of them that broadcast. Both have one floating dtype."""
        return self.xp.matmul(a, b)

    def gram(self, a: Array) -> Array:
        """Return ``a @ a.mT``, both triangles, for a stack of matrices."""
        return self.matmul(a, a.mT)

    def solve_spd(self, a: Array, b: Array) -> tuple[Array, Array]:
        """Solve ``a @ x = b`` for a stack of symmetric matrices and a stack of right-hand sides.

        Returns `x`, and for each matrix whether it was finite and positive definite. Where it
        was not, `x` is zero.
        """
        solve, solved = self.spd_solver(a)
        return solve(b), solved

    def spd_solver(self, a: Array) -> tuple[Callable[[Array], Array], Array]:
        """Factorise once: return `solve_spd`'s `x` as a function of `b`, and its other result."""
        root, solved = self.inverse_root(a)

        def solve(b: Array) -> Array:
            x = self.matmul(root.mT, self.matmul(root, b))
            return self.xp.where(solved[:, None, None], x, 0.0)

        return solve, solved

    def inverse_root(self, a: Array) -> tuple[Array, Array]:
        """Invert the lower Cholesky factors of a stack of symmetric matrices.

        Returns `root`, with ``root.mT @ root`` the inverse of `a`, and for each matrix whether
        it was finite and positive definite. Where it was not, `root` is zero.
        """
        xp = self.xp
        roots = []
        for matrix in xp.unstack(a):
            try:
                roots.append(xp.tril(xp.linalg.inv(xp.linalg.cholesky(matrix))))
            except getattr(xp.linalg, "LinAlgError", np.linalg.LinAlgError):
                roots.append(xp.full_like(matrix, xp.nan))
        root = xp.stack(roots)
        solved = xp.all(xp.isfinite(root) & xp.isfinite(a), axis=(1, 2))
        return xp.where(solved[:, None, None], root, 0.0), solved

    def map_blocks(self, function: Callable[[Any], T], blocks: Iterable[Any]) -> Iterator[T]:
        """Yield `function` of each block of rows, in order. A few may be worked on at once."""
        return map(function, blocks)

    def record(self, work: Callable[..., T], *shared: Any) -> Callable[[Any], T]:
        """Return ``run(state)``, which gives ``work(*shared, state)`` from the device.

        The arguments and the result are trees: arrays, in tuples and dataclasses. Those of `shared`
        are on the device. Those of the state and of the result are NumPy's outside `work`; their
        first axis is members, and what `work` does for one member does not depend on the others.

        `work` must be a pure function. If it never reads an array's values, a backend may call it
        once, record what it asks for, and repeat that without Python. It can count on that for
        this class's members, views, arithmetic, ``concat``, ``take`` and ``astype``.
        """

        def run(state: Any) -> T:
            return map_arrays(self.to_numpy, work(*shared, map_arrays(self.asarray, state)))

        return run

    def repeat(self, step: Callable[..., tuple[T, Array]], state: T, *given: Any) -> T:
        """Step each member's state once, and then for as long as that member asks.

        ``step(state, *given)`` returns the next state, and whether each member needs another. The
        first axis of every array in those trees is members, and `step` may get only some of them.
        """
        state, again = step(state, *given)
        going = np.array(self.to_numpy(again))
        while going.any():
            part, again = step(*pick(self, (state, *given), going))
            state = put(self, state, going, part)
            going[going] = self.to_numpy(again)
        return state

    def replay(self, step: Step) -> Step:
        """Return ``run(state, sequences)``, which takes one step for each item of the sequences.

        ``step(state, items)`` gets the arrays of the state and one item, along the first axis,
        of each sequence; it returns the next state, in the same shapes and dtypes. It must be pure,
        as for `record`. The state that `run` returns belongs to the caller.
        """

        def run(state: tuple[Array, ...], sequences: tuple[Array, ...]) -> tuple[Array, ...]:
            for index in range(sequences[0].shape[0]):
                state = step(state, tuple(sequence[index, ...] for sequence in sequences))
            return state

        return run

    def recur(self, step: Recurrence) -> Recurrence:
        """Return ``run(past, constants, sequences)``, which continues the series `past`.

        ``step(window, constants, items)`` gets the latest values, as many as `past` has along its
        first axis and oldest first, and one item of each sequence. It returns the next value, with
        a first axis of 1. `run` returns `past` and then a value for each item. A backend may record
        the step, on the same terms as in `replay`.
        """

        def run(past: Array, constants: tuple[Array, ...], sequences: tuple[Array, ...]) -> Array:
            values, window = [past], past
            for index in range(sequences[0].shape[0]):
                items = tuple(sequence[index, ...] for sequence in sequences)
                values.append(step(window, constants, items))
                window = self.xp.concat([window, values[-1]])[1:, ...]
            return self.xp.concat(values)

        return run
