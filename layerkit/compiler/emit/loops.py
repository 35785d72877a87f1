"""The ways to walk over a kernel's axes: by element, by vector and by panel."""

from collections.abc import Iterator, Sequence

from layerkit.compiler.emit.builder import Carried, Function, Integer
from layerkit.compiler.emit.expressions import Expressions, Index, Lanes, Point
from layerkit.compiler.schedule.kernels import Access, Kernel
from layerkit.compiler.schedule.phases import Phase
from layerkit.compiler.target import Vectors

UNROLL_BUDGET = 160  # instructions; more would cost compile time and gain little


def at(point: Point, axis: int | None, index: Index) -> Point:
    return point if axis is None else {**point, axis: index}


class Loops:
    """One kernel's loops, over one task's share. Each generator's body becomes a loop's body."""

    def __init__(self, function: Function, kernel: Kernel, phase: Phase, vectors: Vectors) -> None:
        self.function, self.kernel, self.vectors = function, kernel, vectors
        pointers = {buffer: f"%b{number}" for number, buffer in enumerate(kernel.buffers)}
        self.expressions = Expressions(function, pointers, vectors)
        self.ranges: list[tuple[Integer, Integer]] = [(0, extent) for extent in kernel.extents]
        self.stretches = [kernel.stretches(axis) for axis in range(len(kernel.extents))]
        if kernel in phase.split:
            axis, start = phase.split[kernel], function.times("%task", phase.chunk)
            stop = function.least(function.add(start, phase.chunk), phase.extent)
            self.ranges[axis] = start, stop
        if kernel.window:
            axis, count = kernel.window
            stop = function.least(function.add("%time", count), kernel.extents[axis])
            self.ranges[axis] = "%time", stop
        self.first_window = phase.first_window
        # Instructions in the code that finishes and stores one vector.
        self.store_size = kernel.store_operations + 2 * len(kernel.store_loads + kernel.writes)

    def points(self, axes: Sequence[int], point: Point) -> Iterator[Point]:
        if not axes:
            yield point
            return
        for position in self.function.loop(*self.ranges[axes[0]]):
            yield from self.points(axes[1:], {**point, axes[0]: Index(position)})

    def panels(self, axis: int | None) -> Iterator[tuple[Integer, int]]:
        """The start and length of each panel."""
        return self._pieces(axis, self.vectors.panel)

    def by_vector(
        self, axis: int | None, carried: Carried | None = None
    ) -> Iterator[tuple[Index, Lanes]]:
        for start, length in self._pieces(axis, self.vectors.width, carried):
            yield Index(start), Lanes(axis, length)

    def across_panel(self, length: int) -> Iterator[tuple[Integer, Lanes]]:
        """Each vector in a panel. A short last one gets its own code only if it needs a mask."""
        kernel, width, lane = self.kernel, self.vectors.width, self.kernel.tiling.lane
        accesses = kernel.store_loads + kernel.writes
        needs_mask = any(lane in a.axes and not kernel.may_overrun(a) for a in accesses)
        rest = length % width if needs_mask else 0
        unroll = self.store_size * self.vectors.count(length) <= UNROLL_BUDGET // 2
        for within in self.function.loop(0, length - rest, width, unroll=unroll):
            yield within, Lanes(lane, width)
        if rest:
            yield length - rest, Lanes(lane, rest)

    def terms(self, axes: Sequence[int], sums: Carried) -> Iterator[Point]:
        """Each point of these reduced axes."""
        if not axes:
            yield {}
            return
        for index in self._along_reduced(axes[0], sums):
            for point in self.terms(axes[1:], sums):
                yield {**point, axes[0]: index}

    def _along_reduced(self, axis: int, sums: Carried) -> Iterator[Index]:
        function, panel, (start, stop) = self.function, self.vectors.panel, self.ranges[axis]
        aligned = all(stretch % panel == 0 for stretch in self.stretches[axis][:-1])
        if not aligned or not any(in_panels(access, axis) for access in self.kernel.term_loads):
            yield from map(Index, function.loop(start, stop, 1, sums))
            return
        # Panel by panel, so that addresses advance evenly in the innermost loop.
        for first in function.loop(start, stop, panel, sums):
            length = function.least(function.subtract(stop, first), panel)
            for within in function.loop(0, length, 1, sums):
                yield Index(first, within)

    def _pieces(
        self, axis: int | None, size: int, carried: Carried | None = None
    ) -> Iterator[tuple[Integer, int]]:
        """Cover an axis with pieces of this size and then a shorter one: each start and length."""
        if axis is None:
            yield 0, 1
            return
        function, (start, stop) = self.function, self.ranges[axis]
        extent = self.kernel.extents[axis]
        rest = extent % size
        whole_stop = function.least(stop, extent - rest) if rest else stop
        may_be_empty = self.stretches[axis][-1] < size
        for position in function.loop(start, whole_stop, size, carried, may_be_empty=may_be_empty):
            yield position, size
        if rest and isinstance(stop, int):
            yield extent - rest, rest
        elif rest:
            with function.when(function.value(f"icmp eq i64 {stop}, {extent}"), carried):
                yield extent - rest, rest


def in_panels(access: Access, axis: int) -> bool:
    layout = access.buffer.layout
    return bool(layout.panel_stride) and layout.lane in access.copies(axis)
