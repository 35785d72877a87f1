"""Wraps a program for one batch, so that it fetches its own rows and delivers its own results.

The step's inputs are its state and then its batch. The wrapped program's inputs are the state,
the whole data arrays, the outputs, one flag for an index out of range and, if it has one, the
order of the rows.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from layerkit.program.indexing import Shape
from layerkit.program.program import Node, Program, in_order, rewrite
from layerkit.program.tracer import trace
from layerkit.program.tracer.lookups import gather
from layerkit.program.tracer.stand_in import StandIn

ANY_NUMBER_OF_ROWS = 2**40
FLAG = ((), np.dtype(bool))


class Port(NamedTuple):
    """How an input lies in the caller's memory."""

    strides: Shape | None = None  # in elements; None for C order
    row_bytes: int = 0  # how far it moves for each row that the loop has done
    pass_bytes: int = 0  # and for each pass

    @property
    def moves(self) -> bool:
        return bool(self.row_bytes or self.pass_bytes)


class Loop(NamedTuple):
    """A program, and how its inputs move on from one step to the next."""

    program: Program
    ports: tuple[Port, ...]
    rows: int
    many_steps: bool


def summing(step: Program, strides: Sequence[Shape], many_steps: bool, unsummed: int = 0) -> Loop:
    """Take batches in a given order, and add each result to a float64 total for the pass.

    The last `unsummed` results are written to an output instead, in the order of their rows.
    """
    state, batch = step.inputs[: -len(strides)], step.inputs[-len(strides) :]
    rows, count = batch[0].shape[0], len(step.results) - unsummed
    summed, kept = step.results[:count], step.results[count:]
    if any(node.shape[:1] != (rows,) for node in kept):
        raise ValueError("a result that is kept whole must have a row for each example")

    def body(arrays: list[Any]) -> list[Any]:
        *data, flag, order = arrays[len(state) :]
        fetched = [gather(array, order.node, 0) for array in data[: len(batch)]]
        results = _call(step, arrays[: len(state)], fetched, flag)
        for number, (output, result) in enumerate(zip(data[len(batch) :], results, strict=True)):
            output[...] = output + result if number < count else result
        return []

    signature = [
        *((node.shape, node.dtype) for node in state),
        *(((ANY_NUMBER_OF_ROWS, *node.shape[1:]), node.dtype) for node in batch),
        *((node.shape, np.dtype(np.float64)) for node in summed),
        *((node.shape, node.dtype) for node in kept),
        FLAG,
        ((rows,), np.dtype(np.int64)),
    ]
    ports = (
        *[Port()] * len(state),
        *map(Port, strides),
        *(Port(pass_bytes=8 * node.size) for node in summed),
        *(Port(row_bytes=node.size // rows * node.dtype.itemsize) for node in kept),
        Port(),
        Port(row_bytes=8),
    )
    return Loop(trace(body, signature), ports, rows, many_steps)


def collecting(step: Program, strides: Sequence[Shape], many_steps: bool) -> Loop:
    """Take consecutive batches, and write each result's rows to an output.

    With `many_steps`, the flag also reports data that is not finite, which spares a pass over it.
    """
    state, batch = step.inputs[: -len(strides)], step.inputs[-len(strides) :]
    rows = batch[0].shape[0]

    def body(arrays: list[Any]) -> list[Any]:
        *data, flag = arrays[len(state) :]
        for array in data[: len(batch) * many_steps]:
            flag |= array.dtype.kind == "f" and (~np.isfinite(array)).any()
        results = _call(step, arrays[: len(state)], data[: len(batch)], flag)
        for output, result in zip(data[len(batch) :], results, strict=True):
            output[...] = result
        return []

    signature = [*((node.shape, node.dtype) for node in step.inputs + step.results), FLAG]
    ports = (
        *[Port()] * len(state),
        *(Port(s, s[0] * node.dtype.itemsize) for s, node in zip(strides, batch, strict=True)),
        *(Port(row_bytes=node.size // rows * node.dtype.itemsize) for node in step.results),
        Port(),
    )
    return Loop(trace(body, signature), ports, rows, many_steps)


def _call(step: Program, state: list[StandIn], batch: list[StandIn], flag: Any) -> list[StandIn]:
    """Replay the step. What it writes to its batch is dropped, so the data is never changed."""
    arguments = dict(zip(step.inputs, [array.node for array in state + batch], strict=True))
    roots = step.updates[: len(state)] + step.results
    lookups = [
        (node.args[1], node.args[0].shape[-1])
        if node.op == "gather"
        else (node.args[2], node.detail.choices)
        for node in in_order(roots)
        if node.op == "gather" or (node.op == "update" and node.args[2:])
    ]

    def replay(old: Node, args: list[Node]) -> Node:
        return arguments.get(old) or old.with_args(args)

    new = rewrite([*roots, *(index for index, _ in lookups)], replay)
    for array, node in zip(state, new, strict=False):
        array.write(node)
    for index, (_, length) in zip(new[len(roots) :], lookups, strict=True):
        flag |= (StandIn(index).astype(np.uint64) >= length).any()
    return [StandIn(node) for node in new[len(state) : len(roots)]]
