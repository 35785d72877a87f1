"""Writes one kernel as a function of `%frame`, `%task`, `%time` and a pointer for each buffer."""

from collections.abc import Callable
from typing import NamedTuple

from layerkit.compiler.emit.builder import Function
from layerkit.compiler.emit.expressions import Index, Point
from layerkit.compiler.emit.loops import Loops, at
from layerkit.compiler.emit.reductions import ReductionWriter
from layerkit.compiler.emit.transpose import write_transposing_loops
from layerkit.compiler.schedule.kernels import Kernel
from layerkit.compiler.schedule.phases import Phase
from layerkit.compiler.schedule.tiles import stacked_axis
from layerkit.compiler.target import Vectors


class Written(NamedTuple):
    name: str
    tiles_per_task: int = 0


def write_kernel(
    kernel: Kernel, phase: Phase, vectors: Vectors, define: Callable[[str], str], prefetches: bool
) -> Written:
    """`define` adds a function's parameters and body to the module, and returns its name."""
    loops, tiles = Loops(Function(), kernel, phase, vectors), 0
    in_tile = *kernel.tiling[:3], stacked_axis(kernel, kernel.tiling, vectors)
    outer = [axis for axis in kernel.free_axes if axis not in in_tile]
    start = at({}, kernel.time, Index("%time"))
    if kernel.term:
        writer = ReductionWriter(loops, kernel.term, define, prefetches)
        for first in writer.passes(start):
            for point in loops.points(outer, first):
                writer.write(point)
        tiles = writer.tiles_per_task()
    elif kernel.transposes:
        for point in loops.points(outer, {}):
            write_transposing_loops(loops, point)
    else:
        _write_elementwise(loops, outer, start)
    pointers = "".join(f", ptr noalias {name}" for name in loops.expressions.pointers.values())
    text = f"(ptr %frame, i64 %task, i64 %time{pointers}) #0 {loops.function.text()}"
    return Written(define(text), tiles)


def _write_elementwise(loops: Loops, outer: list[int], start: Point) -> None:
    kernel, lane = loops.kernel, loops.kernel.tiling.lane
    # Walk through memory in order: panel by panel if all are in panels, or else row by row.
    in_panels = all(buffer.layout.padded or len(buffer.shape) < 2 for buffer in kernel.buffers)
    outside, inside = ([], outer) if in_panels else (outer, [])
    for row in loops.points(outside, start):
        for panel, length in loops.panels(lane):
            for point in loops.points(inside, row):
                for within, lanes in loops.across_panel(length):
                    loops.expressions.store(kernel, at(point, lane, Index(panel, within)), lanes)
