"""Writing into part of an array: as padding or joining where it is that, and else as a scatter."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from layerkit.program.indexing import Coordinate, compose, identity
from layerkit.program.program import Node, uniform_value
from layerkit.saving.to_onnx.arithmetic import common_layout, elementwise, widened
from layerkit.saving.to_onnx.graph import OnnxGraph, Value, singly
from layerkit.saving.to_onnx.sizes import Length
from layerkit.saving.to_onnx.views import positions

Margins = list[tuple[Length, Length]]


class Padding(NamedTuple):
    inner: Node
    margins: Margins
    fill: Any


def _margins(node: Node) -> Margins | None:
    """The room at both ends of each axis, if the node assigns to one solid block."""
    if node.op != "update" or node.detail.accumulate or len(node.args) > 2:
        return None
    where, block = node.detail.where, node.args[1].shape
    if tuple(Coordinate(0, terms) for _, terms in where) != identity(len(block)):
        return None
    sizes = zip(where, node.shape, block, strict=True)
    return [(at.offset, whole - part - at.offset) for at, whole, part in sizes]


def as_padding(node: Node) -> Padding | None:
    margins = _margins(node)
    if not margins or (fill := uniform_value(node.args[0])) is None:
        return None
    return Padding(node.args[1], margins, fill)


def _as_pieces(node: Node) -> tuple[int, list[Node]] | None:
    """An axis and the pieces along it, if this update is the last of some that fill an array."""
    last = _margins(node) or []
    cut = [axis for axis, margin in enumerate(last) if any(margin)]
    if len(cut) != 1:
        return None
    (axis,), pieces, filled = cut, list[Node](), 0
    while (margins := _margins(node)) and margins[axis][1] == filled:
        if any(any(margin) for other, margin in enumerate(margins) if other != axis):
            break
        node, piece = node.args
        pieces.append(piece)
        filled += piece.shape[axis]
        if margins[axis][0] == 0:
            return axis, pieces[::-1]
    return None


def update(graph: OnnxGraph, node: Node, tensors: Mapping[Node, Value]) -> Value:
    whole = dict(enumerate(node.shape))
    if found := _as_pieces(node):
        axis, pieces = found
        order = common_layout([tensors[piece] for piece in pieces]) | whole
        parts = [graph.grouped(tensors[p], singly(order | {axis: p.shape[axis]})) for p in pieces]
        return Value(graph.op("Concat", *parts, axis=list(order).index(axis)), node.dtype, order)
    if padding := as_padding(node):
        inner = widened(graph, tensors[padding.inner], "where")
        order = inner.axes | dict(enumerate(padding.inner.shape))
        pads = [padding.margins[axis][end] for end in (0, 1) for axis in order]
        fill = graph.constant(padding.fill.astype(inner.dtype), inner.dtype)
        name = graph.op("Pad", graph.grouped(inner, singly(order)), pads, fill)
        return graph.cast(Value(name, inner.dtype, order | whole), node.dtype)
    return _scatter(graph, node, [tensors[arg] for arg in node.args])


def _scatter(graph: OnnxGraph, node: Node, args: list[Value]) -> Value:
    """Write at positions in the flattened array."""
    base, values = (widened(graph, arg, "add") for arg in args[:2])
    shape, int64 = node.args[1].shape, np.dtype(np.int64)
    target, written = [dict(enumerate(node.shape))], [dict(enumerate(shape))]
    strides = {axis: math.prod(node.shape[axis + 1 :]) for axis in range(len(node.shape))}
    (flat,) = compose((Coordinate(0, tuple(strides.items())),), node.detail.where)
    fixed = Coordinate(flat.offset, tuple(term for term in flat.terms if term[0] < len(shape)))
    axes = {axis: shape[axis] for axis, _ in fixed.terms}
    at = Value(positions(graph, fixed, shape), int64, axes)
    if len(args) == 3:
        step = Value(graph.scalar(flat.step(len(shape))), int64, {})
        moved = elementwise(graph, "multiply", (args[2], step), int64)
        at = elementwise(graph, "add", (at, moved), int64)
    name = graph.op(
        "ScatterElements",
        graph.grouped(base, target),
        graph.grouped(at, written),
        graph.grouped(values, written),
        reduction="add" if node.detail.accumulate else "none",
    )
    return graph.cast(graph.ungrouped(name, base.dtype, target), node.dtype)
