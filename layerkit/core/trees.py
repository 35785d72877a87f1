"""Arguments and results that are nested in lists, tuples and dicts."""

import enum
from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Any

from layerkit.core.sandbox import trusted


class Hole(enum.Enum):
    """Stands in a form for a leaf that was taken out."""

    HOLE = "hole"


HOLE = Hole.HOLE


@trusted
def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """Return the same nesting, with the function applied to each leaf."""
    kind: Any = type(tree)
    if kind is list or kind is tuple:
        return kind([mapped(function, item) for item in tree])
    if kind is dict or kind is OrderedDict:
        return kind({key: mapped(function, item) for key, item in tree.items()})
    if issubclass(kind, tuple) and hasattr(kind, "_make"):
        return kind._make(mapped(function, item) for item in tree)
    return function(tree)


@trusted
def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, tree)
    return found


@trusted
def split(tree: Any, is_wanted: Callable[[Any], bool]) -> tuple[Any, list[Any]]:
    """Return the tree's form, which has a hole for each wanted leaf, and those leaves."""
    taken: list[Any] = []

    def take(leaf: Any) -> Any:
        if not is_wanted(leaf):
            return leaf
        taken.append(leaf)
        return HOLE

    return mapped(take, tree), taken


@trusted
def filled(form: Any, items: Iterable[Any]) -> Any:
    """The opposite of `split`."""
    remaining = iter(items)
    return mapped(lambda leaf: next(remaining) if leaf is HOLE else leaf, form)
