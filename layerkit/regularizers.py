"""Penalties on weights, which are added to the loss."""

from collections.abc import Callable
from typing import Any

import numpy as np

from layerkit.core.config import Configurable, resolve
from layerkit.core.errors import number
from layerkit.core.parameter import Array
from layerkit.core.sandbox import trusted
from layerkit.program.program import constant
from layerkit.program.scope import plain, pull_back
from layerkit.program.tracer.stand_in import StandIn, lift


class Regularizer(Configurable):
    """Subclasses define the penalty, `__call__`. Its `gradient` is derived unless they give it."""

    def __call__(self, weight: Array) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(weight).")

    def gradient(self, weight: Array) -> Any:
        return _derived(self, weight)


class FunctionRegularizer(Regularizer):
    """function(w)."""

    def __init__(self, function: Callable[[Array], Any]) -> None:
        self.function = function

    def __call__(self, weight: Array) -> Any:
        return self.function(weight)


@trusted
def _derived(penalty: Regularizer, weight: Array) -> Any:
    gradient = pull_back(penalty, lift(weight).node, constant(1.0))
    return np.zeros_like(weight) if gradient is None else plain(StandIn(gradient))


class L1L2(Regularizer):
    """l1 Σ|w| + l2 Σw²."""

    def __init__(self, l1: float = 0.0, l2: float = 0.0) -> None:
        self.l1, self.l2 = number("l1", l1), number("l2", l2)

    def __call__(self, weight: Array) -> Any:
        absolute = self.l1 * np.abs(weight).sum() if self.l1 else 0.0
        return absolute + self.l2 * np.square(weight).sum() if self.l2 else absolute

    def gradient(self, weight: Array) -> Any:
        squared = 2 * self.l2 * weight
        return squared + self.l1 * np.sign(weight) if self.l1 else squared


class L1(L1L2):
    """l1 Σ|w|."""

    def __init__(self, l1: float = 0.01) -> None:
        super().__init__(l1=l1)


class L2(L1L2):
    """l2 Σw²."""

    def __init__(self, l2: float = 0.01) -> None:
        super().__init__(l2=l2)


l1, l2, l1_l2 = L1, L2, L1L2


def get(identifier: Any) -> Regularizer | None:
    """Return the regularizer for a name, an instance or a function, or None for None."""
    if identifier is None:
        return None
    if callable(identifier) and not isinstance(identifier, (Regularizer, type)):
        return FunctionRegularizer(identifier)
    return resolve(identifier, Regularizer, {"l1": L1, "l2": L2, "l1_l2": L1L2})
