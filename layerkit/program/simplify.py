"""Rewrite a program into a smaller one with the same results.

Afterwards no array has an axis of length 1, and no value is computed twice or for nothing.
"""

from collections.abc import Hashable

import numpy as np

from layerkit.core.precision import bfloat16
from layerkit.program.indexing import IndexMap, Shape, axes_used, compose, picking, splitting
from layerkit.program.program import (
    Node,
    Program,
    Reduction,
    constant,
    rewrite,
    uniform_value,
    view,
)

NEUTRAL = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1, "power": 1}


def simplify(program: Program) -> Program:
    seen: dict[Hashable, Node] = {}
    shared: set[Node] = set()

    def share(node: Node) -> Node:
        if node not in shared:
            node = node.with_args(map(share, node.args))
            if node.op != "previous":  # which differ in their `later`
                key = node.op, node.args, node.shape, node.dtype, node.detail
                node = seen.setdefault(key, node)
            shared.add(node)
        return node

    def improve(old: Node, args: list[Node]) -> Node:
        return share(_simplify_node(old, args))

    count = len(program.inputs)
    new = tuple(rewrite(program.inputs + program.updates + program.results, improve))
    return Program(new[:count], new[count : 2 * count], new[2 * count :])


def squeezed(shape: Shape) -> Shape:
    return tuple(length for length in shape if length > 1)


def _renumbering(shape: Shape) -> IndexMap:
    """Views an array in this shape without its axes of length 1."""
    return picking(len(squeezed(shape[:a])) if n > 1 else None for a, n in enumerate(shape))


def _squeeze_map(where: IndexMap, source: Shape, shape: Shape) -> IndexMap:
    kept = tuple(coordinate for coordinate, n in zip(where, source, strict=True) if n > 1)
    return compose(kept, _renumbering(shape))


def _simplify_node(old: Node, args: list[Node]) -> Node:
    shape = squeezed(old.shape)
    match old.op:
        case "input" | "constant" | "empty":
            return Node(old.op, (), shape, old.dtype, old.detail)
        case "view":
            return view(args[0], _squeeze_map(old.detail, old.args[0].shape, old.shape), shape)
        case "reshape":
            source = args[0].args[0] if args[0].op == "reshape" else args[0]
            where = splitting(source.shape, shape)
            if where is None:
                return Node("reshape", (source,), shape, old.dtype)
            return view(source, where, shape)
        case "reduce":
            moved = [_renumbering(old.args[0].shape)[axis].plain_axis for axis in old.detail.axes]
            axes = tuple(axis for axis in moved if axis is not None)
            reduction = Reduction(old.detail.combine, axes)
            return _reduction(args[0], reduction, shape)
        case "previous":
            return Node("previous", tuple(args), shape, old.dtype, old.detail)
        case "gather":
            if args[0].shape == shape or uniform_value(args[0]) is not None:  # no choice to make
                first = [*range(len(shape)), None][: len(args[0].shape)]
                return view(args[0], picking(first), shape)
            return Node("gather", tuple(args), shape, old.dtype)
        case "update":
            # The index, if there is one, acts as a last axis, which must keep its number.
            where = _squeeze_map(old.detail.where, old.shape, (*old.args[1].shape, 2))
            if len(args[1].shape) not in axes_used(where):
                args = args[:2]
            update = old.detail._replace(where=where)
            return _as_accumulation(Node("update", tuple(args), shape, old.dtype, update))
    return simplify_elementwise(Node(old.op, tuple(args), shape, old.dtype))


def _reduction(term: Node, reduction: Reduction, shape: Shape) -> Node:
    combine, axes = reduction
    if term.op == "view" and combine in ("maximum", "minimum"):  # which repeats do not change
        used = axes_used(term.detail)
        kept = [axis for axis in range(len(term.shape)) if axis in used or axis not in axes]
        narrow = picking(kept.index(a) if a in kept else None for a in range(len(term.shape)))
        term = view(term, narrow, tuple(term.shape[axis] for axis in kept))
        axes = tuple(kept.index(axis) for axis in axes if axis in kept)
    return Node("reduce", (term,), shape, term.dtype, Reduction(combine, axes)) if axes else term


def _as_accumulation(update: Node) -> Node:
    """Make `a[part] = a[part] + x` one step, which needs no copy of the old `a`."""
    base, values, *index = update.args
    if values.op != "add" or index or update.detail.accumulate:
        return update
    old, added = values.args
    if old.op != "view" or (old.args[0], old.detail) != (base, update.detail.where):
        return update
    # Where windows overlap, an element is assigned twice, which is not the same as adding twice.
    if any(len(coordinate.terms) > 1 for coordinate in update.detail.where):
        return update
    detail = update.detail._replace(accumulate=True)
    return Node("update", (base, added), update.shape, update.dtype, detail)


def simplify_elementwise(node: Node) -> Node:
    values = [uniform_value(arg) for arg in node.args]
    if all(value is not None for value in values):
        return view(_fold(node, values), (), node.shape)
    first = node.args[0]
    if node.op in NEUTRAL and values[1] == NEUTRAL[node.op]:
        return first
    if node.op in ("add", "multiply") and values[0] == NEUTRAL[node.op]:
        return node.args[1]
    if node.op == "where" and values[0] is not None:
        return node.args[1 if values[0] else 2]
    if node.op == "power" and values[1] in (2, 3, 4):
        lower = view(constant(values[1] - 1, node.dtype), (), node.shape)
        factors = (simplify_elementwise(node.with_args((first, lower))), first)
        return Node("multiply", factors, node.shape, node.dtype)
    if node.op == "power" and values[1] == 0.5:
        return Node("sqrt", (first,), node.shape, node.dtype)
    return _before_broadcast(node)


def _fold(node: Node, values: list[np.generic]) -> Node:
    with np.errstate(all="ignore"):
        if node.op == "cast":
            return constant(values[0].astype(node.dtype))
        if node.op == "bfloat16":
            return constant(bfloat16(values[0]))
        if node.op == "bitcast":
            return constant(values[0].view(node.dtype))
        return constant(getattr(np, node.op)(*values), node.dtype)


def _before_broadcast(node: Node) -> Node:
    """Where every argument repeats along an axis, compute once and repeat the result."""
    if any(arg.op != "view" for arg in node.args):
        return node
    used = sorted(set().union(*(axes_used(arg.detail) for arg in node.args)))
    if len(used) == len(node.shape):
        return node
    shape = tuple(node.shape[axis] for axis in used)
    narrow = picking(used.index(a) if a in used else None for a in range(len(node.shape)))
    args = tuple(view(arg, narrow, shape) for arg in node.args)
    return view(Node(node.op, args, shape, node.dtype), picking(used), node.shape)
