"""Simplifies a loop, runs the passes of this folder, and holds their result."""

from dataclasses import dataclass

from layerkit.compiler.loops import Loop
from layerkit.compiler.schedule.blocks import cut_long_sums, unfolded
from layerkit.compiler.schedule.fuse import fuse
from layerkit.compiler.schedule.kernels import Buffer
from layerkit.compiler.schedule.layout import lay_out
from layerkit.compiler.schedule.memory import Arena, plan_memory
from layerkit.compiler.schedule.pairs import in_pairs
from layerkit.compiler.schedule.phases import HANDOVER_CYCLES, Phase, plan_phases
from layerkit.compiler.schedule.prefetch import Prefetch, plan_prefetch
from layerkit.compiler.schedule.recompute import recompute_in_tasks
from layerkit.compiler.schedule.rows import row_axes, rows_in_a_task
from layerkit.compiler.schedule.windows import share_windows
from layerkit.compiler.target import Target, Vectors
from layerkit.program.program import Program
from layerkit.program.simplify import simplify


@dataclass(frozen=True)
class Plan:
    before: list[Phase]
    phases: list[Phase]
    after: list[Phase]
    arena: Arena
    prefetch: Prefetch | None
    rows: int  # that one step covers
    target: Target
    vectors: Vectors

    @property
    def threaded(self) -> bool:
        return any(phase.threaded for phase in self.before + self.phases + self.after)

    @property
    def cycles(self) -> float:
        """An estimate for one step on one core."""
        return sum(kernel.tiling.cycles for phase in self.phases for kernel in phase.kernels)

    def speedup(self, threads: int) -> float:
        """An estimate of what these threads gain on a step, if data moved between them at once."""
        shared = (phase for phase in self.phases if phase.threaded)
        saved = sum(
            (1 - phase.busiest_share(threads))
            * sum(kernel.tiling.cycles for kernel in phase.kernels)
            - HANDOVER_CYCLES
            for phase in shared
        )
        return self.cycles / (self.cycles - saved)

    def __str__(self) -> str:
        names: dict[Buffer, str] = {}
        lines = []
        sections = {
            "before the loop": self.before,
            "step": self.phases,
            "after the loop": self.after,
        }
        for title, phase in ((name, phase) for name in sections for phase in sections[name]):
            if phase.split:
                title += f", {phase.tasks} tasks of {phase.chunk}{', on threads' * phase.threaded}"
            if steps := phase.steps:
                title += f", a loop of {steps.count}{' backwards' * steps.reverse}"
            lines.append(f"{title}:")
            lines += [f"  {line}" for kernel in phase.kernels for line in kernel.describe(names)]
        return "\n".join(lines)


def make_plan(loop: Loop, target: Target, threads: int = 2) -> Plan:
    program, ports, rows, many_steps = loop
    threads = max(threads, 2)  # so that one thread and two share their code
    squeezed_ports = [
        port._replace(
            strides=tuple(s for s, n in zip(port.strides, node.shape, strict=True) if n > 1)
        )
        if port.strides
        else port
        for port, node in zip(ports, program.inputs, strict=True)
    ]
    program = simplify(program)
    vectors = Vectors(target.vector_bytes // _main_itemsize(program), target.registers)
    if target.multiplies_pairs and vectors.width == 16:
        program = in_pairs(program, rows)
    kernels = fuse(program, squeezed_ports)
    axes = row_axes(kernels) if rows > 1 else {}
    task = rows_in_a_task(axes)
    before, step, after = lay_out(cut_long_sums(kernels, axes, task), vectors, many_steps, task)
    step = unfolded(step, vectors) if threads > 2 else step
    phases = recompute_in_tasks(
        share_windows(plan_phases(step, vectors, threads), vectors), before + after
    )
    arena = plan_memory(phases, before + after, vectors)
    return Plan(
        plan_phases(before, vectors, threads),
        phases,
        plan_phases(after, vectors, threads),
        arena,
        plan_prefetch(step, rows),
        rows,
        target,
        vectors,
    )


def _main_itemsize(program: Program) -> int:
    """8 if most of the arithmetic is in float64, and otherwise 4."""
    work = [node for node in program.nodes() if node.is_elementwise and node.dtype.kind == "f"]
    lead = sum(node.size * (1 if node.dtype.itemsize == 8 else -1) for node in work)
    return 8 if lead > 0 else 4
