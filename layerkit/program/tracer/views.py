"""Rules for looking at an array in another shape, and for joining arrays."""

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from layerkit.program.indexing import Coordinate, identity, picking, splitting
from layerkit.program.program import Node, UnsupportedError
from layerkit.program.tracer.elementwise import full_like, result_type, zeros_like
from layerkit.program.tracer.stand_in import RULES, StandIn, broadcasting, cast, lift, rule


def _hollow(a: StandIn) -> Any:
    """A real array of this shape that takes no memory, so that NumPy works out result shapes."""
    return np.broadcast_to(False, a.shape)


def sliced(a: StandIn, key: tuple[Any, ...]) -> StandIn:
    """The view for a key made of integers, slices, None and an ellipsis."""
    shape = np.shape(_hollow(a)[key])
    if not any(part is ... for part in key):
        key = (*key, ...)
    skipped = a.ndim - sum(part is not None and part is not ... for part in key)
    where: list[Coordinate] = []
    axis = 0
    for written in key:
        for part in [slice(None)] * skipped if written is ... else [written]:
            if isinstance(part, slice):
                start, _, step = part.indices(a.shape[len(where)])
                where.append(Coordinate(start, ((axis, step),)))
            elif part is not None:
                where.append(Coordinate(operator.index(part) % a.shape[len(where)]))
                continue
            axis += 1
    return a.viewed(tuple(where), shape)


@rule(np.reshape, "reshape")
def reshape(a: StandIn, *lengths: Any, shape: Any = None) -> StandIn:
    new = _hollow(a).reshape(*lengths or [shape]).shape
    where = splitting(a.shape, new)
    if where is None:
        return a.maybe_copied(Node("reshape", (a.node,), new, a.dtype))
    return a.viewed(where, new)


@rule(np.ravel, "ravel")
def ravel(a: StandIn) -> StandIn:
    return a.maybe_copied(reshape(a, -1).node)


@rule("flatten")
def flatten(a: StandIn) -> StandIn:
    return StandIn(reshape(StandIn(a.node), -1).node)


@rule(np.expand_dims)
def expand_dims(a: StandIn, axis: Any) -> StandIn:
    return reshape(a, np.expand_dims(_hollow(a), axis).shape)


@rule(np.squeeze, "squeeze")
def squeeze(a: StandIn, axis: Any = None) -> StandIn:
    return reshape(a, np.squeeze(_hollow(a), axis).shape)


@rule(np.transpose)
def transpose(a: StandIn, axes: Any = None) -> StandIn:
    shape = _hollow(a).transpose(axes).shape
    order = tuple(range(a.ndim))[::-1] if axes is None else normalize_axis_tuple(axes, a.ndim)
    return a.viewed(picking(map(order.index, range(a.ndim))), shape)


@rule("transpose")
def transpose_method(a: StandIn, *axes: Any) -> StandIn:
    return transpose(a, axes[0] if len(axes) == 1 else axes or None)


@rule(np.moveaxis)
def moveaxis(a: StandIn, source: Any, destination: Any) -> StandIn:
    return transpose(a, np.moveaxis(np.broadcast_to(0, range(a.ndim)), source, destination).shape)


@rule(np.swapaxes, "swapaxes")
def swapaxes(a: StandIn, axis1: int, axis2: int) -> StandIn:
    return transpose(a, np.broadcast_to(0, range(a.ndim)).swapaxes(axis1, axis2).shape)


@rule(np.flip)
def flip(m: StandIn, axis: Any = None) -> Any:
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if a in axes else 1) for a in range(m.ndim))]


@rule(np.broadcast_to)
def broadcast_to(array: StandIn, shape: Any) -> StandIn:
    shape = np.broadcast_shapes(shape)
    return array.viewed(broadcasting(array.shape, shape), shape, writeable=False)


@rule(sliding_window_view)
def windows(x: StandIn, window_shape: Any, axis: Any = None, *, writeable: bool = False) -> StandIn:
    shape = sliding_window_view(_hollow(x), window_shape, axis).shape
    axes = (
        range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, allow_duplicate=True)
    )
    where = list(identity(x.ndim))
    for window_axis, source in enumerate(axes, start=x.ndim):
        where[source] = Coordinate(0, (*where[source].terms, (window_axis, 1)))
    return x.viewed(tuple(where), shape, writeable)


def along(axis: int, part: slice) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, part)


@rule(np.concatenate)
def concatenate(arrays: Sequence[Any], axis: int = 0) -> StandIn:
    pieces = [lift(array) for array in arrays]
    axis = normalize_axis_index(axis, pieces[0].ndim)
    before, after = pieces[0].shape[:axis], pieces[0].shape[axis + 1 :]
    length = sum(piece.shape[axis] for piece in pieces)
    joined = zeros_like(pieces[0], result_type(*pieces), shape=(*before, length, *after))
    start = 0
    for piece in pieces:
        if piece.shape != (*before, piece.shape[axis], *after):
            raise ValueError(f"cannot join shapes {pieces[0].shape} and {piece.shape}")
        place = sliced(joined, along(axis, slice(start, start + piece.shape[axis])))
        place.write(cast(piece.node, joined.dtype), joins=True)
        start += piece.shape[axis]
    return joined


@rule(np.stack)
def stack(arrays: Sequence[Any], axis: int = 0) -> StandIn:
    return concatenate([expand_dims(lift(array), axis) for array in arrays], axis)


def _split(cut: Any, ary: StandIn, indices_or_sections: Any, axis: int = 0) -> list[StandIn]:
    axis = normalize_axis_index(axis, ary.ndim)
    parts = cut(np.arange(ary.shape[axis]), indices_or_sections)
    return [sliced(ary, along(axis, slice(part[0], part[-1] + 1))) for part in parts]


RULES.update({cut: partial(_split, cut) for cut in (np.split, np.array_split)})


@rule(np.pad)
def pad(array: StandIn, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Any:
    if mode != "constant" or np.ndim(constant_values):
        raise UnsupportedError("it calls np.pad with something other than one constant")
    widths = np.broadcast_to(pad_width, (array.ndim, 2))
    padded = full_like(array, constant_values, shape=tuple(widths.sum(axis=1) + array.shape))
    starts = widths[:, 0]
    padded[tuple(map(slice, starts, starts + array.shape))] = array
    return padded
