"""Stage 1: run NumPy code once on stand-in arrays, and keep what it did as a program."""

from collections.abc import Callable, Sequence
from typing import Any

from layerkit.compiler.indexing import Shape
from layerkit.compiler.program import DType, Node, Program
from layerkit.compiler.tracer import elementwise, lookups, reductions, views  # noqa: F401  (rules)
from layerkit.compiler.tracer.stand_in import StandIn, lift

Signature = Sequence[tuple[Shape, DType]]


def trace(function: Callable[[list[Any]], Sequence[Any]], signature: Signature) -> Program:
    """Record `function`, which takes a list of arrays, may write to them, and returns arrays."""
    inputs = tuple(
        Node("input", (), shape, dtype, position)
        for position, (shape, dtype) in enumerate(signature)
    )
    arrays = [StandIn(node) for node in inputs]
    results = tuple(lift(result).node for result in function(list(arrays)))
    return Program(inputs, tuple(array.node for array in arrays), results)
