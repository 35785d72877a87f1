"""Run NumPy code once on stand-in arrays, and keep what it did as a program."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from layerkit.program.indexing import Shape
from layerkit.program.program import MARKS, DType, Node, Program, in_order, rewrite, view
from layerkit.program.tracer import (  # noqa: F401
    derived,
    elementwise,
    lookups,
    reductions,
    views,
)
from layerkit.program.tracer.stand_in import StandIn, lift, recording

Signature = Sequence[tuple[Shape, DType]]


def trace(function: Callable[[list[Any]], Sequence[Any]], signature: Signature) -> Program:
    """Record `function`, which takes a list of arrays, may write to them, and returns arrays."""
    inputs = tuple(
        Node("input", (), shape, dtype, position)
        for position, (shape, dtype) in enumerate(signature)
    )
    arrays = [StandIn(node) for node in inputs]
    with recording(), np.errstate(all="ignore"):
        results = tuple(lift(result).node for result in function(list(arrays)))
    return Program(inputs, tuple(array.node for array in arrays), results)


def without_marks(program: Program) -> tuple[Program, bool]:
    """Return the program as the compiler takes it, and whether it had any marks."""
    roots, count = program.updates + program.results, len(program.updates)
    if MARKS.isdisjoint(node.op for node in in_order(roots)):
        return program, False

    def rule(old: Node, args: list[Node]) -> Node:
        if old.op == "view":
            return view(args[0], old.detail, old.shape)
        return args[0] if old.op in MARKS else old.with_args(args) if args else old

    new = tuple(rewrite(roots, rule))
    return Program(program.inputs, new[:count], new[count:]), True
