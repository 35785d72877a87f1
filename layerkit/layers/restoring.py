"""Lets whoever rebuilds a saved model refuse a step before it takes memory."""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, Protocol


class Budget(Protocol):
    def admit_weight(self, shape: Sequence[int]) -> None:
        """Raise an error if this weight may not be created."""

    def admit_call(self, layer: Any, input_shape: Any) -> None:
        """Raise an error if this layer may not be tried on input of this shape."""


# While this is set, initializers do not run: saved values are about to replace theirs.
BUDGET: ContextVar[Budget | None] = ContextVar("budget", default=None)
