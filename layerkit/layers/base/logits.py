"""Lets a cross-entropy work from the logits behind its probabilities, which cannot saturate.

Arrays are matched by identity and contents. So this holds through any code that passes them on
untouched, and any code that changes them gets the ordinary chain rule.
"""

from typing import Any

from layerkit.core.parameter import Array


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


def _contents(*arrays: Any) -> list[object]:
    # In a recording, a write gives an array's memory another node.
    return [a.memory.node if hasattr(a, "memory") else a.tobytes() for a in arrays]
