"""Writes a kernel's reduction, with its running sums held in vector registers."""

import math
from collections.abc import Callable, Iterator

from layerkit.compiler.emit.builder import Carried, Integer
from layerkit.compiler.emit.expressions import Index, Lanes, Point
from layerkit.compiler.emit.lookahead import look_ahead
from layerkit.compiler.emit.loops import UNROLL_BUDGET, Loops, at
from layerkit.compiler.schedule.tiles import best_tile, stacked_axis
from layerkit.program.program import Node, neutral

Cell = tuple[Point, Lanes]  # one vector of results


class ReductionWriter:
    def __init__(self, loops: Loops, term: Node, define: Callable[[str], str], prefetches: bool):
        self.loops, self.term, self.define = loops, term, define
        self.function, self.kernel, self.vectors = loops.function, loops.kernel, loops.vectors
        self.reduced_axes = range(self.kernel.rank, len(self.kernel.extents))
        self.tallest = 1
        self.tiles_done = self.function.scratch(8) if prefetches else None
        if self.tiles_done:
            self.function.do(f"store i64 0, ptr {self.tiles_done}")

    def passes(self, start: Point) -> Iterator[Point]:
        """Each sweep over the results. All but the first join their sums to what is there."""
        function, kernel, loops = self.function, self.kernel, self.loops
        done: Integer = 0  # anything but 0 after the first
        if kernel.blocks:
            run = kernel.blocks.run
            start = {0: Index(function.value(f"udiv i64 %task, {run}") if run > 1 else "%task")}
            done = function.value(f"urem i64 %task, {run}") if run > 1 else 0
            if kernel.window:
                apart = function.value(f"xor i64 %time, {loops.first_window}")
                done = function.add(done, apart)
        if kernel.passes is None or kernel.tiling.inner is not None:
            loops.expressions.joins = function.value(f"icmp ne i64 {done}, 0") if done else None
            yield start
            return
        (axis, chunk), whole = kernel.passes, list(loops.ranges)
        self.reduced_axes = range(axis, len(kernel.extents))
        loops.stretches[axis] = [chunk, *loops.stretches[axis]]
        for point in loops.points(range(kernel.rank, axis), start):
            for first in function.loop(*whole[axis], chunk):
                loops.ranges[axis] = (
                    first,
                    function.least(function.add(first, chunk), whole[axis][1]),
                )
                for outer in range(kernel.rank, axis + 1):
                    place = first if outer == axis else point[outer].start
                    done = function.add(done, function.subtract(place, whole[outer][0]))
                loops.expressions.joins = function.value(f"icmp ne i64 {done}, 0")
                yield point

    def write(self, point: Point) -> None:
        lane, inner, _, _ = self.kernel.tiling
        if inner is None:
            for panel, length in self.loops.panels(lane):
                self._in_tiles(point, panel, length)
        else:
            for index, lanes in self.loops.by_vector(lane):
                self._along_terms(point, index, lanes)

    def tiles_per_task(self) -> int:
        """At least this many tiles are in a whole task. Ask after `write`."""
        lane, _, row, _ = self.kernel.tiling
        sizes = {lane: self.vectors.panel, row: self.tallest}
        stretches = self.loops.stretches
        return math.prod(-(-stretches[a][0] // sizes.get(a, 1)) for a in self.kernel.free_axes)

    def _in_tiles(self, point: Point, panel: Integer, length: int) -> None:
        """Reduce one panel, a few rows at a time. Each loaded value serves a row or a column."""
        function, kernel, width = self.function, self.kernel, self.vectors.width
        lane, _, row, _ = kernel.tiling
        columns = range(0, length, width)
        heights = [1] if row is None else self.loops.stretches[row]
        height = best_tile(kernel, kernel.tiling, len(columns), heights, self.vectors).rows
        self.tallest = max(self.tallest, height)
        ragged = any(stretch % height for stretch in heights)
        in_panel = not ragged and self.vectors.panel % height == 0
        stacked = stacked_axis(kernel, kernel.tiling, self.vectors)
        count = 1 if stacked is None else kernel.extents[stacked]
        layers = [at(point, stacked, Index(number)) for number in range(count)]
        start, stop = (0, 1) if row is None else self.loops.ranges[row]
        for first in function.loop(start, stop, height):
            self._prefetch()
            # The last tile moves back to fit, and then skips the rows that are already done.
            top = function.least(first, function.subtract(stop, height)) if ragged else first
            rows = [
                at(p, row, Index(top, 0, down, in_panel)) for p in layers for down in range(height)
            ]
            cells = [
                (at(here, lane, Index(panel, across)), Lanes(lane, min(width, length - across)))
                for here in rows
                for across in columns
            ]
            if layers[1:] or (not ragged and self.loops.store_size * len(cells) <= UNROLL_BUDGET):
                for total, (cell, lanes) in zip(self._sum_tile(cells).values, cells, strict=True):
                    self.loops.expressions.store(kernel, cell, lanes, total)
                continue
            # Otherwise the sums wait on the stack, so that the code to finish them is written once.
            kind, parked = self._park_tile(cells)
            for down in function.loop(function.subtract(first, top) if ragged else 0, height):
                here = at(point, row, Index(function.add(top, down)))
                for within, lanes in self.loops.across_panel(length):
                    place = function.add(function.times(down, len(columns) * width), within)
                    total = function.fresh(f"load {kind}, ptr {self._slot(parked, place)}, align 1")
                    cell = at(here, lane, Index(panel, within))
                    self.loops.expressions.store(kernel, cell, lanes, total)

    def _sum_tile(self, cells: list[Cell]) -> Carried:
        sums = self._start_sums(cells[0][1], len(cells))
        row = self.kernel.tiling.row
        height = 1 if row is None else cells[-1][0][row].offset + 1
        for term in self.loops.terms(self.reduced_axes, sums):
            look_ahead(self.loops, cells[0][0] | term, height, len(cells) // height)
            sums.values = [
                self._add_term(total, {**cell, **term}, lanes)
                for total, (cell, lanes) in zip(sums.values, cells, strict=True)
            ]
        return sums

    def _park_tile(self, cells: list[Cell]) -> tuple[str, str]:
        """Sum a tile into memory. Return the type of its vectors, and where they are."""
        function, width = self.function, self.vectors.width
        parked = function.scratch(len(cells) * width * self.term.dtype.itemsize)
        # Apart, the loop has every register. Otherwise LLVM may spill sums to keep constants.
        with function.apart(self.define):
            sums = self._sum_tile(cells)
            for number, total in enumerate(sums.values):
                place = self._slot(parked, number * width)
                function.do(f"store {sums.type} {total}, ptr {place}, align 1")
        return sums.type, parked

    def _slot(self, parked: str, element: Integer) -> str:
        offset = self.function.times(element, self.term.dtype.itemsize)
        return self.function.offset(parked, "i8", offset)

    def _prefetch(self) -> None:
        if self.tiles_done:
            done = self.function.fresh(f"load i64, ptr {self.tiles_done}")
            self.function.do(f"store i64 {self.function.add(done, 1)}, ptr {self.tiles_done}")
            self.function.do(f"call void @prefetch(ptr %frame, i64 %task, i64 {done})")

    def _along_terms(self, point: Point, first: Index, results: Lanes) -> None:
        """Give each result a register of partial sums, then fold those into one vector."""
        kernel, width, inner = self.kernel, self.vectors.width, self.kernel.tiling.inner
        arithmetic, dtype = self.loops.expressions.arithmetic(Lanes(inner)), self.term.dtype
        cells = [at(point, results.axis, first._replace(offset=n)) for n in range(results.valid)]
        sums = self._start_sums(Lanes(inner), len(cells))
        for term in self.loops.terms([axis for axis in self.reduced_axes if axis != inner], sums):
            for index, lanes in self.loops.by_vector(inner, sums):
                inside = arithmetic.first_lanes(lanes.valid)
                for number, (total, cell) in enumerate(zip(sums.values, cells, strict=True)):
                    new = self._add_term(total, at({**cell, **term}, inner, index), lanes)
                    is_whole = lanes.valid == width
                    sums.values[number] = (
                        new if is_whole else arithmetic.select(inside, new, total, dtype)
                    )
        totals, size = sums.values, width // 2
        while size:
            # A register without a partner is paired with itself, which fills only unused lanes.
            partners = totals[size:] + totals[len(totals[size:]) :]
            pairs = zip(totals[:size], partners, strict=False)
            halves = (arithmetic.exchange(sums.type, a, b, size) for a, b in pairs)
            totals, size = [arithmetic.apply(kernel.combine, dtype, *h) for h in halves], size // 2
        (total,) = totals
        if results.axis is None:
            total = self.function.value(f"extractelement {sums.type} {total}, i64 0")
        self.loops.expressions.store(kernel, cells[0], results, total)

    def _start_sums(self, lanes: Lanes, count: int) -> Carried:
        arithmetic, dtype = self.loops.expressions.arithmetic(lanes), self.term.dtype
        start = arithmetic.literal(neutral(self.kernel.combine, dtype), dtype)
        return Carried(arithmetic.type(dtype), [start] * count)

    def _add_term(self, total: str, point: Point, lanes: Lanes) -> str:
        arithmetic, evaluate = (
            self.loops.expressions.arithmetic(lanes),
            self.loops.expressions.evaluate,
        )
        if self.term.op == "pair_product":
            return arithmetic.add_pairs(total, *evaluate(self.term.args, point, lanes))
        if (self.kernel.combine, self.term.op, self.term.dtype.kind) == ("add", "multiply", "f"):
            a, b = evaluate(self.term.args, point, lanes)
            return arithmetic.multiply_add(self.term.dtype, a, b, total)
        (term,) = evaluate([self.term], point, lanes)
        return arithmetic.apply(self.kernel.combine, self.term.dtype, total, term)
