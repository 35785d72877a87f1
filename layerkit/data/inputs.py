"""Turning what users pass as x into checked arrays, one for each input."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from layerkit.core import checks
from layerkit.core.parameter import Array
from layerkit.data.lookups import check_lookup, lookups_in
from layerkit.graph.topology import in_order
from layerkit.layers import Normalization
from layerkit.layers.base.symbolic import Shape

if TYPE_CHECKING:
    from layerkit.graph.graph import Graph
    from layerkit.graph.topology import Ports


class InputReader:
    """Checks shapes, values and table indices, and matches data frames' columns by name.

    Args:
        widen: Is shown arrays of other lengths first, if the model may take them.
    """

    def __init__(
        self, ports: Ports, graph: Graph, widen: Callable[[list[Array]], None] | None
    ) -> None:
        self.widen = widen
        self.names, self.graph, self.dtype = ports.names, graph, graph.dtype.name
        self.tensors, self.shapes = ports.tensors, [tensor.shape for tensor in ports.tensors]
        self.lookups = lookups_in(graph)
        simple = len(self.shapes) == 1 and not self.lookups
        self._simple_row = self.shapes[0][1:] if simple else None
        members = (member for layer in graph.layers for member in layer.family())
        self._unchecked = [member for member in members if isinstance(member, Normalization)]
        self._adapted = [op for op in graph.operations if isinstance(op.layer, Normalization)]

    def read(self, x: Any, what: str = "x") -> list[Array]:
        """Return the arrays in the caller's dtypes and, where they were arrays, not copied."""
        if (
            not self._unchecked
            and type(x) is np.ndarray
            and x.shape[1:] == self._simple_row
            and x.dtype.kind == "f"
            and x.ndim
            and len(x)
        ):
            checks.check_finite(x, what, self.dtype)
            return [x]
        arrays = self.arrange(x, what)
        self.check(arrays, what)
        return arrays

    def read_for_later(self, x: Array) -> tuple[list[Array], Callable[[], None] | None]:
        """Return the arrays and, if only finiteness is left to check, the function that does."""
        if self.lookups or x.dtype != self.dtype:
            return self.read(x), None
        return (arrays := self.arrange(x)), partial(self.check, arrays)

    def arrange(self, x: Any, what: str = "x") -> list[Array]:
        """Return an array of the right shape for each input, without looking at the values."""
        for layer in self._unchecked:
            layer.require_statistics()
        self._unchecked = []
        labels = self._labels(what)
        arrays = [
            checks.as_numbers(checks.by_name(item, names, label), label)
            for item, names, label in zip(
                self._items(x, what), self._expected(), labels, strict=True
            )
        ]
        for number, (array, label) in enumerate(zip(arrays, labels, strict=True)):
            shape = self.shapes[number]
            if self.widen and array.ndim == len(shape) and not checks.fit_shape(array.shape, shape):
                self.widen(arrays)
                self.shapes = [tensor.shape for tensor in self.tensors]
            if (fitted := checks.fit_shape(array.shape, self.shapes[number])) is None:
                hint = " For one example, pass x[None]." if array.shape == shape[1:] else ""
                raise ValueError(
                    f"{label} has shape {array.shape}, but the model takes {shape}.{hint}"
                )
            arrays[number] = array.reshape(fitted)
        if len({len(array) for array in arrays}) > 1:
            counts = {label: len(array) for label, array in zip(labels, arrays, strict=True)}
            raise ValueError(f"The inputs have different numbers of rows: {counts}.")
        return arrays

    def check(self, arrays: list[Array], what: str = "x") -> None:
        """Check the values in arranged arrays."""
        labels = self._labels(what)
        for array, label in zip(arrays, labels, strict=True):
            checks.check_finite(array, label, self.dtype)
        for lookup in self.lookups:
            check_lookup(self.graph, lookup, arrays, labels)

    def like(self, x: Any, arrays: list[Array]) -> list[Array]:
        """Put the columns of an array for each input in the order that x's data frames have."""
        given = map(checks.column_names, self._items(x, "x"))
        return [
            array[:, [expected.index(name) for name in names]]
            if expected and names and names != expected
            else array
            for array, expected, names in zip(arrays, self._expected(), given, strict=True)
        ]

    def remember_columns(self, x: Any) -> None:
        """Have later data frames matched to the first that the model trains on."""
        if type(x) is not np.ndarray or self._adapted:
            given = map(checks.column_names, self._items(x, "x"))
            for tensor, old, new in zip(self.tensors, self._expected(), given, strict=True):
                tensor.name_columns(old or new)

    def _labels(self, what: str) -> list[str]:
        return [what] if len(self.names) == 1 else [f"{what}['{name}']" for name in self.names]

    def _items(self, x: Any, what: str) -> list[Any]:
        return in_order(unwrap(x, len(self.shapes[0])), self.names, what)

    def _expected(self) -> list[list[str] | None]:
        adapted = {op.sources[0]: vars(op.layer).get("columns") for op in self._adapted[::-1]}
        return [each.known_columns() or adapted.get(n) for n, each in enumerate(self.tensors)]


def unwrap(data: Any, rank: int) -> Any:
    """Take a whole data set out of a list of one, in which Keras users often pass it."""
    if isinstance(data, list | tuple) and len(data) == 1 and getattr(data[0], "ndim", 0) >= rank:
        return data[0]
    return data


def shape_of(x: Any) -> Shape:
    """Return the input shape that a model without one should be built for."""
    if isinstance(x, Mapping):
        raise ValueError("A Sequential model without an Input takes one array, not a dict.")
    return (None, *(checks.as_numbers(x, "x").shape[1:] or (1,)))
