"""Rules for sums, extremes and contractions."""

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from layerkit.core.einsum import spell_out
from layerkit.core.precision import ROUNDED, is_matrix_product
from layerkit.program.indexing import picking
from layerkit.program.program import Node, Reduction, UnsupportedError, rounded, view
from layerkit.program.tracer.elementwise import result_type
from layerkit.program.tracer.stand_in import RULES, StandIn, cast, computed, lift, rule
from layerkit.program.tracer.views import expand_dims, flatten


def _reduce(
    ufunc: np.ufunc, a: StandIn, axis: Any = None, dtype: Any = None, *, keepdims: bool = False
) -> Any:
    axes = tuple(range(a.ndim) if axis is None else sorted(normalize_axis_tuple(axis, a.ndim)))
    dtype = ufunc.reduce(np.zeros(1, a.dtype), dtype=dtype).dtype
    combine = {"logical_or": "maximum", "logical_and": "minimum"}.get(
        ufunc.__name__, ufunc.__name__
    )
    shape = tuple(length for own, length in enumerate(a.shape) if own not in axes)
    node = Node("reduce", (cast(a.node, dtype),), shape, dtype, Reduction(combine, axes))
    return expand_dims(StandIn(node), axes) if keepdims else computed(node)


for _ufunc, _keys in {
    np.add: (np.sum, "sum"),
    np.multiply: (np.prod, "prod"),
    np.maximum: (np.max, np.amax, "max"),
    np.minimum: (np.min, np.amin, "min"),
    np.logical_or: (np.any, "any"),
    np.logical_and: (np.all, "all"),
}.items():
    RULES.update(dict.fromkeys(_keys, partial(_reduce, _ufunc)))
    RULES[_ufunc, "reduce"] = partial(_reduce, _ufunc, axis=0)


@rule(np.count_nonzero)
def count_nonzero(a: StandIn, axis: Any = None, *, keepdims: bool = False) -> Any:
    return a.astype(bool).sum(axis, keepdims=keepdims)


@rule(np.mean, "mean")
def mean(a: StandIn, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    dtype = np.float64 if dtype is None and a.dtype.kind != "f" else dtype
    total = a.sum(axis, dtype, keepdims=keepdims)
    return (total / (a.size // total.size)).astype(total.dtype, copy=False)


@rule(np.var, "var")
def var(a: StandIn, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    total = np.square(a - mean(a, axis, keepdims=True)).sum(axis, keepdims=keepdims)
    return total / max(a.size // total.size - ddof, 0)


@rule(np.std, "std")
def std(a: StandIn, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    return np.sqrt(var(a, axis, ddof=ddof, keepdims=keepdims))


@rule(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    is_of_vectors = (x.ndim if axis is None else np.size(axis)) == 1
    if is_of_vectors and ord in (1, np.inf):
        return _reduce(np.add if ord == 1 else np.maximum, abs(x + 0.0), axis, keepdims=keepdims)
    if ord not in (None, 2 if is_of_vectors else "fro"):
        raise UnsupportedError(f"it calls np.linalg.norm with ord={ord}")
    return np.sqrt(np.square(x + 0.0).sum(axis, keepdims=keepdims))


def _first_extreme(
    ufunc: np.ufunc, a: Any, axis: int | None = None, *, keepdims: bool = False
) -> Any:
    if axis is None:
        first = _first_extreme(ufunc, flatten(a), 0)
        return first.reshape([1] * a.ndim) if keepdims else first
    axis = normalize_axis_index(axis, a.ndim)
    length = a.shape[axis]
    positions = np.arange(length, dtype=np.int32).reshape(-1, *[1] * (a.ndim - axis - 1))
    is_extreme = (a == _reduce(ufunc, a, axis, keepdims=True)) | (a != a)
    return np.where(is_extreme, positions, length).min(axis, keepdims=keepdims).astype(np.intp)


RULES.update(dict.fromkeys((np.argmax, "argmax"), partial(_first_extreme, np.maximum)))
RULES.update(dict.fromkeys((np.argmin, "argmin"), partial(_first_extreme, np.minimum)))


def _contract(operands: list[tuple[str, Node]], output: str) -> Node:
    """Spread one or two operands over all the letters, multiply, and sum the letters not kept."""
    lengths: dict[str, int] = {}
    for letters, node in operands:
        for letter, length in zip(letters, node.shape, strict=True):
            (lengths[letter],) = np.broadcast_shapes(lengths.get(letter, 1), length)
    order = output + "".join(letter for letter in lengths if letter not in output)
    shape = tuple(lengths[letter] for letter in order)
    spread = []
    for letters, node in operands:
        axes = zip(letters, node.shape, strict=True)
        where = picking(order.index(c) if length == lengths[c] else None for c, length in axes)
        spread.append(view(node, where, shape))
    dtype = spread[0].dtype
    product = Node("multiply", tuple(spread), shape, dtype) if spread[1:] else spread[0]
    summed = Reduction("add", tuple(range(len(output), len(order))))
    return Node("reduce", (product,), shape[: len(output)], dtype, summed)


@rule(np.einsum)
def einsum(subscripts: str, *operands: Any, optimize: Any = False) -> StandIn:
    arrays = [lift(operand) for operand in operands]
    terms, output = spell_out(subscripts, tuple(array.shape for array in arrays))
    hidden = set("".join(terms)) - set(subscripts)
    if not hidden <= set(output):
        raise ValueError(f"np.einsum cannot sum over '...', as '{subscripts}' asks")
    dtype = result_type(*arrays)
    pending = [(term, cast(array.node, dtype)) for term, array in zip(terms, arrays, strict=True)]
    if ROUNDED.get() == "all" and dtype == np.float32 and is_matrix_product(terms, output):
        pending = [(term, rounded(node)) for term, node in pending]
    while len(pending) > 2:
        needed = output + "".join(term for term, _ in pending[2:])
        kept = "".join(c for c in dict.fromkeys(pending[0][0] + pending[1][0]) if c in needed)
        pending[:2] = [(kept, _contract(pending[:2], kept))]
    result = _contract(pending, output)
    return arrays[0].maybe_copied(result) if len(arrays) == 1 and output else computed(result)


@rule(np.matmul)
def matmul(a: Any, b: Any) -> StandIn:
    a, b = lift(a), lift(b)
    rows, columns = "i" * (a.ndim > 1), "k" * (b.ndim > 1)
    if a.shape[-1] != b.shape[-1 - len(columns)]:
        raise ValueError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
    return einsum(f"...{rows}j,...j{columns}->...{rows}{columns}", a, b)


@rule(np.outer)
def outer(a: Any, b: Any) -> StandIn:
    return einsum("i,j->ij", flatten(lift(a)), flatten(lift(b)))
