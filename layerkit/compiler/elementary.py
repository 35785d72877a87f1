"""exp, log, tanh and their kin in plain arithmetic, so that they run on whole vectors.

They are NumPy code, traced into each kernel that needs them. docs/compiler.md has their errors.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from layerkit.core.precision import bfloat16
from layerkit.program.program import Node
from layerkit.program.tracer.stand_in import StandIn, recording

# ln 2 in two parts. The first has so few digits that its multiples are exact.
LN2_HIGH = 0.693359375
LN2_LOW = -2.1219444005469058e-4


def _polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in coefficients[-3::-1]:
        total = total * x + coefficient
    return total


def _exp_parts(x: Any, lowest_power: int) -> tuple[Any, Any, Any]:
    """Return 2^(n-1), r and 2(e^r - 1)/r, where x = n ln 2 + r and r is small."""
    info = np.finfo(x.dtype)
    x = np.clip(x, lowest_power * math.log(2), (info.maxexp + 0.25) * math.log(2))
    # Adding this rounds to an integer, and leaves the exponent field of 2^(n-1) in the low bits.
    rounder = 1.5 * 2.0**info.nmant + info.maxexp - 2
    rounded = x * (1 / math.log(2)) + rounder
    n = rounded - rounder
    r = x - n * LN2_HIGH - n * LN2_LOW
    half_power = (rounded.view(f"i{x.dtype.itemsize}") << info.nmant).view(x.dtype)
    terms = 7 if x.dtype == np.float32 else 13
    return half_power, r, _polynomial(r, [2 / math.factorial(k + 1) for k in range(terms)])


def exp(x: Any) -> Any:
    half_power, r, series = _exp_parts(x, np.finfo(x.dtype).minexp)
    return half_power * (r * series + 2)


def expm1(x: Any) -> Any:
    half_power, r, series = _exp_parts(x, -60)
    return 2 * (half_power * (0.5 * series * r) + (half_power - 0.5))


def tanh(x: Any) -> Any:
    grown = expm1(2 * np.minimum(abs(x), 20))
    return np.copysign(grown / (grown + 2), x)


def log(x: Any) -> Any:
    info = np.finfo(x.dtype)
    integer = np.dtype(f"i{x.dtype.itemsize}")
    # x = 2^n m, with m between the square roots of 1/2 and 2.
    n = (x.view(integer) - np.array(math.sqrt(0.5), x.dtype).view(integer)) >> info.nmant
    f = (x.view(integer) - (n << info.nmant)).view(x.dtype) - 1
    # ln m = 2 artanh s = 2s + 2s^3/3 + ..., and 2s = f - sf.
    s = f / (f + 2)
    terms = 4 if x.dtype == np.float32 else 10
    rest = s * s * _polynomial(s * s, [2 / (2 * k + 3) for k in range(terms)])
    n = n.astype(np.int32).astype(x.dtype)
    ordinary = n * LN2_HIGH + (f + (n * LN2_LOW - s * (f - rest)))
    special = np.where(x == 0, -np.inf, np.where(x < 0, np.nan, x))
    return np.where((x > 0) & (x < np.inf), ordinary, special)


def log1p(x: Any) -> Any:
    rounded = 1 + x
    lost = (x - (rounded - 1)) / rounded
    return log(rounded) + np.where(lost == lost, lost, 0)


FORMULAS: dict[str, Callable[[Any], Any]] = {
    function.__name__: function for function in (exp, expm1, tanh, log, log1p, bfloat16)
}


def expand(node: Node) -> Node:
    """The node in plain arithmetic, if it is one of these functions."""
    if node.op not in FORMULAS:
        return node
    with recording():
        result: StandIn = FORMULAS[node.op](StandIn(node.args[0]))
    return result.node
