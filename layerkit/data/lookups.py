"""Checking, before a model runs, the indices that its layers will look up in tables."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from layerkit.core import checks
from layerkit.core.lock import LAYER_LOCK
from layerkit.core.parameter import Array
from layerkit.layers import Layer
from layerkit.layers.base.tape import Tape

if TYPE_CHECKING:
    from layerkit.graph.graph import Graph, Operation


def lookups_in(graph: Graph) -> list[Operation]:
    """Return the operations whose layer is a table, or has one inside."""
    return [operation for operation in graph.operations if _tables(operation.layer)]


def check_lookup(graph: Graph, lookup: Operation, arrays: list[Array], labels: list[str]) -> None:
    """Refuse inputs that lead to an index which is not a row of its table."""
    layer, source = lookup.layer, lookup.sources[0]
    if layer.index_limit is not None and source < len(arrays):
        _check(layer, arrays[source], labels[source], 0)
        return
    trial = _Trial(graph, lookup)
    step = max(1, checks.CHUNK_ELEMENTS // graph.widest())
    step = min(step, 1024) if graph.is_derived else step  # whose insides may be much wider
    for first in range(0, len(arrays[0]), step):
        trial.run([np.array(array[first : first + step]) for array in arrays], first)


class _AllSeen(BaseException):
    """Ends a trial early. It is no `Exception`, so that users' layers do not catch it."""


class _Trial:
    """Runs the model on NumPy as far as one operation, and watches what reaches its tables."""

    def __init__(self, graph: Graph, lookup: Operation) -> None:
        self.graph, self.layer = graph, lookup.layer
        self.operations = graph.leading_to(lookup.result)
        self.tables = _tables(self.layer)
        self.lookups_in_a_run = 0  # unknown until the first run has ended

    def run(self, chunk: list[Array], first_row: int) -> None:
        self.first_row, self.seen = first_row, 0
        with suppress(_AllSeen), LAYER_LOCK, np.errstate(all="ignore"), Tape(False) as tape:
            tape.watcher = self._watch
            self.graph.forward(chunk, False, self.operations)
        self.lookups_in_a_run = self.seen

    def _watch(self, table: Layer, x: Array) -> None:
        if table not in self.tables:
            return
        what = f"The input of '{table.name}' in '{self.layer.name}'"
        if table is self.layer:
            what = f"The output of '{self.operations[-2].layer.name}'"
        _check(table, np.atleast_1d(x), what, self.first_row)
        self.seen += 1
        if self.seen == self.lookups_in_a_run:
            raise _AllSeen


def _tables(layer: Layer) -> list[Layer]:
    return [member for member in layer.family() if member.index_limit is not None]


def _check(table: Layer, indices: Array, what: str, first_row: int) -> None:
    assert table.index_limit is not None
    checks.check_indices(indices, what, table.index_limit, f"indices for '{table.name}'", first_row)
