"""Rules for square brackets, and for reading and adding at computed positions."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from layerkit.program.indexing import picking
from layerkit.program.program import Node, UnsupportedError, view
from layerkit.program.tracer.stand_in import StandIn, broadcast, cast, computed, lift, rule
from layerkit.program.tracer.views import flatten, moveaxis, sliced


def _is_array(part: Any) -> bool:
    return isinstance(part, StandIn | np.ndarray | list | tuple | range | bool | np.bool_)


def _positions(indices: Any, length: int) -> Node:
    index: Any = lift(indices)
    if index.dtype.kind not in "iu":
        raise UnsupportedError(f"it indexes with {index.dtype} values (np.where can apply a mask)")
    index = index.astype(np.int64)
    wrapped: Any = np.where(index < 0, index + length, index)
    return lift(wrapped).node


def _rows_at(a: StandIn, index: Node, axis: int) -> tuple[StandIn, Node]:
    """Line up `a` and `index` for `a.take(index, axis)`, with the axis to pick from last."""
    rank = len(index.shape)
    shape = (*a.shape[:axis], *index.shape, *a.shape[axis + 1 :])
    where = picking([*range(axis), len(shape), *range(axis + rank, len(shape))])
    spread = view(index, picking(range(axis, axis + rank)), shape)
    return a.viewed(where, (*shape, a.shape[axis])), spread


def gather(a: StandIn, index: Node, axis: int) -> StandIn:
    """`a.take(index, axis)` for an index that is not negative."""
    table, index = _rows_at(a, index, axis)
    return computed(Node("gather", (table.node, index), index.shape, a.dtype))


@rule(np.take, "take")
def take(a: StandIn, indices: Any, axis: int | None = None) -> StandIn:
    if axis is None:
        a, axis = flatten(a), 0
    axis = normalize_axis_index(axis, a.ndim)
    return gather(a, _positions(indices, a.shape[axis]), axis)


@rule(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int = -1) -> StandIn:
    arr = lift(arr)
    axis = normalize_axis_index(axis, arr.ndim)
    index = _positions(indices, arr.shape[axis])
    table = moveaxis(arr[..., None], (axis, -1), (-1, axis))
    shape = np.broadcast_shapes(table.shape[:-1], index.shape)
    args = (broadcast(table.node, (*shape, arr.shape[axis])), broadcast(index, shape))
    return StandIn(Node("gather", args, shape, arr.dtype))


@rule((np.add, "at"))
def add_at(a: Any, indices: Any, values: Any) -> None:
    if not isinstance(a, StandIn):
        raise UnsupportedError("it calls np.add.at on an ordinary array (use np.zeros_like)")
    key = indices if isinstance(indices, tuple) else (indices,)
    index = None
    if not any(map(_is_array, key)):
        target = sliced(a, key)
    elif len(key) == 1:
        target, index = _rows_at(a, _positions(key[0], len(a)), 0)
    else:
        raise UnsupportedError("it calls np.add.at with several index arrays")
    if not np.can_cast(np.result_type(a, lift(values)), a.dtype, "same_kind"):
        # NumPy would add in the wider type, and convert each partial sum back.
        raise UnsupportedError(f"it calls np.add.at with {lift(values).dtype} values on {a.dtype}")
    shape = target.shape if index is None else index.shape
    target.write(broadcast(cast(lift(values).node, a.dtype), shape), accumulate=True, index=index)


def _is_one_in_each_row(a: StandIn, key: tuple[Any, ...]) -> bool:
    """Whether it is `a[np.arange(len(a)), columns]`."""
    if a.ndim != 2 or len(key) != 2 or isinstance(key[0], StandIn) or np.ndim(key[1]) != 1:
        return False
    return np.asarray(key[0]).dtype.kind in "iu" and np.array_equal(key[0], np.arange(len(a)))


def _assign_where(a: StandIn, key: tuple[Any, ...], values: Any) -> None:
    """Write one number under a mask, or one number in each row."""
    values = lift(values).astype(a.dtype)
    if _is_one_in_each_row(a, key):
        columns = np.arange(a.shape[1])
        # Looking the columns up checks their range.
        chosen = take(lift(columns), key[1])[:, None] == columns
        values = np.broadcast_to(values, len(a))[:, None]
    elif len(key) == 1 and lift(key[0]).dtype == bool and not values.ndim:
        mask = lift(key[0])
        if mask.shape != a.shape[: mask.ndim]:
            raise IndexError(f"a mask of shape {mask.shape} does not fit shape {a.shape}")
        chosen = mask[(..., *[None] * (a.ndim - mask.ndim))]
    else:
        raise UnsupportedError("it assigns through an index array (use np.where or np.add.at)")
    a.write(lift(np.where(chosen, values, a)).node)


@rule("__getitem__")
def get_item(a: StandIn, key: Any) -> StandIn:
    key = key if isinstance(key, tuple) else (key,)
    arrays = [axis for axis, part in enumerate(key) if _is_array(part)]
    if not arrays:
        part = sliced(a, key)
        is_element = not part.shape and not any(item is ... for item in key)
        if is_element:
            return computed(part.node)
        return StandIn(part.node) if a.is_scalar else part
    others = [part for part in key if not _is_array(part)]
    are_numbers = all(lift(key[axis]).dtype != bool for axis in arrays)
    if are_numbers and len(arrays) == 1 and all(part == slice(None) for part in others):
        return take(a, key[arrays[0]], arrays[0])
    if are_numbers and _is_one_in_each_row(a, key):
        return sliced(take_along_axis(a, lift(key[1])[:, None], 1), (..., 0))
    reason = "it indexes with arrays in a way that np.take cannot"
    reason = reason if are_numbers else "it indexes with bool values (np.where can apply a mask)"
    fixed = tuple(part.numpy(reason) if isinstance(part, StandIn) else part for part in key)
    return take(a, np.arange(a.size).reshape(a.shape)[fixed])


@rule("__setitem__")
def set_item(a: StandIn, key: Any, values: Any) -> None:
    key = key if isinstance(key, tuple) else (key,)
    if any(map(_is_array, key)):
        _assign_where(a, key, values)
        return
    target, source = sliced(a, key), lift(values)
    # `a[key] += x` ends by assigning the view to itself.
    if (source.memory, source.where, source.shape) != (target.memory, target.where, target.shape):
        target.write(broadcast(cast(source.node, a.dtype), target.shape))


@rule(np.copyto, "fill")
def copy_to(dst: Any, src: Any) -> None:
    if not isinstance(dst, StandIn):
        np.copyto(dst, np.asarray(src))
        return
    set_item(dst, ..., src)
