"""Follows the batch's rows through the kernels, and says how many a task should take.

Where each row is a sequence or an image, a few rows are a whole task. They go through the forward
and the backward pass on one core, and mostly in its cache.
"""

import math

from layerkit.compiler.schedule.kernels import Kernel
from layerkit.compiler.target import CACHE_BYTES

LOOP_ROWS = 32  # in a task of a loop: enough to repay reading the weights at every step


def row_axes(kernels: list[Kernel]) -> dict[Kernel, int]:
    """Return the loop axis that counts the batch's rows, for each kernel that has one."""
    accesses = {kernel: kernel.reads + kernel.writes for kernel in kernels}
    buffers = (buffer for kernel in kernels for buffer in kernel.buffers)
    known = {buffer: 0 for buffer in buffers if buffer.port.row_bytes and buffer.shape}
    found: dict[Kernel, int] = {}
    for kernel in kernels + kernels[::-1]:  # back again for those that only fill a buffer
        for access in accesses[kernel]:
            source = access.buffer.reshape_of
            if source and known.get(source) == 0 and source.shape[0] == access.buffer.shape[0]:
                known[access.buffer] = 0
            if (own := known.get(access.buffer)) is not None:
                axis = access.where[own].plain_axis
                if axis is None or axis == kernel.time or axis >= len(kernel.extents):
                    continue
                if kernel.extents[axis] == access.buffer.shape[own]:
                    found.setdefault(kernel, axis)
        for access in accesses[kernel] if kernel in found else ():
            is_computed = access.buffer.position is None and access.buffer.constant is None
            if is_computed and (copies := access.copies(found[kernel])):
                known.setdefault(access.buffer, min(copies))
    return found


def rows_in_a_task(axes: dict[Kernel, int]) -> int | None:
    """Return None unless most of the values are in rows that have several axes."""
    stored = [a.buffer.shape for k, axis in axes.items() for a in k.writes if axis in a.axes]
    if sum(math.prod(shape) * (1 if len(shape) > 2 else -1) for shape in stored) <= 0:
        return None
    rows = max(kernel.extents[axis] for kernel, axis in axes.items())
    if any(kernel.steps for kernel in axes):
        return min(-(-rows // 2), LOOP_ROWS)
    return even_block(rows)


def suits_tasks(kernel: Kernel, axis: int, task: int) -> bool:
    """Not if each task would read a large factor, such as a wide layer's weights, for few rows."""
    for access in kernel.term_loads:
        if axis not in access.axes and access.buffer.bytes > CACHE_BYTES:
            others = (n for a, n in enumerate(kernel.extents) if a != axis and a not in access.axes)
            if task * math.prod(others) < LOOP_ROWS:
                return False
    return True


def even_block(length: int) -> int:
    """A short block that two threads share evenly."""
    blocks = [-(-length // count) for count in (16, 8, 10, 6, 4, 2)]
    return min(blocks, key=lambda block: -(-length // (2 * block)) * block + block / 4)
