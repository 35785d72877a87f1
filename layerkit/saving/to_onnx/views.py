"""Reading an array through an index map, or at computed positions."""

import math

from layerkit.program.indexing import Coordinate, IndexMap, Shape
from layerkit.saving.to_onnx.graph import Axes, OnnxGraph, Value, joined, singly
from layerkit.saving.to_onnx.sizes import Length, when_long


def view(graph: OnnxGraph, source: Value, where: IndexMap, shape: Shape) -> Value:
    """Replace each axis of the source with the axes that its coordinate is made of."""
    name, done, waiting = source.name, list[int](), list(source.axes.values())
    for own in source.axes:
        coordinate, length, place = where[own], waiting.pop(0), len(done)
        terms = sorted(coordinate.terms, key=lambda term: -abs(when_long(term[1])))
        lengths = [shape[axis] for axis, _ in terms]
        if len(terms) == 1:
            name = _sliced(graph, name, place, length, coordinate, lengths[0])
        elif is_split(coordinate, shape, length):
            name = graph.reshape(name, [*(shape[axis] for axis in done), *lengths, *waiting])
        else:
            at = positions(graph, Coordinate(coordinate.offset, tuple(terms)), shape)
            name = graph.op("Gather", name, at, axis=place)
        done += [axis for axis, _ in terms]
    return _diagonals(graph, name, source, done, shape)


def _sliced(
    graph: OnnxGraph, name: str, place: int, length: Length, at: Coordinate, count: Length
) -> str:
    start, ((_, step),) = at
    if (start, count) == (0, length):
        return name
    last = start + (count - 1) * step
    # Going backwards, the end is counted from the back: -1 would not mean "before element 0".
    end = last + 1 if when_long(step) > 0 else last - 1 - length
    return graph.op("Slice", name, [start], [end], [place], [step])


def is_split(coordinate: Coordinate, shape: Shape, length: Length) -> bool:
    """Whether the coordinate visits a whole axis once and in order, as a reshape does."""
    covered = 1
    for axis, step in sorted(coordinate.terms, key=lambda term: when_long(term[1])):
        if shape[axis] != 1 and step != covered:
            return False
        covered *= shape[axis]
    return coordinate.offset == 0 and covered == length


def positions(graph: OnnxGraph, coordinate: Coordinate, shape: Shape) -> str:
    """The coordinate's values, with an axis for each of its terms."""
    name = graph.scalar(coordinate.offset)
    for axis, step in coordinate.terms:
        moves = graph.op("Mul", graph.arange(shape[axis]), graph.scalar(step))
        name = graph.op("Add", graph.op("Unsqueeze", name, [-1]), moves)
    return name


def _diagonals(graph: OnnxGraph, name: str, source: Value, axes: list[int], shape: Shape) -> Value:
    """Where an axis occurs more than once, keep the elements at which its copies agree."""
    copies = {axis: {p: shape[axis] for p, a in enumerate(axes) if a == axis} for axis in axes}
    numbered = Value(name, source.dtype, {place: shape[axis] for place, axis in enumerate(axes)})
    name = graph.grouped(numbered, list(copies.values()))
    for place, (axis, group) in enumerate(copies.items()):
        if len(group) > 1:
            step = sum(math.prod([shape[axis]] * power) for power in range(len(group)))
            name = graph.op("Slice", name, [0], [math.prod(group.values())], [place], [step])
    return Value(name, source.dtype, {axis: shape[axis] for axis in copies})


def gather(graph: OnnxGraph, table: Value, index: Value, choices: Axes) -> Value:
    """Pick along the table's axis `choices`, as the index says."""
    (picked,) = choices
    if picked not in table.axes:
        return table
    if table.axes.keys().isdisjoint(index.axes):
        name = graph.op("Gather", table.name, index.name, axis=list(table.axes).index(picked))
        groups = [index.axes if group == choices else group for group in singly(table.axes)]
        return Value(name, table.dtype, joined(groups))
    leading, picks = singly(table.without(choices)), index.without(table.axes)
    rows, at = graph.grouped(table, [*leading, choices]), graph.grouped(index, [*leading, picks])
    name = graph.op("GatherElements", rows, at, axis=-1)
    return graph.ungrouped(name, table.dtype, [*leading, picks])
