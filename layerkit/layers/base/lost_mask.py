"""A mask that could not be carried. It lasts as long as its array still has the steps."""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any

from layerkit.program.indexing import Shape

Axes = frozenset[int]
Padded = tuple[Shape, Axes]  # an array's shape, and the axes along which it has padding


@dataclass(frozen=True)
class Lost:
    """Stands for a mask that `culprit` could not carry. The padding now lies along `axes`."""

    culprit: str
    axes: Axes = frozenset({1})

    def error(self, needer: str) -> ValueError:
        return ValueError(
            f"{needer} needs the mask of its input, but {self.culprit} cannot carry a mask. Give "
            "that step `supports_masking = True` or `compute_mask` in a layer of your own, pass "
            "the mask as an argument, keep the shape (batch, steps, features), or make no mask."
        )


def step_axes(mask: Any) -> Axes:
    """Return the axes that have padding, given a mask or a `Lost`."""
    return mask.axes if isinstance(mask, Lost) else frozenset(range(1, mask.ndim))


def reshaped(axes: Axes, old: Shape, new: Shape) -> Axes:
    """Return the axes of a reshaped array that run through any of these old ones."""

    def overlap(a: int, b: int) -> bool:
        strides = math.prod(old[a + 1 :]), math.prod(new[b + 1 :])
        return max(strides) < min(strides[0] * old[a], strides[1] * new[b])

    kept = [a for a in axes if a < len(old)]
    return frozenset(b for b in range(len(new)) if any(overlap(a, b) for a in kept))


def judged_by_shape(
    shape: Shape, sources: Iterable[Padded], widths: Callable[[], Collection[int]] = tuple
) -> Axes | None:
    """Return the steps in a result of code that cannot be followed, or None if it has none.

    An axis as long as the steps is taken for them, unless a feature axis or one of the `widths` of
    the code's weights accounts for it.
    """
    for old, axes in sources:
        if math.prod(old) == math.prod(shape) and (len(old) > 2 or not widths()):
            found = reshaped(axes, old, shape)
        elif len(old) > 2 and len(shape) > 2:
            found = frozenset({1} if axes else ())
        else:
            features = [size for axis, size in enumerate(old) if axis and axis not in axes]
            same = (a for a in axes if shape[: a + 1] == old[: a + 1] and old[a] > 1)
            found = frozenset(a for a in same if not a or old[a] not in (*features, *widths()))
        if found or min(len(old), len(shape)) > 2:
            return found
    return None
