"""NumPy's element-wise operations as LLVM instructions, on one element or on a vector."""

import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from layerkit.compiler.emit.builder import Function
from layerkit.program.program import DType

BOOL = np.dtype(bool)
HALVES = "<32 x bfloat>"

# Instructions for floats, signed integers, unsigned integers and booleans. LLVM is given no
# freedom with floats, so a result does not depend on how its loop was cut or unrolled.
BINARY = {
    "add": ("fadd", "add", "add", "or"),
    "subtract": ("fsub", "sub", "sub", "xor"),
    "multiply": ("fmul", "mul", "mul", "and"),
    "divide": ("fdiv",),
    "bitwise_and": ("", "and", "and", "and"),
    "bitwise_or": ("", "or", "or", "or"),
    "bitwise_xor": ("", "xor", "xor", "xor"),
    "less": ("fcmp olt", "icmp slt", "icmp ult", "icmp ult"),
    "less_equal": ("fcmp ole", "icmp sle", "icmp ule", "icmp ule"),
    "greater": ("fcmp ogt", "icmp sgt", "icmp ugt", "icmp ugt"),
    "greater_equal": ("fcmp oge", "icmp sge", "icmp uge", "icmp uge"),
    "equal": ("fcmp oeq", "icmp eq", "icmp eq", "icmp eq"),
    "not_equal": ("fcmp une", "icmp ne", "icmp ne", "icmp ne"),
}
FLOAT_INTRINSICS = {
    **{name: name for name in ("sqrt", "floor", "ceil", "trunc", "rint", "sin", "cos", "copysign")},
    **{name: name for name in ("log2", "log10")},  # the C library is exact at powers of the base
    "absolute": "fabs",
    "power": "pow",
}


def element_type(dtype: DType) -> str:
    """The type in memory. In a register, a boolean is one bit."""
    return {"f": "float", "d": "double"}.get(dtype.char) or f"i{8 * dtype.itemsize}"


class Arithmetic:
    """Writes instructions that work on `width` elements at once."""

    def __init__(self, function: Function, width: int) -> None:
        self.function = function
        self.width = width

    def of(self, element: str) -> str:
        return element if self.width == 1 else f"<{self.width} x {element}>"

    def type(self, dtype: DType) -> str:
        return self.of("i1" if dtype.kind == "b" else element_type(dtype))

    def literal(self, value: Any, dtype: DType) -> str:
        if dtype.kind == "f":  # LLVM spells both sizes as the bits of a double
            text = "0x" + struct.pack(">d", dtype.type(value)).hex()
        else:
            text = str(int(value))
        return (
            text
            if self.width == 1
            else f"splat ({Arithmetic(self.function, 1).type(dtype)} {text})"
        )

    def first_lanes(self, count: int) -> str:
        """A mask that selects this many lanes."""
        return "<" + ", ".join(f"i1 {int(lane < count)}" for lane in range(self.width)) + ">"

    def shuffle(self, vector_type: str, a: str, b: str, lanes: Sequence[int]) -> str:
        picks = ", ".join(f"i32 {lane}" for lane in lanes)
        return self.function.value(
            f"shufflevector {vector_type} {a}, {vector_type} {b}, <{len(lanes)} x i32> <{picks}>"
        )

    def exchange(self, vector_type: str, a: str, b: str, size: int) -> tuple[str, str]:
        """Swap a's odd blocks of `size` lanes with b's even ones: one round of a transpose."""
        low = [lane + self.width - size if lane & size else lane for lane in range(self.width)]
        high = [lane + size for lane in low]
        return self.shuffle(vector_type, a, b, low), self.shuffle(vector_type, a, b, high)

    def spread(self, element: str, scalar: str) -> str:
        if self.width == 1:
            return scalar
        vector = self.of(element)
        first = self.function.value(f"insertelement {vector} poison, {element} {scalar}, i64 0")
        return self.function.value(
            f"shufflevector {vector} {first}, {vector} poison, {self.of('i32')} zeroinitializer"
        )

    def select(self, condition: str, a: str, b: str, dtype: DType) -> str:
        kind = self.type(dtype)
        return self.function.value(f"select {self.type(BOOL)} {condition}, {kind} {a}, {kind} {b}")

    def apply(self, op: str, dtype: DType, *args: str) -> str:
        """An operation whose arguments all have this dtype."""
        value, kind = self.function.value, self.type(dtype)
        if op in BINARY:
            return value(f"{BINARY[op]['fiub'.index(dtype.kind)]} {kind} {', '.join(args)}")
        if op == "pair":
            return self._on_whole_vectors(Arithmetic._pair, ["float"] * 2, "i32", args)
        if op == "pair_product":
            return self.add_pairs(self.literal(0, np.dtype(np.float32)), *args)
        if op == "sqrt" and kind == "<16 x float>":
            return self._refined_root(args[0], dtype)
        if op in FLOAT_INTRINSICS and dtype.kind == "f":
            typed = ", ".join(f"{kind} {arg}" for arg in args)
            return value(f"call {kind} @llvm.{FLOAT_INTRINSICS[op]}({typed})")
        zero = self.literal(0, dtype)
        match op, dtype.kind:
            case (("maximum" | "minimum"), _):
                return self._extreme("less" if op == "maximum" else "greater", dtype, *args)
            case "negative", "f":
                return value(f"fneg {kind} {args[0]}")
            case "negative", _:
                return self.apply("subtract", dtype, zero, args[0])
            case "absolute", "i":
                return value(f"call {kind} @llvm.abs({kind} {args[0]}, i1 false)")
            case (("absolute" | "floor" | "ceil" | "trunc"), _):
                return args[0]
            case "invert", _:
                return self.apply("bitwise_xor", dtype, args[0], self.literal(-1, dtype))
            case (("left_shift" | "right_shift"), _):
                return self._shift(op, dtype, *args)
        quotient, remainder = self._divide_down(dtype, *args)
        return {"floor_divide": quotient, "remainder": remainder}[op]

    def multiply_add(self, dtype: DType, a: str, b: str, added: str) -> str:
        """a * b + added, in one rounding if the processor has that instruction."""
        kind = self.type(dtype)
        return self.function.value(
            f"call {kind} @llvm.fmuladd({kind} {a}, {kind} {b}, {kind} {added})"
        )

    def convert(self, a: str, old: DType, new: DType) -> str:
        if new.kind == "b":
            return self.apply("not_equal", old, a, self.literal(0, old))
        source, target = self.type(old), self.type(new)
        if source == target:
            return a
        grows = new.itemsize > old.itemsize or old.kind == "b"
        if old.kind == "f" and new.kind == "f":
            instruction = "fpext" if grows else "fptrunc"
        elif new.kind == "f":
            instruction = "sitofp" if old.kind == "i" else "uitofp"
        elif old.kind == "f":
            # Out of range, the result is some number, as in NumPy. `freeze` keeps it to that.
            instruction = "fptosi" if new.kind == "i" else "fptoui"
            converted = self.function.value(f"{instruction} {source} {a} to {target}")
            return self.function.value(f"freeze {target} {converted}")
        else:
            instruction = ("sext" if old.kind == "i" else "zext") if grows else "trunc"
        return self.function.value(f"{instruction} {source} {a} to {target}")

    def add_pairs(self, total: str, *factors: str) -> str:
        """Add both products of two pairs of bfloat16 numbers."""
        kinds = ["float", "i32", "i32"]
        return self._on_whole_vectors(Arithmetic._add_pairs, kinds, "float", (total, *factors))

    def _on_whole_vectors(
        self, method: Callable[..., str], kinds: list[str], result: str, args: Sequence[str]
    ) -> str:
        if self.width > 1:
            return method(self, *args)
        wide = Arithmetic(self.function, 16)
        vector = method(wide, *map(wide.spread, kinds, args))
        return self.function.value(f"extractelement {wide.of(result)} {vector}, i64 0")

    def _pair(self, low: str, high: str) -> str:
        value, both = self.function.value, f"<16 x float> {high}, <16 x float> {low}"
        halves = value(f"call {HALVES} @llvm.x86.avx512bf16.cvtne2ps2bf16.512({both})")
        halves = value(f"bitcast {HALVES} {halves} to <32 x i16>")
        mixed = self.shuffle(
            "<32 x i16>", halves, "poison", [n // 2 + n % 2 * 16 for n in range(32)]
        )
        return value(f"bitcast <32 x i16> {mixed} to <16 x i32>")

    def _add_pairs(self, total: str, *factors: str) -> str:
        a, b = (self.function.value(f"bitcast <16 x i32> {each} to {HALVES}") for each in factors)
        arguments = f"<16 x float> {total}, {HALVES} {a}, {HALVES} {b}"
        return self.function.value(
            f"call <16 x float> @llvm.x86.avx512bf16.dpbf16ps.512({arguments})"
        )

    def _refined_root(self, x: str, dtype: DType) -> str:
        """AVX-512's estimate of 1/√x and a step of Newton's method. This is within one unit in the
        last place, and leaves the slow divider free for the division that usually follows."""
        value, kind = self.function.value, self.type(dtype)
        inverse = value(
            f"call {kind} @llvm.x86.avx512.rsqrt14.ps.512({kind} {x}, {kind} poison, i16 -1)"
        )
        root = value(f"fmul {kind} {x}, {inverse}")
        one = self.literal(1, dtype)
        error = self.multiply_add(dtype, self.apply("negative", dtype, root), inverse, one)
        slope = value(f"fmul {kind} {root}, {self.literal(0.5, dtype)}")
        refined = self.multiply_add(dtype, error, slope, root)
        # 0 and infinity give NaN above, and are their own roots.
        own_root = value(f"fcmp ueq {kind} {root}, zeroinitializer")
        own_root = self.apply(
            "multiply", BOOL, own_root, value(f"fcmp oge {kind} {x}, zeroinitializer")
        )
        return self.select(own_root, x, refined, dtype)

    def _extreme(self, loses: str, dtype: DType, a: str, b: str) -> str:
        result = self.select(self.apply(loses, dtype, a, b), b, a, dtype)  # keeps a NaN in a
        if dtype.kind == "f":  # for a constant b, LLVM drops this step
            return self.select(self.apply("not_equal", dtype, b, b), b, result, dtype)
        return result

    def _shift(self, op: str, dtype: DType, a: str, b: str) -> str:
        """NumPy shifts every bit out when the count is too large. LLVM leaves that undefined."""
        value, kind, most = self.function.value, self.type(dtype), 8 * dtype.itemsize - 1
        fits = value(f"icmp ule {kind} {b}, {self.literal(most, dtype)}")
        if op == "right_shift" and dtype.kind == "i":
            return value(
                f"ashr {kind} {a}, {self.select(fits, b, self.literal(most, dtype), dtype)}"
            )
        shifted = value(f"{'shl' if op == 'left_shift' else 'lshr'} {kind} {a}, {b}")
        return self.select(fits, shifted, self.literal(0, dtype), dtype)

    def _divide_down(self, dtype: DType, a: str, b: str) -> tuple[str, str]:
        """Python's divmod. Like NumPy, it gives zeros for integers divided by zero."""
        value, kind = self.function.value, self.type(dtype)
        zero, one, minus_one = (self.literal(number, dtype) for number in (0, 1, -1))
        by_zero = self.apply("equal", dtype, b, zero)
        if dtype.kind == "f":
            remainder = value(f"frem {kind} {a}, {b}")
            multiple = self.apply("subtract", dtype, a, remainder)
            quotient = self.apply("rint", dtype, self.apply("divide", dtype, multiple, b))
            quotient = self.select(by_zero, self.apply("divide", dtype, a, b), quotient, dtype)
        else:
            # The processor traps on these two divisors, so multiply by them instead.
            traps = by_zero
            if dtype.kind == "i":
                traps = self.apply("add", BOOL, traps, self.apply("equal", dtype, b, minus_one))
            divisor, sign = self.select(traps, one, b, dtype), "s" if dtype.kind == "i" else "u"
            remainder = value(f"{sign}rem {kind} {a}, {divisor}")
            quotient = value(f"{sign}div {kind} {a}, {divisor}")
            quotient = self.select(traps, self.apply("multiply", dtype, a, b), quotient, dtype)
        signs = [self.apply("less", dtype, number, zero) for number in (remainder, b)]
        inexact = self.apply("not_equal", dtype, remainder, zero)
        rounded_up = self.apply("multiply", BOOL, inexact, self.apply("not_equal", BOOL, *signs))
        quotient = self.select(
            rounded_up, self.apply("subtract", dtype, quotient, one), quotient, dtype
        )
        remainder = self.select(
            rounded_up, self.apply("add", dtype, remainder, b), remainder, dtype
        )
        if dtype.kind == "f":  # even a zero takes the divisor's sign
            remainder = self.apply("copysign", dtype, remainder, b)
        return quotient, remainder
