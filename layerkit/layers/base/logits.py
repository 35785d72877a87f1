"""Lets a cross-entropy work from the logits behind its probabilities, which cannot saturate.

Arrays are matched by identity and contents. So this holds through any code that passes them on
untouched, and any code that changes them gets the ordinary chain rule. In derived code, the same
fact is a `squashed` mark in the program.
"""

from typing import Any

import numpy as np

from layerkit.core import special
from layerkit.core.parameter import Array
from layerkit.program.program import Node, view
from layerkit.program.scope import pull_back
from layerkit.program.tracer.stand_in import StandIn

EPSILON = 1e-7


class Logits:
    """What lies behind some arrays of one pass."""

    def __init__(self) -> None:
        self._behind: dict[int, tuple[Array, str, Array, object]] = {}

    def note(self, y: Array, squashing: str | None, logits: Array) -> None:
        """Say that y is the "sigmoid" or the "softmax" of the logits."""
        if squashing:
            self._behind[id(y)] = y, squashing, logits, _contents(y, logits)

    def behind(self, y: Array) -> tuple[str, Array] | None:
        """Return what was noted of y, unless it has been written to since."""
        if id(y) not in self._behind:
            return None
        _, kind, values, contents = self._behind[id(y)]
        return (kind, values) if contents == _contents(y, values) else None

    def note_gradient(self, dy: Array, d_logits: Array) -> None:
        """Say what the squashing's `backward` is to make of dy."""
        self.note(dy, "gradient", d_logits)

    def gradient_behind(self, dy: Array) -> Any:
        kind, d_logits = self.behind(dy) or (None, None)
        return d_logits if kind == "gradient" else None

    def note_reshape(self, old: Array, new: Array) -> None:
        if found := self.behind(old):
            kind, values = found
            if kind != "softmax" or old.shape[-1] == new.shape[-1]:
                self.note(new, kind, values.reshape(new.shape))


def logits_behind(node: Node) -> tuple[str, Node] | None:
    """Return what squashing made a node, and of what. It may have been sliced or reshaped since."""
    if node.op == "squashed":
        return node.detail, node.args[1]
    if node.op not in ("view", "reshape") or not (found := logits_behind(node.args[0])):
        return None
    kind, logits = found
    is_whole = node.shape[-1:] == logits.shape[-1:]
    if node.op == "reshape":
        return (kind, node.with_args([logits])) if is_whole or kind == "sigmoid" else None
    if kind == "sigmoid" or (is_whole and node.detail[-1].plain_axis == len(node.shape) - 1):
        return kind, view(logits, node.detail, node.shape)
    return None


def slope(kind: str, p: Array) -> Any:
    """Return the derivative of the logit with respect to the probability, kept finite."""
    p = np.maximum(np.minimum(p, 1 - EPSILON), EPSILON)
    return 1 / (p * (1 - p) if kind == "sigmoid" else p)


def carrier(kind: str, y: Node, logits: Node, dy: Node | None, d_logits: Node) -> tuple[Node, Node]:
    """Join the gradients for probabilities and for their logits, for `Logits.note_gradient`."""
    whole: Any = StandIn(d_logits)
    if dy is not None:
        whole = whole + StandIn(pull_back(getattr(special, kind), logits, dy))  # type: ignore[arg-type]
    return (whole * slope(kind, StandIn(y))).node, whole.node  # type: ignore[arg-type]


def _contents(*arrays: Any) -> list[object]:
    # In a recording, a write gives an array's memory another node.
    return [a.memory.node if hasattr(a, "memory") else a.tobytes() for a in arrays]
