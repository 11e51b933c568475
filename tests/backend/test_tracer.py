"""What the tracer writes down, what it refuses, and the loops planned from it."""

import math

import numpy as np
import pytest

from shallows.backend.graph import UntraceableError
from shallows.backend.loops import plan_loops
from shallows.backend.tracer import trace

pytestmark = pytest.mark.once


def ops(graph):
    return [node.op for node in graph.nodes]


def softmax(xp, n, axis=-1):
    e = xp.exp(n - xp.max(n, axis=axis, keepdims=True))
    return e / xp.sum(e, axis=axis, keepdims=True)


def test_repeated_work_is_written_once_and_unused_work_is_dropped():
    def formula(xp, x):
        xp.sin(x)
        return xp.exp(x) + xp.exp(x)

    assert ops(trace(formula, ["float64"], 1)) == ["input", "exp", "add"]


def test_python_numbers_take_the_dtype_of_the_array():
    graph = trace(lambda xp, x: x * 0.1, ["float32"], 1)
    assert {node.dtype for node in graph.nodes} == {np.dtype("float32")}
    assert graph.nodes[1].value == float(np.float32(0.1))


def test_promotion_is_spelt_out():
    graph = trace(lambda xp, x, y: x + y, ["float32", "float64"], 1)
    assert ops(graph) == ["input", "input", "astype", "add"]


def test_the_two_zeros_are_different_constants():
    graph = trace(lambda xp, x: xp.where(x > 1, 0.0 * x, -0.0 * x), ["float64"], 1)
    zeros = [node.value for node in graph.nodes if node.op == "constant" and node.value == 0]
    assert [math.copysign(1, zero) for zero in zeros] == [1, -1]


def test_each_reduction_that_waits_on_another_adds_a_stage():
    graph = trace(softmax, ["float64"], 3, {"axis": 1})
    assert graph.axis == -2
    assert dict(zip(ops(graph), graph.stages, strict=True)) == {
        "input": 0, "max": 1, "subtract": 1, "exp": 1, "sum": 2, "divide": 2,
    }  # fmt: skip


def test_a_node_needs_only_what_is_not_known():
    graph = trace(softmax, ["float64"], 1)
    exp, divide = ops(graph).index("exp"), graph.outputs[0]
    assert [ops(graph)[i] for i in graph.needs(divide, known={exp})] == ["sum", "divide"]


@pytest.mark.parametrize(
    ("formula", "reason"),
    [
        (lambda xp, x: x if x > 0 else -x, "branches"),
        (lambda xp, x: np.asarray(x), "NumPy"),
        (lambda xp, x: xp.sort(x), "sort"),
        (lambda xp, x: xp.sum(x, axis=0), "keepdims"),
        (lambda xp, x: softmax(xp, softmax(xp, x, 0), 1), "one axis"),
        (lambda xp, x: xp.cumulative_sum(x, axis=0), "ones_like"),
        (lambda xp, x: x + np.ones(3), "not an argument"),
        (lambda xp, x: 1.0, "not computed"),
    ],
)
def test_what_one_kernel_cannot_do_is_refused_with_a_reason(formula, reason):
    with pytest.raises(UntraceableError, match=reason):
        trace(formula, ["float64"], 2)


def test_contiguous_dimensions_merge_into_one_loop():
    graph = trace(lambda xp, x: -x, ["float64"], 3)
    assert plan_loops(graph, [np.empty((2, 3, 4))]).extents == (24,)


def test_a_broadcast_input_has_no_stride_and_the_axis_keeps_its_loop():
    graph = trace(lambda xp, z, b: softmax(xp, z + b, -2), ["float64"] * 2, 3)
    loops = plan_loops(graph, [np.empty((2, 3, 4)), np.empty((2, 3, 1))])
    assert (loops.extents, loops.axis) == ((2, 3, 4), 1)
    assert loops.strides == ((12, 4, 1), (3, 1, 0), (12, 4, 1))


def test_an_output_smaller_than_the_loops_is_refused():
    graph = trace(lambda xp, x, y: (x + y, -y), ["float64"] * 2, 2)
    with pytest.raises(UntraceableError, match="smaller"):
        plan_loops(graph, [np.empty((2, 3)), np.empty(3)])
