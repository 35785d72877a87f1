"""Lets each task fetch the batch for itself, where every task reads all of it.

Copying rows a second time is quicker than handing them to another core and taking them back.
"""

from collections import Counter
from dataclasses import replace

from layerkit.compiler.schedule.kernels import Access, Buffer, Kernel
from layerkit.compiler.schedule.phases import Phase
from layerkit.compiler.target import CACHE_BYTES

SMALLEST_BYTES = 8 * 1024
MOST_EXTRA_WORK = 0.1


def recompute_in_tasks(phases: list[Phase], outside_loop: list[Kernel]) -> list[Phase]:
    """Such a copy joins its phase without a split axis, and writes a buffer of the task's own."""
    kernels = [kernel for phase in phases for kernel in phase.kernels]
    written = Counter(access.buffer.memory for kernel in kernels for access in kernel.writes)
    lasting = {buffer for kernel in outside_loop for buffer in kernel.buffers}
    for home in (phase for phase in phases if not phase.split and not phase.steps):
        for kernel in list(home.kernels):
            buffer = kernel.writes[0].buffer
            if (
                len(kernel.writes) == written[buffer] == 1
                and buffer.position is None
                and not buffer.fixed
                and buffer not in lasting
                and SMALLEST_BYTES <= buffer.bytes <= CACHE_BYTES / 2
                and all(access.buffer.memory not in written for access in kernel.reads)
            ):
                for phase in phases:
                    _copy_into(phase, kernel, buffer)
                if not any(access.buffer is buffer for other in kernels for access in other.reads):
                    home.kernels.remove(kernel)
    return [phase for phase in phases if phase.kernels]


def _copy_into(phase: Phase, kernel: Kernel, buffer: Buffer) -> None:
    reads = [(a, axis) for k, axis in phase.split.items() for a in k.reads if a.buffer is buffer]
    if (
        not phase.threaded
        or phase.steps
        or not reads
        or any(axis in access.axes for access, axis in reads)
    ):
        return
    work = sum(other.tiling.cycles for other in phase.kernels)
    if kernel.tiling.cycles * phase.tasks <= MOST_EXTRA_WORK * work:
        own, (store,) = replace(buffer), kernel.stores
        copy = replace(kernel, stores=[store._replace(access=Access(own, store.access.where))])
        phase.kernels.insert(0, copy)
        for access, _ in reads:
            access.buffer = own
