"""Rewrites a backward pass as a person would write it. Each value is computed once, unrepeated."""

import math
import operator
from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from layerkit.program.derivatives import gradient_of_view
from layerkit.program.differentiate import total
from layerkit.program.evaluate import value_of
from layerkit.program.indexing import Shape, identity, picking
from layerkit.program.program import (
    MARKS,
    Node,
    Reduction,
    constant,
    in_order,
    uniform_value,
    view,
)
from layerkit.program.spelling import spell
from layerkit.program.tracer.stand_in import recording

_OPAQUE = ("backward", "part", "grad")


def tidied(roots: Sequence[Node], kept: Sequence[Node]) -> dict[Node, Node]:
    """Return the new node for each old one. Kept arrays become inputs."""
    new: dict[Node, Node] = {}
    for node in kept:
        leaf = new[node] = Node("input", (), node.shape, node.dtype)
        while node.op in MARKS:  # a layer's own backward reads the result that it cached
            new.setdefault(node := node.args[0], leaf)
    builder = _Builder()
    with recording():
        for node in sorted(in_order(roots), key=operator.attrgetter("born")):
            if node not in new:
                new[node] = _whole(builder.rebuilt(node, [new[arg] for arg in node.args]))
    return new


class _Builder:
    def __init__(self) -> None:
        self.made: dict[Hashable, Node] = {}

    def once(self, node: Node) -> Node:
        return self.made.setdefault(_key(node), node)

    def number(self, value: object, like: Node) -> Node:
        return view(self.once(constant(np.asarray(value), like.dtype)), (), like.shape)

    def rebuilt(self, node: Node, args: list[Node]) -> Node:
        if node.op in MARKS:
            return args[0]
        if node.op in (*_OPAQUE, "call"):
            return node.with_args(args)
        match node.op:
            case "input":
                return node
            case "constant":
                return self.once(node)
            case "view":
                return view(args[0], node.detail, node.shape)
            case "reduce":
                return self.reduction(args[0], node.detail.combine, node.detail.axes)
            case "gather" | "update" if args[2 if node.op == "update" else 1 :]:
                return self.lookup(node.with_args(args))
            case "reshape" if (value := uniform_value(args[0])) is not None:
                return self.number(value, node)
            case "reshape":
                source = args[0].args[0] if args[0].op == "reshape" else args[0]
                return source if source.shape == node.shape else self.once(node.with_args([source]))
            case "update":
                return self.once(node.with_args(args))
        return self.elementwise(node.op, args, node.dtype)

    def elementwise(self, op: str, args: Sequence[Node], dtype: DTypeLike | None = None) -> Node:
        """Compute along only those axes that some argument varies along."""
        shape = args[0].shape
        axes = sorted({axis for arg in args for axis in _varying(arg)})

        def along(order: list[int]) -> Node:
            narrow = tuple(_narrowed(arg, order) for arg in args)
            return Node(op, narrow, narrow[0].shape, np.dtype(dtype or args[0].dtype))

        for order in map(_varying, args):  # it may be the transpose of an earlier value
            if len(order) == len(axes) and (earlier := self.made.get(_key(along(order)))):
                return view(earlier, picking(order), shape)
        return view(self.shortened(along(axes)), picking(axes), shape)

    def shortened(self, node: Node) -> Node:
        args, values = node.args, list(map(uniform_value, node.args))
        if None not in values:
            return self.number(value_of(node), node)
        negated = [_negated(arg) for arg in args]
        match node.op, *values:
            case ("add", 0, _) | ("multiply", 1, _):
                return args[1]
            case ("add" | "subtract", _, 0) | ("multiply" | "divide" | "power", _, 1):
                return args[0]
            case ("multiply", None, value) if value is not None:
                return self.elementwise("multiply", args[::-1])
            case ("negative", _) if negated[0]:
                return negated[0]
            case ("add", _, _) if _identity(args[0]) == _identity(args[1]):
                return self.elementwise("multiply", [self.number(2, node), args[0]])
            case ("add" | "subtract", _, _) if args[0].op == node.op and _identity(
                args[0].args[1]
            ) == _identity(args[1]):
                twice = self.elementwise("add", [args[1], args[1]])
                return self.elementwise(node.op, [args[0].args[0], twice])
            case ("add", _, _) if negated[1]:
                return self.elementwise("subtract", [args[0], negated[1]])
            case ("add", _, _) if negated[0]:
                return self.elementwise("subtract", [args[1], negated[0]])
            case ("multiply" | "divide", _, _) if any(negated):
                plain = [inner or arg for inner, arg in zip(negated, args, strict=True)]
                result = self.elementwise(node.op, plain)
                return result if all(negated) else self.elementwise("negative", [result])
        return self.once(node)

    def reduction(self, term: Node, combine: str, over: Sequence[int]) -> Node:
        kept = [axis for axis in range(len(term.shape)) if axis not in over]
        shape = tuple(term.shape[axis] for axis in kept)
        axes = list(dict.fromkeys([*_varying(term), *(over if combine == "multiply" else ())]))
        inner = tuple(n for n, axis in enumerate(axes) if axis in over)
        result = self.reduced(_narrowed(term, axes), combine, inner)
        if combine == "add":
            repeats = math.prod(term.shape[axis] for axis in over if axis not in axes)
            result = self.elementwise("multiply", [self.number(repeats, result), result])
        return view(result, picking(kept.index(axis) for axis in axes if axis in kept), shape)

    def reduced(self, term: Node, combine: str, over: tuple[int, ...]) -> Node:
        if not over:
            return term
        kept = [axis for axis in range(len(term.shape)) if axis not in over]
        if combine == "add" and term.op in ("negative", "multiply", "divide"):
            # What is the same in every term moves out of the sum.
            varies = [not set(over).isdisjoint(_varying(arg)) for arg in term.args]
            if sum(varies) == 1 and (varies[0] or term.op == "multiply"):
                args = [
                    self.reduction(arg, "add", over) if is_summed else _narrowed(arg, kept)
                    for arg, is_summed in zip(term.args, varies, strict=True)
                ]
                return self.elementwise(term.op, args)
        shape = tuple(term.shape[axis] for axis in kept)
        return self.once(Node("reduce", (term,), shape, term.dtype, Reduction(combine, over)))

    def lookup(self, node: Node) -> Node:
        """Only some indexing compiles, so the rest becomes a comparison with each position."""
        *rest, index = node.args
        direct = node.with_args([*rest, _unwrapped(index)])
        line = spell(direct, lambda node: True).lines[-1]
        if "np.arange" not in line and "slice(" not in line:
            return self.once(direct)
        rank, is_read = len(index.shape), node.op == "gather"
        count = rest[0].shape[-1] if is_read else node.detail.choices
        shape: Shape = (*index.shape, count)
        positions = view(self.once(constant(np.arange(count))), picking([rank])[: count > 1], shape)
        chosen = self.elementwise("equal", [view(index, identity(rank), shape), positions], bool)
        values = rest[0] if is_read else view(rest[1], identity(rank), shape)
        spread = self.elementwise("where", [chosen, values, self.number(0, values)], node.dtype)
        if is_read:
            return self.reduction(spread, "add", (rank,))
        result = total([rest[0], gradient_of_view(spread, node.detail.where, node.shape)], node)
        new = {each: each for each in in_order([rest[0], spread])}
        for each in in_order([result]):
            if each not in new:
                new[each] = self.rebuilt(each, [new[arg] for arg in each.args])
        return new[result]


def _whole(node: Node) -> Node:
    """Undo a view that only drops axes of length 1 and puts them back."""
    if node.op != "view" or node.shape != node.args[0].shape:
        return node
    pairs = enumerate(zip(node.detail, node.shape, strict=True))
    is_whole = all(length == 1 or each.plain_axis == axis for axis, (each, length) in pairs)
    return node.args[0] if is_whole else node


def _identity(node: Node) -> Hashable:
    return (node.args, node.shape, node.detail) if node.op == "view" else node


def _key(node: Node) -> Hashable:
    """Equal for nodes that have the same value."""
    collection = frozenset if node.op in ("add", "multiply") else tuple
    return node.op, node.shape, node.dtype, node.detail, collection(map(_identity, node.args))


def _varying(node: Node) -> list[int]:
    """Return the axes along which the values differ, in the order that they are stored in."""
    where = node.detail if node.op == "view" else identity(len(node.shape))
    axes = dict.fromkeys(axis for coordinate in where for axis, _ in coordinate.terms)
    return [axis for axis in axes if node.shape[axis] > 1]


def _narrowed(node: Node, axes: list[int]) -> Node:
    where = picking(axes.index(a) if a in axes else None for a in range(len(node.shape)))
    return view(node, where, tuple(node.shape[axis] for axis in axes))


def _negated(node: Node) -> Node | None:
    """Return a, if the node is -a."""
    if node.op == "view":
        inner = _negated(node.args[0])
        return inner and view(inner, node.detail, node.shape)
    return node.args[0] if node.op == "negative" else None


def _unwrapped(index: Node) -> Node:
    """Undo the tracer's `where(i < 0, i + length, i)`, which NumPy's indexing does itself."""
    if index.op == "view":
        return view(_unwrapped(index.args[0]), index.detail, index.shape)
    return index.args[2] if index.op == "where" else index
