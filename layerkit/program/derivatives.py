"""Each operation's derivative: given the gradient for its result, that for one argument."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from layerkit.program.indexing import (
    IndexMap,
    Shape,
    axes_used,
    compose,
    identity,
    picking,
    splitting,
)
from layerkit.program.program import Node, Reduction, Update, constant, rounded, uniform_value, view
from layerkit.program.tracer.stand_in import StandIn

Derivative = Callable[..., Any]  # of dy, the result y, and the arguments


def _of_base(dy: Any, y: Any, a: Any, b: Any) -> Any:
    if (power := uniform_value(b.node)) is None:
        return dy * b * a ** np.where(b == 0, 1, b - 1)
    power = float(power)
    return dy * power * (a if power == 2 else a ** (power - 1)) if power else dy * 0


def _of_winner(dy: Any, wins: Any, ties: Any) -> Any:
    """A tie is shared, so that max(x, 0) + log1p(exp(-|x|)) has its true slope at 0."""
    return np.where(wins, dy, np.where(ties, dy * 0.5, 0))


# An entry for each argument. Rounding and comparing are flat, and have none.
ELEMENTWISE: dict[str, tuple[Derivative | None, ...]] = {
    "add": (lambda dy, y, a, b: dy, lambda dy, y, a, b: dy),
    "subtract": (lambda dy, y, a, b: dy, lambda dy, y, a, b: -dy),
    "multiply": (lambda dy, y, a, b: dy * b, lambda dy, y, a, b: a * dy),
    "divide": (lambda dy, y, a, b: dy / b, lambda dy, y, a, b: -(dy / b) * y),
    "power": (_of_base, lambda dy, y, a, b: dy * y * np.log(np.where(a == 0, 1, a))),
    "remainder": (lambda dy, y, a, b: dy, lambda dy, y, a, b: -dy * (a // b)),
    "copysign": (lambda dy, y, a, b: dy * np.sign(a) * np.sign(y), None),
    "maximum": (
        lambda dy, y, a, b: _of_winner(dy, a > b, a == b),
        lambda dy, y, a, b: _of_winner(dy, b > a, a == b),
    ),
    "minimum": (
        lambda dy, y, a, b: _of_winner(dy, a < b, a == b),
        lambda dy, y, a, b: _of_winner(dy, b < a, a == b),
    ),
    "where": (
        None,
        lambda dy, y, chosen, a, b: np.where(chosen, dy, 0),
        lambda dy, y, chosen, a, b: np.where(chosen, 0, dy),
    ),
    "negative": (lambda dy, y, x: -dy,),
    "absolute": (lambda dy, y, x: np.where(x > 0, dy, np.where(x < 0, -dy, 0)),),
    "sqrt": (lambda dy, y, x: dy / (2 * y),),
    "exp": (lambda dy, y, x: dy * y,),
    "expm1": (lambda dy, y, x: dy * (y + 1),),
    "log": (lambda dy, y, x: dy / x,),
    "log1p": (lambda dy, y, x: dy / (1 + x),),
    "log2": (lambda dy, y, x: dy / (x * math.log(2)),),
    "log10": (lambda dy, y, x: dy / (x * math.log(10)),),
    "tanh": (lambda dy, y, x: dy * (1 - y * y),),
    "sin": (lambda dy, y, x: dy * np.cos(x),),
    "cos": (lambda dy, y, x: -dy * np.sin(x),),
    "cast": (lambda dy, y, x: dy.astype(x.dtype),),
    "bfloat16": (lambda dy, y, x: dy,),
    "bitcast": (lambda dy, y, x: dy,),
    "reshape": (lambda dy, y, x: dy.reshape(x.shape),),
    "watched": (lambda dy, y, x: dy,),
    "squashed": (lambda dy, y, x, logits: dy, None),
}


class Scatter(NamedTuple):
    """A gradient for some elements of an array: the arguments of an `update`."""

    args: tuple[Node, ...]
    update: Update


def inputs_of(node: Node) -> list[Node]:
    """Return the nodes to which this one passes a gradient."""
    found = node.args
    match node.op:
        case "gather":
            found = (found[0].args[0] if found[0].op == "view" else found[0],)
        case "result":
            return [found[1]]
        case "view" | "reduce" | "update" | "call" | "previous":
            pass
        case _:
            pairs = zip(found, ELEMENTWISE.get(node.op, ()), strict=False)
            found = tuple(arg for arg, derivative in pairs if derivative)
    return [arg for arg in found if arg.dtype.kind == "f"]


def passed_back(
    node: Node, dy: Node, is_wanted: Callable[[Node], bool]
) -> list[tuple[Node, Node | Scatter]]:
    """Return each wanted input with its share of the gradient."""
    first = node.args[0]
    match node.op:
        case "view":
            return [(first, gradient_of_view(dy, node.detail, first.shape))]
        case "reduce":
            return [(first, _of_reduction(dy, node))]
        case "previous":
            return [(first, StandIn(dy)[-1 if node.detail else 0, ...].node)]
        case "gather":
            where = first.detail if first.op == "view" else identity(len(first.shape))
            (table,), update = inputs_of(node), Update(where, True, first.shape[-1])
            if len(node.shape) not in axes_used(where):  # every choice is the same element
                return [(table, gradient_of_view(dy, where, table.shape))]
            return [(table, Scatter((dy, node.args[1]), update))]
        case "update":
            shares = _of_base_array, _of_values
            return [
                (a, of(dy, node)) for a, of in zip(node.args, shares, strict=False) if is_wanted(a)
            ]
    given = [StandIn(each) for each in (dy, node, *node.args)]
    pairs = zip(node.args, ELEMENTWISE[node.op], strict=True)
    return [(arg, rule(*given).node) for arg, rule in pairs if rule and is_wanted(arg)]


def gradient_of_view(dy: Node, where: IndexMap, source: Shape) -> Node | Scatter:
    """Sum over what was repeated, and undo a transpose. Only a true part needs a scatter."""
    terms = (sorted(each.terms, key=lambda term: -abs(term[1])) for each in where)
    used = list(dict.fromkeys(a for each in terms for a, _ in each if dy.shape[a] > 1))
    order = used + [axis for axis, n in enumerate(dy.shape) if n > 1 and axis not in used]
    shape, rank = tuple(dy.shape[axis] for axis in order), len(dy.shape)
    moved = picking(order.index(axis) if axis in order else None for axis in range(rank))
    total = view(dy, moved, shape)
    if order != used:
        if total is not dy and dy.op == "multiply":  # so the sum is a product in the source's order
            total = Node("multiply", tuple(view(a, moved, shape) for a in dy.args), shape, dy.dtype)
        summed = Reduction("add", tuple(range(len(used), len(order))))
        total = Node("reduce", (total,), shape[: len(used)], dy.dtype, summed)
    where = compose(where, moved)
    if total.size == math.prod(source) and where == splitting(source, total.shape):
        return StandIn(total).reshape(source).node  # type: ignore[no-any-return]
    return Scatter((total,), Update(where, True))


def _of_reduction(dy: Node, node: Node) -> Node:
    (source,), (combine, axes) = node.args, node.detail
    kept = picking(axis for axis in range(len(source.shape)) if axis not in axes)
    factors = (each.args[0] if each.op == "view" else each for each in source.args)
    if source.op == "multiply" and all(factor.op == "bfloat16" for factor in factors):
        dy = rounded(dy)  # the gradient of a rounded product is two more
    spread: Any = StandIn(view(dy, kept, source.shape))
    x: Any = StandIn(source)
    if combine == "multiply":
        spread = spread * _products_of_the_others(x, axes)
    elif combine != "add":
        is_extreme = x == StandIn(view(node, kept, source.shape))
        count = is_extreme.astype(x.dtype).sum(axes)
        spread = np.where(is_extreme, StandIn(view((StandIn(dy) / count).node, kept, x.shape)), 0)
    return spread.node  # type: ignore[no-any-return]


def _products_of_the_others(x: Any, axes: tuple[int, ...]) -> Any:
    """Dividing the whole product by each factor would fail at a zero."""
    first = range(len(axes))
    moved = np.moveaxis(x, axes, first)
    rows = moved.reshape(-1, *moved.shape[len(axes) :])
    padded = np.pad(rows, [(1, 1)] + [(0, 0)] * (rows.ndim - 1), constant_values=1)
    others = np.cumprod(padded[:-2], 0) * np.cumprod(padded[:1:-1], 0)[::-1]
    return np.moveaxis(others.reshape(moved.shape), first, axes)


def _of_base_array(dy: Node, node: Node) -> Node:
    if node.detail.accumulate or node.detail.joins:
        return dy
    zeros = view(constant(0, dy.dtype), (), node.args[1].shape)
    return node.with_args((dy, zeros, *node.args[2:]))


def _of_values(dy: Node, node: Node) -> Node:
    (_, values, *index), (where, _, choices, _) = node.args, node.detail
    if index:
        table = view(dy, where, (*values.shape, choices))
        return Node("gather", (table, *index), values.shape, dy.dtype)
    return view(dy, where, values.shape)
