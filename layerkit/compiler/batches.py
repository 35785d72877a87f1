"""Wraps a program for one batch, so that it fetches its own rows and delivers its own results.

The step's inputs are its state and then its batch. The wrapped program's inputs are the state,
the whole data arrays, the outputs, one flag for an index out of range and, if it has one, the
order of the rows.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from layerkit.compiler.indexing import Shape
from layerkit.compiler.kernels import Port
from layerkit.compiler.program import Node, Program, contents, in_order, rewrite
from layerkit.compiler.tracer import trace
from layerkit.compiler.tracer.lookups import gather
from layerkit.compiler.tracer.stand_in import StandIn
from layerkit.parameter import Array

ANY_NUMBER_OF_ROWS = 2**40
FLAG = ((), np.dtype(bool))


class Loop(NamedTuple):
    """A program, and how its inputs move on from one step to the next."""

    program: Program
    ports: tuple[Port, ...]
    rows: int
    many_steps: bool


def without_settings(step: Program) -> tuple[Program, list[Array]]:
    """Turn the numbers in scalar arithmetic into inputs, which come first, and return their values.

    These are settings such as a schedule's rate. Reading them costs nothing beside the work on
    arrays, and a search over them can then reuse one compilation.
    """
    settings: dict[Node, Array] = {}

    def as_input(node: Node) -> Node:
        if node.op != "constant" or node.dtype.kind != "f":
            return node
        setting = Node("input", (), (), node.dtype, len(step.inputs) + len(settings))
        settings[setting] = contents(node).copy()
        return setting

    def replace(old: Node, args: list[Node]) -> Node:
        if old.is_elementwise and not old.shape:
            return old.with_args(map(as_input, args))
        return old.with_args(args) if args else old

    new, count = rewrite(step.updates + step.results, replace), len(step.inputs)
    program = Program((*settings, *step.inputs), (*settings, *new[:count]), tuple(new[count:]))
    return program, list(settings.values())


def summing(step: Program, strides: Sequence[Shape], many_steps: bool, unsummed: int = 0) -> Loop:
    """Take batches in a given order, and add each result to a float64 total for the pass.

    The last `unsummed` results are written to an output instead, in the order of their rows.
    """
    state, batch = step.inputs[: -len(strides)], step.inputs[-len(strides) :]
    rows, count = batch[0].shape[0], len(step.results) - unsummed
    summed, kept = step.results[:count], step.results[count:]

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
    """Take consecutive batches, and write each result's rows to an output."""
    state, batch = step.inputs[: -len(strides)], step.inputs[-len(strides) :]
    rows = batch[0].shape[0]

    def body(arrays: list[Any]) -> list[Any]:
        *data, flag = arrays[len(state) :]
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
