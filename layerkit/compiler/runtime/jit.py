"""Turn LLVM IR into machine code in this process. Only this file calls the compiler."""

import ctypes
import weakref
from functools import cache
from typing import Any

from layerkit.compiler.target import Target


@cache
def why_unavailable() -> str | None:
    """What keeps this process from making machine code, if anything does."""
    try:
        from llvmlite import binding

        binding.check_jit_execution()
    except (ImportError, OSError) as error:
        return f"llvmlite cannot be used here ({error})"
    return None


def target_machine(target: Target) -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, jit=True
    )


def assembly(ir: str, target: Target) -> str:
    from llvmlite import binding

    with binding.create_context() as context, binding.parse_assembly(ir, context) as module:
        return str(target_machine(target).emit_assembly(module))


def _close_in_turn(*resources: Any) -> None:
    for resource in resources:
        resource.close()


class MachineCode:
    """A compiled module. Its functions are valid for as long as this object lives.

    LLVM only selects instructions and allocates registers. Its optimiser would take longer than
    everything else together, and the emitter has already done that work.
    """

    def __init__(self, ir: str, target: Target) -> None:
        from llvmlite import binding

        # A context never frees its constants, so each module has its own.
        context = binding.create_context()
        module = binding.parse_assembly(ir, context)
        module.verify()
        self._engine = binding.create_mcjit_compiler(module, target_machine(target))
        # Left to the garbage collector, the context could be freed before the module inside it.
        weakref.finalize(self, _close_in_turn, self._engine, context).atexit = False
        self._engine.finalize_object()

    def address(self, name: str) -> int:
        return int(self._engine.get_function_address(name))

    def function(self, name: str, arguments: int) -> Any:
        """A Python function of addresses and integers. Other threads run while it does."""
        function: Any = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)(self.address(name))
        function.owner = self
        return function
