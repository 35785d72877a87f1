"""Rules for operations that work element by element, and for making new arrays."""

import math
from functools import partial
from typing import Any

import numpy as np

from layerkit.program.program import DType, Node, UnsupportedError, constant
from layerkit.program.tracer.stand_in import (
    RULES,
    StandIn,
    broadcast,
    cast,
    computed,
    lift,
    require_sure_whole_part,
    rule,
)

# Recorded under their own names. All other ufuncs are written in terms of these.
PRIMITIVES = (
    *(np.add, np.subtract, np.multiply, np.divide, np.floor_divide, np.remainder, np.power),
    *(np.negative, np.absolute, np.copysign, np.maximum, np.minimum, np.floor, np.ceil),
    *(np.rint, np.trunc, np.sqrt, np.exp, np.expm1, np.log, np.log1p, np.tanh, np.sin, np.cos),
    *(np.log2, np.log10),
    *(np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal),
    *(np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert, np.left_shift, np.right_shift),
)


def _typed(value: Any, dtype: DType) -> Node:
    return cast(value.node, dtype) if isinstance(value, StandIn) else constant(value, dtype)


def _record(op: str, args: list[Node], dtype: DType) -> StandIn:
    shapes = {arg.shape for arg in args} - {()}
    shape = np.broadcast_shapes(*shapes) if len(shapes) > 1 else next(iter(shapes), ())
    return computed(Node(op, tuple(broadcast(arg, shape) for arg in args), shape, dtype))


def _loop_types(ufunc: np.ufunc, args: tuple[Any, ...], dtype: Any) -> tuple[DType, ...]:
    """Ask NumPy which dtypes it would compute in. Python numbers adapt to the arrays."""
    kinds: list[Any] = [type(a) if type(a) in (int, float) else lift(a).dtype for a in args]
    if dtype is None:
        return ufunc.resolve_dtypes((*kinds, None))
    return ufunc.resolve_dtypes((*kinds, None), signature=(*[None] * len(args), np.dtype(dtype)))


def _primitive(ufunc: np.ufunc, *args: Any, dtype: Any = None) -> StandIn:
    *types, result = _loop_types(ufunc, args, dtype)
    if len(set(types)) > 1:  # NumPy compares int64 with uint64 by value
        a, b = (StandIn(_typed(arg, kind)) for arg, kind in zip(args, types, strict=True))
        below, above = a < 0, b < 0
        by_sign = ufunc(above, below)
        return computed(where(below | above, by_sign, ufunc(a.astype("u8"), b.astype("u8"))).node)
    is_square = type(args[-1]) is int and args[-1] == 2
    if ufunc is np.power and result.kind != "f" and not is_square:
        raise UnsupportedError("it raises integers to a power other than 2")
    typed = list(map(_typed, args, types))
    if ufunc in (np.floor, np.ceil, np.trunc, np.floor_divide, np.remainder):
        require_sure_whole_part(*typed)
    return _record(ufunc.__name__, typed, result)


def _composite(ufunc: np.ufunc, formula: Any, *args: Any, dtype: Any = None) -> Any:
    *types, result = _loop_types(ufunc, args, dtype)
    typed = [StandIn(_typed(arg, kind)) for arg, kind in zip(args, types, strict=False)]
    return computed(cast(formula(*typed).node, result))


def _logaddexp(a: Any, b: Any) -> Any:
    gap = np.where(a == b, 0, np.abs(a - b))  # equal infinities have no difference
    return np.maximum(a, b) + np.log1p(np.exp(-gap))


def _arctan(x: Any) -> Any:
    """Halve the angle three times, to where a few terms of the series are exact."""
    is_steep = abs(x) > 1
    t = np.where(is_steep, -1 / np.where(is_steep, x, 1), x)
    for _ in range(3):
        t = t / (1 + np.sqrt(1 + t * t))
    series: Any = 0
    for k in reversed(range(4 if x.dtype == np.float32 else 9)):
        series = 8 / (2 * k + 1) - t * t * series
    angle = t * series
    return np.where(is_steep, angle + np.copysign(np.pi / 2, x), angle)  # adding 0 would lose -0


def _arctan2(y: Any, x: Any) -> Any:
    are_infinite = np.isinf(y) & np.isinf(x)
    y, x = (np.where(are_infinite, np.copysign(1, each), each) for each in (y, x))
    is_steep, turn = abs(y) > abs(x), np.copysign(np.pi, y)
    angle = _arctan(np.where(is_steep, -x, y) / np.where(is_steep, y, np.where(x == 0, 1, x)))
    return np.where(
        is_steep, angle + turn / 2, np.where(np.copysign(1, x) < 0, angle + turn, angle)
    )


def _sinh(x: Any) -> Any:
    """From half the angle, because exp(x) overflows before sinh(x) does."""
    up, down = np.expm1(x / 2), np.expm1(-x / 2)
    return np.where(x == 0, x, (up - down) * (1 + (up + down) / 2))  # which keeps -0


def _cosh(x: Any) -> Any:
    gap = np.expm1(x / 2) - np.expm1(-x / 2)
    return 1 + gap * (gap / 2)


def _or_log_of_twice(formula: Any, x: Any) -> Any:
    """Far out, arcsinh and arccosh are log(2x), and their formulas would overflow."""
    is_far = x > float(np.finfo(x.dtype).eps) ** -0.5
    far, near = np.where(is_far, x, 2), np.where(is_far, 2, x)
    return np.where(is_far, np.log(far) + math.log(2), formula(near))


def _arcsinh(x: Any) -> Any:
    sign = np.copysign(1, x)  # `abs` has no slope at 0
    return sign * _or_log_of_twice(
        lambda a: np.log1p(a + a * a / (1 + np.sqrt(1 + a * a))), sign * x
    )


def _arccosh(x: Any) -> Any:
    return _or_log_of_twice(lambda a: np.log1p(a - 1 + np.sqrt(a - 1) * np.sqrt(a + 1)), x)


COMPOSITES: dict[np.ufunc, Any] = {
    np.positive: lambda x: x,
    np.fabs: abs,
    np.square: lambda x: x * x,
    np.reciprocal: lambda x: 1 / x,
    np.sign: lambda x: np.where(x != x, x, (x > 0).astype(x.dtype) - (x < 0)),
    np.isnan: lambda x: x != x,
    np.isinf: lambda x: abs(x) == np.inf,
    np.isfinite: lambda x: abs(x) < np.inf,
    np.fmax: lambda a, b: np.where((a < b) | (a != a), b, a),
    np.fmin: lambda a, b: np.where((a > b) | (a != a), b, a),
    np.exp2: lambda x: 2**x,
    np.heaviside: lambda x, at_zero: np.where(x == 0, at_zero, np.where(x != x, x, x > 0)),
    np.logaddexp: _logaddexp,
    np.tan: lambda x: np.sin(x) / np.cos(x),
    np.sinh: _sinh,
    np.cosh: _cosh,
    np.arctan: _arctan,
    np.arctan2: _arctan2,
    np.arcsin: lambda x: _arctan2(x, np.sqrt((1 - x) * (1 + x))),
    np.arccos: lambda x: _arctan2(np.sqrt((1 - x) * (1 + x)), x),
    np.arcsinh: _arcsinh,
    np.arccosh: _arccosh,
    np.arctanh: lambda x: np.where(x == 0, x, (np.log1p(x) - np.log1p(-x)) / 2),
    np.logical_not: lambda x: ~x.astype(bool),
    np.logical_and: lambda a, b: a.astype(bool) & b.astype(bool),
    np.logical_or: lambda a, b: a.astype(bool) | b.astype(bool),
    np.logical_xor: lambda a, b: a.astype(bool) ^ b.astype(bool),
}

RULES.update({ufunc: partial(_primitive, ufunc) for ufunc in PRIMITIVES})
RULES.update({ufunc: partial(_composite, ufunc, formula) for ufunc, formula in COMPOSITES.items()})
RULES.update({np.shape: lambda a: a.shape, np.ndim: lambda a: a.ndim, np.size: lambda a: a.size})


@rule(np.result_type)
def result_type(*args: Any) -> DType:
    return np.result_type(*(arg.dtype if isinstance(arg, StandIn) else arg for arg in args))


@rule(np.where)
def where(condition: Any, x: Any, y: Any) -> StandIn:
    dtype = result_type(*(v if type(v) in (int, float) else lift(v) for v in (x, y)))
    args = [_typed(condition, np.dtype(bool)), _typed(x, dtype), _typed(y, dtype)]
    return StandIn(_record("where", args, dtype).node)


@rule(np.clip, "clip")
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for limit, bound in (
        (np.maximum, a_min),
        (np.maximum, min),
        (np.minimum, a_max),
        (np.minimum, max),
    ):
        if bound is not None:
            a = limit(a, bound)
    return copy(lift(a))


@rule(np.copy, "copy")
def copy(a: StandIn) -> StandIn:
    return a if a.is_scalar else StandIn(a.node)


@rule(np.astype, "astype")
def astype(a: StandIn, dtype: Any, *, copy: bool = True) -> StandIn:
    if not copy and a.dtype == dtype:
        return a
    return (computed if a.is_scalar else StandIn)(cast(a.node, np.dtype(dtype)))


@rule("view")
def reinterpret(a: StandIn, dtype: Any) -> StandIn:
    dtype = np.dtype(dtype)
    if dtype.itemsize != a.dtype.itemsize or "b" in (dtype.kind, a.dtype.kind):
        raise UnsupportedError(f"it views {a.dtype} as {dtype}")
    return a.maybe_copied(Node("bitcast", (a.node,), a.shape, dtype))


@rule(np.full_like)
def full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> StandIn:
    dtype = a.dtype if dtype is None else np.dtype(dtype)
    shape = a.shape if shape is None else np.broadcast_shapes(shape)
    return StandIn(broadcast(_typed(fill_value, dtype), shape))


@rule(np.zeros_like, np.empty_like)
def zeros_like(a: Any, dtype: Any = None, *, shape: Any = None) -> StandIn:
    return full_like(a, 0, dtype, shape=shape)


@rule(np.ones_like)
def ones_like(a: Any, dtype: Any = None, *, shape: Any = None) -> StandIn:
    return full_like(a, 1, dtype, shape=shape)
