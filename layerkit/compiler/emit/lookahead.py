"""Asks for what a tile will soon need from far away, a line at each term of its sum.

A processor foresees a steady stream. A tile takes a short piece from each of several rows.
"""

from layerkit.compiler.emit.builder import Integer
from layerkit.compiler.emit.expressions import Index, Point
from layerkit.compiler.emit.loops import Loops, at, in_panels
from layerkit.compiler.schedule.kernels import Access
from layerkit.compiler.target import CACHE_BYTES


def look_ahead(loops: Loops, corner: Point, height: int, across: int) -> None:
    """`corner` is the tile's first row and vector, at the current term."""
    kernel, function = loops.kernel, loops.function
    (lane, _, row, _), axis = kernel.tiling, len(kernel.extents) - 1
    if row is None or lane is None:
        return
    start, within, _, _ = corner[axis]
    term = function.add(start, within)

    def ask(access: Access, point: Point, more: Integer = 0) -> None:
        address = loops.expressions.address(access, point)
        function.prefetch(function.offset(address, "i8", more), level=1)

    def down(rows: Integer) -> Point:
        return at(corner, row, Index(function.add(corner[row].start, rows)))

    for access in kernel.term_loads:
        if access.buffer.bytes <= CACHE_BYTES // 2 or row not in access.axes or access.lookup:
            continue
        if in_panels(access, axis) and within:  # the rows go on a panel away
            ahead = at(corner, axis, Index(function.add(start, loops.vectors.panel)))
            ask(access, ahead, function.times(within, height * access.buffer.dtype.itemsize))
        elif _is_far(access) and access.runs_along(axis) == access.buffer.layout.lane:
            ask(access, down(function.add(function.bits(term, 7), height)))

    # What the stores will read and write, such as a weight and its optimizer's slots.
    far = {a.buffer: a for a in kernel.store_loads + kernel.writes if _is_far(a) and lane in a.axes}
    if far and len(kernel.extents) - kernel.rank == 1:
        columns, terms = 1 << (across - 1).bit_length(), loops.stretches[axis][0]
        pace = max(3 * terms // (4 * columns * height), 1)
        place = function.value(f"udiv i64 {function.subtract(term, loops.ranges[axis][0])}, {pace}")
        column = function.times(function.bits(place, columns - 1), loops.vectors.width)
        rows = function.least(function.value(f"udiv i64 {place}, {columns}"), height - 1)
        for access in far.values():
            ask(access, at(down(rows), lane, Index(corner[lane].start, column)))


def _is_far(access: Access) -> bool:
    return access.buffer.bytes > 4 * CACHE_BYTES and not access.lookup
