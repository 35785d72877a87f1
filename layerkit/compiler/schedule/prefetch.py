"""Finds rows worth fetching from memory one step early, and a kernel to hide the wait behind."""

import math
from typing import NamedTuple

from layerkit.compiler.loops import ANY_NUMBER_OF_ROWS
from layerkit.compiler.schedule.kernels import Buffer, Kernel
from layerkit.compiler.target import CACHE_BYTES
from layerkit.core.parameter import CACHE_LINE

SHORTEST_ROW = 4 * CACHE_LINE  # the processor overlaps the reads of shorter rows by itself


class Prefetch(NamedTuple):
    """After each of its tiles, `host` asks for a little more of `table[order[next rows]]`."""

    host: Kernel
    table: Buffer
    order: Buffer

    @property
    def lines_per_row(self) -> int:
        # One more, because a row need not start on a line.
        return math.prod(self.table.shape[1:]) * self.table.dtype.itemsize // CACHE_LINE + 1


def plan_prefetch(kernels: list[Kernel], rows: int) -> Prefetch | None:
    tiled = [kernel for kernel in kernels if kernel.term and kernel.tiling.row is not None]
    tiled = [kernel for kernel in tiled if not (kernel.steps or kernel.window or kernel.passes)]
    # Many short tiles spread the requests evenly.
    host = max(tiled, key=_work_and_outputs, default=None)
    for access in (access for kernel in kernels for access in kernel.reads):
        index = access.lookup.value if access.lookup else None
        if host and index and index.op == "load" and ANY_NUMBER_OF_ROWS in access.buffer.shape:
            prefetch = Prefetch(host, access.buffer, index.detail.buffer)
            size = prefetch.lines_per_row * CACHE_LINE
            if size > SHORTEST_ROW and size * rows <= CACHE_BYTES:
                return prefetch
    return None


def _work_and_outputs(kernel: Kernel) -> float:
    return kernel.tiling.cycles * math.sqrt(math.prod(kernel.extents[: kernel.rank]))
