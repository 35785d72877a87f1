"""Shows users the program that the native engine makes of a step."""

from collections.abc import Sequence

from layerkit.compiler import loops
from layerkit.compiler.emit.module import write_module
from layerkit.compiler.runtime import jit
from layerkit.compiler.runtime.threads import thread_count
from layerkit.compiler.schedule.kernels import in_c_order
from layerkit.compiler.schedule.plan import Plan, make_plan
from layerkit.compiler.target import current_target
from layerkit.core.errors import CompileError, one_of
from layerkit.core.parameter import Array
from layerkit.engines.accounts import form_of
from layerkit.engines.native_engine import batch_of
from layerkit.engines.recording import Recording, record
from layerkit.engines.step import Step
from layerkit.program.sparse import by_rows
from layerkit.program.tracer import Signature


def explain(step: Step, data: Sequence[Array], rows: int, trains: bool, stage: str) -> str:
    """Return the step for one batch of this many rows as text, at one stage of compiling."""
    one_of("stage", stage, "trace", "kernels", "llvm", "assembly")
    recording = record(step.function, signature := batch_of(form_of(data), rows))
    if stage == "trace":
        return str(recording.program)
    if reason := jit.why_unavailable():
        raise CompileError(f"Only stage='trace' is available: {reason}.")
    plan = plan_of(recording, signature, step.unsummed if trains else None, thread_count())
    if stage == "kernels":
        names = (f"input{n} is {each.name}" for n, each in enumerate(recording.parameters))
        return f"# {', '.join(names)}\n{plan}"
    ir = write_module(plan)
    return ir if stage == "llvm" else jit.assembly(ir, plan.target)


def plan_of(recording: Recording, batch: Signature, unsummed: int | None, threads: int) -> Plan:
    """Plan many steps that sum their results or, with `unsummed` None, collect them."""
    given = by_rows(recording.program)[0], [in_c_order(shape).strides for shape, _ in batch], True
    loop = loops.collecting(*given) if unsummed is None else loops.summing(*given, unsummed)
    return make_plan(loop, current_target(), threads)
