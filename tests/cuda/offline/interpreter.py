"""Doing a kernel's work with NumPy, from its launch arguments. It needs no compiling."""

from functools import lru_cache, partial
from itertools import permutations
from types import SimpleNamespace

import numpy as np
from scipy import linalg

from shallows.backend.graph import REDUCTIONS

_TINY = np.finfo(np.float32).tiny


@lru_cache(4096)
def view(address, dtype, shape, steps):
    """Return the memory at an address as an array, which does not keep it alive."""
    dtype = np.dtype(dtype)
    interface = {
        "version": 3,
        "data": (address, False),
        "typestr": dtype.str,
        "shape": shape,
        "strides": tuple(step * dtype.itemsize for step in steps),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def bind(graph, layout, addresses, numbers):
    """Return a function that does what this launch of the kernel of `graph` and `layout` does."""
    launch, parts, *numbers = map(int, numbers)
    if parts > 1 and launch < max(graph.stages):
        return lambda: None  # The last launch does it all.
    loops = layout.outer + 1
    shape, *strides = (numbers[i : i + loops] for i in range(0, len(numbers), loops))
    shape[layout.outer - layout.across] *= layout.width
    inputs = len(addresses) - len(graph.outputs)
    nodes = [graph.nodes[n] for n in (*range(inputs), *graph.outputs)]
    arrays = [
        view(address, node.dtype, _sizes(shape, steps), tuple(steps))
        for address, node, steps in zip(addresses, nodes, strides, strict=True)
    ]

    def run():
        values = arrays[:inputs]
        for node in graph.nodes[inputs:]:
            values.append(_flushed(_evaluate(node, [values[n] for n in node.operands], shape)))
        for array, n in zip(arrays[inputs:], graph.outputs, strict=True):
            array[...] = values[n]

    return run


def copy_arrays(blocks, rows, _):
    """Return a function that does what the kernel of ``copying.cuh`` does with this table.

    It refuses copies that would race on a device.
    """
    copies = []
    for _, size, itemsize, target, source, chosen, *rest in rows.tolist():
        shape, *strides = map(tuple, np.reshape(rest, (3, -1)).tolist())
        if size:
            to, of = (
                view(address, f"u{itemsize}", shape, tuple(step // itemsize for step in steps))
                for address, steps in zip((target, source), strides, strict=True)
            )
            mask = view(chosen, bool, shape, (1, *[0] * (len(shape) - 1))) if chosen else True
            copies.append((to, of, mask))
    for (to, _, _), (_, *reads) in permutations(copies, 2):
        assert not any(np.shares_memory(to, each) for each in reads), "two copies race"

    def run():
        for to, of, mask in copies:
            np.copyto(to, of, where=mask)

    return run


def multiply(blocks, numbers, dtype):
    """Return a function that does what the kernel of ``products.cuh`` does with this table."""
    numbers = numbers.tolist()
    (a, *a_steps, rows), (b, *b_steps, columns) = numbers[:5], numbers[5:10]
    (inner, target), count = numbers[10:], blocks // (-(-rows // 16) * -(-columns // 16))
    a = view(a, dtype, (count, rows, inner), tuple(a_steps))
    b = view(b, dtype, (count, columns, inner), tuple(b_steps))
    out = view(target, dtype, (count, rows, columns), (rows * columns, columns, 1))
    return lambda: np.copyto(out, a @ b.mT)


def factorise(count, numbers, dtype):
    """Do the same for this kernel of ``cholesky.cuh``. It leaves the other triangle alone."""
    order, factors, solved, source, *strides = numbers.tolist()
    a = view(source, dtype, (count, order, order), tuple(strides))
    factors = view(factors, dtype, a.shape, (order * order, order, 1))
    solved, potrf = (
        view(solved, bool, (count,), (1,)),
        linalg.get_lapack_funcs("potrf", dtype=dtype),
    )

    def run():
        for member in range(count):
            factor, status = potrf(a[member])
            np.copyto(factors[member], factor, where=np.tri(order, dtype=bool).T)
            solved[member] = not status and np.isfinite(factor).all()

    return run


def substitute(blocks, numbers, dtype):
    """Do the same for the other kernel of ``cholesky.cuh``."""
    order, factors, solved, source, *strides, height, target = numbers.tolist()
    count = blocks // height
    factors = view(factors, dtype, (count, order, order), (order * order, 1, order))
    x = view(target, dtype, (count, order, height), (height * order, 1, order))
    b = source and view(source, dtype, x.shape, tuple(strides))
    trsm = linalg.get_blas_funcs("trsm", dtype=dtype)

    def run():
        x[...] = 0
        for member in np.flatnonzero(view(solved, bool, (count,), (1,))):
            divided = partial(trsm, 1, factors[member], lower=True)
            x[member] = divided(divided(b[member]), trans_a=1) if source else divided(np.eye(order))

    return run


def _flushed(value):
    """CuPy compiles with ``-ftz=true``, which turns float32 subnormals to zero at every step."""
    return value * (abs(value) >= _TINY) if value.dtype == np.float32 else value


def _sizes(shape, steps):
    return tuple(size if step else 1 for size, step in zip(shape, steps, strict=True))


def _evaluate(node, operands, shape):
    if node.op == "constant":
        return node.dtype.type(node.value)
    if node.op == "position":
        return np.arange(1, shape[-1] + 1, dtype=node.dtype)
    if node.op == "astype":
        return operands[0].astype(node.dtype)
    if node.op in REDUCTIONS:
        vectors = np.broadcast_to(operands[0], shape).astype(np.float64, order="C")
        return getattr(vectors, node.op)(axis=-1, keepdims=True).astype(node.dtype)
    return getattr(np, node.op)(*operands)
