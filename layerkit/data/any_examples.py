"""Reading data for a model's own `train_step`, which may take arrays in any number and nesting."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from layerkit import losses
from layerkit.core import checks, trees
from layerkit.core.parameter import Array
from layerkit.data import classes
from layerkit.data.feed import ArrayFeed
from layerkit.data.sources import Source
from layerkit.data.streams import StreamFeed
from layerkit.layers.base.symbolic import is_several


class AnyExampleReader:
    """Has the methods of `ExampleReader`, but checks only the rows and that numbers are finite.

    Args:
        by_name: Puts the columns of x's data frames in the order that the model knows.

    Attributes:
        form: What the step gets, with a hole for each array: x, (x, y) or (x, y, sample_weight).
    """

    def __init__(
        self,
        dtype: str,
        by_name: Callable[[Any, bool], Any],
        trains: bool = False,
        class_weight: Mapping[int, float] | None = None,
        prefix: str = "",
    ) -> None:
        self.dtype, self.by_name, self.trains = dtype, by_name, trains
        self.class_weight, self.prefix = class_weight, prefix
        self.form: Any = None

    def read(self, x: Any, y: Any, sample_weight: Any, multi_label: set[int]) -> list[Array]:
        arrays = self._arrange(x, y, sample_weight)
        return arrays + self._check(arrays, multi_label)

    def feed(self, x: Any, y: Any, sample_weight: Any, *options: Any) -> ArrayFeed:
        arrays = self.read(x, y, sample_weight, set())
        return ArrayFeed(arrays, np.arange(len(arrays[0])), set(), *options).shaped(self.form)

    def stream(self, source: Source, *shuffling: Any) -> StreamFeed:
        self.arrange_batch(source.peek())
        return StreamFeed(source, self.arrange_batch, self._check, *shuffling).shaped(self.form)

    def arrange_batch(self, batch: Any) -> list[Array]:
        parts = batch if isinstance(batch, tuple | list) else (batch,)
        if len(parts) not in (1, 2, 3):
            raise ValueError("A batch must be x, (x,), (x, y) or (x, y, sample_weight).")
        return self._arrange(*(*parts, None, None)[:3])

    def targets(self, arrays: list[Array]) -> list[classes.Target]:
        """Return y, if it is one array, with a loss that says whether it may hold classes."""
        if self._y_place is None:
            return [(losses.MeanSquaredError(), (None,), np.zeros(len(arrays[0])))]
        y = arrays[self._y_place]
        if y.size == len(y) and y.min() >= 0 and y.max() < 2**16 and not np.any(y % 1):
            return [(losses.SparseCategoricalCrossentropy(), (None, int(y.max()) + 1), y.ravel())]
        return [(losses.MeanSquaredError(), (None, *y.shape[1:]), y)]

    def _arrange(self, x: Any, y: Any, sample_weight: Any) -> list[Array]:
        if sample_weight is not None and self.class_weight is not None:
            raise ValueError("Give `class_weight` or `sample_weight`, not both.")
        given = {"x": self.by_name(x, self.trains), "y": y, "sample_weight": sample_weight}
        data = [arrays_in(item, self.prefix + name) for name, item in given.items()]
        self._labels = [
            n
            for n, item in zip(given, data, strict=True)
            for a in trees.leaves(item)
            if a is not None
        ]
        form, arrays = trees.split(tuple(data), lambda leaf: leaf is not None)
        if len({len(array) for array in arrays}) != 1:
            counts = [f"{name} has {len(a)}" for name, a in zip(self._labels, arrays, strict=True)]
            raise ValueError(
                f"The {self.prefix}arrays need equally many rows: {', '.join(counts)}."
            )
        self._y_place = self._labels.index("y") if form[1] is trees.HOLE else None
        form = form if self.class_weight is None else (*form[:2], trees.HOLE)
        if form[2] is None:
            is_bare = form[1] is None and not isinstance(form[0], list | tuple)
            form = form[0] if is_bare else form[: 1 if form[1] is None else 2]
        if self.form not in (None, form):
            raise ValueError("Every batch must hold its arrays in the same nesting.")
        self.form = form
        return arrays

    def _check(self, arrays: list[Array], multi_label: set[int]) -> list[Array]:
        """Check the values, and return the rows' class weights, if any."""
        for array, name in zip(arrays, self._labels, strict=True):
            checks.check_finite(array, self.prefix + name, self.dtype)
        if self.class_weight is None:
            return []
        (loss, shape, y), *others = (
            self.targets(arrays) if self._y_place else [(None, (), None)] * 2
        )
        if loss and loss.takes_labels:  # a batch may lack the last classes
            shape = (
                None,
                max(shape[1], *(key + 1 for key in self.class_weight if key in range(2**16))),
            )
        return [classes.class_weights([(loss, shape, y), *others], self.class_weight, self.dtype)]  # type: ignore[list-item]


def arrays_in(data: Any, what: str) -> Any:
    """Return numeric arrays, in the lists, tuples and dicts that held them."""
    if isinstance(data, Mapping):
        return {key: arrays_in(item, f"{what}['{key}']") for key, item in data.items()}
    if is_several(data):
        items = [arrays_in(item, f"{what}[{number}]") for number, item in enumerate(data)]
        return items if isinstance(data, list) else tuple(items)
    return None if data is None else checks.as_numbers(data, what)
