"""Give each working buffer a place in one block of memory, the arena."""

from collections import defaultdict
from dataclasses import dataclass, field

from layerkit.compiler.schedule.kernels import Access, Buffer, Kernel
from layerkit.compiler.schedule.layout import padded_layout
from layerkit.compiler.schedule.phases import Phase
from layerkit.compiler.target import Vectors
from layerkit.core.parameter import CACHE_LINE

Lifetime = tuple[float, float]
Uses = list[tuple[Kernel, Access]]


@dataclass
class Arena:
    """Shared buffers come first. Then each thread has room for the values of one task."""

    offsets: dict[Buffer, int] = field(default_factory=dict)
    # The buffers that each thread has for itself, and the axis of which they hold only a chunk.
    task_axis: dict[Buffer, int | None] = field(default_factory=dict)
    window_axis: dict[Buffer, int] = field(default_factory=dict)  # likewise, of a loop's steps
    shared_bytes: int = 0
    task_bytes: int = 0

    def size(self, threads: int) -> int:
        # A tile at the edge of a buffer may read a little to either side, and drops what it read.
        return self.shared_bytes + (threads + 1) * self.task_bytes + 4 * CACHE_LINE


def plan_memory(phases: list[Phase], outside_loop: list[Kernel], vectors: Vectors) -> Arena:
    lasting = {buffer for kernel in outside_loop for buffer in kernel.buffers}
    users: dict[Buffer, list[tuple[Phase, Kernel]]] = defaultdict(list)
    times: dict[Kernel, int] = {}
    for phase in phases:
        for kernel in phase.kernels:
            times[kernel] = len(times)
            for buffer in kernel.buffers:
                users[buffer.memory].append((phase, kernel))

    arena = Arena()
    shared: dict[Buffer, Lifetime] = {}
    private: dict[Buffer, Lifetime] = {}
    for buffer, uses in users.items():
        (first_phase, first), (last_phase, last) = uses[0], uses[-1]
        if buffer.position is not None:
            continue
        if buffer in lasting or buffer.constant is not None:
            shared[buffer] = (0, len(times))
        elif first_phase.split and first not in first_phase.split:  # each task recomputes it
            private[buffer], arena.task_axis[buffer] = (times[first], times[last]), None
        else:
            is_local = first_phase is last_phase
            own = [(k, a) for _, k in uses for a in k.reads + k.writes if a.buffer is buffer]
            is_private = is_local and _shrink_to_chunk(buffer, first_phase, own, arena, vectors)
            is_brief = is_local and _shrink_to_step(buffer, first_phase, own, arena, vectors)
            # Tasks run at their own pace, and a loop comes round, so a phase's kernels overlap.
            if (first_phase.split and not is_private) or (first_phase.steps and not is_brief):
                first = first_phase.kernels[0]
            if (last_phase.split and not is_private) or (last_phase.steps and not is_brief):
                last = last_phase.kernels[-1]
            (private if is_private else shared)[buffer] = (times[first], times[last])
    arena.shared_bytes = _pack(shared, arena.offsets)
    arena.task_bytes = _pack(private, arena.offsets)
    return arena


def _shrink_to_chunk(
    buffer: Buffer, phase: Phase, uses: Uses, arena: Arena, vectors: Vectors
) -> bool:
    """If each task has its own stretch of the buffer, keep room for only that much."""
    if not phase.split or buffer.fixed or buffer.layout.lane is None:
        return False
    axes = set(range(len(buffer.shape)))
    if phase.chunk % vectors.panel:
        axes.discard(buffer.layout.lane)
    for kernel, access in uses:
        axes &= access.copies(phase.split[kernel])
    if not axes:
        return False
    axis = arena.task_axis[buffer] = min(axes)
    shape = (*buffer.shape[:axis], phase.chunk, *buffer.shape[axis + 1 :])
    in_panels = bool(buffer.layout.panel_stride)
    buffer.layout = padded_layout(shape, buffer.layout.lane, vectors, in_panels)
    return True


def _shrink_to_step(
    buffer: Buffer, phase: Phase, uses: Uses, arena: Arena, vectors: Vectors
) -> bool:
    """If a loop makes and uses a value within each step, let all steps share one place.

    Likewise for each window of steps. Returns whether the value lasts no longer than a step.
    """
    lane, axes, length = buffer.layout.lane, set(range(len(buffer.shape))), 1
    for kernel, access in uses:
        time = kernel.window.axis if kernel.window else kernel.time
        axes &= set() if time is None else access.copies(time)
        length = max(length, kernel.window.chunk if kernel.window else 1)
    if buffer.fixed or lane is None or not (axes := axes - {lane}):
        return False
    lengths = {arena.task_axis.get(buffer): phase.chunk, min(axes): length}
    shape = tuple(lengths.get(axis, length) for axis, length in enumerate(buffer.shape))
    buffer.layout = layout = padded_layout(shape, lane, vectors, bool(buffer.layout.panel_stride))
    if length > 1:
        arena.window_axis[buffer] = min(axes)
        return False
    strides = (0 if axis == min(axes) else each for axis, each in enumerate(layout.strides))
    buffer.layout = layout._replace(strides=tuple(strides))
    return True


def _pack(lifetimes: dict[Buffer, Lifetime], offsets: dict[Buffer, int]) -> int:
    """As each buffer is born, put it in the tightest gap that is free. Return the total size."""
    events = [(born, False, -b.bytes, b) for b, (born, _) in lifetimes.items()]
    events += [(dies, True, 0, b) for b, (_, dies) in lifetimes.items()]
    gaps: dict[int, int] = {}  # where each stops, by where it starts
    total = 0
    for _, dies, _, buffer in sorted(events, key=lambda event: event[:3]):
        size = -(-buffer.bytes // CACHE_LINE) * CACHE_LINE
        if dies:
            start, stop = offsets[buffer], offsets[buffer] + size
            start = next((before for before, end in gaps.items() if end == start), start)
            gaps[start] = gaps.pop(stop, stop)
            continue
        # A gap at the end can grow.
        usable = ((at, end) for at, end in gaps.items() if at + size <= end or end == total)
        fitting = [(at + size > end, end - at, at) for at, end in usable]
        start = offsets[buffer] = min(fitting)[2] if fitting else total
        if start + size < (stop := gaps.pop(start, 0)):
            gaps[start + size] = stop
        total = max(total, start + size)
    return total
