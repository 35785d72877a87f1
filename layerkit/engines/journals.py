"""Lets steps on a large table be undone without a copy of it: each notes the rows it overwrites."""

from collections.abc import Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from layerkit.core.checks import is_finite
from layerkit.core.parameter import Array, Parameter, aligned_zeros
from layerkit.program.program import Node, Program, rewrite
from layerkit.program.sparse import with_rows
from layerkit.program.tracer.lookups import gather
from layerkit.program.tracer.stand_in import StandIn, recording

LEAST_BYTES = 2**22  # a smaller table is quickly copied


class Journal:
    """It has room for one step at least, and takes up memory only as far as it is written."""

    def __init__(self, table: Array) -> None:
        self.table, self.room = table, len(table) // 2
        self.count = aligned_zeros((), np.int64)
        self.rows = aligned_zeros((self.room,), np.int64)
        self.old = aligned_zeros((self.room, *table.shape[1:]), table.dtype)

    def clear(self) -> None:
        self.count[()] = 0

    def touched(self) -> Array:
        # Machine code takes an index that is out of range as the last row, and then reports it.
        return np.minimum(self.rows[: self.count].view(np.uint64), len(self.table) - 1).view("i8")

    def stayed_finite(self) -> bool:
        return is_finite(self.table.take(self.touched(), 0))

    def undo(self) -> None:
        self.table[self.touched()[::-1]] = self.old[: self.count][::-1]  # the earliest is put last


_JOURNALS: WeakKeyDictionary[Parameter, Journal] = WeakKeyDictionary()

Entries = dict[Parameter, tuple[Journal, int]]  # with the number of rows that a step notes


def with_journals(
    step: Program, indices: Mapping[Node, Node], parameters: Mapping[Node, Parameter]
) -> tuple[Program, list[Array], Entries]:
    """Return the step with new inputs, which come first, their arrays, and what it notes."""
    inputs, updates, arrays, entries = list[Node](), list[Node](), list[Array](), Entries()
    after, rests = dict(zip(step.inputs, step.updates, strict=True)), dict[Node, Node]()
    for node, index in indices.items():
        if (parameter := parameters.get(node)) is None or parameter.array.nbytes < LEAST_BYTES:
            continue
        journal = _JOURNALS.get(parameter)
        if journal is None or journal.table is not parameter.array:
            journal = _JOURNALS[parameter] = Journal(parameter.array)
        own = journal.count, journal.rows, journal.old
        first = len(step.inputs) + len(inputs)
        count, rows, old = (
            Node("input", (), a.shape, a.dtype, n) for n, a in enumerate(own, first)
        )
        with recording():
            done: Any = StandIn(count)
            places = np.minimum(done + np.arange(index.size), journal.room - 1).node
            before = gather(StandIn(node), index, 0).node
            updates += [(done + index.size).node, with_rows(rows, places, index)]
            updates.append(with_rows(old, places, before))
        rests[after[node].args[0]] = node
        inputs, arrays = [*inputs, count, rows, old], [*arrays, *own]
        entries[parameter] = journal, index.size
    roots = (*updates, *step.updates, *step.results)
    new, end = tuple(_kept_finite(roots, rests)), len(roots) - len(step.results)
    return Program((*inputs, *step.inputs), new[:end], new[end:]), arrays, entries


def _kept_finite(roots: Sequence[Node], rests: dict[Node, Node]) -> Sequence[Node]:
    """Momentum and decay also move the rows that nobody notes, so those must never need undoing."""

    def rule(old: Node, args: list[Node]) -> Node:
        moved: Any = StandIn(old.with_args(args) if args else old)
        if args and old in rests:
            moved = np.where(np.isfinite(moved), moved, StandIn(rests[old]))
        return moved.node  # type: ignore[no-any-return]

    with recording():
        return rewrite(roots, rule) if rests else roots
