"""Stage 8: turn LLVM IR into machine code in this process. Only this file calls the compiler."""

import ctypes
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

    module = binding.parse_assembly(ir, binding.create_context())
    return str(target_machine(target).emit_assembly(module))


class MachineCode:
    """A compiled module. Its functions are valid for as long as this object lives.

    LLVM only selects instructions and allocates registers. Its optimiser would take longer than
    everything else together, and the emitter has already done that work.
    """

    def __init__(self, ir: str, target: Target) -> None:
        from llvmlite import binding

        # A context never frees its constants, so each module has its own.
        module = binding.parse_assembly(ir, binding.create_context())
        module.verify()
        self._engine = binding.create_mcjit_compiler(module, target_machine(target))
        self._engine.finalize_object()

    def address(self, name: str) -> int:
        return int(self._engine.get_function_address(name))

    def function(self, name: str, arguments: int) -> Any:
        """A Python function of addresses and integers. Other threads run while it does."""
        function: Any = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)(self.address(name))
        function.owner = self
        return function
