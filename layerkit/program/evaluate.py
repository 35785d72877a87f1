"""Computes a node's value with NumPy, outside a recording. Each value is computed once."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from layerkit.core.einsum import einsum
from layerkit.core.parameter import Array
from layerkit.core.precision import ROUNDED, bfloat16, rounding
from layerkit.program.program import MARKS, Node, contents
from layerkit.program.spelling import Spelling, spell


@np.errstate(all="ignore")
def value_of(root: Node) -> Array:
    """Return the array, which must not be written to."""
    pending, spelled = [root], dict[Node, Spelling]()
    while pending:
        node = pending[-1]
        if node.op == "constant":
            node.value = contents(node)
        elif node.op in MARKS and node.value is None:
            node.value = node.args[0].value
        if node.value is not None:
            pending.pop()
        elif node in spelled:
            node.value = _computed(node, *spelled[node])
        else:
            spelled[node] = spell(node, _has_value)
            pending += spelled[node].operands + _indices(node)
    return root.value  # type: ignore[no-any-return]


def _has_value(node: Node) -> bool:
    return node.value is not None


def _indices(node: Node) -> list[Node]:
    return [node.args[1]] if node.op == "gather" else []


def _computed(node: Node, lines: tuple[str, ...], operands: list[Node]) -> Array:
    for index in _indices(node):
        if (index.value.astype(np.uint64) >= (length := node.args[0].shape[-1])).any():
            raise IndexError(f"An index is out of bounds for an axis of size {length}.")
    function, values = _function(lines, len(operands)), [each.value for each in operands]
    if ROUNDED.get() != "none":  # what is to be rounded has a node of its own
        return np.asarray(rounding("none", function, *values), node.dtype)
    return np.asarray(function(*values), node.dtype)


@functools.lru_cache(maxsize=4096)
def _function(lines: tuple[str, ...], count: int) -> Callable[..., Any]:
    names: dict[str, Any] = {"np": np, "einsum": einsum, "sliding_window_view": sliding_window_view}
    names["bfloat16"] = bfloat16
    # The lines hold only our own spellings and whole numbers.
    arguments = ", ".join(f"a{number}" for number in range(count))
    exec("\n ".join([f"def compute({arguments}):", *lines, "return y"]), names)
    return names["compute"]  # type: ignore[no-any-return]
