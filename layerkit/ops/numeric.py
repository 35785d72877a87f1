"""NumPy's element-wise functions, reductions and products, under Keras's names and defaults."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from layerkit.core import special
from layerkit.core.einsum import einsum as planned_einsum
from layerkit.ops.creating import as_array, as_floats, stop_gradient
from layerkit.ops.defining import op

# fmt: off
__all__ = [
    "abs",
    "absolute",
    "add",
    "all",
    "amax",
    "amin",
    "any",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "argmax",
    "argmin",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
    "ceil",
    "clip",
    "cos",
    "cosh",
    "count_nonzero",
    "cumprod",
    "cumsum",
    "diff",
    "divide",
    "divide_no_nan",
    "dot",
    "einsum",
    "equal",
    "erf",
    "exp",
    "exp2",
    "expm1",
    "floor",
    "floor_divide",
    "greater",
    "greater_equal",
    "invert",
    "isfinite",
    "isinf",
    "isnan",
    "less",
    "less_equal",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "logsumexp",
    "matmul",
    "max",
    "maximum",
    "mean",
    "min",
    "minimum",
    "mod",
    "multiply",
    "nan_to_num",
    "negative",
    "norm",
    "not_equal",
    "outer",
    "power",
    "prod",
    "reciprocal",
    "remainder",
    "round",
    "rsqrt",
    "sign",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "std",
    "subtract",
    "sum",
    "tan",
    "tanh",
    "tensordot",
    "trace",
    "true_divide",
    "trunc",
    "var",
    "where",
]
# fmt: on


def _elementwise(name: str, formula: Any = None, convert: Any = as_array) -> Callable[..., Any]:
    function = formula or getattr(np, name)

    def apply(*args: Any) -> Any:
        # Beside an array, a Python number takes that array's dtype.
        has_array = not {int, float}.issuperset(map(type, args))
        return function(*[a if has_array and type(a) in (int, float) else convert(a) for a in args])

    apply.__doc__ = f"Element by element: {name}."
    return op(apply, name)


def _of_floats(name: str, formula: Any = None) -> Callable[..., Any]:
    return _elementwise(name, formula, as_floats)


def _reduction(name: str, formula: Any = None, convert: Any = as_array) -> Callable[..., Any]:
    def apply(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
        axis = tuple(axis) if isinstance(axis, list) else axis
        return (formula or getattr(np, name))(convert(x), axis=axis, keepdims=keepdims)

    apply.__doc__ = f"The {name} along an axis, several axes or, by default, all."
    return op(apply, name)


def _erf(x: Any) -> Any:
    return 2 * special.normal_cdf(x * math.sqrt(2)) - 1


def _divide_no_nan(a: Any, b: Any) -> Any:
    return np.where(b == 0, 0, a / np.where(b == 0, 1, b))


def _logsumexp(x: Any, axis: Any, keepdims: bool) -> Any:
    top = x.max(axis=axis, keepdims=True)
    top = stop_gradient(np.where(np.isfinite(top), top, 0))
    total = np.log(np.exp(x - top).sum(axis=axis, keepdims=True)) + top
    return total if keepdims else np.squeeze(total, axis)


add = _elementwise("add")
subtract = _elementwise("subtract")
multiply = _elementwise("multiply")
divide = true_divide = _of_floats("divide")
divide_no_nan = _of_floats("divide_no_nan", _divide_no_nan)
floor_divide = _elementwise("floor_divide")
mod = remainder = _elementwise("remainder")
power = _elementwise("power")
negative = _elementwise("negative")
abs = absolute = _elementwise("absolute")
sign = _elementwise("sign")
square = _elementwise("square")
maximum = _elementwise("maximum")
minimum = _elementwise("minimum")
floor = _of_floats("floor")
ceil = _of_floats("ceil")
trunc = _elementwise("trunc")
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
logaddexp = _of_floats("logaddexp")
sin = _of_floats("sin")
cos = _of_floats("cos")
tan = _of_floats("tan")
sinh = _of_floats("sinh")
cosh = _of_floats("cosh")
tanh = _of_floats("tanh")
arcsin = _of_floats("arcsin")
arccos = _of_floats("arccos")
arctan = _of_floats("arctan")
arctan2 = _of_floats("arctan2")
arcsinh = _of_floats("arcsinh")
arccosh = _of_floats("arccosh")
arctanh = _of_floats("arctanh")
erf = _of_floats("erf", _erf)
equal = _elementwise("equal")
not_equal = _elementwise("not_equal")
less = _elementwise("less")
less_equal = _elementwise("less_equal")
greater = _elementwise("greater")
greater_equal = _elementwise("greater_equal")
isnan = _elementwise("isnan")
isinf = _elementwise("isinf")
isfinite = _elementwise("isfinite")
logical_and = _elementwise("logical_and")
logical_or = _elementwise("logical_or")
logical_xor = _elementwise("logical_xor")
logical_not = _elementwise("logical_not")
bitwise_and = _elementwise("bitwise_and")
bitwise_or = _elementwise("bitwise_or")
bitwise_xor = _elementwise("bitwise_xor")
invert = _elementwise("invert")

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

matmul = _elementwise("matmul")
dot = _elementwise("dot")
outer = _elementwise("outer")


@op
def where(condition: Any, x1: Any, x2: Any) -> Any:
    if type(x1) in (int, float) and type(x2) in (int, float):
        x1, x2 = as_array([x1, x2])
    return np.where(
        as_array(condition), *[x if type(x) in (int, float) else as_array(x) for x in (x1, x2)]
    )


@op
def clip(x: Any, x_min: Any, x_max: Any) -> Any:
    return np.clip(as_array(x), x_min, x_max)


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
    return np.tensordot(as_array(x1), as_array(x2), axes)


@op
def einsum(subscripts: str, *operands: Any) -> Any:
    return planned_einsum(subscripts, *map(as_array, operands))
