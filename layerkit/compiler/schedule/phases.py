"""Cut the step into phases, and phases into tasks that need no word from each other.

A task runs a chain of kernels on one stretch of an axis, such as 256 rows of the batch. Its values
stay in cache from one kernel to the next, and threads can take tasks in any order. No cut that is
chosen here changes the order of a sum, so results do not depend on the number of threads.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import groupby

from layerkit.compiler.schedule.blocks import BLOCK, LONG_SUM
from layerkit.compiler.schedule.kernels import Access, Buffer, Cut, Kernel, Steps
from layerkit.compiler.schedule.rows import LOOP_ROWS
from layerkit.compiler.schedule.tiles import allows, retiled
from layerkit.compiler.target import BYTES_PER_CYCLE, CACHE_BYTES, Vectors

HANDOVER_CYCLES = 4000  # to start a phase on another core, and to learn that it has ended
TASK_CYCLES = 200
LIGHT_CYCLES = 1250  # a kernel this quick does not start a phase of its own
LEAST_SHARED_CYCLES = 40_000  # a shorter step is not worth keeping another core busy
MOST_TASKS = 8  # for an axis that is not long enough to be cut into blocks


@dataclass(eq=False)
class Phase:
    """Kernels that run in turn. With a `chunk`, each task covers that much of their split axes."""

    kernels: list[Kernel]
    split: dict[Kernel, int] = field(default_factory=dict)
    extent: int = 1
    chunk: int = 1
    threaded: bool = False
    steps: Steps | None = None  # if set, each task runs the kernels for each step of this loop
    window: int | None = None  # if set, the kernels beside that loop take this many at a time

    @property
    def first_window(self) -> int:
        """The step at which the window starts that is taken first."""
        steps, window = self.steps, self.window
        return (steps.count - 1) // window * window if steps and window and steps.reverse else 0

    @property
    def tasks(self) -> int:
        return -(-self.extent // self.chunk)

    @property
    def run(self) -> int:
        """This many tasks in a row go to one thread, because they add to the same sums."""
        return max((kernel.blocks.run for kernel in self.kernels if kernel.blocks), default=1)

    def busiest_share(self, threads: int) -> float:
        """The most of the work that falls to one thread."""
        turns = -(-self.tasks // (self.run * threads))
        return min(turns * self.run * self.chunk / self.extent, 1)


def plan_phases(kernels: list[Kernel], vectors: Vectors, threads: int) -> list[Phase]:
    return _Planner(kernels, vectors, threads).plan()


def conflicts(first: Kernel, second: Kernel) -> Iterator[tuple[Access, Access]]:
    """Pairs of accesses to the same memory, of which at least one writes."""
    for ones, others in (
        (first.writes, second.reads + second.writes),
        (first.reads, second.writes),
    ):
        yield from ((a, b) for a in ones for b in others if a.buffer.memory is b.buffer.memory)


def line_up(first: Kernel, first_axis: int, second: Kernel, second_axis: int) -> bool:
    """Whether, split along these axes, each task of one meets only the same task of the other."""
    # The axes must be equal and not just overlap: a diagonal would link rows to columns.
    # A reshape keeps only its first axis, if that.
    return all(
        a.copies(first_axis) == (axes := b.copies(second_axis)) != set()
        and (a.buffer is b.buffer or (axes == {0} and a.buffer.shape[0] == b.buffer.shape[0]))
        for a, b in conflicts(first, second)
    )


def _dependencies(kernels: list[Kernel]) -> dict[Kernel, set[Kernel]]:
    """For each kernel: the last writers of what it uses, and the readers of what it overwrites."""
    needs: dict[Kernel, set[Kernel]] = {}
    writer: dict[Buffer, Kernel] = {}
    readers: dict[Buffer, set[Kernel]] = defaultdict(set)
    for kernel in kernels:
        needs[kernel] = {writer[b.memory] for b in kernel.buffers if b.memory in writer}
        for access in kernel.reads:
            readers[access.buffer.memory].add(kernel)
        for access in kernel.writes:
            needs[kernel] |= readers.pop(access.buffer.memory, set()) - {kernel}
            writer[access.buffer.memory] = kernel
    return needs


def _is_on_demand(kernel: Kernel) -> bool:
    """A fill, or a large copy of an input, waits for the phase that needs it, to be in cache."""
    sources = (access.buffer for access in kernel.reads if not access.lookup)
    is_large = any(each.position is not None and each.bytes > CACHE_BYTES for each in sources)
    is_copy = (
        not kernel.term and kernel.store_operations <= 2 and kernel.writes[0].buffer.layout.padded
    )
    return not kernel.reads or (is_large and is_copy)


class _Planner:
    def __init__(self, kernels: list[Kernel], vectors: Vectors, threads: int) -> None:
        self.vectors, self.threads = vectors, threads
        self.cycles = sum(kernel.tiling.cycles for kernel in kernels)
        # Buffers that bring values from the step before, such as weights.
        self.lasting, made = set[Buffer](), set[Buffer]()
        for kernel in kernels:
            self.lasting |= {a.buffer for a in kernel.reads if a.buffer.memory not in made}
            made |= {access.buffer for access in kernel.writes}
        self.lasting &= made
        self.written = {access.buffer.memory for kernel in kernels for access in kernel.writes}
        # The kernels still to be placed, each with the earlier ones that it must follow.
        self.waiting: dict[Kernel, set[Kernel]] = {}
        self.ready: set[Kernel] = set()
        self.followers: dict[Kernel, list[Kernel]] = defaultdict(list)
        self.number = {kernel: number for number, kernel in enumerate(kernels)}
        self.block_lengths: dict[int, set[int]] = defaultdict(set)  # by the extent that is cut
        for kernel in kernels:
            if kernel.blocks:
                self.block_lengths[kernel.extents[kernel.blocks.axis]].add(kernel.blocks.length)
        self.kernels = kernels
        # The axes along which earlier phases dealt each buffer out. Empty if all cores read it all.
        self.dealt: dict[Buffer, set[int]] = {}
        self.line_up = cache(line_up)

    def plan(self) -> list[Phase]:
        phases: list[Phase] = []
        for steps, run in groupby(self.kernels, lambda kernel: kernel.steps):
            self.waiting = _dependencies(list(run))
            self.ready = {kernel for kernel, needs in self.waiting.items() if not needs}
            for kernel, needs in self.waiting.items():
                for earlier in needs:
                    self.followers[earlier].append(kernel)
            while self.waiting:
                phase = self._loop() if steps else self._next_phase()
                for kernel in phase.kernels:
                    self._place(kernel, phase)
                if phases and not any(each.split or each.steps for each in (phase, phases[-1])):
                    phases[-1].kernels += phase.kernels
                else:
                    phases.append(phase)
        return phases

    def _place(self, kernel: Kernel, phase: Phase) -> None:
        del self.waiting[kernel]
        self.ready.discard(kernel)
        for follower in self.followers[kernel]:
            self.waiting[follower].remove(kernel)
            if not self.waiting[follower]:
                self.ready.add(follower)
        kernel.cut = Cut(phase.split[kernel], phase.chunk) if phase.split else None
        kernel.tiling = retiled(kernel, self.vectors)
        for access in kernel.reads + kernel.writes if phase.threaded else ():
            self.dealt[access.buffer] = access.copies(phase.split[kernel])

    def _next_phase(self) -> Phase:
        ready = sorted(self.ready, key=self.number.__getitem__)
        light = [kernel for kernel in ready if self._is_light(kernel)]
        if light:
            return Phase(light)
        # Whatever the rows' tasks may need goes first, so that it does not break their chain.
        first = ready[0]
        if first.cut:
            first = next((kernel for kernel in ready if kernel.reads and not kernel.cut), first)
        if not first.cut:
            return self._best_phase(first)
        phase = self._grow(first, *first.cut)
        cycles = sum(kernel.tiling.cycles for kernel in phase.kernels)
        phase.threaded = self.cycles >= LEAST_SHARED_CYCLES and cycles > 2 * HANDOVER_CYCLES
        return phase

    def _loop(self) -> Phase:
        """Cut a loop along an axis on which its steps are independent, such as the batch."""
        kernels = list(self.waiting)
        cycles = sum(kernel.tiling.cycles for kernel in kernels)
        for axis in kernels[0].splittable if cycles >= 4 * HANDOVER_CYCLES else ():
            extent, panel = kernels[0].extents[axis], self.vectors.panel
            for chunk in min(-(-extent // 2), LOOP_ROWS), panel * -(-extent // (2 * panel)):
                if chunk < extent and (split := self._spread(kernels, axis, chunk)):
                    threaded = self.cycles >= LEAST_SHARED_CYCLES
                    return Phase(kernels, split, extent, chunk, threaded, kernels[0].steps)
        return Phase(kernels, steps=kernels[0].steps)

    def _spread(self, kernels: list[Kernel], first_axis: int, chunk: int) -> dict[Kernel, int]:
        """Return an axis for each kernel, if all can be cut as the first one is."""
        split: dict[Kernel, int] = {}
        extent, pending = kernels[0].extents[first_axis], [kernels[0]]
        while pending:
            kernel = pending.pop()
            fitting = (
                axis
                for axis in (kernel.splittable if split else [first_axis])
                if kernel.extents[axis] == extent and self._allows(kernel, axis, chunk)
                if all(
                    self.line_up(k, own, kernel, axis)
                    for k, own in [*split.items(), (kernel, axis)]
                )
            )
            if (axis := next(fitting, None)) is None:
                return {}
            split[kernel] = axis
            pending = pending or [
                k
                for k in kernels
                if k not in split and any(any(conflicts(done, k)) for done in split)
            ]
        return split if len(split) == len(kernels) else {}

    def _is_light(self, kernel: Kernel) -> bool:
        """Whether to get it out of the way at once, so that it does not hold up a phase."""
        if kernel.blocks or kernel.cut or _is_on_demand(kernel):
            return False
        is_on_inputs = all(access.buffer in self.lasting for access in kernel.reads)
        return kernel.tiling.cycles < max(LIGHT_CYCLES, is_on_inputs * self.cycles / 200)

    def _best_phase(self, first: Kernel) -> Phase:
        options = [self._grow(first, axis, chunk) for axis, chunk in self._cuts(first)]
        best = max(options, key=self._gain, default=None)
        if best is None:
            return Phase([first])
        # A cut that suits a light first kernel may be a poor one for the real work behind it.
        heaviest = max(best.kernels, key=lambda kernel: kernel.tiling.cycles)
        rivals = (self._grow(heaviest, axis, chunk) for axis, chunk in self._cuts(heaviest))
        must_split = first.blocks or best.extent >= LONG_SUM
        if not first.blocks and any(self._gain(rival) > self._gain(best) for rival in rivals):
            best.kernels = best.kernels[: max(best.kernels.index(heaviest), 1)]
            best.split = {kernel: best.split[kernel] for kernel in best.kernels}
        best.threaded = self.cycles >= LEAST_SHARED_CYCLES and self._gain(best) > 0
        # Pass over a long chain that gains nothing in strides, to keep planning quick.
        return (
            best
            if best.threaded or must_split
            else Phase(best.kernels[: 1 + len(best.kernels) // 8])
        )

    def _cuts(self, kernel: Kernel) -> Iterator[tuple[int, int]]:
        panel = self.vectors.panel
        for axis in kernel.splittable:
            extent = kernel.extents[axis]
            counts = {2, MOST_TASKS} if extent < LONG_SUM else set()
            counts |= {self.threads} if extent < BLOCK * self.threads else set()
            chunks = {panel * -(-extent // (panel * tasks)) for tasks in counts}
            chunks |= {-(-extent // tasks) for tasks in counts}
            chunks |= {BLOCK, BLOCK * max(extent // BLOCK**2, 1)} if extent >= LONG_SUM else set()
            blocks = self.block_lengths[extent]
            if kernel.reads and _is_on_demand(kernel):
                chunks |= {panel, 2 * panel}
            for chunk in sorted(blocks | chunks, reverse=True):
                if chunk < extent and self._allows(kernel, axis, chunk):
                    yield axis, chunk

    def _allows(self, kernel: Kernel, axis: int, chunk: int) -> bool:
        return allows(kernel, Cut(axis, chunk), self.vectors)

    def _grow(self, first: Kernel, axis: int, chunk: int) -> Phase:
        phase = Phase([first], {first: axis}, first.extents[axis], chunk)
        pending = sorted({self.number[k] for k in (*self.ready, *self.followers[first])})
        while pending:
            needs = self.waiting[kernel := self.kernels[heapq.heappop(pending)]]
            if kernel in phase.split or not phase.split.keys() >= needs:
                continue
            for axis in kernel.splittable:
                suits = kernel.extents[axis] == phase.extent and self._allows(kernel, axis, chunk)
                if suits and all(self.line_up(k, phase.split[k], kernel, axis) for k in needs):
                    phase.kernels.append(kernel)
                    phase.split[kernel] = axis
                    for follower in self.followers[kernel]:
                        heapq.heappush(pending, self.number[follower])
                    break
        needed = {first, *(earlier for kernel in phase.kernels for earlier in self.waiting[kernel])}
        phase.kernels = [
            kernel for kernel in phase.kernels if kernel in needed or not _is_on_demand(kernel)
        ]
        phase.split = {kernel: phase.split[kernel] for kernel in phase.kernels}
        return phase

    def _gain(self, phase: Phase) -> float:
        """The cycles that more cores would save, less what it takes to get the data there."""
        saved = (1 - phase.busiest_share(self.threads)) * sum(
            kernel.tiling.cycles for kernel in phase.kernels
        )
        made_here = {access.buffer for kernel in phase.kernels for access in kernel.writes}
        moved = {
            access.buffer: self._bytes_moved(access, axis, self._readings(kernel, access, phase))
            for kernel, axis in phase.split.items()
            for access in kernel.reads
            if not access.lookup
            and (access.buffer not in made_here or access.buffer in self.lasting)
        }
        # What a task makes and then reads again should still be in cache.
        kept = made_here & {access.buffer for kernel in phase.kernels for access in kernel.reads}
        kept_bytes = sum(buffer.bytes for buffer in kept - self.lasting)
        spilled = max(kept_bytes - phase.tasks * CACHE_BYTES, 0)
        traffic = (sum(moved.values()) + spilled) / BYTES_PER_CYCLE
        cores = min(self.threads, phase.tasks)  # which fetch, and take their tasks, side by side
        return (
            saved
            - HANDOVER_CYCLES * math.log2(cores)
            - (traffic + TASK_CYCLES * phase.tasks) * 2 / cores
        )

    def _readings(self, kernel: Kernel, access: Access, phase: Phase) -> int:
        """How often an operand comes from afar, if the tasks do not share it out."""
        if phase.split[kernel] != kernel.tiling.lane:
            return phase.tasks
        # Each panel reads it, however they are dealt. That is free only from the shared cache.
        return (
            -(-phase.extent // self.vectors.panel) if access.buffer.bytes > 8 * CACHE_BYTES else 2
        )

    def _bytes_moved(self, access: Access, axis: int, tasks: int) -> float:
        buffer = access.buffer
        changes = buffer.memory in self.written
        dealt, is_split = self.dealt.get(buffer), axis in access.axes
        if not is_split and buffer.bytes > CACHE_BYTES:
            return buffer.bytes * tasks / 2
        if not changes or dealt == set() or (dealt and dealt & access.copies(axis)):
            return 0
        if not is_split:  # both cores read all of it, and the next write takes it back from one
            return buffer.bytes * 2
        if dealt:  # half of it changes hands, and later goes back
            return buffer.bytes
        return 0 if buffer in self.lasting else buffer.bytes / 4
