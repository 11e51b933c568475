"""Stand-ins for the C functions of cuBLAS, cuSOLVER and the driver. Matrices are column-major."""

import ctypes
from functools import partial

import numpy as np
from double_cuda import streams
from interpreter import view
from scipy import linalg

_INVALID_VALUE = 7
_streams = {}


class Library:
    """Looks like a `ctypes.CDLL`. Arguments pass through ctypes, as their declared types."""

    def __getattr__(self, name):
        routine = name.removeprefix("cublas").removeprefix("cusolverDn")
        routine = routine.removesuffix("_64").removesuffix("_v2")
        if routine[1].islower() and routine[1:] in _ROUTINES:
            return _Function(partial(_ROUTINES[routine[1:]], {"S": "f", "D": "d"}[routine[0]]))
        return _Function(_ROUTINES[routine])


class Driver:
    """Its calls for the nodes that a capturing stream's next launch will wait for."""

    @staticmethod
    def cuStreamGetCaptureInfo_v2(stream, status, number, graph, nodes, count):
        ends = streams[stream.value]._graph._ends
        nodes[0], count[0] = (ctypes.c_void_p * len(ends))(*ends), len(ends)

    @staticmethod
    def cuStreamUpdateCaptureDependencies(stream, nodes, count, replaces):
        graph = streams[stream.value]._graph
        graph._ends = {*nodes[: count.value], *(() if replaces else graph._ends)}


class _Function:
    def __init__(self, routine):
        self.routine = routine

    def __call__(self, *arguments):
        typed = (
            (kind(each) if isinstance(each, int) else ctypes.cast(each, kind)).value
            for kind, each in zip(self.argtypes, arguments, strict=True)
        )
        try:
            self.routine(*typed)
        except _InvalidValueError:
            return _INVALID_VALUE
        return 0


class _InvalidValueError(Exception):
    pass


def _matrices(dtype, address, rows, columns, leading, transposed=False, count=1, step=0):
    """Return a stack of matrices that are `rows` by `columns` once they have been transposed."""
    if leading < (columns if transposed else rows):
        raise _InvalidValueError
    steps = (leading, 1) if transposed else (1, leading)
    return view(address, dtype, (count, rows, columns), (step, *steps))


def _item(dtype, address, index=0):
    return view(address + index * np.dtype(dtype).itemsize, dtype, (), ())


def _create(address):
    handle = len(_streams) + 1
    _item(np.int64, address)[...], _streams[handle] = handle, None


def _set_stream(handle, stream):
    _streams[handle] = stream


def _queue(handle, work):
    """A batched routine's parts have no handle: they run when it does, and reads its addresses."""
    work() if handle is None else streams[_streams[handle]]._queue(work)


def _gemm(
    dtype, handle, op_a, op_b, m, n, k, alpha, a, lda, sa, b, ldb, sb, beta, c, ldc, sc, count
):
    alpha, beta = _item(dtype, alpha).copy(), _item(dtype, beta).copy()
    a = _matrices(dtype, a, m, k, lda, op_a, count, sa)
    b = _matrices(dtype, b, k, n, ldb, op_b, count, sb)
    c = _matrices(dtype, c, m, n, ldc, False, count, sc)
    _queue(handle, lambda: np.copyto(c, alpha * (a @ b) + (beta * c if beta else 0)))


def _trsm(dtype, handle, right, upper, op, unit, m, n, alpha, a, lda, b, ldb):
    assert not right
    alpha = _item(dtype, alpha).copy()
    (a,), (b,) = _matrices(dtype, a, m, m, lda), _matrices(dtype, b, m, n, ldb)
    trsm = linalg.get_blas_funcs("trsm", dtype=dtype)
    _queue(handle, lambda: np.copyto(b, trsm(alpha, a, b, lower=not upper, trans_a=op, diag=unit)))


def _trsm_batched(dtype, handle, *arguments):
    *system, a, lda, b, ldb, count = arguments

    def work():
        for index in range(count):
            each_a, each_b = (int(_item(np.int64, addresses, index)) for addresses in (a, b))
            _trsm(dtype, None, *system, each_a, lda, each_b, ldb)

    _queue(handle, work)


def _potrf(dtype, handle, upper, n, a, lda, scratch, size, status):
    """A failure shows in the status alone: the matrix is left looking like a factor."""
    (a,) = _matrices(dtype, a, n, n, lda)
    potrf = linalg.get_lapack_funcs("potrf", dtype=dtype)

    def work():
        factor, _item(np.int32, status)[...] = potrf(a, lower=not upper)
        if _item(np.int32, status):
            factor = np.eye(n, dtype=dtype)
        np.copyto(a, factor, where=_triangle(n, upper))

    _queue(handle, work)


def _potrf_batched(dtype, handle, upper, n, a, lda, statuses, count):
    """As cuSOLVER's manual allows, this destroys the other triangle."""

    def work():
        for index in range(count):
            address = int(_item(np.int64, a, index))
            _potrf(dtype, None, upper, n, address, lda, None, 0, statuses + 4 * index)
            np.copyto(_matrices(dtype, address, n, n, lda)[0], np.nan, where=~_triangle(n, upper))

    _queue(handle, work)


def _potrf_size(dtype, handle, upper, n, a, lda, size):
    _item(np.int32, size)[...] = n


def _triangle(order, upper):
    return np.tri(order, dtype=bool).T if upper else np.tri(order, dtype=bool)


_ROUTINES = {
    "Create": _create,
    "Destroy": lambda handle: None,
    "SetStream": _set_stream,
    "SetWorkspace": lambda handle, address, size: None,
    "gemmStridedBatched": _gemm,
    "trsm": _trsm,
    "trsmBatched": _trsm_batched,
    "potrf": _potrf,
    "potrfBatched": _potrf_batched,
    "potrf_bufferSize": _potrf_size,
}
