"""Element-wise operations, reductions and matrix products."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from layerkit.program.program import DType, UnsupportedError
from layerkit.saving.to_onnx.graph import Axes, OnnxGraph, Value, joined, singly
from layerkit.saving.to_onnx.sizes import any_free, when_long

COMPARISONS = {
    "less": "Less",
    "less_equal": "LessOrEqual",
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
    "equal": "Equal",
}
LOGIC = {"bitwise_and": "And", "bitwise_or": "Or", "bitwise_xor": "Xor", "invert": "Not"}
OPERATORS = {
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "power": "Pow",
    "negative": "Neg",
    "absolute": "Abs",
    "maximum": "Max",
    "minimum": "Min",
    "rint": "Round",
    "fmod": "Mod",
    "left_shift": "BitShift",
    "right_shift": "BitShift",
    **{op: op.title() for op in ("add", "floor", "ceil", "where", "relu")},
    **{op: op.title() for op in ("sqrt", "exp", "log", "tanh", "sin", "cos")},
    **{op: f"Bitwise{name}" for op, name in LOGIC.items()},
    **COMPARISONS,
}
ATTRIBUTES: dict[str, dict[str, Any]] = {
    "fmod": {"fmod": 1},
    "left_shift": {"direction": "LEFT"},
    "right_shift": {"direction": "RIGHT"},
}
REDUCTIONS = {
    "add": "ReduceSum",
    "multiply": "ReduceProd",
    "maximum": "ReduceMax",
    "minimum": "ReduceMin",
}
# The same bits come out whether the numbers are read as signed or as unsigned.
IGNORES_SIGN = {"where", "negative", "add", "subtract", "multiply"}


def widened(graph: OnnxGraph, tensor: Value, op: str) -> Value:
    """The tensor in a dtype that runtimes compute in. Casting back wraps around as NumPy does."""
    if tensor.dtype.kind == "f" or (tensor.dtype == np.uint64 and op not in IGNORES_SIGN):
        return tensor
    return graph.cast(tensor, np.int64)


def elementwise(graph: OnnxGraph, op: str, args: Sequence[Value], dtype: DType) -> Value:
    if op == "cast" or (op == "bitcast" and "f" not in dtype.kind + args[0].dtype.kind):
        return graph.cast(args[0], dtype)
    if op == "bitcast":
        raise UnsupportedError(f"it views {args[0].dtype} as {dtype}")
    if op == "power" and dtype.kind != "f":  # the tracer allows only squares
        op, args = "multiply", [args[0], args[0]]
    if op in LOGIC and dtype.kind == "b":
        kind = LOGIC[op]
    else:
        kind, conditions = OPERATORS[op], int(op == "where")
        args = [*args[:conditions], *(widened(graph, arg, op) for arg in args[conditions:])]
    order = common_layout(args)
    name = graph.op(kind, *(graph.aligned(arg, order) for arg in args), **ATTRIBUTES.get(op, {}))
    return graph.cast(Value(name, dtype if op in COMPARISONS else args[-1].dtype, order), dtype)


def common_layout(tensors: Sequence[Value]) -> Axes:
    """The axes of all the tensors, in an order that leaves the largest of them as it is."""
    axes = joined(tensor.axes for tensor in tensors)
    largest = max((tensor.axes for tensor in tensors), key=lambda own: (len(own), _size(own)))
    return largest if len(largest) == len(axes) else dict(sorted(axes.items()))


def _size(axes: Axes) -> int:
    return when_long(math.prod(axes.values()))


def reduce(graph: OnnxGraph, combine: str, tensor: Value, over: Axes) -> Value:
    if not over:
        return tensor
    wide, order = widened(graph, tensor, combine), tensor.axes | over
    if wide.dtype == np.uint64:
        raise UnsupportedError(f"it takes the {combine} of uint64 values")
    places = [place for place, axis in enumerate(order) if axis in over]
    name = graph.op(REDUCTIONS[combine], graph.grouped(wide, singly(order)), places, keepdims=0)
    return graph.cast(Value(name, wide.dtype, tensor.without(over)), tensor.dtype)


def contract(graph: OnnxGraph, a: Value, b: Value, over: Axes) -> Value:
    """The sum of `a * b` over some axes, without ever holding a product larger than both."""
    dtype = a.dtype
    if a.axes.keys() <= b.axes.keys() or b.axes.keys() <= a.axes.keys():
        return reduce(graph, "add", elementwise(graph, "multiply", (a, b), dtype), over)
    if any_free(b.axes.values()) and not any_free(a.axes.values()):
        a, b = b, a
    a, b = widened(graph, a, "add"), widened(graph, b, "add")
    summed = a.only(over.keys() & b.axes.keys())
    a = reduce(graph, "add", a, {axis: n for axis, n in over.items() if axis not in b.axes})
    b = reduce(graph, "add", b, b.only(over.keys() - summed.keys()))
    stacks = singly(a.only(b.axes.keys() - summed.keys()))
    rows, columns = a.without(b.axes), b.without(a.axes)
    # MatMul takes any number of leading axes on its left, if its right is a plain matrix.
    leading = [*stacks, rows] if stacks or not rows else singly(rows)
    left, right = graph.grouped(a, [*leading, summed]), graph.grouped(b, [*stacks, summed, columns])
    product = graph.ungrouped(graph.op("MatMul", left, right), a.dtype, [*leading, columns])
    return graph.cast(product, dtype)
