"""Writes the loops of one kernel, with its running sums held in vector registers."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from layerkit.compiler.emit.arithmetic import element_type
from layerkit.compiler.emit.builder import Carried, Function, Integer
from layerkit.compiler.emit.expressions import Expressions, Index, Lanes, Point
from layerkit.compiler.emit.transpose import transpose_call
from layerkit.compiler.kernels import Access, Kernel
from layerkit.compiler.phases import Phase
from layerkit.compiler.program import DType
from layerkit.compiler.target import Vectors
from layerkit.compiler.tiles import best_tile

UNROLL_BUDGET = 160  # instructions; more would cost compile time and gain little


def _starting_value(combine: str, dtype: DType) -> Any:
    if combine in ("add", "multiply"):
        return combine == "multiply"
    if dtype.kind in "iu":
        lowest, highest = np.iinfo(dtype).min, np.iinfo(dtype).max
        return lowest if combine == "maximum" else highest
    if dtype.kind == "b":
        return combine == "minimum"
    return -np.inf if combine == "maximum" else np.inf


class KernelWriter:
    """Writes a function of `%frame`, `%task` and of a pointer, `%b0` and so on, for each buffer."""

    def __init__(self, kernel: Kernel, phase: Phase, vectors: Vectors, prefetches: bool) -> None:
        self.kernel = kernel
        self.vectors = vectors
        self.function = function = Function()
        pointers = {buffer: f"%b{number}" for number, buffer in enumerate(kernel.buffers)}
        self.expressions = Expressions(function, pointers, vectors)
        self.ranges: list[tuple[Integer, Integer]] = [(0, extent) for extent in kernel.extents]
        self.stretches = [[extent] for extent in kernel.extents]  # the lengths of all tasks' ranges
        if kernel in phase.split:
            axis, start = phase.split[kernel], function.times("%task", phase.chunk)
            self.ranges[axis] = (
                start,
                function.least(function.add(start, phase.chunk), phase.extent),
            )
            starts = range(0, phase.extent, phase.chunk)
            self.stretches[axis] = [min(phase.chunk, phase.extent - start) for start in starts]
        # Instructions in the code that finishes and stores one vector.
        self.store_size = kernel.store_operations + 2 * len(kernel.store_loads + kernel.writes)

        self.tiles_done = function.scratch(8) if prefetches else None
        if self.tiles_done:
            function.do(f"store i64 0, ptr {self.tiles_done}")
        self.tallest = 1

    def write(self) -> str:
        kernel, (lane, inner, row, _) = self.kernel, self.kernel.tiling
        outer = [axis for axis in kernel.free_axes if axis not in (lane, inner, row)]
        start = {0: Index("%task")} if kernel.block else {}
        if kernel.term is None and not kernel.transposes:
            self._elementwise(outer)
            return self.function.text()
        for point in self._points(outer, start):
            if kernel.transposes:
                self._transpose(point)
            elif inner is not None:
                for index, lanes in self._vectors(lane):
                    self._along_terms(point, index, lanes)
            else:
                for panel, length in self._panels(lane):
                    self._tiles(point, panel, length)
        return self.function.text()

    def _points(self, axes: Sequence[int], point: Point) -> Iterator[Point]:
        if not axes:
            yield point
            return
        for position in self.function.loop(*self.ranges[axes[0]]):
            yield from self._points(axes[1:], {**point, axes[0]: Index(position)})

    def _pieces(
        self, axis: int, size: int, carried: Carried | None = None
    ) -> Iterator[tuple[Integer, int]]:
        """Cover an axis with pieces of this size and then a shorter one: each start and length."""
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

    def _panels(self, axis: int | None) -> Iterator[tuple[Integer, int]]:
        return iter([(0, 1)]) if axis is None else self._pieces(axis, self.vectors.panel)

    def _vectors(
        self, axis: int | None, carried: Carried | None = None
    ) -> Iterator[tuple[Index, Lanes]]:
        pieces = [(0, 1)] if axis is None else self._pieces(axis, self.vectors.width, carried)
        return ((Index(start), Lanes(axis, length)) for start, length in pieces)

    def _across_panel(self, length: int, unroll: bool) -> Iterator[tuple[Integer, Lanes]]:
        """Each vector in a panel. A short last one gets its own code only if it needs a mask."""
        kernel, width, lane = self.kernel, self.vectors.width, self.kernel.tiling.lane
        needs_mask = any(
            lane in access.axes and not kernel.may_overrun(access)
            for access in kernel.store_loads + kernel.writes
        )
        rest = length % width if needs_mask else 0
        for within in self.function.loop(0, length - rest, width, unroll=unroll):
            yield within, Lanes(lane, width)
        if rest:
            yield length - rest, Lanes(lane, rest)

    def _at(self, point: Point, axis: int | None, index: Index) -> Point:
        return point if axis is None else {**point, axis: index}

    def _elementwise(self, outer: list[int]) -> None:
        kernel, lane = self.kernel, self.kernel.tiling.lane
        unroll = self.store_size * self.vectors.per_panel <= UNROLL_BUDGET // 2
        # Walk through memory in order: panel by panel if all are in panels, or else row by row.
        in_panels = all(buffer.layout.padded or len(buffer.shape) < 2 for buffer in kernel.buffers)
        outside, inside = ([], outer) if in_panels else (outer, [])
        for row in self._points(outside, {}):
            for panel, length in self._panels(lane):
                for point in self._points(inside, row):
                    for within, lanes in self._across_panel(length, unroll):
                        here = self._at(point, lane, Index(panel, within))
                        self.expressions.store(kernel, here, lanes)

    def _transpose(self, point: Point) -> None:
        function, width = self.function, self.vectors.width
        (source,), (destination,) = self.kernel.reads, self.kernel.writes
        new, old = destination.buffer.layout.lane, source.buffer.layout.lane
        assert new is not None and old is not None
        for row in function.loop(*self.ranges[new], width):
            for column in function.loop(*self.ranges[old], width):
                corner = {**point, new: Index(row), old: Index(column)}
                sizes = [
                    function.least(function.subtract(self.kernel.extents[axis], start), width)
                    if self.kernel.extents[axis] % width
                    else width
                    for axis, start in ((new, row), (old, column))
                ]
                function.do(
                    transpose_call(
                        element_type(source.buffer.dtype),
                        (
                            self.expressions.address(source, corner),
                            source.buffer.layout.strides[new],
                        ),
                        (
                            self.expressions.address(destination, corner),
                            destination.buffer.layout.strides[old],
                        ),
                        None if sizes == [width, width] else sizes,
                    )
                )

    def _start_sums(self, lanes: Lanes, count: int) -> Carried:
        assert self.kernel.term
        arithmetic, dtype = self.expressions.arithmetic(lanes), self.kernel.term.dtype
        start = arithmetic.literal(_starting_value(self.kernel.combine, dtype), dtype)
        return Carried(arithmetic.type(dtype), [start] * count)

    def _terms(self, axes: Sequence[int], sums: Carried) -> Iterator[Point]:
        """Loop over reduced axes. Along one that is in panels, go panel by panel."""
        if not axes:
            yield {}
            return
        function, axis, panel = self.function, axes[0], self.vectors.panel
        start, stop = self.ranges[axis]
        aligned = all(stretch % panel == 0 for stretch in self.stretches[axis][:-1])
        if aligned and any(self._crosses_panels(a, axis) for a in self.kernel.term_loads):
            indices = (
                Index(first, within)
                for first in function.loop(start, stop, panel, sums)
                for within in function.loop(
                    0, function.least(function.subtract(stop, first), panel), 1, sums
                )
            )
        else:
            indices = (Index(position) for position in function.loop(start, stop, 1, sums))
        for index in indices:
            for point in self._terms(axes[1:], sums):
                yield {**point, axis: index}

    @staticmethod
    def _crosses_panels(access: Access, axis: int) -> bool:
        layout = access.buffer.layout
        return bool(layout.panel_stride) and layout.lane in access.copies(axis)

    def _add_term(self, total: str, point: Point, lanes: Lanes) -> str:
        assert self.kernel.term
        (term,) = self.expressions.evaluate([self.kernel.term], point, lanes)
        arithmetic = self.expressions.arithmetic(lanes)
        return arithmetic.apply(self.kernel.combine, self.kernel.term.dtype, total, term)

    def _tiles(self, point: Point, panel: Integer, length: int) -> None:
        """Reduce one panel, a few rows at a time. Each loaded value serves a row or a column."""
        function, kernel, row = self.function, self.kernel, self.kernel.tiling.row
        width, lane = self.vectors.width, kernel.tiling.lane
        columns = [
            (start, Lanes(lane, min(width, length - start))) for start in range(0, length, width)
        ]
        heights = [1] if row is None else self.stretches[row]
        height = best_tile(kernel, kernel.tiling, len(columns), heights, self.vectors).rows
        ragged = any(stretch % height for stretch in heights)
        in_panel = not ragged and self.vectors.panel % height == 0
        start, stop = (0, 1) if row is None else self.ranges[row]
        self.tallest = max(self.tallest, height)
        for first in function.loop(start, stop, height):
            # The last tile moves back to fit, and then skips the rows that are already done.
            top = function.least(first, function.subtract(stop, height)) if ragged else first
            cells = [
                (
                    self._at(
                        self._at(point, row, Index(top, 0, down, in_panel)),
                        lane,
                        Index(panel, across),
                    ),
                    lanes,
                )
                for down in range(height)
                for across, lanes in columns
            ]
            self._prefetch()
            sums = self._start_sums(columns[0][1], len(cells))
            for term in self._terms(range(kernel.rank, len(kernel.extents)), sums):
                sums.values = [
                    self._add_term(total, {**cell, **term}, lanes)
                    for total, (cell, lanes) in zip(sums.values, cells, strict=True)
                ]
            if not ragged and self.store_size * len(cells) <= UNROLL_BUDGET:
                for total, (cell, lanes) in zip(sums.values, cells, strict=True):
                    self.expressions.store(kernel, cell, lanes, total)
            else:
                rows = function.loop(function.subtract(first, top) if ragged else 0, height)
                self._store_in_loop(sums, point, top, rows, panel, length)

    def _prefetch(self) -> None:
        if self.tiles_done:
            done = self.function.fresh(f"load i64, ptr {self.tiles_done}")
            self.function.do(f"store i64 {self.function.add(done, 1)}, ptr {self.tiles_done}")
            self.function.do(f"call void @prefetch(ptr %frame, i64 %task, i64 {done})")

    def tiles_per_task(self) -> int:
        """At least this many tiles are in a whole task. Ask after `write`."""
        lane, _, row, _ = self.kernel.tiling
        sizes = {lane: self.vectors.panel, row: self.tallest}
        axes = self.kernel.free_axes
        return math.prod(-(-self.stretches[axis][0] // sizes.get(axis, 1)) for axis in axes)

    def _store_in_loop(
        self,
        sums: Carried,
        point: Point,
        top: Integer,
        rows: Iterator[Integer],
        panel: Integer,
        length: int,
    ) -> None:
        """Park a tile's sums on the stack, so that the code that finishes them is written once."""
        function, kernel, width = self.function, self.kernel, self.vectors.width
        across = self.vectors.count(length)
        lane_bytes = kernel.term.dtype.itemsize if kernel.term else 0
        parked = function.scratch(len(sums.values) * width * lane_bytes)
        for number, total in enumerate(sums.values):
            place = function.offset(parked, "i8", number * width * lane_bytes)
            function.do(f"store {sums.type} {total}, ptr {place}, align 1")
        for down in rows:
            here = self._at(point, kernel.tiling.row, Index(function.add(top, down)))
            line = function.offset(parked, "i8", function.times(down, across * width * lane_bytes))
            unroll = self.store_size * across <= UNROLL_BUDGET // 2
            for within, lanes in self._across_panel(length, unroll):
                place = function.offset(line, "i8", function.times(within, lane_bytes))
                total = function.fresh(f"load {sums.type}, ptr {place}, align 1")
                cell = self._at(here, kernel.tiling.lane, Index(panel, within))
                self.expressions.store(kernel, cell, lanes, total)

    def _along_terms(self, point: Point, first: Index, results: Lanes) -> None:
        """Give each result a register of partial sums, then fold those into one vector."""
        kernel, width, inner = self.kernel, self.vectors.width, self.kernel.tiling.inner
        assert kernel.term
        arithmetic, dtype = self.expressions.arithmetic(Lanes(inner)), kernel.term.dtype
        cells = [
            self._at(point, results.axis, first._replace(offset=n)) for n in range(results.valid)
        ]
        sums = self._start_sums(Lanes(inner), len(cells))
        others = [axis for axis in range(kernel.rank, len(kernel.extents)) if axis != inner]
        for term in self._terms(others, sums):
            for index, lanes in self._vectors(inner, sums):
                for number, (total, cell) in enumerate(zip(sums.values, cells, strict=True)):
                    new = self._add_term(total, self._at({**cell, **term}, inner, index), lanes)
                    if lanes.valid < width:
                        new = arithmetic.select(
                            arithmetic.first_lanes(lanes.valid), new, total, dtype
                        )
                    sums.values[number] = new
        totals, size = sums.values, width // 2
        while size:
            pairs = zip(totals[:size], totals[size:] + totals[len(totals[size:]) :], strict=False)
            halves = (arithmetic.exchange(sums.type, a, b, size) for a, b in pairs)
            totals, size = [arithmetic.apply(kernel.combine, dtype, *h) for h in halves], size // 2
        (total,) = totals
        if results.axis is None:
            total = self.function.value(f"extractelement {sums.type} {total}, i64 0")
        self.expressions.store(kernel, cells[0], results, total)
