"""Rules for NumPy functions that are a few lines of other NumPy functions."""

import operator
import string
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from layerkit.program.program import UnsupportedError
from layerkit.program.tracer.reductions import einsum
from layerkit.program.tracer.stand_in import RULES, StandIn, computed, lift, rule
from layerkit.program.tracer.views import along, concatenate


def _with_rank(a: Any, rank: int) -> Any:
    a = lift(a)
    return a[(*[None] * (rank - a.ndim), ...)]


def _with_axis(a: Any, axis: int | None) -> tuple[Any, int]:
    """Without an axis, these functions work on the flattened array."""
    return (a.flatten(), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))


@rule(np.hstack)
def hstack(tup: Sequence[Any]) -> StandIn:
    pieces = [_with_rank(piece, 1) for piece in tup]
    return concatenate(pieces, min(pieces[0].ndim - 1, 1))


@rule(np.vstack)
def vstack(tup: Sequence[Any]) -> StandIn:
    return concatenate([_with_rank(piece, 2) for piece in tup])


@rule(np.column_stack)
def column_stack(tup: Sequence[Any]) -> StandIn:
    return concatenate([a if np.ndim(a) > 1 else _with_rank(a, 2).T for a in tup], 1)


@rule(np.repeat, "repeat")
def repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    a, axis = _with_axis(a, axis)
    if np.ndim(repeats):
        return a.take(np.repeat(np.arange(a.shape[axis]), repeats), axis)
    before, length, after = a.shape[:axis], a.shape[axis], a.shape[axis + 1 :]
    spread = np.broadcast_to(np.expand_dims(a, axis + 1), (*before, length, repeats, *after))
    return spread.reshape(*before, -1, *after).copy()


@rule(np.tile)
def tile(a: Any, reps: Any) -> Any:
    counts = np.atleast_1d(reps).tolist()
    a = _with_rank(a, len(counts))
    for axis, count in enumerate(counts, a.ndim - len(counts)):
        before, rest = a.shape[:axis], a.shape[axis:]
        spread = np.broadcast_to(np.expand_dims(a, axis), (*before, count, *rest))
        a = spread.reshape(*before, -1, *rest[1:])
    return a.copy()


@rule(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    if axis is None:
        return roll(a.flatten(), shift, 0).reshape(a.shape).copy()
    for places, own in np.broadcast(shift, normalize_axis_tuple(axis, a.ndim, None, True)):
        if cut := -operator.index(places) % a.shape[own]:
            a = concatenate([a[along(own, slice(cut, None))], a[along(own, slice(cut))]], own)
    return a.copy()


@rule(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1) -> Any:
    axis = normalize_axis_index(axis, a.ndim)
    for _ in range(n):
        later, earlier = a[along(axis, slice(1, None))], a[along(axis, slice(-1))]
        a = later != earlier if a.dtype == bool else later - earlier
    return a


def _running(ufunc: np.ufunc, a: Any, axis: int | None = None, dtype: Any = None) -> Any:
    """Each round doubles the number of elements that a result covers."""
    a, axis = _with_axis(a, axis)
    a, reach = a.astype(ufunc.accumulate(np.zeros(1, a.dtype), dtype=dtype).dtype), 1
    while reach < a.shape[axis]:
        later = ufunc(a[along(axis, slice(reach, None))], a[along(axis, slice(-reach))])
        a, reach = concatenate([a[along(axis, slice(reach))], later], axis), 2 * reach
    return a


RULES.update(dict.fromkeys((np.cumsum, "cumsum"), partial(_running, np.add)))
RULES.update(dict.fromkeys((np.cumprod, "cumprod"), partial(_running, np.multiply)))


@rule(np.tril)
def tril(m: Any, k: int = 0) -> Any:
    return np.where(np.tri(m.shape[-2:][0], m.shape[-1], k, bool), m, m.dtype.type(0))


@rule(np.triu)
def triu(m: Any, k: int = 0) -> Any:
    return np.where(np.tri(m.shape[-2:][0], m.shape[-1], k - 1, bool), m.dtype.type(0), m)


@rule(np.diagonal, "diagonal")
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    a = np.moveaxis(a, (axis1, axis2), (-2, -1))[..., max(-offset, 0) :, max(offset, 0) :]
    length = min(a.shape[-2:])
    return einsum("...ii->...i", a[..., :length, :length])


@rule(np.trace, "trace")
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return diagonal(a, offset, axis1, axis2).sum(-1)


@rule(np.diag)
def diag(v: Any, k: int = 0) -> Any:
    if v.ndim == 2:
        return diagonal(v, k)
    (length,) = v.shape
    square = np.where(np.eye(length, dtype=bool), v, v.dtype.type(0))
    return np.pad(square, [(max(-k, 0), max(k, 0)), (max(k, 0), max(-k, 0))])


@rule(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> StandIn:
    a, b = lift(a), lift(b)
    mine, theirs = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    left, right = string.ascii_lowercase[: a.ndim], list(string.ascii_uppercase[: b.ndim])
    for own, other in zip(np.atleast_1d(mine), np.atleast_1d(theirs), strict=True):
        if a.shape[own] != b.shape[other]:
            raise ValueError(f"cannot sum over axes {axes} of shapes {a.shape} and {b.shape}")
        right[other] = left[own]
    both = left + "".join(right)
    kept = "".join(letter for letter in both if both.count(letter) == 1)
    return einsum(f"{left},{''.join(right)}->{kept}", a, b)


@rule(np.dot, "dot")
def dot(a: Any, b: Any) -> StandIn:
    if not np.ndim(a) or not np.ndim(b):
        return tensordot(a, b, 0)
    return tensordot(a, b, (-1, max(np.ndim(b) - 2, 0)))


@rule(np.nan_to_num)
def nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if x.dtype.kind != "f":
        return x.copy()
    limits, typed = np.finfo(x.dtype), x.dtype.type
    y = np.where(x == np.inf, typed(limits.max if posinf is None else posinf), x)
    y = np.where(x == -np.inf, typed(limits.min if neginf is None else neginf), y)
    return computed(lift(np.where(x != x, typed(nan), y)).node)


@rule(np.round, np.around, "round")
def rounded(a: Any, decimals: int = 0) -> Any:
    if a.dtype.kind != "f":
        raise UnsupportedError(f"it rounds {a.dtype} values")
    scale = 10.0 ** abs(decimals)
    return np.rint(a * scale) / scale if decimals >= 0 else np.rint(a / scale) * scale
