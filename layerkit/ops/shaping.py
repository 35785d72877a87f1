"""Rearranging, joining and picking elements, under Keras's names and defaults."""

import builtins
from collections.abc import Sequence
from typing import Any

import numpy as np

from layerkit.core import special
from layerkit.ops.creating import alike, as_array, followed
from layerkit.ops.defining import op
from layerkit.program.tracer.stand_in import StandIn, lift

# fmt: off
__all__ = [
    "append", "argsort", "broadcast_to", "concatenate", "diag", "diagonal", "expand_dims", "flip",
    "get_item", "hstack", "meshgrid", "moveaxis", "pad", "ravel", "repeat", "reshape", "roll",
    "slice", "slice_update", "sort", "split", "squeeze", "stack", "swapaxes", "take",
    "take_along_axis", "tile", "top_k", "transpose", "tril", "triu", "unstack", "vstack",
]
# fmt: on


def _tuple(sizes: Any) -> Any:
    return tuple(sizes) if isinstance(sizes, list) else sizes


def _pieces(xs: Sequence[Any]) -> list[Any]:
    return alike(*map(as_array, xs))


def _box(x: Any, starts: Any, sizes: Any) -> tuple[builtins.slice, ...]:
    """A size of -1 reaches to the end."""
    fits = len(starts) == len(sizes) == x.ndim
    box = tuple(
        builtins.slice(int(start), length if size == -1 else int(start) + size)
        for start, size, length in zip(starts, sizes, x.shape, strict=False)
    )
    if not fits or not all(0 <= s.start <= s.stop <= n for s, n in zip(box, x.shape, strict=True)):
        raise ValueError(f"A slice of shape {sizes} at {starts} does not fit in shape {x.shape}.")
    return box


def _table(x: Any, indices: Any) -> Any:
    """NumPy lets only the table say how a lookup is done."""
    return lift(as_array(x)) if isinstance(indices, StandIn) else as_array(x)


def _whole(indices: Any) -> Any:
    return indices.astype(np.int64) if (indices := as_array(indices)).dtype.kind == "f" else indices


@op
def get_item(x: Any, key: Any) -> Any:
    """x[key]."""
    return _table(x, key)[key]


@op
def slice(inputs: Any, start_indices: Any, shape: Any) -> Any:
    """The part of that shape which starts there. A size of -1 reaches to the end."""
    return (x := as_array(inputs))[_box(x, start_indices, shape)]


@op
def slice_update(inputs: Any, start_indices: Any, updates: Any) -> Any:
    """A copy, with `updates` written from that position on."""
    x, updates = followed(as_array(inputs)).copy(), as_array(updates)
    x[_box(x, start_indices, updates.shape)] = updates
    return x


@op
def reshape(x: Any, newshape: Any) -> Any:
    """None keeps an axis's length, as in the shape of a symbolic tensor."""
    x, sizes = as_array(x), newshape if np.iterable(newshape) else [newshape]
    return x.reshape([x.shape[axis] if n is None else n for axis, n in enumerate(sizes)])


@op
def ravel(x: Any) -> Any:
    return as_array(x).reshape(-1)


@op
def expand_dims(x: Any, axis: Any) -> Any:
    return np.expand_dims(as_array(x), _tuple(axis))


@op
def squeeze(x: Any, axis: Any = None) -> Any:
    return np.squeeze(as_array(x), _tuple(axis))


@op
def transpose(x: Any, axes: Any = None) -> Any:
    return np.transpose(as_array(x), axes)


@op
def swapaxes(x: Any, axis1: int, axis2: int) -> Any:
    return np.swapaxes(as_array(x), axis1, axis2)


@op
def moveaxis(x: Any, source: Any, destination: Any) -> Any:
    return np.moveaxis(as_array(x), source, destination)


@op
def broadcast_to(x: Any, shape: Any) -> Any:
    return np.broadcast_to(as_array(x), _tuple(shape))


@op
def flip(x: Any, axis: Any = None) -> Any:
    return np.flip(as_array(x), _tuple(axis))


@op
def roll(x: Any, shift: Any, axis: Any = None) -> Any:
    return np.roll(as_array(x), shift, _tuple(axis))


@op
def repeat(x: Any, repeats: Any, axis: int | None = None) -> Any:
    return np.repeat(as_array(x), repeats, axis)


@op
def tile(x: Any, repeats: Any) -> Any:
    return np.tile(as_array(x), repeats)


@op
def pad(x: Any, pad_width: Any, mode: str = "constant", constant_values: Any = None) -> Any:
    x = as_array(x)
    if mode == "constant":
        return np.pad(
            x, pad_width, constant_values=0 if constant_values is None else constant_values
        )
    if mode not in ("reflect", "symmetric", "edge", "wrap") or constant_values is not None:
        raise ValueError(f"pad cannot take mode={mode!r} with constant_values={constant_values}.")
    for axis, widths in enumerate(np.broadcast_to(pad_width, (x.ndim, 2))):
        if widths.any():
            x = np.take(x, np.pad(np.arange(x.shape[axis]), widths, mode), axis)  # type: ignore[call-overload]
    return x


@op
def concatenate(xs: Sequence[Any], axis: int = 0) -> Any:
    return np.concatenate(_pieces(xs), axis)


@op
def append(x1: Any, x2: Any, axis: int | None = None) -> Any:
    return concatenate([ravel(x1), ravel(x2)]) if axis is None else concatenate([x1, x2], axis)


@op
def stack(x: Sequence[Any], axis: int = 0) -> Any:
    return np.stack(_pieces(x), axis)


@op
def hstack(xs: Sequence[Any]) -> Any:
    return np.hstack(_pieces(xs))


@op
def vstack(xs: Sequence[Any]) -> Any:
    return np.vstack(_pieces(xs))


@op
def split(x: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    return np.split(as_array(x), indices_or_sections, axis)


@op
def unstack(x: Any, num: int | None = None, axis: int = 0) -> Any:
    parts = list(np.moveaxis(as_array(x), axis, 0))
    if num not in (None, len(parts)):
        raise ValueError(f"Axis {axis} has length {len(parts)}, but num={num}.")
    return parts


@op
def meshgrid(*x: Any, indexing: str = "xy") -> Any:
    places = np.meshgrid(*(np.arange(np.size(each)) for each in x), indexing=indexing)  # type: ignore[call-overload]
    return [np.take(as_array(each), at) for each, at in zip(x, places, strict=True)]


@op
def tril(x: Any, k: int = 0) -> Any:
    return np.tril(as_array(x), k)


@op
def triu(x: Any, k: int = 0) -> Any:
    return np.triu(as_array(x), k)


@op
def diag(x: Any, k: int = 0) -> Any:
    return np.diag(as_array(x), k)


@op
def diagonal(x: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return np.diagonal(as_array(x), offset, axis1, axis2)


@op
def take(x: Any, indices: Any, axis: int | None = None) -> Any:
    return np.take(_table(x, indices), _whole(indices), axis)


@op
def take_along_axis(x: Any, indices: Any, axis: int | None = None) -> Any:
    x = as_array(x).reshape(-1) if axis is None else as_array(x)
    return np.take_along_axis(_table(x, indices), _whole(indices), axis or 0)


@op
def argsort(x: Any, axis: int = -1) -> Any:
    """This runs on NumPy only. `top_k` compiles."""
    return np.argsort(as_array(x), axis, kind="stable").astype(np.int32)


@op
def sort(x: Any, axis: int = -1) -> Any:
    return take_along_axis(x, argsort(x, axis), axis)


@op
def top_k(x: Any, k: int, sorted: bool = True) -> Any:
    """The k largest along the last axis, largest first, and their positions."""
    x = as_array(x)
    if not 1 <= k <= x.shape[-1]:
        raise ValueError(f"k must be between 1 and {x.shape[-1]}, not {k}.")
    is_left, positions = np.ones_like(x, bool), []
    for _ in range(k):
        best = np.where(is_left, x, x.min(axis=-1, keepdims=True)).max(axis=-1, keepdims=True)
        positions.append((is_left & ((x == best) | (x != x))).argmax(axis=-1).astype(np.int32))
        is_left = is_left & ~special.one_hot(positions[-1], x.shape[-1])
    indices = np.stack(positions, axis=-1)
    return np.take_along_axis(x, indices, -1), indices
