"""Keeps track of a mask outside any pass, where no tape sees the arithmetic between two layers."""

from typing import Any

import numpy as np

from layerkit.core import trees
from layerkit.core.sandbox import trusted
from layerkit.layers.base import mask_table
from layerkit.layers.base.lost_mask import Lost, judged_by_shape, step_axes
from layerkit.layers.base.mask_operations import united


class MaskedResult(np.ndarray[Any, Any]):
    """An ordinary array, but what is computed from it has its mask or is known to have lost it."""

    def __array_finalize__(self, source: Any) -> None:
        if isinstance(source, MaskedResult) and (lost := _lost_by(self, [source])):
            mask_table.note(self, lost)

    def __array_ufunc__(self, ufunc: Any, method: Any, *args: Any, **options: Any) -> Any:
        result = getattr(ufunc, method)(*trees.mapped(_bare, args), **trees.mapped(_bare, options))
        if targets := options.get("out"):
            return targets if targets[1:] else targets[0]
        if method == "__call__" and not ufunc.signature and _is_of_floats(result):
            sources = [each for each in args if isinstance(each, MaskedResult)]
            if all(each.shape[:-1] == result.shape[:-1] for each in sources):
                return _with_mask(result, united(map(mask_table.mask_of, sources)))
        return _computed_from(result, args)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        result = super().__array_function__(function, types, args, options)
        return _computed_from(result, (args, options))

    def __getitem__(self, key: Any) -> Any:
        picks = isinstance(key, np.ndarray) and key.dtype == bool and key.ndim > 1
        return _bare(self)[key] if picks else super().__getitem__(key)  # as `y[real]` does

    def __repr__(self) -> str:
        return repr(_bare(self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _bare(self).__reduce_ex__(protocol)


@trusted
def given_out(results: Any) -> Any:
    """Return what the outermost layer has made, in the form that its caller gets."""
    if not mask_table.in_use():
        return results
    return trees.mapped(lambda each: _with_mask(each, mask_table.mask_of(each)), results)


@trusted
def taken_in(arguments: Any) -> Any:
    """The reverse, so that layers compute with ordinary arrays."""
    if not mask_table.in_use():
        return arguments
    return mask_table.hand_over(arguments, trees.mapped(_bare, arguments))


def _with_mask(array: Any, mask: Any) -> Any:
    if mask is not None and isinstance(array, np.ndarray):
        mask_table.note(array := _bare(array).view(MaskedResult), mask)
    return array


def _computed_from(results: Any, arguments: Any) -> Any:
    sources = [each for each in trees.leaves(arguments) if isinstance(each, MaskedResult)]

    def judged(result: Any) -> Any:
        is_judged = isinstance(result, MaskedResult)
        return result if is_judged else _with_mask(result, _lost_by(result, sources))

    return trees.mapped(judged, results)


def _lost_by(result: Any, sources: list[MaskedResult]) -> Lost | None:
    if not _is_of_floats(result):
        return None
    masks = [(each.shape, mask_table.mask_of(each)) for each in sources]
    padded = [(shape, step_axes(mask)) for shape, mask in masks if mask is not None]
    axes = judged_by_shape(result.shape, padded)
    return None if axes is None else Lost("an array operation between layers", axes)


def _is_of_floats(thing: Any) -> bool:
    return isinstance(thing, np.ndarray) and thing.dtype.kind == "f"


def _bare(thing: Any) -> Any:
    return np.asarray(thing) if isinstance(thing, MaskedResult) else thing
