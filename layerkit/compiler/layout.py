"""Stage 4: choose the axis that each kernel's vectors run along, and lay out buffers to match.

A layer with one or ten outputs wastes most of a vector that runs along its outputs, and none of
one that runs along the batch. But a kernel that wants a buffer the other way round needs a
transposed copy. This stage looks for the choices with the lowest total cost.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from layerkit.compiler.indexing import Shape
from layerkit.compiler.kernels import Access, Buffer, Kernel, Layout, Tiling, copy_kernel
from layerkit.compiler.target import Vectors
from layerkit.compiler.tiles import tilings, transpose_cycles

IMPOSSIBLE = 1e13  # the cost of kernels that write one buffer in different layouts


class Sections(NamedTuple):
    """The kernels that run before the batch loop, in it, and after it."""

    before: list[Kernel]
    step: list[Kernel]
    after: list[Kernel]


def lay_out(kernels: list[Kernel], vectors: Vectors, many_steps: bool) -> Sections:
    """Give each kernel a tiling and each buffer a layout, and add the copies that those need.

    With `many_steps` it pays to move inputs into the best layout before the loop and back after.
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
    for buffer in movable:
        buffer.fixed = False
    _Search(kernels, vectors).run()
    return _Placement(kernels, vectors).sections()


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
        return Layout(tuple(strides), lane, size * math.ceil(length / vectors.panel), True, size)
    return Layout(tuple(strides), lane, size, True)


def _wanted(kernel: Kernel, tiling: Tiling) -> list[tuple[Access, int | None]]:
    """Each load, and the buffer axis that it needs to be contiguous, if any."""
    in_term = tiling.lane if tiling.inner is None else tiling.inner
    return [
        (access, None if access.lookup else access.runs_along(axis))
        for accesses, axis in ((kernel.term_loads, in_term), (kernel.store_loads, tiling.lane))
        for access in accesses
    ]


class _Option(NamedTuple):
    tiling: Tiling
    reads: list[tuple[Buffer, int]]
    writes: list[tuple[Buffer, int]]


class _Search:
    """Improves a choice of tilings, by changing one kernel or one group of kernels at a time."""

    def __init__(self, kernels: list[Kernel], vectors: Vectors) -> None:
        self.vectors = vectors
        self.options = {k: [self._option(k, t) for t in tilings(k, vectors)] for k in kernels}
        self.chosen: dict[Kernel, _Option] = {}
        self.users: dict[Buffer, list[Kernel]] = defaultdict(list)
        self.writers: dict[Buffer, list[Kernel]] = defaultdict(list)
        alike: dict[Shape, list[Kernel]] = defaultdict(list)
        for kernel in kernels:
            for buffer in kernel.buffers:
                if len(buffer.shape) > 1:
                    self.users[buffer].append(kernel)
            for access in kernel.writes:
                self.writers[access.buffer].append(kernel)
            alike[kernel.extents[: kernel.rank]].append(kernel)
        self.families = [family for shape, family in alike.items() if len(shape) > 1 < len(family)]

    @staticmethod
    def _option(kernel: Kernel, tiling: Tiling) -> _Option:
        reads = [(a.buffer, lane) for a, lane in _wanted(kernel, tiling) if lane is not None]
        along = [(access.buffer, access.runs_along(tiling.lane)) for access in kernel.writes]
        writes = [(buffer, lane) for buffer, lane in along if lane is not None]
        return _Option(tiling, reads, writes)

    def run(self) -> None:
        outcomes = []
        for first_guess in (self._last_axes, self._first_axes, self._fastest):
            self.chosen = {kernel: first_guess(kernel) for kernel in self.options}
            while self._improve():
                pass
            outcomes.append((self._cycles(self.options), self.chosen))
        for kernel, option in min(outcomes, key=lambda outcome: outcome[0])[1].items():
            kernel.tiling = option.tiling

    def _last_axes(self, kernel: Kernel) -> _Option:
        return self.options[kernel][0]

    def _first_axes(self, kernel: Kernel) -> _Option:
        return self._along(kernel, 0)

    def _fastest(self, kernel: Kernel) -> _Option:
        return min(self.options[kernel], key=lambda option: option.tiling.cycles)

    def _along(self, kernel: Kernel, lane: int) -> _Option:
        options = self.options[kernel]
        return next((option for option in options if option.tiling.lane == lane), options[0])

    def _writing(self, kernel: Kernel, buffer: Buffer, lane: int) -> _Option:
        suitable = [o for o in self.options[kernel] if (buffer, lane) in o.writes or not o.writes]
        return min(suitable, key=lambda option: option.tiling.cycles)

    def _improve(self) -> bool:
        moves = [{kernel: option} for kernel, options in self.options.items() for option in options]
        moves += [
            {kernel: self._along(kernel, lane) for kernel in family}
            for family in self.families
            for lane in range(family[0].rank)
        ]
        moves += [
            {kernel: self._writing(kernel, buffer, lane) for kernel in writers}
            for buffer, writers in self.writers.items()
            for lane in range(len(buffer.shape) if writers[1:] else 0)
        ]
        improved = False
        for move in moves:
            undo = {kernel: self.chosen[kernel] for kernel in move}
            if all(undo[kernel] is option for kernel, option in move.items()):
                continue
            before = self._cycles(move)
            self.chosen.update(move)
            if self._cycles(move) < before - 1:
                improved = True
            else:
                self.chosen.update(undo)
        return improved

    def _cycles(self, kernels: Iterable[Kernel]) -> float:
        """The cost of these kernels, and of all transposed copies of the buffers that they use."""
        total = sum(self.chosen[kernel].tiling.cycles for kernel in kernels)
        for buffer in dict.fromkeys(b for k in kernels for b in k.buffers if b in self.users):
            options = [self.chosen[kernel] for kernel in self.users[buffer]]
            written = {lane for option in options for b, lane in option.writes if b is buffer}
            total += IMPOSSIBLE * (len(written) > 1)
            home = buffer.layout.lane if buffer.fixed else max(written, default=None)
            if home is not None:
                for lane in {lane for o in options for b, lane in o.reads if b is buffer} - {home}:
                    total += transpose_cycles(buffer.shape, home, lane, self.vectors)
        return total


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
        for kernel in self.kernels:
            sources = [self._source(a.buffer, lane) for a, lane in _wanted(kernel, kernel.tiling)]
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

    def _source(self, buffer: Buffer, lane: int | None) -> Buffer:
        home = self._home(buffer)
        is_invariant = not buffer.fixed and buffer not in self.written
        if lane is None or (not is_invariant and home.layout.lane in (lane, None)):
            return home
        if lane not in self.copies[buffer]:
            copy = self.copies[buffer][lane] = self._like(buffer, lane)
            if copy is not home:
                section = self.result.before if is_invariant else self.result.step
                section.append(self._copy(home, copy))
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
