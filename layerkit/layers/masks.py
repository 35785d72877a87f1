"""Masks, which are true at the real steps of a sequence and false at its padding."""

from typing import Any

from numpy.lib.array_utils import normalize_axis_tuple

from layerkit.core.parameter import Array
from layerkit.core.sandbox import trusted
from layerkit.program.tracer.stand_in import StandIn


def as_mask(name: str, mask: Any, shape: tuple[int, ...]) -> Array:
    """Return booleans, since a model casts its inputs to floats. An axis of 1 is broadcast."""
    if not hasattr(mask, "shape"):
        raise TypeError(f"`{name}` must be an array, not a {type(mask).__name__}.")
    if mask.ndim != len(shape) or any(
        size not in (1, due) for size, due in zip(mask.shape, shape, strict=True)
    ):
        raise ValueError(f"`{name}` must have the shape {shape}, not {mask.shape}.")
    if mask.dtype.kind == "f" and _is_known_negative(mask):
        raise ValueError(  # read as booleans, it would hide just what it was meant to show
            f"`{name}` has negative numbers, like a mask that is added to scores. It must be true "
            "or 1 at what counts, and false or 0 elsewhere: pass `mask == 0`."
        )
    booleans: Array = mask if mask.dtype.kind == "b" else mask != 0
    return booleans


def refuse_mixing_steps(name: str, axis: Any, x: Array, mask: Any) -> None:
    """Refuse to work along an axis that has padding."""
    if mask is not None and min(normalize_axis_tuple(axis, x.ndim)) < mask.ndim:
        raise ValueError(f"'{name}' works along axis {axis}, so it would count masked steps.")


@trusted
def _is_known_negative(mask: Any) -> bool:
    """A mask that is being recorded has no values to look at."""
    return not isinstance(mask, StandIn) and bool((mask < 0).any())
