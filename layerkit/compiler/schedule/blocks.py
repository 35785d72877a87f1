"""Cuts long sums into blocks, which fit in cache and which threads can share out.

The blocks, and the order in which they are added, follow from shapes alone. So results do not
depend on the number of threads.
"""

import math
from collections import Counter
from dataclasses import replace

from layerkit.compiler.schedule.kernels import (
    Access,
    Blocks,
    Buffer,
    Cut,
    Kernel,
    Store,
    Tiling,
    in_c_order,
    load,
    with_loads,
)
from layerkit.compiler.schedule.layout import padded_layout
from layerkit.compiler.schedule.rows import even_block, suits_tasks
from layerkit.compiler.target import CACHE_BYTES, Vectors
from layerkit.program.indexing import compose, identity, picking
from layerkit.program.program import Node, rewrite

BLOCK = 256
LONG_SUM = 4 * BLOCK
LARGEST_BLOCKED_RESULT = 512 * 512
PASS = 128  # terms: what a tile reads for this many stays in the nearest cache


def cut_long_sums(kernels: list[Kernel], axes: dict[Kernel, int], task: int | None) -> list[Kernel]:
    """Replace each long sum with a kernel that sums its blocks, and one that adds those up.

    Args:
        axes, task: The axes of the batch's rows, and how many of them a task takes.
    """
    cuts = {k: cut for k in kernels if (cut := _blocks_for(k, axes.get(k), task))}
    stored: Counter[tuple[int, int]] = Counter()
    for kernel, (axis, length, _) in cuts.items():
        count = -(-kernel.extents[axis] // length)
        stored[kernel.extents[axis], length] += 4 * count * math.prod(kernel.extents[: kernel.rank])
    result = []
    for kernel in kernels:
        if blocks := cuts.get(kernel):
            # Many large sums would only fill the cache, so each half of the blocks makes one.
            extent = kernel.extents[blocks.axis]
            if stored[extent, blocks.length] > 2 * CACHE_BYTES and not _passes(kernel, blocks):
                blocks = blocks._replace(run=-(-extent // (2 * blocks.length)))
            result += _in_blocks(kernel, blocks)
        else:
            result += _in_passes(kernel)
    return result


def _in_passes(whole: Kernel) -> list[Kernel]:
    """A large result has no room for blocks' sums. It gathers one long sum in several passes."""
    shape = whole.extents[: whole.rank]
    if whole.steps or not whole.term or math.prod(shape) <= LARGEST_BLOCKED_RESULT:
        return [whole]
    looks_up = any(access.lookup for access in whole.store_loads)  # perhaps by the sum
    if looks_up or math.prod(whole.extents[whole.rank :]) <= 2 * LONG_SUM:
        return [whole]
    sums, here = Buffer(shape, whole.term.dtype, in_c_order(shape)), identity(whole.rank)
    store = Store(Access(sums, here), Node("reduced", (), (), sums.dtype))
    first = Kernel(whole.extents, whole.rank, [store], whole.term, whole.combine)
    first.passes = _passes(first, None, 4 * PASS)
    total = load(Access(sums, here))
    roots = [store.value for store in whole.stores]
    values = rewrite(roots, lambda old, args: total if old.op == "reduced" else old.with_args(args))
    stores = [old._replace(value=new) for old, new in zip(whole.stores, values, strict=True)]
    return [first, Kernel(shape, whole.rank, stores)]


def unfolded(kernels: list[Kernel], vectors: Vectors) -> list[Kernel]:
    """For many threads: store every block's sum, and add each half's up in a kernel of its own."""
    result = []
    for kernel in kernels:
        result.append(kernel)
        if kernel.blocks and kernel.blocks.run > 1:
            ((halves, value, _),), shape = kernel.stores, kernel.extents[: kernel.rank]
            layout, rank = halves.buffer.layout, kernel.rank
            if layout.padded and layout.lane is not None:
                layout = padded_layout(shape, layout.lane, vectors, bool(layout.panel_stride))
            each = Buffer(shape, value.dtype, layout if layout.padded else in_c_order(shape))
            term = load(Access(each, picking([rank, *range(1, rank)])))
            adding = Kernel((2, *shape[1:], shape[0]), rank, kernel.stores, term, kernel.combine)
            adding.blocks = Blocks(rank, kernel.blocks.run)
            adding.tiling = Tiling(kernel.tiling.lane, cycles=each.layout.size / vectors.width)
            blocks, stores = (
                kernel.blocks._replace(run=1),
                [Store(Access(each, halves.where), value)],
            )
            result[-1:] = [replace(kernel, blocks=blocks, stores=stores), adding]
    return result


def _blocks_for(kernel: Kernel, rows: int | None, task: int | None) -> Blocks | None:
    summed, results = kernel.extents[kernel.rank :], math.prod(kernel.extents[: kernel.rank])
    least = LONG_SUM if len(summed) == 1 else 2 * BLOCK
    if kernel.steps or math.prod(summed) < least or results > LARGEST_BLOCKED_RESULT:
        return None
    if task and rows is not None and rows >= kernel.rank:
        return Blocks(rows, task) if task < kernel.extents[rows] else None
    if task and rows is not None and suits_tasks(kernel, rows, task):
        return None
    is_over_rows = rows is not None and rows >= kernel.rank
    if not is_over_rows and math.prod(summed) <= 2 * LONG_SUM and results >= 64 * BLOCK:
        return None  # it fits in cache, and has results enough to share out
    return Blocks(kernel.rank, BLOCK if summed[0] >= LONG_SUM else even_block(summed[0]))


def _passes(kernel: Kernel, blocks: Blocks | None, most: int = PASS) -> Cut | None:
    terms = 1
    for axis in reversed(range(kernel.rank, len(kernel.extents))):
        length = blocks.length if blocks and axis == blocks.axis else kernel.extents[axis]
        if terms * length > 2 * most:
            return Cut(axis, -(-length // -(-terms * length // most)))
        terms *= length
    return None


def _in_blocks(whole: Kernel, blocks: Blocks) -> list[Kernel]:
    assert whole.term
    rank, count = whole.rank, -(-whole.extents[blocks.axis] // blocks.length)
    shape, dtype = (-(-count // blocks.run), *whole.extents[:rank]), whole.term.dtype
    sums, shifted = (
        Buffer(shape, dtype, in_c_order(shape)),
        picking(range(1, len(whole.extents) + 1)),
    )

    (term,) = with_loads([whole.term], lambda old: Access(old.buffer, compose(old.where, shifted)))
    store = Store(Access(sums, identity(rank + 1)), Node("reduced", (), (), dtype))
    first = Kernel((count, *whole.extents), rank + 1, [store], term, whole.combine)
    first.blocks = blocks._replace(axis=blocks.axis + 1)
    first.passes = _passes(first, first.blocks)
    term = load(Access(sums, picking([rank, *range(rank)])))
    return [first, Kernel((*shape[1:], shape[0]), rank, whole.stores, term, whole.combine)]
