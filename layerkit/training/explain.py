"""Shows users the program that the native engine makes of a step."""

from collections.abc import Sequence

from layerkit.compiler import batches, jit
from layerkit.compiler.emit.module import write_module
from layerkit.compiler.kernels import in_c_order
from layerkit.compiler.plan import make_plan
from layerkit.compiler.target import current_target
from layerkit.errors import CompileError, one_of
from layerkit.parameter import Array
from layerkit.training.blocks import batch_of
from layerkit.training.runner import Runner
from layerkit.training.step import LAYER_LOCK
from layerkit.training.tracing import Recorder


def explain(runner: Runner, data: Sequence[Array], rows: int, trains: bool, stage: str) -> str:
    """Return the step for one batch of this many rows as text, at one stage of compiling."""
    one_of("stage", stage, "trace", "kernels", "llvm", "assembly")
    signature = batch_of(data, rows)
    with LAYER_LOCK:
        step = Recorder(runner.step, runner.parameters).program(signature)
    if stage == "trace":
        return str(step)
    if reason := jit.why_unavailable():
        raise CompileError(f"Only stage='trace' is available: {reason}.")
    strides = [in_c_order(shape).strides for shape, _ in signature]
    loop = (batches.summing if trains else batches.collecting)(step, strides, True)
    plan = make_plan(loop, current_target())
    if stage == "kernels":
        names = (f"input{n} is {parameter.name}" for n, parameter in enumerate(runner.parameters))
        return f"# {', '.join(names)}\n{plan}"
    ir = write_module(plan)
    return ir if stage == "llvm" else jit.assembly(ir, plan.target)
