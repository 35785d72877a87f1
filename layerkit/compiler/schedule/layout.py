"""Choose the axis that each kernel's vectors run along, and lay out buffers to match.

A layer with one or ten outputs wastes most of a vector that runs along its outputs, and none of
one that runs along the batch. But a kernel that wants a buffer the other way round needs a
transposed copy. This stage looks for the choices with the lowest total cost.
"""

import math
from collections import defaultdict
from typing import NamedTuple

from layerkit.compiler.loops import Port
from layerkit.compiler.schedule.kernels import (
    Access,
    Buffer,
    Cut,
    Kernel,
    Layout,
    Store,
    Tiling,
    copy_kernel,
    in_c_order,
    with_loads,
)
from layerkit.compiler.schedule.rows import row_axes
from layerkit.compiler.schedule.search import Search, wanted_lanes
from layerkit.compiler.schedule.tiles import MOST_ROWS, allows, fits, tilings, transpose_cycles
from layerkit.compiler.target import BYTES_PER_CYCLE, CACHE_BYTES, Vectors
from layerkit.program.indexing import Shape, identity

LEAST_CUT_CYCLES = 40_000  # a shorter step runs on one core, and in its cache
LONGEST_MOVING_STEP = 4e7  # cycles: a call has too few longer ones to repay moving large inputs


class Sections(NamedTuple):
    """The kernels that run before the batch loop, in it, and after it."""

    before: list[Kernel]
    step: list[Kernel]
    after: list[Kernel]


def lay_out(
    kernels: list[Kernel], vectors: Vectors, many_steps: bool, task: int | None
) -> Sections:
    """Give each kernel a tiling and each buffer a layout, and add the copies that those need.

    With `many_steps` that are short, it pays to move inputs into the best layout before the loop
    and back after.
    If it is quicker, each kernel is also cut into tasks of `task` rows.
    """
    accesses = [access for kernel in kernels for access in kernel.reads + kernel.writes]
    for access in accesses:
        access.buffer.fixed |= access.lookup is not None
    looked_up = {access.buffer for access in accesses if access.lookup}
    movable = [
        buffer
        for buffer in dict.fromkeys(access.buffer for access in accesses)
        if many_steps and buffer.position is not None and len(buffer.shape) > 1
        if not buffer.port.moves and buffer not in looked_up
    ]
    traffic = sum(buffer.bytes for buffer in movable) / BYTES_PER_CYCLE
    terms = sum(math.prod(kernel.extents) for kernel in kernels) / (2 * vectors.width)
    for buffer in movable:
        if terms + 4 * traffic > LONGEST_MOVING_STEP and buffer.bytes > CACHE_BYTES:
            continue
        buffer.fixed = False
    cycles, chosen = Search(kernels, vectors).run()
    if task and cycles > LEAST_CUT_CYCLES:
        _cut_rows(kernels, task, vectors)
        if not all(fits(chosen[k], k.cut, vectors) for k in kernels if k.cut):
            in_tasks, others = Search(kernels, vectors).run()
            # Otherwise, each value would leave the cache and come back.
            values = {access.buffer for k in kernels if k.cut for access in k.writes}
            traffic = 4 * sum(buffer.bytes for buffer in values) / BYTES_PER_CYCLE
            chosen, task = (others, task) if in_tasks < cycles + traffic else (chosen, None)
    else:
        task = None
    for kernel in kernels:
        kernel.tiling, kernel.cut = chosen[kernel], None
    sections = _Placement(kernels, vectors).sections()
    sections.step[:] = [_flattened(kernel, vectors) for kernel in sections.step]
    if task:
        _cut_rows(sections.step, task, vectors)
    return sections


def _flattened(kernel: Kernel, vectors: Vectors) -> Kernel:
    """Work on large inputs element by element as one long row, so that no vector is left short."""
    arrays, size = [a for a in kernel.reads + kernel.writes if a.where], math.prod(kernel.extents)
    if kernel.term or kernel.steps or kernel.rank < 2 or size < CACHE_BYTES // 4:
        return kernel
    plain = identity(kernel.rank), in_c_order(kernel.extents), Port()
    if any(
        (a.where, a.buffer.layout, a.buffer.port) != plain or not a.buffer.fixed for a in arrays
    ):
        return kernel
    row = in_c_order((size,))
    whole = {b: Buffer((size,), b.dtype, row, True, reshape_of=b.memory) for b in kernel.buffers}

    def along_it(access: Access) -> Access:
        return Access(whole[access.buffer], identity(1)) if access.where else access

    values = with_loads([store.value for store in kernel.stores], along_it)
    stores = [
        Store(along_it(a), new, adds)
        for (a, _, adds), new in zip(kernel.stores, values, strict=True)
    ]
    flat = Kernel((size,), 1, stores)
    flat.tiling = tilings(flat, vectors)[0]
    return flat


def _cut_rows(kernels: list[Kernel], task: int, vectors: Vectors) -> None:
    for kernel, axis in row_axes(kernels).items():
        if task < kernel.extents[axis] and allows(kernel, Cut(axis, task), vectors):
            kernel.cut = Cut(axis, task)


def padded_layout(shape: Shape, lane: int, vectors: Vectors, in_panels: bool) -> Layout:
    """Whole vectors along `lane`. In panels, what a tile reads in turn lies together in memory."""
    length = vectors.count(shape[lane]) * vectors.width
    in_panels = in_panels and length > vectors.panel
    strides = [1] * len(shape)
    size = vectors.panel if in_panels else length
    for axis in reversed(range(len(shape))):
        if axis != lane:
            strides[axis], size = size, size * shape[axis]
    if in_panels:
        # Panels a power of two apart would compete for the same few places in the cache.
        size += vectors.panel * (size // vectors.panel % 16 == 0)
        return Layout(tuple(strides), lane, size * math.ceil(length / vectors.panel), True, size)
    return Layout(tuple(strides), lane, size, True)


class _Placement:
    """Points each access at a buffer in the layout that its kernel needs."""

    def __init__(self, kernels: list[Kernel], vectors: Vectors) -> None:
        self.kernels = kernels
        self.vectors = vectors
        self.result = Sections([], [], [])
        stores = [(a.buffer, a.runs_along(k.tiling.lane)) for k in kernels for a in k.writes]
        self.written = {buffer: len(buffer.shape) - 1 for buffer, _ in stores}
        self.written |= {buffer: lane for buffer, lane in stores if lane is not None}
        # A slice or a window could straddle two panels, so these axes stay in one piece.
        self.uncut = {
            (access.buffer, axis)
            for kernel in kernels
            for access in kernel.reads + kernel.writes
            for axis, coordinate in enumerate(access.where)
            if coordinate.plain_axis is None or access.runs_along(coordinate.plain_axis) != axis
        }
        self.homes: dict[Buffer, Buffer] = {}
        self.copies: dict[Buffer, dict[int, Buffer]] = defaultdict(dict)

    def sections(self) -> Sections:
        in_loops = {(k.steps, a.buffer) for k in self.kernels if k.steps for a in k.writes}
        for earlier, kernel in zip([None, *self.kernels], self.kernels, strict=False):
            if not (earlier and earlier.steps and earlier.steps is kernel.steps):
                self.place = len(self.result.step)  # for copies, which come before a whole loop
            sources = [
                self._source(
                    a.buffer,
                    None if (kernel.steps, a.buffer.memory) in in_loops else lane,
                    self._wants_panels(kernel, a),
                )
                for a, lane in wanted_lanes(kernel, kernel.tiling)
            ]
            for access, source in zip(kernel.reads, sources, strict=True):
                access.buffer = source
            self.result.step.append(kernel)
            for access in kernel.writes:
                self.copies.pop(access.buffer, None)
                access.buffer = self._home(access.buffer)
        return self.result

    def _home(self, buffer: Buffer) -> Buffer:
        """Where the buffer's contents live during the loop."""
        if buffer.fixed or not buffer.shape or buffer not in self.written:
            return buffer
        if buffer not in self.homes:
            home = self.homes[buffer] = self._like(buffer, self.written[buffer])
            if buffer.position is not None and home is not buffer:
                self.result.before.append(self._copy(buffer, home))
                self.result.after.append(self._copy(home, buffer))
        return self.homes[buffer]

    def _wants_panels(self, kernel: Kernel, access: Access) -> bool:
        """Whether many tiles read the same short piece of each long row of a large input."""
        (lane, inner, row, _), buffer = kernel.tiling, access.buffer
        if lane is None or inner is not None or row is None or access not in kernel.term_loads:
            return False
        is_large = buffer.fixed and buffer.bytes > CACHE_BYTES and not buffer.port.moves
        is_reused = row not in access.axes and kernel.extents[row] > MOST_ROWS
        return is_large and is_reused and kernel.extents[lane] > self.vectors.panel

    def _source(self, buffer: Buffer, lane: int | None, in_panels: bool) -> Buffer:
        home = self._home(buffer)
        is_invariant = not buffer.fixed and buffer not in self.written
        if lane is None or (not (is_invariant or in_panels) and home.layout.lane in (lane, None)):
            return home
        if lane not in self.copies[buffer]:
            copy = self.copies[buffer][lane] = self._like(buffer, lane)
            if copy is not home:
                if is_invariant:
                    self.result.before.append(self._copy(home, copy))
                else:
                    self.result.step.insert(self.place, self._copy(home, copy))
                    self.place += 1
        return self.copies[buffer][lane]

    def _like(self, buffer: Buffer, lane: int) -> Buffer:
        """A buffer for the same contents along `lane`: the input itself, if it is already so."""
        layout = padded_layout(buffer.shape, lane, self.vectors, (buffer, lane) not in self.uncut)
        if buffer.position is not None and layout._replace(padded=False) == buffer.layout:
            return buffer
        return Buffer(buffer.shape, buffer.dtype, layout)

    def _copy(self, source: Buffer, destination: Buffer) -> Kernel:
        kernel = copy_kernel(source, destination)
        old, new = source.layout.lane, destination.layout.lane
        if old is None or new is None or old == new:
            kernel.tiling = Tiling(new, cycles=source.layout.size / self.vectors.width)
        else:
            cycles = transpose_cycles(source.shape, old, new, self.vectors)
            kernel.tiling, kernel.transposes = Tiling(new, old, cycles=cycles), True
        return kernel
