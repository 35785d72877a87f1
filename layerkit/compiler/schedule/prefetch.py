"""Finds rows worth fetching from memory one step early, and a kernel to hide the wait behind."""

import math
from typing import NamedTuple

from layerkit.compiler.loops import ANY_NUMBER_OF_ROWS
from layerkit.compiler.schedule.kernels import Buffer, Kernel
from layerkit.compiler.target import BYTES_PER_CYCLE, CACHE_BYTES
from layerkit.core.parameter import CACHE_LINE

SHORTEST_ROW = 4 * CACHE_LINE  # the processor overlaps the reads of shorter rows by itself
SHORTEST_STREAM = 2**15


class Prefetch(NamedTuple):
    """After each of its tiles, `host` asks for a little more of each table's next rows.

    Those are `table[order[next rows]]` or, without an order, the rows that follow.
    """

    host: Kernel
    tables: list[Buffer]
    order: Buffer | None


def lines_per_row(table: Buffer) -> int:
    # One more, because a row need not start on a line.
    return math.prod(table.shape[1:]) * table.dtype.itemsize // CACHE_LINE + 1


def plan_prefetch(kernels: list[Kernel], rows: int) -> Prefetch | None:
    tiled = [kernel for kernel in kernels if kernel.term and kernel.tiling.row is not None]
    tiled = [kernel for kernel in tiled if not (kernel.steps or kernel.window or kernel.passes)]
    # Many short tiles spread the requests evenly.
    host = max(tiled, key=_work_and_outputs, default=None)
    for access in (access for kernel in kernels for access in kernel.reads):
        index = access.lookup.value if access.lookup else None
        if host and index and index.op == "load" and ANY_NUMBER_OF_ROWS in access.buffer.shape:
            size = lines_per_row(access.buffer) * CACHE_LINE
            if size > SHORTEST_ROW and size * rows <= CACHE_BYTES:
                return Prefetch(host, [access.buffer], index.detail.buffer)
    buffers = dict.fromkeys(buffer for kernel in kernels for buffer in kernel.buffers)
    streams = [
        b for b in buffers if b.port.row_bytes and SHORTEST_STREAM < b.bytes < 4 * CACHE_BYTES
    ]
    # The host must take long enough for them to arrive.
    if host and 0 < sum(each.bytes for each in streams) < BYTES_PER_CYCLE / 2 * host.tiling.cycles:
        return Prefetch(host, streams, None)
    return None


def _work_and_outputs(kernel: Kernel) -> float:
    return kernel.tiling.cycles * math.sqrt(math.prod(kernel.extents[: kernel.rank]))
