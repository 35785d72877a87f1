"""Rewrites a program to run on longer arrays, so that many lengths can share one compiled program.

Each array keeps its real values at the start of each axis, and the rest may hold anything. Only
what reaches along an axis has to change: a reduction, a write, a lookup or a backward loop. Every
number that depends on the real lengths becomes an input.

The longer shapes come from a twin, the same step recorded on a larger batch. It gives no value, so
a twin that does something else can make the rewrite impossible, but not wrong.
"""

import math
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from layerkit.core.parameter import Array
from layerkit.program.indexing import Coordinate, IndexMap, Shape, axes_used, compose, picking
from layerkit.program.program import (
    Node,
    Program,
    UnsupportedError,
    Update,
    constant,
    contents,
    in_order,
    neutral,
    uniform_value,
    view,
)


def padded(
    program: Program, twin: Program, batch: int, changing: Collection[int] = ()
) -> tuple[Program, list[Array]]:
    """Return the program in its twin's shapes, with new inputs, which come first, and their values.

    Args:
        batch: How many of the last inputs are padded. What is written to them is dropped.
        changing: The places in the twin of more constants to turn into inputs.

    Raises:
        UnsupportedError: If the two differ in more than lengths, numbers and where slices start.
    """
    twins, state = _paired(_needed(program, batch), _needed(twin, batch)), program.inputs[:-batch]
    if any(node.shape != twins.get(node, node).shape for node in state):
        raise UnsupportedError("its weights depend on the lengths")
    others = twin.nodes()
    padder = _Padder(twins, {others[place] for place in changing})
    added = tuple(node for node, _ in padder.added)
    new = {node: node.with_args(()) for node in state} | padder.new
    inputs, updates, results = (
        tuple(new[node] for node in nodes)
        for nodes in (
            program.inputs,
            program.updates[:-batch] + program.inputs[-batch:],
            program.results,
        )
    )
    for position, node in enumerate(added + inputs):
        node.detail = position
    return Program(added + inputs, added + updates, results), [value for _, value in padder.added]


def grown(array: Array, shape: Shape) -> Array:
    """Return the array with zeros after it on each axis."""
    longer = np.zeros(shape, array.dtype)
    longer[tuple(map(slice, array.shape))] = array
    return longer


def _needed(program: Program, batch: int) -> list[Node]:
    """Leave out state that a recording merely came across."""
    pairs = zip(program.inputs[:-batch], program.updates, strict=False)
    changed = [node for pair in pairs if pair[0] is not pair[1] for node in pair]
    return in_order([*program.inputs[-batch:], *program.results, *changed])


def _paired(nodes: list[Node], others: list[Node]) -> dict[Node, Node]:
    twins = dict(zip(nodes, others, strict=False))
    for node, other in twins.items():
        mine = node.op, node.dtype, len(node.shape), len(nodes), *map(twins.get, node.sources)
        is_alike = mine == (other.op, other.dtype, len(other.shape), len(others), *other.sources)
        fits = all(own <= length for own, length in zip(node.shape, other.shape, strict=False))
        if not (is_alike and fits) or (node.op == "reduce" and node.detail != other.detail):
            raise UnsupportedError("its operations depend on the lengths")
    return twins


class _Padder:
    def __init__(self, twins: dict[Node, Node], changing: set[Node]) -> None:
        self.twins, self.changing = twins, changing
        self.new: dict[Node, Node] = {}
        self.added: list[tuple[Node, Array]] = []
        self.masks: dict[tuple[int, int], Node] = {}
        carries: dict[Node, Node] = {}
        for node, twin in twins.items():
            new = Node(node.op, tuple(map(self.new.__getitem__, node.args)), twin.shape, node.dtype)
            new.detail = node.detail
            self.new[node] = getattr(self, f"_{node.op}", lambda _, same: same)(node, new)
            if node.later:
                carries[node] = new
        for node in twins:
            if node.later:
                carries[node].later = self.new[node.later]

    # Each rule gets a node, and the same operation on the padded arguments.

    def _constant(self, node: Node, same: Node) -> Node:
        is_equal = (node.shape, node.detail) == (same.shape, self.twins[node].detail)
        if is_equal and self.twins[node] not in self.changing:
            return same
        return self._given(grown(contents(node), same.shape))

    def _reduce(self, node: Node, same: Node) -> Node:
        (term,), (combine, axes) = node.args, node.detail
        if combine == "add" and term.op == "multiply":
            # Masks on the factors stay out of a product's innermost loop.
            factors = (self._masked(factor, axes, 0) for factor in term.args)
            return same.with_args([self.new[term].with_args(factors)])
        return same.with_args([self._masked(term, axes, neutral(combine, node.dtype))])

    def _previous(self, node: Node, same: Node) -> Node:
        if not node.detail or node.shape[0] == same.shape[0]:
            return same
        first = view(same.args[0], picking(range(1, len(same.shape))), same.shape)
        return _where(self._first_places(node.shape[0] - 1, 0, same.shape), same, first)

    def _gather(self, node: Node, same: Node) -> Node:
        table, index = node.args
        lengths = table.shape[-1], self.new[table].shape[-1]
        return same.with_args([self.new[table], self._index(index, *lengths)])

    def _view(self, node: Node, same: Node) -> Node:
        (source,), where, rank = same.args, node.detail, len(node.shape)
        moved = _moved_axis(where, self.twins[node].detail)
        if moved is None:
            return view(source, where, same.shape)
        # Look up each element once, and only then repeat it along the other axes.
        used = sorted(axes_used(where))
        shape = tuple(same.shape[axis] for axis in used)
        narrow = picking(used.index(axis) if axis in used else None for axis in range(rank))
        where, length = compose(where, narrow), source.shape[moved]
        table = view(source, _chosen(where, moved, len(shape)), (*shape, length))
        index = self._places(where[moved], shape, length)
        return view(Node("gather", (table, index), shape, node.dtype), picking(used), same.shape)

    def _reshape(self, node: Node, same: Node) -> Node:
        (source,) = same.args
        old = list(zip(node.args[0].shape, source.shape, strict=True))
        new = list(zip(node.shape, same.shape, strict=True))
        start = _common_length(old, new)
        end = _common_length(old[start:][::-1], new[start:][::-1])
        old, new = old[start : len(old) - end], new[start : len(new) - end]
        if all(real == length for real, length in old + new):
            return same
        # The axes that change become one, in which each element is looked up.
        before, after = same.shape[:start], same.shape[start + len(new) :]
        places = np.arange(length := math.prod(length for _, length in old))
        places = places.reshape([length for _, length in old])[tuple(slice(n) for n, _ in old)]
        places = grown(places.reshape([real for real, _ in new]), tuple(n for _, n in new))
        flat = Node("reshape", (source,), (*before, length, *after), node.dtype)
        rank, stop = len(same.shape), start + len(new)
        where = picking([*range(start), rank, *range(stop, rank)])
        table = view(flat, where, (*same.shape, length))
        index = view(self._given(places), picking(range(start, stop)), same.shape)
        return Node("gather", (table, index), same.shape, node.dtype)

    def _update(self, node: Node, same: Node) -> Node:
        (base, values, *index), update, twin = node.args, node.detail, self.twins[node].detail
        moved, axes = _moved_axis(update.where, twin.where), self._padded_axes(values)
        if index and moved is not None:
            raise UnsupportedError("it scatters into a slice that depends on the lengths")
        index = [self._index(each, update.choices, twin.choices) for each in index]
        if moved is None and len(self._followed(values, update.where, node)) == len(axes):
            # Padding lands on padding.
            kept = update._replace(choices=twin.choices, joins=update.joins and twin.joins)
            return Node("update", (*same.args[:2], *index), same.shape, node.dtype, kept)
        added, choices, where = self._masked(values, axes, 0), twin.choices, update.where
        if moved is not None:
            choices = same.shape[moved]
            index = [self._places(where[moved], added.shape, choices)]
            where = _chosen(where, moved, len(added.shape))

        def adding(start: Node, terms: Node) -> Node:
            detail = Update(where, True, choices)
            return Node("update", (start, terms, *index), same.shape, start.dtype, detail)

        if update.accumulate or update.joins or uniform_value(base) == 0:
            cleared = self.new[base]
        else:
            is_real = self._real(values, axes) or _filled(True, added.shape, bool)
            is_written = adding(_filled(False, same.shape, bool), is_real)
            cleared = _where(is_written, _filled(0, same.shape, node.dtype), self.new[base])
        if not update.accumulate and not _writes_each_once(update.where, values.shape):
            raise UnsupportedError("it assigns to windows whose number depends on the lengths")
        return adding(cleared, added)

    def _given(self, value: Array) -> Node:
        self.added.append((node := Node("input", (), value.shape, value.dtype), value))
        return node

    def _padded_axes(self, node: Node) -> set[int]:
        return {a for a, length in enumerate(self.twins[node].shape) if length != node.shape[a]}

    def _first_places(self, count: int, axis: int, shape: Shape) -> Node:
        """True at this many places of one axis."""
        if (key := (count, shape[axis])) not in self.masks:
            self.masks[key] = self._given(np.arange(shape[axis]) < count)
        return view(self.masks[key], picking([axis]), shape)

    def _real(self, node: Node, axes: Iterable[int]) -> Node | None:
        """False at a node's padding along these axes. None if there are no axes."""
        shape, mask = self.twins[node].shape, None
        for axis in sorted(axes):
            own = self._first_places(node.shape[axis], axis, shape)
            mask = Node("bitwise_and", (mask, own), shape, own.dtype) if mask else own
        return mask

    def _followed(self, node: Node, where: IndexMap, source: Node) -> dict[int, int]:
        """Return the source's axis for each padded axis of a view that is the whole of one."""
        axes = self._padded_axes(node)
        return {
            axis: own
            for own, coordinate in enumerate(where)
            if (axis := coordinate.plain_axis) in axes and source.shape[own] == node.shape[axis]
        }

    def _masked(self, node: Node, axes: Collection[int], fill: Any) -> Node:
        """Fill the padding along these axes: if possible in a view's source, which is smaller."""
        axes, new = self._padded_axes(node) & {*axes}, self.new[node]
        if axes and node.op == "view" and node.detail == self.twins[node].detail:
            followed = self._followed(node, node.detail, source := node.args[0])
            inner = self._masked(source, [followed[a] for a in axes & followed.keys()], fill)
            axes, new = axes - followed.keys(), view(inner, node.detail, new.shape)
        real = self._real(node, axes)
        return _where(real, new, _filled(fill, new.shape, new.dtype)) if real else new

    def _index(self, index: Node, real: int, length: int) -> Node:
        """Make an index harmless at padding, and out of range wherever it was so before."""
        used = axes_used(index.detail) if index.op == "view" else range(len(index.shape))
        new = self._masked(index, used, 0)
        if real == length:
            return new
        limit = view(self._given(np.array(real, new.dtype)), (), new.shape)
        is_inside = Node("less", (new, limit), new.shape, np.dtype(bool))
        return _where(is_inside, new, _filled(length, new.shape, new.dtype))

    def _places(self, coordinate: Coordinate, shape: Shape, length: int) -> Node:
        """A coordinate's value at each point, which for padding is kept below `length`."""
        axes = [axis for axis, _ in coordinate.terms]
        grids = np.indices([shape[axis] for axis in axes], np.int64, sparse=True)
        steps = (step * grid for (_, step), grid in zip(coordinate.terms, grids, strict=True))
        places = np.array(np.clip(sum(steps, coordinate.offset), 0, length - 1), np.int64)
        return view(self._given(places), picking(axes), shape)


def _moved_axis(where: IndexMap, twin: IndexMap) -> int | None:
    """Return the one axis at which two maps differ, if any."""
    moved = [axis for axis, coordinate in enumerate(where) if coordinate != twin[axis]]
    if moved[1:]:
        raise UnsupportedError("a slice depends on the lengths along several axes")
    return moved[0] if moved else None


def _chosen(where: IndexMap, axis: int, rank: int) -> IndexMap:
    """The map, with one coordinate left to an index."""
    return (*where[:axis], *picking([rank]), *where[axis + 1 :])


def _writes_each_once(where: IndexMap, shape: Shape) -> bool:
    is_plain = all(len(coordinate.terms) < 2 for coordinate in where)
    return is_plain and axes_used(where) >= {axis for axis, n in enumerate(shape) if n > 1}


def _common_length(first: list[Any], second: list[Any]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((count for count, (a, b) in pairs if a != b), min(len(first), len(second)))


def _filled(value: Any, shape: Shape, dtype: Any) -> Node:
    return view(constant(value, np.dtype(dtype)), (), shape)


def _where(condition: Node, chosen: Node, other: Node) -> Node:
    return Node("where", (condition, chosen, other), chosen.shape, chosen.dtype)
