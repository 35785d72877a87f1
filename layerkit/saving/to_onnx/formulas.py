"""Element-wise operations that ONNX lacks or defines otherwise, in terms of those that it has."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from layerkit.program.program import Node, Program, rewrite
from layerkit.program.tracer.stand_in import StandIn, recording


def _as_in_onnx(op: str, a: Any, b: Any) -> Any:
    """An operation with ONNX's meaning, which is C's."""
    return StandIn(Node(op, (a.node, b.node), a.shape, a.dtype))


def expm1(x: Any) -> Any:
    return np.tanh(x / 2) * (np.exp(x) + 1)


def log1p(x: Any) -> Any:
    rounded = 1 + x
    is_plain = (rounded == 1) | (x == np.inf)
    return np.where(is_plain, x, np.log(rounded) * (x / (rounded - 1)))


def log2(x: Any) -> Any:
    return np.log(x) / math.log(2)


def log10(x: Any) -> Any:
    return np.log(x) / math.log(10)


def trunc(x: Any) -> Any:
    return np.where(x < 0, np.ceil(x), np.floor(x))


def copysign(a: Any, b: Any) -> Any:
    return np.where((b < 0) | (1 / b < 0), -abs(a), abs(a))


def not_equal(a: Any, b: Any) -> Any:
    return ~(a == b)


def _divmod(a: Any, b: Any) -> tuple[Any, Any]:
    if a.dtype.kind == "f":
        rest = _as_in_onnx("fmod", a, b)
        quotient = np.where(b == 0, a / b, np.rint((a - rest) / b))
    else:
        is_trap = (b == 0) | (b == -1) if b.dtype.kind == "i" else b == 0  # these stop a processor
        quotient = np.where(is_trap, a * b, _as_in_onnx("divide", a, np.where(is_trap, 1, b)))
        rest = np.where(is_trap, 0, a - quotient * b)
    rounded_up = ~(rest == 0) & ((rest < 0) ^ (b < 0))
    return np.where(rounded_up, quotient - 1, quotient), np.where(rounded_up, rest + b, rest)


def floor_divide(a: Any, b: Any) -> Any:
    return _divmod(a, b)[0]


def remainder(a: Any, b: Any) -> Any:
    return _divmod(a, b)[1]


def _shifted(op: str, a: Any, b: Any) -> Any:
    bits, count = a.astype(np.uint64), b.astype(np.uint64)
    return np.where(count < 64, _as_in_onnx(op, bits, count), 0).astype(a.dtype)


def left_shift(a: Any, b: Any) -> Any:
    return _shifted("left_shift", a, b)


def right_shift(a: Any, b: Any) -> Any:
    return np.where(a < 0, ~_shifted("right_shift", ~a, b), _shifted("right_shift", a, b))


FORMULAS: dict[str, Callable[..., Any]] = {
    function.__name__: function
    for function in (
        *(expm1, log1p, log2, log10, trunc, copysign, not_equal),
        *(floor_divide, remainder, left_shift, right_shift),
    )
}


def expand(program: Program) -> Program:
    """The same program, with its results computed by operations that ONNX has."""

    def rule(node: Node, args: list[Node]) -> Node:
        if node.op in ("floor", "ceil", "trunc") and node.dtype.kind != "f":
            return args[0]
        if node.op in FORMULAS:
            result: StandIn = FORMULAS[node.op](*map(StandIn, args))
            return result.node
        return node.with_args(args) if args else node

    with recording():
        return replace(program, results=tuple(rewrite(program.results, rule)))
