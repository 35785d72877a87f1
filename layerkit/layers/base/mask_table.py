"""Which mask belongs to which array.

Plain arrays are matched by identity for as long as they live, and stand-ins by their nodes for one
pass. Whoever converts an array calls `hand_over`.
"""

import weakref
from contextvars import ContextVar
from typing import Any

import numpy as np

from layerkit.core import trees
from layerkit.core.sandbox import trusted
from layerkit.layers.base.lost_mask import Axes, Lost, Padded, judged_by_shape, step_axes
from layerkit.layers.base.mask_operations import key_of, note_node, through_operations
from layerkit.layers.base.tape import TAPE
from layerkit.program.indexing import Shape
from layerkit.program.scope import plain
from layerkit.program.tracer.stand_in import StandIn

_UNKNOWN: Any = object()  # None says that the array is known to have no mask

_OF_ARRAYS: dict[int, tuple[Any, Any]] = {}


class ByHand:
    """A running `forward` that has its own `backward`, and so cannot be followed.

    Once it has seen a mask, any sequence that it computes is taken to have lost that mask, unless
    only an unmasked one has such a length.
    """

    def __init__(self, layer: Any, inputs: list[tuple[Any, Any]]) -> None:
        self.layer = layer
        self.earlier = [mask.culprit for _, mask in inputs if isinstance(mask, Lost)]
        self.padded: dict[Padded, None] = {}  # in the order of their coming
        self.unpadded: set[Shape] = set()  # the rows and steps of the sequences without a mask
        self.masks: dict[Any, tuple[Any, Any]] = {}
        for array, mask in inputs:
            self.note(array, mask)

    def note(self, array: Any, mask: Any) -> None:
        """Keep for this call what the tables do not: that there is no mask, or a suspected loss."""
        is_node = isinstance(array, StandIn)
        self.masks[_identity(array)] = None if is_node else weakref.ref(array), mask
        if mask is not None:
            self.padded[array.shape, step_axes(mask)] = None
        elif array.ndim > 2:
            self.unpadded.add(array.shape[:2])

    def noted(self, array: Any) -> Any:
        owner, mask = self.masks.get(_identity(array), (None, _UNKNOWN))
        return mask if owner is None or owner() is array else _UNKNOWN

    def mask_of(self, array: Any) -> Lost | None:
        """Judge an array that no layer has made."""
        if not self.padded or array.dtype.kind != "f":
            return None
        start = array.shape[:2]
        if start in self.unpadded and all(shape[:2] != start for shape, _ in self.padded):
            return None
        if (axes := self.steps_in(array.shape)) is None:
            return None
        own = f"the arithmetic in '{self.layer.name}', which has its own `backward`,"
        return Lost(self.earlier[0] if self.earlier else own, axes)

    def steps_in(self, shape: Shape) -> Axes | None:
        return judged_by_shape(shape, self.padded, self._widths)

    def _widths(self) -> list[int]:
        shapes = (weight.shape for weight in self.layer.weights)
        return [size for shape in shapes if shape[1:] for size in shape]


BY_HAND: ContextVar[ByHand | None] = ContextVar("by_hand", default=None)


@trusted
def in_use() -> bool:
    return bool(_OF_ARRAYS or BY_HAND.get() or ((tape := TAPE.get()) and tape.masks))


@trusted
def note(array: Any, mask: Any) -> None:
    """Say what an array's mask is."""
    if (by_hand := BY_HAND.get()) and is_array(array):
        by_hand.note(array, mask)
    if isinstance(array, StandIn):
        if tape := TAPE.get():
            note_node(array.node, mask, tape.masks)
    elif isinstance(array, np.ndarray):
        key, table = id(array), _OF_ARRAYS
        if mask is None:
            table.pop(key, None)
        else:
            mask = plain(mask)
            mask = np.array(mask) if isinstance(mask, np.ndarray) else mask  # a view keeps it alive
            table[key] = weakref.ref(array, lambda _: table.pop(key, None)), mask


def noted(array: Any) -> Any:
    """Return what `note` was told of this very array, or `_UNKNOWN`."""
    if (by_hand := BY_HAND.get()) and (found := by_hand.noted(array)) is not _UNKNOWN:
        return found
    if isinstance(array, StandIn):
        return tape.masks.get(key_of(array.node), _UNKNOWN) if (tape := TAPE.get()) else _UNKNOWN
    return _OF_ARRAYS.get(id(array), (None, _UNKNOWN))[1]


@trusted
def mask_of(array: Any) -> Any:
    """Return an array's mask, a `Lost`, or None."""
    if (found := noted(array)) is not _UNKNOWN:
        return found
    if isinstance(array, StandIn) and (tape := TAPE.get()) and tape.follows:
        return through_operations(array.node, tape.masks) if tape.masks else None
    return by_hand.mask_of(array) if (by_hand := BY_HAND.get()) and is_array(array) else None


@trusted
def needed_by(needer: str, array: Any) -> Any:
    """Return an array's mask or None. A lost one is an error."""
    if isinstance(mask := mask_of(array), Lost):
        raise mask.error(needer)
    return mask


@trusted
def kept(array: Any) -> Any:
    """Return an array's mask, or None if it has none or has lost it."""
    return None if isinstance(mask := mask_of(array), Lost) else mask


@trusted
def hand_over(old: Any, new: Any) -> Any:
    """Give the arrays in `new` the masks of those in `old`, and return `new`."""
    if in_use():
        for source, target in zip(arrays_in(old), arrays_in(new), strict=False):
            if source is not target and ((mask := mask_of(source)) is not None or BY_HAND.get()):
                note(target, mask)
    return new


def _identity(array: Any) -> Any:
    return key_of(array.node) if isinstance(array, StandIn) else id(array)


def is_array(thing: Any) -> bool:
    return isinstance(thing, np.ndarray | StandIn)


def arrays_in(tree: Any) -> list[Any]:
    return [leaf for leaf in trees.leaves(tree) if is_array(leaf)]
