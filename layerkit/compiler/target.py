"""The processor that code is made for."""

import os
from dataclasses import dataclass
from functools import cache

CACHE_BYTES = 512 * 1024  # what one operand may take of a core's own cache
BYTES_PER_CYCLE = 16  # from beyond that cache


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def multiplies_pairs(self) -> bool:
        """Whether one instruction multiplies and adds two bfloat16 numbers in each lane."""
        return "+avx512bf16" in self.features and self.vector_bytes == 64

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))


@dataclass(frozen=True)
class Vectors:
    """The target's registers, counted in the elements that a program mostly computes with."""

    width: int
    registers: int

    @property
    def per_panel(self) -> int:
        """Vectors side by side in a tile. Six rows of these leave room for the operands."""
        return self.registers // 8

    @property
    def panel(self) -> int:
        return self.width * self.per_panel

    def count(self, elements: int) -> int:
        return -(-elements // self.width)


# Older x86-64 processors that LAYERKIT_CPU may name: the features they need, and their vectors.
OLDER_X86 = {"x86-64": ("sse2", 16), "x86-64-v2": ("sse4.2", 16), "haswell": ("avx2", 32)}


def current_target() -> Target:
    """This machine's processor, or the older one that the variable LAYERKIT_CPU names."""
    return _target(os.environ.get("LAYERKIT_CPU", ""))


@cache
def _target(cpu: str) -> Target:
    from llvmlite import binding

    triple = binding.get_process_triple()
    features = binding.get_host_cpu_features()
    if cpu:
        available = [name for name, (needs, _) in OLDER_X86.items() if features.get(needs)]
        if cpu not in available:
            raise ValueError(f"LAYERKIT_CPU is '{cpu}', but this machine can run only {available}.")
        return Target(triple, cpu, "", OLDER_X86[cpu][1], 16)
    vector_bytes = 64 if features.get("avx512f") else 32 if features.get("avx2") else 16
    registers = 16 if triple.startswith("x86_64") and vector_bytes < 64 else 32
    return Target(triple, binding.get_host_cpu_name(), features.flatten(), vector_bytes, registers)
