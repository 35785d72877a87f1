"""Looks for the tilings with the lowest cost, counting the transposed copies that they need."""

import math
from collections import defaultdict
from typing import NamedTuple

from layerkit.compiler.schedule.kernels import Access, Buffer, Kernel, Tiling
from layerkit.compiler.schedule.tiles import tilings, transpose_cycles
from layerkit.compiler.target import Vectors
from layerkit.program.indexing import Shape

IMPOSSIBLE = 1e13  # the cost of kernels that write one buffer in different layouts
GATHERING = 100  # cycles for an element, which a product would gather many times


def wanted_lanes(kernel: Kernel, tiling: Tiling) -> list[tuple[Access, int | None]]:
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


class Search:
    """Improves a choice of tilings, by changing one kernel or one group of kernels at a time."""

    def __init__(self, kernels: list[Kernel], vectors: Vectors) -> None:
        self.vectors = vectors
        forms = {kernel: kernel.form() for kernel in kernels}
        examples = {form: kernel for kernel, form in forms.items()}
        ways = {form: tilings(kernel, vectors) for form, kernel in examples.items()}
        self.options = {k: [self._option(k, t) for t in ways[forms[k]]] for k in kernels}
        self.chosen: dict[Kernel, _Option] = {}
        self.buffers = {k: [b for b in k.buffers if len(b.shape) > 1] for k in kernels}
        # How many of the chosen options read, and write, each buffer along each of its axes.
        self.reads = {b: [0] * len(b.shape) for kernel in kernels for b in kernel.buffers}
        self.writes = {buffer: counts.copy() for buffer, counts in self.reads.items()}
        self.writers: dict[Buffer, list[Kernel]] = defaultdict(list)
        alike: dict[Shape, list[Kernel]] = defaultdict(list)
        for kernel in kernels:
            for access in kernel.writes:
                self.writers[access.buffer].append(kernel)
            alike[kernel.extents[: kernel.rank]].append(kernel)
        # A loop cannot transpose what it is still writing, so it has to gather it.
        made = {(k.steps, access.buffer) for k in kernels if k.steps for access in k.writes}
        self.gatherers = {buffer: list[Kernel]() for buffer in self.reads}
        for kernel, access in ((k, a) for k in kernels for a in k.reads):
            if (kernel.steps, access.buffer) in made:
                self.gatherers[access.buffer].append(kernel)
        self.families = [family for shape, family in alike.items() if len(shape) > 1 < len(family)]

    @staticmethod
    def _option(kernel: Kernel, tiling: Tiling) -> _Option:
        reads = [(a.buffer, lane) for a, lane in wanted_lanes(kernel, tiling) if lane is not None]
        along = [(access.buffer, access.runs_along(tiling.lane)) for access in kernel.writes]
        writes = [(buffer, lane) for buffer, lane in along if lane is not None]
        return _Option(tiling, reads, writes)

    def run(self) -> tuple[float, dict[Kernel, Tiling]]:
        """Return the lowest cost found, and its tilings."""
        outcomes, moves = [], self._moves()
        for first_guess in (self._last_axes, self._first_axes, self._fastest):
            self._choose({kernel: first_guess(kernel) for kernel in self.options})
            self.copying = {buffer: self._copying(buffer) for buffer in self.reads}
            while sum(map(self._improves, moves)):
                pass
            outcomes.append((_cycles(self.chosen) + sum(self.copying.values()), dict(self.chosen)))
        cycles, best = min(outcomes, key=lambda outcome: outcome[0])
        return cycles, {kernel: option.tiling for kernel, option in best.items()}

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

    def _moves(self) -> list[dict[Kernel, _Option]]:
        moves = [{kernel: option} for kernel, options in self.options.items() for option in options]
        moves += [
            {kernel: self._along(kernel, lane) for kernel in family}
            for family in self.families
            for lane in range(family[0].rank)
        ]
        return moves + [
            {kernel: self._writing(kernel, buffer, lane) for kernel in writers}
            for buffer, writers in self.writers.items()
            for lane in range(len(buffer.shape) if writers[1:] else 0)
        ]

    def _improves(self, move: dict[Kernel, _Option]) -> bool:
        """Make the move if it lowers the cost."""
        undo = {kernel: self.chosen[kernel] for kernel in move}
        buffers = dict.fromkeys(b for kernel in move for b in self.buffers[kernel])
        room = _cycles(undo) - _cycles(move) + sum(map(self.copying.__getitem__, buffers)) - 1
        if room <= 0 or move == undo:
            return False
        self._choose(move)
        copying = {buffer: self._copying(buffer) for buffer in buffers}
        if is_better := sum(copying.values()) < room:
            self.copying |= copying
        else:
            self._choose(undo)
        return is_better

    def _choose(self, move: dict[Kernel, _Option]) -> None:
        for kernel, new in move.items():
            for option, change in (self.chosen.get(kernel), -1), (new, 1):
                if option:
                    for buffer, lane in option.reads:
                        self.reads[buffer][lane] += change
                    for buffer, lane in option.writes:
                        self.writes[buffer][lane] += change
            self.chosen[kernel] = new

    def _copying(self, buffer: Buffer) -> float:
        """The cost of all transposed copies of a buffer."""
        written = [lane for lane, count in enumerate(self.writes[buffer]) if count]
        total = IMPOSSIBLE * (len(written) > 1)
        home = buffer.layout.lane if buffer.fixed else max(written, default=None)
        for lane, count in enumerate(self.reads[buffer]):
            if count and home is not None and lane != home:
                total += transpose_cycles(buffer.shape, home, lane, self.vectors)
                if any((buffer, lane) in self.chosen[k].reads for k in self.gatherers[buffer]):
                    total += GATHERING * math.prod(buffer.shape)
        return total


def _cycles(choice: dict[Kernel, _Option]) -> float:
    return sum([option.tiling.cycles for option in choice.values()])
