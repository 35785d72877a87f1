"""Index maps: how a view, or a loop, finds its elements in an array.

Transposes, broadcasts, slices and sliding windows are all the same thing here. Each coordinate in
the source is a constant plus multiples of the view's coordinates.
"""

from collections.abc import Iterable
from typing import NamedTuple

Shape = tuple[int, ...]


class Coordinate(NamedTuple):
    """`offset + sum(step * index[axis] for axis, step in terms)`."""

    offset: int = 0
    terms: tuple[tuple[int, int], ...] = ()

    @property
    def plain_axis(self) -> int | None:
        """The axis that this coordinate simply copies, if it does."""
        if self.offset == 0 and len(self.terms) == 1 and self.terms[0][1] == 1:
            return self.terms[0][0]
        return None

    def step(self, axis: int | None) -> int:
        return next((step for own, step in self.terms if own == axis), 0)

    def __str__(self) -> str:
        parts = [f"i{axis}" if step == 1 else f"{step}*i{axis}" for axis, step in self.terms]
        if self.offset or not parts:
            parts.append(str(self.offset))
        return "+".join(parts)


IndexMap = tuple[Coordinate, ...]  # one coordinate for each axis of the source


def picking(axes: Iterable[int | None]) -> IndexMap:
    """Source axis `a` follows the view's axis `axes[a]`, or stays at 0 where that is None."""
    return tuple(Coordinate(0, () if axis is None else ((axis, 1),)) for axis in axes)


def identity(rank: int) -> IndexMap:
    return picking(range(rank))


def compose(outer: IndexMap, inner: IndexMap) -> IndexMap:
    """The map of a view (`inner`) of a view (`outer`)."""
    composed = []
    for offset, terms in outer:
        steps: dict[int, int] = {}
        for middle, scale in terms:
            offset += scale * inner[middle].offset
            for axis, step in inner[middle].terms:
                steps[axis] = steps.get(axis, 0) + scale * step
        composed.append(Coordinate(offset, tuple(sorted(t for t in steps.items() if t[1]))))
    return tuple(composed)


def axes_used(index_map: IndexMap) -> set[int]:
    return {axis for coordinate in index_map for axis, _ in coordinate.terms}


def splitting(source: Shape, shape: Shape) -> IndexMap | None:
    """The map of a reshape that only splits axes. None if it has to merge some."""
    coordinates = []
    axis = 0
    for remaining in source:
        terms = []
        while remaining > 1:
            if remaining % shape[axis]:
                return None
            remaining //= shape[axis]
            if shape[axis] > 1:
                terms.append((axis, remaining))
            axis += 1
        coordinates.append(Coordinate(0, tuple(terms)))
    return tuple(coordinates)


def describe(index_map: IndexMap) -> str:
    return f"[{', '.join(map(str, index_map))}]"
