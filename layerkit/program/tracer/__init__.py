"""Run NumPy code once on stand-in arrays, and keep what it did as a program."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from layerkit.program.indexing import Shape
from layerkit.program.program import DType, Node, Program
from layerkit.program.tracer import derived, elementwise, lookups, reductions, views  # noqa: F401
from layerkit.program.tracer.stand_in import FAILURES, StandIn, lift

Signature = Sequence[tuple[Shape, DType]]


def trace(function: Callable[[list[Any]], Sequence[Any]], signature: Signature) -> Program:
    """Record `function`, which takes a list of arrays, may write to them, and returns arrays."""
    inputs = tuple(
        Node("input", (), shape, dtype, position)
        for position, (shape, dtype) in enumerate(signature)
    )
    arrays = [StandIn(node) for node in inputs]
    failures: list[Exception] = []
    token = FAILURES.set(failures)
    try:
        with np.errstate(all="ignore"):
            results = tuple(lift(result).node for result in function(list(arrays)))
    finally:
        FAILURES.reset(token)
    if failures:  # the function caught it, and may have gone another way than it does on NumPy
        raise failures[0]
    return Program(inputs, tuple(array.node for array in arrays), results)
