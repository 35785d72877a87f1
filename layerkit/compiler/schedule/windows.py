"""Runs the kernels before and after a loop along with it, a few steps at a time.

An input's projection or a weight's gradient is then still a large product, and what passes between
it and the loop stays in cache.
"""

from collections.abc import Iterable

from layerkit.compiler.schedule.kernels import Access, Buffer, Cut, Kernel
from layerkit.compiler.schedule.phases import Phase, conflicts, line_up
from layerkit.compiler.schedule.tiles import fits, retiled
from layerkit.compiler.target import Vectors

WINDOW_ROWS = 128  # steps times rows: enough for a product to repay reading its weights


def share_windows(phases: list[Phase], vectors: Vectors) -> list[Phase]:
    loops = [phase for phase in phases if phase.steps and phase.split]
    for is_before in True, False:
        for loop in loops:
            place = phases.index(loop)
            others = phases[:place][::-1] if is_before else phases[place + 1 :]
            _take_in(loop, others, is_before, vectors)
    return [phase for phase in phases if phase.kernels]


def _take_in(loop: Phase, others: Iterable[Phase], is_before: bool, vectors: Vectors) -> None:
    assert loop.steps
    window = max(-(-WINDOW_ROWS // loop.chunk), 2)
    if 2 * window > loop.steps.count:
        return
    # What the kernels that stay have read and written. No other may pass them with it.
    read, written = set[Buffer](), set[Buffer]()
    for phase in others:
        for kernel in phase.kernels[::-1] if is_before else phase.kernels[:]:
            reads, writes = (
                {a.buffer.memory for a in side} for side in (kernel.reads, kernel.writes)
            )
            is_free = not (phase.steps or writes & read or (reads | writes) & written)
            cuts = (Cut(axis, window) for axis in range(len(kernel.extents)) if is_free)
            cut = next((c for c in cuts if _keeps_step(kernel, c, loop, is_before, vectors)), None)
            if cut is None or not kernel.cut:
                read, written = read | reads, written | writes
                continue
            phase.kernels.remove(kernel)
            loop.kernels.insert(0 if is_before else len(loop.kernels), kernel)
            loop.split[kernel] = phase.split.pop(kernel)
            kernel.window, loop.window = cut, window
            kernel.passes = None if kernel.blocks else kernel.passes
            kernel.tiling = retiled(kernel, vectors)


def _keeps_step(kernel: Kernel, cut: Cut, loop: Phase, is_before: bool, vectors: Vectors) -> bool:
    """Whether the kernel can take this axis as the loop's steps."""
    assert loop.steps
    rows, is_summed = kernel.cut, kernel.passes and kernel.passes.axis == cut.axis
    if (
        not rows
        or (kernel.extents[rows.axis], rows.chunk) != (loop.extent, loop.chunk)
        or cut.axis == rows.axis
        or kernel.extents[cut.axis] != loop.steps.count
        or not (is_summed and not is_before if kernel.blocks else cut.axis in kernel.splittable)
        or not fits(kernel.tiling, cut, vectors)
    ):
        return False
    linked = [other for other in loop.kernels if any(conflicts(kernel, other))]
    for other in linked:
        own = other.window.axis if other.window else other.time
        if own is None or not line_up(kernel, rows.axis, other, loop.split[other]):
            return False
        for mine, theirs in conflicts(kernel, other):
            lead = _lead(mine, cut.axis, theirs, own)
            # It may also read a carry's row of the step before.
            is_carried = not is_before and mine in kernel.reads
            if lead not in (0, is_carried * (1 if loop.steps.reverse else -1)):
                return False
    return bool(linked)


def _lead(first: Access, first_axis: int, second: Access, second_axis: int) -> int | None:
    """How many rows of a buffer the first is ahead, if both go through them one at a step."""
    for one, other in zip(
        first.where, second.where * (first.buffer is second.buffer), strict=False
    ):
        if (one.terms, other.terms) == (((first_axis, 1),), ((second_axis, 1),)):
            return one.offset - other.offset
    return None
