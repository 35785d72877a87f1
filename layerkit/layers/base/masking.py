"""Gives a layer the masks that it asks for, and finds those of its results.

A mask is no argument as far as gradients go: it joins the arguments only around a layer's own
`forward`. Between layers it is in `mask_table`.
"""

from typing import Any

from layerkit.core import trees
from layerkit.core.sandbox import trusted
from layerkit.layers.base.calling import Arguments, parameters_of
from layerkit.layers.base.lost_mask import Axes, Lost, step_axes
from layerkit.layers.base.mask_operations import key_of
from layerkit.layers.base.mask_table import (
    BY_HAND,
    ByHand,
    arrays_in,
    in_use,
    is_array,
    kept,
    mask_of,
    needed_by,
    note,
    noted,
)
from layerkit.layers.base.tape import Method, current_tape
from layerkit.program.program import marked
from layerkit.program.tracer.stand_in import StandIn


@trusted
def concerns(layer: Any) -> bool:
    """Whether a call may involve masks."""
    return in_use() or _may_start_masks(layer)


def _may_start_masks(layer: Any) -> bool:
    """Asking the class and the `__dict__` spares most layers a guard."""
    holds_one = "_holds_mask_maker" in object.__getattribute__(layer, "__dict__")
    return holds_one or (layer.__class__._has_mask_rule and layer._makes_masks)


@trusted
def run(layer: Any, forward: Method, takes: Method, args: Any, options: Any) -> Any:
    """Call `forward` with the masks that the signature of `takes` asks for, and mask its result."""
    inputs = [(array, mask_of(array)) for array in arrays_in((args, options))]
    if not args or (all(mask is None for _, mask in inputs) and not _may_start_masks(layer)):
        return _without_masks(forward, args, options)
    is_opaque = not (current_tape().follows or layer._fixed_arguments)
    token = BY_HAND.set(ByHand(layer, inputs) if is_opaque else None)
    try:
        call = _Call(layer, inputs, args, options, takes)
        y = forward(*call.args, **call.options)
        if layer._fixed_arguments:  # a loss
            return y
        form, outputs = trees.split(y, is_array)
        masks = call.masks_of(outputs)
    finally:
        BY_HAND.reset(token)
    return trees.filled(form, list(map(call.with_mask, outputs, masks)))


def _without_masks(forward: Method, args: Any, options: Any) -> Any:
    """Tell a calling `ByHand` what a layer has made, lest it take that for its own arithmetic."""
    if (caller := BY_HAND.get()) is None:
        return forward(*args, **options)
    token = BY_HAND.set(None)
    try:
        for array in arrays_in(y := forward(*args, **options)):
            caller.note(array, mask_of(array))
    finally:
        BY_HAND.reset(token)
    return y


class _Call:
    """One call of a layer.

    Attributes:
        mask: That of the first argument, nested as that is.
        takes_masks: Whether the layer has an argument for one.
    """

    def __init__(
        self, layer: Any, inputs: list[tuple[Any, Any]], args: Any, options: Any, takes: Method
    ) -> None:
        self.layer, self.inputs = layer, inputs
        self.mask, self.takes_masks = trees.mapped(mask_of, args[0]), False
        self.args, self.options = self._with_masks(takes, list(args), dict(options))

    def _with_masks(self, takes: Method, args: Any, options: Any) -> Arguments:
        """Fill in `mask` and each `<argument>_mask` that the caller has left out."""
        positional, names, _ = parameters_of(takes)
        given = dict(zip(positional, args, strict=False)) | options
        owners = {name: name.removesuffix("_mask") for name in names if name.endswith("_mask")}
        if "mask" in names and positional:
            owners["mask"] = positional[0]
        for name, owner in owners.items():
            if owner not in given:
                continue
            self.takes_masks = True
            if (mask := given.get(name)) is None:
                if _is_empty(mask := trees.mapped(self._for_argument, given[owner])):
                    continue
                if name in positional[: len(args)]:
                    args[positional.index(name)] = mask
                else:
                    options[name] = mask
            if owner == positional[0]:
                self.mask = mask
        return args, options

    def _for_argument(self, array: Any) -> Any:
        """To a layer, the columns of a flattened sequence are features."""
        is_needed = self.layer._needs_mask and is_array(array) and array.ndim > 2
        return needed_by(f"'{self.layer.name}'", array) if is_needed else kept(array)

    def masks_of(self, outputs: list[Any]) -> list[Any]:
        """Return the mask of each result."""
        layer, given = self.layer, trees.leaves(self.mask)
        if not layer._has_mask_rule:
            return list(map(self._by_default, outputs))
        is_lost, made = any(isinstance(each, Lost) for each in given), []
        if layer._makes_masks or not (is_lost or _is_empty(given)):
            mask = trees.mapped(lambda each: None if isinstance(each, Lost) else each, self.mask)
            made = trees.leaves(layer.compute_mask(self.args[0], None if _is_empty(mask) else mask))
        made += [None] * len(outputs)
        return [
            self._lost_in(y) if mask is None and is_lost else mask  # no rule has seen it
            for y, mask in zip(outputs, made, strict=False)
        ]

    def _by_default(self, y: Any) -> Any:
        """Return the mask of a result, where the layer has no `compute_mask` to ask."""
        layer, inner = self.layer, noted(y)
        if layer._composes or (is_array(inner) and not self._is_input(y)):
            return mask_of(y)
        given = [each for each in trees.leaves(self.mask) if each is not None]
        if layer.supports_masking and given and all(map(is_array, given)):
            has_steps = y.ndim > given[0].ndim or (not self.takes_masks and self._steps_in(y))
            return given[0] if has_steps else None
        if self.takes_masks and y.ndim < 3 and any(map(is_array, given)):
            return None  # it has seen to the padding
        if inner is None and not self._is_input(y):  # a sublayer has ended the steps
            return None
        is_followed = current_tape().follows and layer.sublayers()
        return found if is_followed and (found := mask_of(y)) is not None else self._lost_in(y)

    def _lost_in(self, y: Any) -> Lost | None:
        if (axes := self._steps_in(y)) is None:
            return None
        earlier = (mask.culprit for _, mask in self.inputs if isinstance(mask, Lost))
        return Lost(next(earlier, f"'{self.layer.name}'"), axes)

    def _steps_in(self, y: Any) -> Axes | None:
        """Return the axes along which a result has padding, or None if the steps have ended."""
        if by_hand := BY_HAND.get():
            return by_hand.steps_in(y.shape)
        if (mask := mask_of(y)) is not None:
            return step_axes(mask)
        is_masked = any(mask is not None and x.ndim > 2 for x, mask in self.inputs)
        return frozenset({1}) if is_masked and y.ndim > 2 else None

    def with_mask(self, y: Any, mask: Any) -> Any:
        """Note a result's mask, and return the result."""
        if is_array(mask) and not _fits(mask, y):
            mask = Lost(f"'{self.layer.name}'")
        if self._is_input(y):
            if mask is mask_of(y):
                return y
            # Other layers may read the input too, with the mask that it had.
            y = StandIn(marked("watched", y.node)) if isinstance(y, StandIn) else y.view()
        note(y, mask)
        return y

    def _is_input(self, y: Any) -> bool:
        return any(_is_same(y, x) for x, _ in self.inputs)


def _is_empty(masks: Any) -> bool:
    return all(each is None for each in trees.leaves(masks))


def _fits(mask: Any, array: Any) -> bool:
    sizes = zip(mask.shape, array.shape, strict=False)
    return mask.ndim <= array.ndim and all(size in (1, due) for size, due in sizes)


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (
        isinstance(a, StandIn) and isinstance(b, StandIn) and key_of(a.node) == key_of(b.node)
    )
