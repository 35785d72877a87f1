"""`scan`: a loop over the first axis of some arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from layerkit.core import trees
from layerkit.core.sandbox import trusted

Body = Callable[[Any, Any], tuple[Any, Any]]


@trusted
def scan(f: Body, init: Any, xs: Any, reverse: bool = False) -> tuple[Any, Any]:
    """Run `carry, y = f(carry, x)` for each x, and return the last carry and the stacked y.

    Each of these may be nested, and may hold None. With `reverse`, it starts from the last x, and
    each y still has the place of its x.
    """
    form, arrays = trees.split(xs, lambda leaf: leaf is not None)
    carry, steps, ys = init, range(len(arrays[0])), []
    for step in steps[::-1] if reverse else steps:
        carry, y = f(carry, trees.filled(form, [array[step] for array in arrays]))
        y_form, parts = trees.split(y, lambda leaf: leaf is not None)
        ys.append(parts)
    stacked = [np.stack(each[::-1] if reverse else each) for each in zip(*ys, strict=True)]
    return carry, trees.filled(y_form, stacked)
