"""The ways to spread a kernel over vector registers, and roughly how many cycles each takes.

The model is a core that starts two multiply-adds and two loads each cycle.
"""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from layerkit.compiler.schedule.kernels import Access, Cut, Kernel, Tiling
from layerkit.compiler.schedule.rows import suits_tasks
from layerkit.compiler.target import CACHE_BYTES, Vectors

LATENCY = 4  # cycles from one addition to the next in the same register
MOST_ROWS = 12
TERM_BUDGET = 64  # operations in the body of an innermost loop


class Tile(NamedTuple):
    rows: int
    cycles: float  # for one term of the reduction, over all the rows


def tilings(kernel: Kernel, vectors: Vectors) -> list[Tiling]:
    """Every way in which the kernel's stores can be whole vectors, and the scalar way."""
    every = (tiling for lane in _lanes(kernel) for tiling in _tilings_along(kernel, lane, vectors))
    return [tiling for tiling in every if kernel.cut is None or fits(tiling, kernel.cut, vectors)]


def fits(tiling: Tiling, cut: Cut, vectors: Vectors) -> bool:
    """Whether tasks begin at whole panels of the axes that vectors run along."""
    return cut.chunk % vectors.panel == 0 or cut.axis not in tiling[:2]


def allows(kernel: Kernel, cut: Cut, vectors: Vectors) -> bool:
    """Whether the kernel, as it is tiled, can be cut into such tasks."""
    if kernel.blocks:
        return cut == kernel.blocks[:2]
    is_free = cut.axis in kernel.splittable and kernel.cut in (None, cut)
    is_good = bool(kernel.steps) or suits_tasks(kernel, *cut)
    return is_free and is_good and fits(kernel.tiling, cut, vectors)


def retiled(kernel: Kernel, vectors: Vectors) -> Tiling:
    """The same vectors, in the tiles that best suit the kernel's cut. No result changes."""
    lane, inner, row, _ = kernel.tiling
    cut_axes = [cut.axis for cut in (kernel.cut, kernel.window) if cut]
    if kernel.term is None or inner is not None or row not in cut_axes:
        return kernel.tiling
    return next(_tilings_along(kernel, lane, vectors))


def best_tile(
    kernel: Kernel, tiling: Tiling, across: int, heights: Sequence[int], vectors: Vectors
) -> Tile:
    """The best height for tiles `across` vectors wide that cover stretches of these heights."""
    arithmetic = max(kernel.term_operations, 1)
    fit = min((vectors.registers - across - 2) // across, TERM_BUDGET // (arithmetic * across))
    loads = [
        (
            tiling.row in access.axes,
            _load_cost(access, tiling.lane, vectors, across) * (1 + 3 * _strides(access, tiling)),
        )
        for access in kernel.term_loads
    ]
    if (axis := stacked_axis(kernel, tiling, vectors)) is not None and tiling.row is not None:
        rows, layers = kernel.extents[tiling.row], kernel.extents[axis]
        pairs = zip(loads, kernel.term_loads, strict=True)
        loading = sum(c * rows**by_row * layers ** (axis in a.axes) for (by_row, c), a in pairs)
        cycles = max(rows * layers * across * arithmetic / 2, loading / 2, LATENCY) + loading / 8
        return Tile(rows, cycles / layers)
    options = []
    for rows in range(max(min(fit, heights[0], MOST_ROWS), 1), 0, -1):
        loading = sum(cost * (rows if per_row else 1) for per_row, cost in loads)
        # Even loads that keep pace cost something: they do not all come from the nearest cache.
        cycles = max(rows * across * arithmetic / 2, loading / 2, LATENCY) + loading / 8
        options.append(Tile(rows, cycles * sum(-(-height // rows) for height in heights)))
    return min(options, key=lambda tile: tile.cycles)


def stacked_axis(kernel: Kernel, tiling: Tiling, vectors: Vectors) -> int | None:
    """Where a block's sum has too few rows to keep the core busy: an axis that adds more."""
    lane, inner, row, _ = tiling
    if not kernel.blocks or lane is None or inner is not None or row is None:
        return None
    sums = kernel.extents[row] * vectors.count(kernel.extents[lane])
    if sums >= 2 * LATENCY or kernel.extents[lane] > vectors.panel:
        return None
    others = (axis for axis in reversed(kernel.free_axes) if axis not in (lane, row))
    return next((a for a in others if sums * kernel.extents[a] <= vectors.registers - 6), None)


@lru_cache(maxsize=1024)
def transpose_cycles(shape: tuple[int, ...], first: int, second: int, vectors: Vectors) -> float:
    blocks = vectors.count(shape[first]) * vectors.count(shape[second])
    others = math.prod(shape) // (shape[first] * shape[second])
    is_far = math.prod(shape) > CACHE_BYTES  # numbers: four times what stays in cache
    return 20 + others * blocks * vectors.width * (math.log2(vectors.width) + 8 * is_far)


def _strides(access: Access, tiling: Tiling) -> bool:
    """Whether a tile takes a few numbers from each row of a large input, and so from each line."""
    buffer = access.buffer
    is_large = buffer.fixed and buffer.position is not None and buffer.bytes > CACHE_BYTES
    is_across = (
        tiling.lane not in access.axes and access.runs_along(tiling.row) == buffer.layout.lane
    )
    return is_large and is_across and not access.lookup


def _lanes(kernel: Kernel) -> list[int | None]:
    def can_store(access: Access, lane: int) -> bool:
        along = access.runs_along(lane)
        return along is not None and (along == access.buffer.layout.lane or not access.buffer.fixed)

    axes = kernel.free_axes[::-1]
    return [*(a for a in axes if all(can_store(access, a) for access in kernel.writes)), None]


def _load_cost(access: Access, axis: int | None, vectors: Vectors, across: int = 1) -> float:
    if axis not in access.axes:
        return 1
    along = access.runs_along(axis)
    buffer = access.buffer
    stays_put = buffer.fixed and (access.lookup or buffer.layout.lane is None)
    is_scattered = along is None or (stays_put and along != buffer.layout.lane)
    return across * (4 * vectors.width if is_scattered else 1)


def _tilings_along(kernel: Kernel, lane: int | None, vectors: Vectors) -> Iterator[Tiling]:
    extents = kernel.extents
    length = 1 if lane is None else extents[lane]
    others = math.prod(extents[: kernel.rank]) // length
    memory = sum(_load_cost(access, lane, vectors) for access in kernel.store_loads) / 2
    # A vector that leaves the core's cache takes longer, however few of its lanes are used.
    memory += sum(4 if access.buffer.bytes > 4 * CACHE_BYTES else 1 for access in kernel.writes)
    each = max(kernel.store_operations / 2.5, memory) + 0.5
    storing = 10 + others * vectors.count(length) * each
    if kernel.term is None:
        yield Tiling(lane, cycles=storing)
        return

    terms = math.prod(extents[kernel.rank :]) / (extents[0] if kernel.blocks else 1)
    full, rest = divmod(vectors.count(length), vectors.per_panel)
    options = []
    rows: list[int | None] = [a for a in reversed(kernel.free_axes) if a != lane]
    for row in rows or [None]:
        tiling, height = Tiling(lane, None, row), 1 if row is None else extents[row]
        heights = [1] if row is None else kernel.stretches(row)
        cycles = sum(
            count * best_tile(kernel, tiling, across, heights, vectors).cycles
            for count, across in ((full, vectors.per_panel), (1, rest))
            if count and across
        )
        options.append(tiling._replace(cycles=storing + cycles * terms * others / height))
    yield min(options, key=lambda option: option.cycles)

    # Or run along a reduced axis, with one register for each result, and add across at the end.
    results = min(length, vectors.width)
    for inner in range(kernel.rank, len(extents)):
        if kernel.blocks and inner == kernel.blocks.axis and kernel.blocks.length % vectors.panel:
            continue
        loading = sum(
            _load_cost(access, inner, vectors) * (results if lane in access.axes else 1)
            for access in kernel.term_loads
        )
        each = max(results * max(kernel.term_operations, 1) / 2, loading / 2, LATENCY) + loading / 8
        steps = terms / extents[inner] * vectors.count(extents[inner])
        cycles = others * vectors.count(length) * (steps * each + 2 * results + 4 * LATENCY)
        yield Tiling(lane, inner, cycles=storing + cycles)
