"""The mask of an array that derived code has computed, found from its operations."""

import functools
import operator
from collections.abc import Iterable
from typing import Any

from layerkit.core.sandbox import trusted
from layerkit.layers.base.lost_mask import Axes, Lost, reshaped, step_axes
from layerkit.program.indexing import IndexMap
from layerkit.program.program import Node
from layerkit.program.tracer.elementwise import PRIMITIVES

_ON_EACH_ELEMENT: set[str] = {each.__name__ for each in PRIMITIVES}
_ON_EACH_ELEMENT |= {"where", "cast", "watched", "stopped", "squashed"}
_VIEWED = "viewed"


@trusted
def united(masks: Iterable[Any]) -> Any:
    """Return the mask of the steps that are real in any of these that is not None."""
    given = list({id(mask): mask for mask in masks if mask is not None}.values())
    if lost := [mask for mask in given if isinstance(mask, Lost)]:
        return Lost(lost[0].culprit, frozenset[int]().union(*map(step_axes, given)))
    given = [m if m.dtype.kind == "b" else m != 0 for m in given]  # a model's inputs are floats
    rank = max((mask.ndim for mask in given), default=0)
    given = [m if m.ndim == rank else m[(..., *[None] * (rank - m.ndim))] for m in given]
    return functools.reduce(operator.or_, given) if given else None


def key_of(node: Node) -> tuple[Any, ...]:
    """A stand-in that is a view makes a new node each time that it is asked for one."""
    return (node.args[0], node.detail, node.shape) if node.op == "view" else (node,)


def note_node(node: Node, mask: Any, noted: dict[Any, Any]) -> None:
    noted[key_of(node)] = mask
    if node.op == "view" and mask is not None:  # a view of this view is made from the whole array
        axes = _in_source(node.detail, step_axes(mask))
        noted[node.args[0], _VIEWED] = Lost(_culprit(node), axes)


def through_operations(last: Node, noted: dict[Any, Any]) -> Any:
    """Operations on each element carry masks, as in `x + attended`. The others lose them."""
    start, stack = min(key[0].born for key in noted), [last]
    found: dict[Node, Any] = {}
    while stack:
        node = stack[-1]
        if (key := key_of(node)) in noted or node.born < start or node.dtype.kind != "f":
            found[stack.pop()] = noted.get(key)
        elif (node, _VIEWED) in noted:
            found[stack.pop()] = noted[node, _VIEWED]
        elif waiting := [arg for arg in node.args if arg not in found]:
            stack += waiting
        else:
            found[stack.pop()] = _after(node, [found[arg] for arg in node.args])
    mask = found[last]
    return None if isinstance(mask, Lost) and not mask.axes and len(last.shape) < 3 else mask


def _after(node: Node, masks: list[Any]) -> Any:
    if node.op in _ON_EACH_ELEMENT or all(mask is None for mask in masks):
        return united(masks)
    culprit = next((mask.culprit for mask in masks if isinstance(mask, Lost)), _culprit(node))
    axes = [frozenset() if mask is None else step_axes(mask) for mask in masks]
    return Lost(culprit, frozenset(a for a in _moved(node, *axes) if a < len(node.shape)))


def _moved(node: Node, axes: Axes, *of_others: Axes) -> Iterable[int]:
    """Return where an operation puts the steps, given the axes that hold them in each argument."""
    match node.op:
        case "view":
            return (a for n, place in enumerate(node.detail) if n in axes for a, _ in place.terms)
        case "reshape":
            return reshaped(axes, node.args[0].shape, node.shape)
        case "reduce":
            gone = node.detail.axes
            return (a - sum(each < a for each in gone) for a in axes if a not in gone)
        case "update":
            return axes | _in_source(node.detail.where, of_others[0])
    return axes.union(*of_others)


def _in_source(where: IndexMap, axes: Axes) -> Axes:
    return frozenset(n for n, place in enumerate(where) if any(map(place.step, axes)))


def _culprit(node: Node) -> str:
    return f"an array operation ({node.op}) between layers"
