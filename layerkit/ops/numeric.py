"""NumPy's element-wise functions, reductions and products, under Keras's names and defaults."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from layerkit.core import special
from layerkit.core.einsum import einsum as planned_einsum
from layerkit.ops.creating import alike, as_array, as_floats, stop_gradient
from layerkit.ops.defining import op
from layerkit.ops.shaping import sort

# fmt: off
__all__ = [
    "abs", "absolute", "add", "all", "amax", "amin", "any", "arccos", "arccosh", "arcsin",
    "arcsinh", "arctan", "arctan2", "arctanh", "argmax", "argmin", "average", "bitwise_and",
    "bitwise_invert", "bitwise_not", "bitwise_or", "bitwise_xor", "ceil", "clip", "cos", "cosh",
    "count_nonzero", "cross", "cumprod", "cumsum", "diff", "divide", "divide_no_nan", "dot",
    "einsum", "equal", "erf", "exp", "exp2", "expm1", "floor", "floor_divide", "greater",
    "greater_equal", "inner", "invert", "isclose", "isfinite", "isinf", "isnan", "less",
    "less_equal", "log", "log1p", "log2", "log10", "logaddexp", "logical_and", "logical_not",
    "logical_or", "logical_xor", "logsumexp", "matmul", "max", "maximum", "mean", "median", "min",
    "minimum", "mod", "multiply", "nan_to_num", "negative", "norm", "not_equal", "outer", "power",
    "prod", "reciprocal", "remainder", "round", "rsqrt", "sign", "sin", "sinh", "sqrt", "square",
    "std", "subtract", "sum", "tan", "tanh", "tensordot", "trace", "true_divide", "trunc", "var",
    "vdot", "where",
]
# fmt: on


def _unary(name: str, formula: Any = None, convert: Any = as_array) -> Callable[..., Any]:
    def apply(x: Any) -> Any:
        return (formula or getattr(np, name))(convert(x))

    apply.__doc__ = f"Element by element: {name}."
    return op(apply, name)


def _of_floats(name: str, formula: Any = None) -> Callable[..., Any]:
    return _unary(name, formula, as_floats)


def _binary(name: str, formula: Any = None, floats: bool = False) -> Callable[..., Any]:
    def apply(x1: Any, x2: Any) -> Any:
        operands = alike(x1, x2, 1.0)[:2] if floats else alike(x1, x2)
        return (formula or getattr(np, name))(*operands)

    apply.__doc__ = f"The {name} of two arrays."
    return op(apply, name)


def _reduction(name: str, formula: Any = None, convert: Any = as_array) -> Callable[..., Any]:
    def apply(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
        axis = tuple(axis) if isinstance(axis, list) else axis
        return (formula or getattr(np, name))(convert(x), axis=axis, keepdims=keepdims)

    apply.__doc__ = f"The {name} along an axis, several axes or, by default, all."
    return op(apply, name)


def _erf(x: Any) -> Any:
    """Near 0, subtracting 1 would cancel every digit, so a series takes over."""
    is_small = np.abs(x) < 0.25
    small = np.where(is_small, x, 0)
    series: Any = 0
    for k in reversed(range(5 if x.dtype == np.float32 else 9)):
        series = 2 / (math.sqrt(math.pi) * math.factorial(k) * (2 * k + 1)) - small * small * series
    return np.where(is_small, small * series, 2 * special.normal_cdf(x * math.sqrt(2)) - 1)


def _divide_no_nan(a: Any, b: Any) -> Any:
    b = np.full_like(a, b, shape=()) if type(b) in (int, float) else b
    return np.where(b == 0, 0, a / np.where(b == 0, 1, b))


def _logsumexp(x: Any, axis: Any, keepdims: bool) -> Any:
    top = x.max(axis=axis, keepdims=True)
    top = stop_gradient(np.where(np.isfinite(top), top, 0))
    total = np.log(np.exp(x - top).sum(axis=axis, keepdims=True)) + top
    return total if keepdims else np.squeeze(total, axis)


add = _binary("add")
subtract = _binary("subtract")
multiply = _binary("multiply")
divide = true_divide = _binary("divide", floats=True)
divide_no_nan = _binary("divide_no_nan", _divide_no_nan, floats=True)
floor_divide = _binary("floor_divide")
mod = remainder = _binary("remainder")
power = _binary("power")
negative = _unary("negative")
abs = absolute = _unary("absolute")
sign = _unary("sign")
square = _unary("square")
maximum = _binary("maximum")
minimum = _binary("minimum")
floor = _of_floats("floor")
ceil = _of_floats("ceil")
trunc = _unary("trunc")
reciprocal = _of_floats("reciprocal")
sqrt = _of_floats("sqrt")
rsqrt = _of_floats("rsqrt", lambda x: 1 / np.sqrt(x))
exp = _of_floats("exp")
exp2 = _of_floats("exp2")
expm1 = _of_floats("expm1")
log = _of_floats("log")
log1p = _of_floats("log1p")
log2 = _of_floats("log2")
log10 = _of_floats("log10")
logaddexp = _binary("logaddexp", floats=True)
sin = _of_floats("sin")
cos = _of_floats("cos")
tan = _of_floats("tan")
sinh = _of_floats("sinh")
cosh = _of_floats("cosh")
tanh = _of_floats("tanh")
arcsin = _of_floats("arcsin")
arccos = _of_floats("arccos")
arctan = _of_floats("arctan")
arctan2 = _binary("arctan2", floats=True)
arcsinh = _of_floats("arcsinh")
arccosh = _of_floats("arccosh")
arctanh = _of_floats("arctanh")
erf = _of_floats("erf", _erf)
equal = _binary("equal")
not_equal = _binary("not_equal")
less = _binary("less")
less_equal = _binary("less_equal")
greater = _binary("greater")
greater_equal = _binary("greater_equal")
isnan = _unary("isnan")
isinf = _unary("isinf")
isfinite = _unary("isfinite")
logical_and = _binary("logical_and")
logical_or = _binary("logical_or")
logical_xor = _binary("logical_xor")
logical_not = _unary("logical_not")
bitwise_and = _binary("bitwise_and")
bitwise_or = _binary("bitwise_or")
bitwise_xor = _binary("bitwise_xor")
invert = bitwise_invert = bitwise_not = _unary("invert")

sum = _reduction("sum")
prod = _reduction("prod")
mean = _reduction("mean", convert=as_floats)
var = _reduction("var", convert=as_floats)
std = _reduction("std", convert=as_floats)
max = amax = _reduction("max")
min = amin = _reduction("min")
any = _reduction("any")
all = _reduction("all")
argmax = _reduction("argmax", lambda x, **options: np.argmax(x, **options).astype(np.int32))
argmin = _reduction("argmin", lambda x, **options: np.argmin(x, **options).astype(np.int32))
count_nonzero = _reduction("count_nonzero")
logsumexp = _reduction("logsumexp", _logsumexp, as_floats)

matmul = _binary("matmul")
dot = _binary("dot")
outer = _binary("outer")
inner = _binary(
    "inner", lambda a, b: np.tensordot(a, b, (-1, -1)) if np.ndim(a) * np.ndim(b) else a * b
)
vdot = _binary("vdot", lambda a, b: np.dot(np.reshape(a, -1), np.reshape(b, -1)))


@op
def where(condition: Any, x1: Any, x2: Any) -> Any:
    return np.where(as_array(condition), *alike(x1, x2))


@op
def clip(x: Any, x_min: Any, x_max: Any) -> Any:
    x = as_array(x)
    for limit, bound in (maximum, x_min), (minimum, x_max):
        x = x if bound is None else limit(x, bound)
    return x


@op
def round(x: Any, decimals: int = 0) -> Any:
    return np.round(as_array(x), decimals)


@op
def nan_to_num(x: Any, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    return np.nan_to_num(as_array(x), nan=nan, posinf=posinf, neginf=neginf)


@op
def cumsum(x: Any, axis: int | None = None, dtype: Any = None) -> Any:
    return np.cumsum(as_array(x), axis, dtype)


@op
def cumprod(x: Any, axis: int | None = None, dtype: Any = None) -> Any:
    return np.cumprod(as_array(x), axis, dtype)


@op
def diff(a: Any, n: int = 1, axis: int = -1) -> Any:
    return np.diff(as_array(a), n, axis)


@op
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    return np.linalg.norm(
        as_floats(x), ord, tuple(axis) if isinstance(axis, list) else axis, keepdims
    )


@op
def trace(x: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return np.trace(as_array(x), offset, axis1, axis2)


@op
def tensordot(x1: Any, x2: Any, axes: Any = 2) -> Any:
    a, b = alike(x1, x2)
    return np.tensordot(a, b, axes)


@op
def einsum(subscripts: str, *operands: Any) -> Any:
    return planned_einsum(subscripts, *alike(*operands))


@op
def cross(x1: Any, x2: Any, *, axis: int = -1) -> Any:
    """The cross product of vectors of length 3."""
    a, b = (np.moveaxis(x, axis, -1) for x in alike(x1, x2))
    if (a.shape[-1], b.shape[-1]) != (3, 3):
        raise ValueError(f"cross needs vectors of length 3, not {a.shape[-1]} and {b.shape[-1]}.")
    parts = [a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return np.stack(parts, axis)


@op
def isclose(
    x1: Any, x2: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Any:
    a, b = map(as_array, alike(x1, x2, 1.0)[:2])
    finite = np.where(np.isfinite(b), b, np.nan)  # only an equal infinity is close to one
    close = (a == b) | (np.abs(a - finite) <= atol + rtol * np.abs(finite))
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


@op
def average(x: Any, axis: Any = None, weights: Any = None) -> Any:
    """`weights` has the shape of x, or holds one number for each place along the axis."""
    if weights is None:
        return mean(x, axis)
    x, weights = alike(as_floats(x), as_array(weights))
    if weights.shape != x.shape:
        if not isinstance(axis, int) or weights.shape != (x.shape[axis],):
            raise ValueError(f"Weights of shape {weights.shape} do not fit {x.shape}, axis={axis}.")
        weights = np.moveaxis(weights.reshape(-1, *[1] * (x.ndim - 1)), 0, axis)
    return sum(x * weights, axis) / sum(weights, axis)


def _median(x: Any, axis: Any, keepdims: bool) -> Any:
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    moved = np.moveaxis(x, axes, range(len(axes)))
    ordered = sort(moved.reshape(-1, *moved.shape[len(axes) :]), 0)
    middle = ordered[(len(ordered) - 1) // 2 : len(ordered) // 2 + 1].mean(axis=0)
    middle = np.where(np.isnan(ordered[-1]), np.nan, middle)  # NaN sorts last
    return np.expand_dims(middle, axes) if keepdims else middle


median = _reduction("median", _median, as_floats)
