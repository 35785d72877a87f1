"""Carries masks beside the arrays that they belong to, from layer to layer.

A mask is no argument as far as gradients go: it joins the arguments only around a layer's own
`forward`. Plain arrays are matched by identity for as long as they live, and stand-ins by their
nodes for one pass. Whoever converts an array calls `hand_over`.
"""

import functools
import operator
import weakref
from typing import Any, NamedTuple

import numpy as np

from layerkit.core import trees
from layerkit.core.sandbox import trusted
from layerkit.layers.base.calling import parameters_of
from layerkit.layers.base.tape import TAPE, Method
from layerkit.program.program import Node, marked
from layerkit.program.scope import plain
from layerkit.program.tracer.elementwise import PRIMITIVES
from layerkit.program.tracer.stand_in import StandIn

_OF_ARRAYS: dict[int, tuple[Any, Any]] = {}
_UNKNOWN: Any = object()  # None says that a layer has ended the mask
_KEEP_STEPS = {each.__name__ for each in PRIMITIVES} | {
    "where",
    "cast",
    "watched",
    "stopped",
    "squashed",
}


class Lost:
    """Stands for a mask that something could not carry."""

    def __init__(self, culprit: str) -> None:
        self.culprit = culprit

    def error(self, needer: str) -> ValueError:
        return ValueError(
            f"{needer} needs the mask of its input, but {self.culprit} cannot carry a mask. Give "
            "that step `supports_masking = True` or `compute_mask` in a layer of your own, pass "
            "the mask as an argument, or make no mask."
        )


class _Slot(NamedTuple):
    """An argument for a mask, and the argument that the mask belongs to."""

    name: str
    owner: str


@trusted
def in_use() -> bool:
    return bool(_OF_ARRAYS or ((tape := TAPE.get()) and tape.masks))


@trusted
def concerns(layer: Any) -> bool:
    """Whether a call may involve masks. Asking the class first spares most layers a guard."""
    return in_use() or (layer.__class__._has_mask_rule and layer._makes_masks)


@trusted
def note(array: Any, mask: Any) -> None:
    """Say what an array's mask is."""
    if isinstance(array, StandIn):
        if tape := TAPE.get():
            tape.masks[place := _key(array.node)] = mask
            if place[1:] and mask is not None:  # a view of this view is made from the whole array
                tape.masks[place[0], "viewed"] = Lost("an array operation (view) between layers")
    elif isinstance(array, np.ndarray):
        key, table = id(array), _OF_ARRAYS
        if mask is None:
            table.pop(key, None)
        else:
            mask = plain(mask)
            mask = mask.copy() if isinstance(mask, np.ndarray) else mask  # a view keeps it alive
            table[key] = weakref.ref(array, lambda _: table.pop(key, None)), mask


@trusted
def mask_of(array: Any) -> Any:
    """Return an array's mask, a `Lost`, or None."""
    if (found := _noted(array)) is not _UNKNOWN:
        return found
    tape = TAPE.get()
    if isinstance(array, StandIn) and tape and tape.follows and tape.masks:
        return _through_operations(array.node, tape.masks)
    return None


@trusted
def needed_by(needer: str, array: Any) -> Any:
    """Return an array's mask or None. A lost one is an error, if the array still has steps."""
    if isinstance(mask := mask_of(array), Lost):
        if array.ndim > 2:
            raise mask.error(needer)
        return None
    return mask


@trusted
def hand_over(old: Any, new: Any) -> Any:
    """Give the arrays in `new` the masks of those in `old`, and return `new`."""
    if in_use():
        for source, target in zip(_arrays(old), _arrays(new), strict=False):
            if source is not target and (mask := mask_of(source)) is not None:
                note(target, mask)
    return new


@trusted
def common(masks: Any) -> Any:
    """Return the mask of the steps that are real in all of these that are not None."""
    given = [mask for mask in masks if mask is not None]
    rank = max((mask.ndim for mask in given), default=0)
    given = [m if m.ndim == rank else m[(..., *[None] * (rank - m.ndim))] for m in given]
    return functools.reduce(operator.and_, given) if given else None


@trusted
def run(layer: Any, forward: Method, takes: Method, args: Any, options: Any) -> Any:
    """Call `forward` with the masks that the signature of `takes` asks for, and mask its result."""
    masks = [mask_of(array) for array in _arrays((args, options))]
    if not args or (all(mask is None for mask in masks) and not layer._makes_masks):
        return forward(*args, **options)
    parameters = parameters_of(takes)
    positional = parameters.positional
    given, first = dict(zip(positional, args, strict=False)) | options, _masks_in(args[0])
    slots = [_Slot(name, name[:-5]) for name in parameters.names if name.endswith("_mask")]
    slots += [_Slot("mask", name) for name in positional[:1] if "mask" in parameters.names]
    slots = [slot for slot in slots if slot.owner in given]
    args, options = list(args), dict(options)
    for name, owner in slots:
        if (mask := given.get(name)) is None:
            find = functools.partial(needed_by, f"'{layer.name}'") if layer._needs_mask else _kept
            mask = trees.mapped(find, given[owner])
            if all(each is None for each in trees.leaves(mask)):
                continue
            if name in positional[: len(args)]:
                args[positional.index(name)] = mask
            else:
                options[name] = mask
        if owner == positional[0]:
            first = mask
    y = forward(*args, **options)
    if layer._fixed_arguments:  # a loss
        return y
    return _masked(layer, args[0], first, y, bool(slots), _arrays((args, options)))


def _masked(layer: Any, x: Any, mask: Any, y: Any, has_taken: bool, inputs: list[Any]) -> Any:
    """Note the mask of each result. `mask` is that of x, the first argument."""
    form, outputs = trees.split(y, _is_array)
    pairs = zip(trees.leaves(x), trees.leaves(mask), strict=False)
    lost = [(array, each) for array, each in pairs if isinstance(each, Lost)]
    if layer._has_mask_rule and all(array.ndim < 3 for array, _ in lost):
        mask = trees.mapped(lambda each: None if isinstance(each, Lost) else each, mask)
        is_empty = all(each is None for each in trees.leaves(mask))
        made = trees.leaves(layer.compute_mask(x, None if is_empty else mask))
        # A layer that only passes masks on has not ended one that was lost.
        rest = lost[0][1] if lost and layer._passes_lost_mask else None
        made = [rest if each is None else each for each in made] + [None] * len(outputs)
    else:
        made = [_by_default(layer, mask, each, has_taken, inputs) for each in outputs]
    for place, (output, each) in enumerate(zip(outputs, made, strict=False)):
        if _is_array(each) and not _fits(each, output):
            each = Lost(f"'{layer.name}'")
        if each is not mask_of(output) and any(_is_same(output, array) for array in inputs):
            # Other layers may read the input too, with the mask that it had.
            is_followed = isinstance(output, StandIn)
            output = StandIn(marked("watched", output.node)) if is_followed else output.view()
        note(output, each)
        outputs[place] = output
    return trees.filled(form, outputs)


def _by_default(layer: Any, mask: Any, y: Any, has_taken: bool, inputs: list[Any]) -> Any:
    """Return the mask of a result, where the layer has no `compute_mask` to ask."""
    given = [each for each in trees.leaves(mask) if each is not None]
    lost = next((each for each in given if isinstance(each, Lost)), None)
    inner = _noted(y)
    if layer._composes:
        return mask_of(y)
    if inner is not _UNKNOWN and not isinstance(inner, Lost) and inner is not None:
        return inner
    if layer.supports_masking and given:
        return lost or (given[0] if y.ndim > given[0].ndim or not has_taken else None)
    if y.ndim < 3 and has_taken:
        return None
    if lost or layer.sublayers():
        found = lost or mask_of(y)
        if found is not None or y.ndim < 3 or inner is None:
            return found
    is_masked = any(mask_of(each) is not None for each in inputs)
    return Lost(f"'{layer.name}'") if is_masked else None


def _through_operations(last: Node, noted: dict[Any, Any]) -> Any:
    """Operations on each element carry masks, as in `x + attended`. The others lose them."""
    start, stack = min(key[0].born for key in noted), [last]
    found: dict[Node, Any] = {}
    while stack:
        node = stack[-1]
        if (key := _key(node)) in noted or node.born < start or node.dtype.kind != "f":
            found[stack.pop()] = noted.get(key)
        elif (key[0], "viewed") in noted and key[:1] not in noted:
            found[stack.pop()] = noted[key[0], "viewed"]
        elif waiting := [arg for arg in node.args if arg not in found]:
            stack += waiting
        else:
            masks = {id(found[arg]): found[arg] for arg in node.args if found[arg] is not None}
            lost = next((each for each in masks.values() if isinstance(each, Lost)), None)
            if masks and not lost and node.op not in _KEEP_STEPS:
                lost = Lost(f"an array operation ({node.op}) between layers")
            found[stack.pop()] = lost or common(masks.values())
    return found[last]


def _key(node: Node) -> tuple[Any, ...]:
    """A stand-in that is a view makes a new node each time that it is asked for one."""
    return (node.args[0], node.detail, node.shape) if node.op == "view" else (node,)


def _noted(array: Any) -> Any:
    if isinstance(array, StandIn):
        return tape.masks.get(_key(array.node), _UNKNOWN) if (tape := TAPE.get()) else _UNKNOWN
    return _OF_ARRAYS.get(id(array), (None, _UNKNOWN))[1]


def _kept(array: Any) -> Any:
    return None if isinstance(mask := mask_of(array), Lost) else mask


def _masks_in(tree: Any) -> Any:
    return trees.mapped(mask_of, tree)


def _fits(mask: Any, array: Any) -> bool:
    sizes = zip(mask.shape, array.shape, strict=False)
    return mask.ndim <= array.ndim and all(size in (1, due) for size, due in sizes)


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (
        isinstance(a, StandIn) and isinstance(b, StandIn) and _key(a.node) == _key(b.node)
    )


def _is_array(thing: Any) -> bool:
    return isinstance(thing, np.ndarray | StandIn)


def _arrays(tree: Any) -> list[Any]:
    return [leaf for leaf in trees.leaves(tree) if _is_array(leaf)]
