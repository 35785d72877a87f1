"""Rewrites work on a table's gradient, which is zero in all but a few rows, as work on those rows.

Whatever is computed from such a gradient, element by element, has two parts: the rows that were
looked up, and the rest, which is the same formula with a gradient of zero. Under SGD the rest turns
out to be the table as it was, and costs nothing.
"""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from layerkit.program.indexing import axes_used, picking
from layerkit.program.program import (
    Node,
    Program,
    Update,
    constant,
    in_order,
    rewrite,
    uniform_value,
    view,
)
from layerkit.program.simplify import simplify_elementwise
from layerkit.program.tracer.lookups import gather
from layerkit.program.tracer.stand_in import StandIn, recording

SPARSITY = 8  # a table must have this many rows for each that a step looks up
LEAST_SIZE = 2**16
INDEX = np.dtype(np.int64)


def by_rows(program: Program) -> tuple[Program, dict[Node, Node]]:
    """Return the new program and, for each input that is such a table, the index of those rows."""
    if not any(map(_adds_rows, program.nodes())):
        return program, {}
    roots = program.updates + program.results
    roots = tuple(rewrite(roots, lambda old, args: old.with_args(args) if args else old))
    nodes = in_order(roots)  # which are copies, and may be changed
    with recording():
        tables = {node: table for table in _tables(nodes) for node in table.members}
        for node in (node for node in nodes if node not in tables):
            if node.op == "reduce" and (table := tables.get(node.args[0])):
                table.narrow(node)
            node.args = tuple(tables[a].whole(a) if a in tables else a for a in node.args)
        new = tuple(tables[root].whole(root) if root in tables else root for root in roots)
    pairs = zip(program.inputs, roots, strict=False)
    indices = {old: tables[root].index for old, root in pairs if root in tables}
    count = len(program.inputs)
    return Program(program.inputs, new[:count], new[count:]), indices


def with_rows(table: Node, index: Node, rows: Node, accumulate: bool = False) -> Node:
    """Return the table with `rows` put at or added to `index`. Of equal indices the last wins."""
    rank, lead = len(rows.shape), len(index.shape)
    update = Update(picking([rank, *range(lead, rank)]), accumulate, table.shape[0])
    spread = view(index, picking(range(lead)), rows.shape)
    return Node("update", (table, rows, spread), table.shape, table.dtype, update)


def _adds_rows(node: Node) -> bool:
    """Whether it is `np.add.at(table, index, rows)`."""
    if node.op != "update" or not node.args[2:] or node.size < LEAST_SIZE:
        return False
    _, rows, index = node.args
    rank = len(rows.shape)
    if (lead := rank - len(node.shape) + 1) < 0 or rows.shape[lead:] != node.shape[1:]:
        return False
    used = axes_used(index.detail) if index.op == "view" else range(rank)
    usual = Update(picking([rank, *range(lead, rank)]), True, node.shape[0])
    return node.detail == usual and all(axis < lead for axis in used)


def _index_of(adding: Node) -> Node:
    """One number for each row that is added."""
    index, width = adding.args[2], len(adding.shape) - 1
    lead = len(index.shape) - width
    return view(index, picking([*range(lead), *[None] * width]), index.shape[:lead])


def _tables(nodes: list[Node]) -> list["_Table"]:
    """Gather what is computed element by element from the same few rows."""
    leader: dict[Node, Node] = {}

    def first(node: Node) -> Node:
        while leader[node] is not node:
            node = leader[node]
        return node

    for node in nodes:
        if _adds_rows(node) and (node.args[0] in leader or uniform_value(node.args[0]) == 0):
            leader[node] = leader.get(node.args[0], node)
        elif node.is_elementwise and (firsts := [first(a) for a in node.args if a in leader]):
            leader |= dict.fromkeys([node, *firsts], firsts[0])
    groups: dict[Node, list[Node]] = defaultdict(list)
    for node in leader:
        groups[first(node)].append(node)
    return [_Table(group) for group in groups.values() if _is_worthwhile(group)]


def _is_worthwhile(members: list[Node]) -> bool:
    """Not if many rows are touched, nor if the whole table has to be computed anyway."""
    indices, inside = [_index_of(node) for node in members if node.op == "update"], set(members)
    pending = [arg for node in members if node.is_elementwise for arg in node.args]
    while pending:
        if (node := pending.pop()) not in inside and node.op != "input" and not _is_broadcast(node):
            if not node.is_elementwise:
                return False
            pending += node.args
    is_few = SPARSITY * sum(index.size for index in indices) <= members[0].shape[0]
    return is_few and inside.isdisjoint(in_order(indices))


def _is_broadcast(node: Node) -> bool:
    return node.op == "view" and 0 not in axes_used(node.detail)


class _Table:
    """Each member in two parts. Its `rows` has a row for each number in `index`.

    Where a number is repeated, its last place has the whole gradient, and the others have none.
    """

    def __init__(self, members: list[Node]) -> None:
        self.members = members
        indices = {node: _index_of(node) for node in members if node.op == "update"}
        flat: list[Any] = [StandIn(index).reshape(-1) for index in indices.values()]
        joined: Any = np.concatenate(flat)
        self.index: Node = joined.node
        self.shape = (self.index.size, *members[0].shape[1:])
        scratch = Node("empty", (), members[0].shape[:1], np.dtype(np.int32), members[0].born)
        last_places = with_rows(
            scratch, self.index, constant(range(self.index.size), scratch.dtype)
        )
        self._rows: dict[Node, Node] = {}
        self.rest: dict[Node, Node] = {}
        for node in members:
            if node in indices:
                base, added, _ = node.args
                places = gather(StandIn(last_places), indices[node], 0).astype(INDEX).node
                self._rows[node] = with_rows(self.rows(base), places, added, accumulate=True)
                self.rest[node] = self.rest.get(base, base)
            else:
                self.rest[node] = _simplified(
                    node.with_args(self.rest.get(a, a) for a in node.args)
                )
                self.rows(node)

    def rows(self, node: Node) -> Node:
        if node not in self._rows:
            if node.op == "input":
                self._rows[node] = gather(StandIn(node), self.index, 0).node
            elif node.op == "view":
                self._rows[node] = view(node.args[0], node.detail, self.shape)
            else:
                args = tuple(map(self.rows, node.args))
                self._rows[node] = replace(node, args=args, shape=self.shape)
        return self._rows[node]

    def whole(self, node: Node) -> Node:
        return with_rows(self.rest[node], self.index, self.rows(node))

    def narrow(self, reduction: Node) -> None:
        """Leave the other rows out of a norm, to which they add nothing."""
        (term,), combine = reduction.args, reduction.detail.combine
        is_norm = combine == "add" or (combine, term.op) == ("maximum", "absolute")
        if is_norm and not reduction.shape and uniform_value(self.rest[term]) == 0:
            reduction.args = (self.rows(term),)


def _simplified(node: Node) -> Node:
    """Also takes 0 * x and 0 / x to be 0. Where they are not, the rows become NaN as well."""
    factors = {"multiply": node.args, "divide": node.args[:1]}.get(node.op, ())
    zeros = (arg for arg in factors if uniform_value(arg) == 0)
    return next(zeros, None) or simplify_elementwise(node)
