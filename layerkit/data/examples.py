"""Turning what users pass as x, y and weights into feeds of checked arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from layerkit.core import checks
from layerkit.core.parameter import Array
from layerkit.data import classes
from layerkit.data.feed import ArrayFeed
from layerkit.data.inputs import InputReader, unwrap
from layerkit.data.sources import Source
from layerkit.data.streams import StreamFeed
from layerkit.graph.topology import Ports, in_order
from layerkit.losses import Loss


class ExampleReader:
    """Checks targets and weights against a model's inputs and losses.

    Args:
        trains: Whether the model is to remember the names of the columns.
        prefix: What errors put before "x" and "y".
    """

    form = None

    def __init__(
        self,
        inputs: InputReader,
        outputs: Ports,
        losses: list[Loss],
        trains: bool = False,
        class_weight: Mapping[int, float] | None = None,
        prefix: str = "",
    ) -> None:
        self.inputs, self.outputs, self.losses = inputs, outputs, losses
        self.trains, self.class_weight, self.prefix = trains, class_weight, prefix
        several = [f"{prefix}y['{name}']" for name in outputs.names]
        self.labels = several if len(several) > 1 else [f"{prefix}y"]

    def read(self, x: Any, y: Any, sample_weight: Any, multi_label: set[int]) -> list[Array]:
        """Return the arrays that a step takes. See `Feed` for `multi_label`, which this adds to."""
        if y is None:  # before x is read, because it may be another library's endless loader
            raise ValueError(
                f"{self.prefix}y is None, but a loss needs targets. If x holds batches, pass "
                "iter(x) or make it a lk.utils.PyDataset."
            )
        arrays = self._arrange(self.inputs.read(x, f"{self.prefix}x"), y, sample_weight)
        arrays += self._check_targets(arrays, multi_label)
        self._remember_columns(x, y, len(arrays[0]))
        return arrays

    def check(self, arrays: list[Array], multi_label: set[int]) -> list[Array]:
        """Check the values in arranged arrays, and return the rows' class weights, if any."""
        self.inputs.check(arrays[: len(self.inputs.names)])
        return self._check_targets(arrays, multi_label)

    def feed(self, x: Any, y: Any, sample_weight: Any, *options: Any) -> ArrayFeed:
        """Return a feed of all the rows. The options are those of `ArrayFeed`, from `size` on."""
        arrays = self.read(x, y, sample_weight, multi_label := set[int]())
        return ArrayFeed(arrays, np.arange(len(arrays[0])), multi_label, *options)

    def stream(self, source: Source, *shuffling: Any) -> StreamFeed:
        """Return a feed of batches that are each (x, y) or (x, y, sample_weight)."""
        return StreamFeed(source, self.arrange_batch, self.check, *shuffling)

    def targets(self, arrays: list[Array]) -> list[classes.Target]:
        shapes = [tensor.shape for tensor in self.outputs.tensors]
        return list(zip(self.losses, shapes, arrays[len(self.inputs.names) :], strict=False))

    def arrange_batch(self, batch: Any) -> list[Array]:
        if not isinstance(batch, tuple | list) or len(batch) not in (2, 3) or batch[1] is None:
            raise ValueError("A batch must be a tuple (x, y) or (x, y, sample_weight).")
        x, y, sample_weight = (*batch, None)[:3]
        arrays = self._arrange(self.inputs.arrange(x), y, sample_weight)
        self._remember_columns(x, y, len(arrays[0]))
        return arrays

    def _arrange(self, inputs: list[Array], y: Any, sample_weight: Any) -> list[Array]:
        count, names, arrays = len(inputs[0]), self.outputs.names, list(inputs)

        def column(data: Any, what: str) -> Array:
            array = checks.as_numbers(data, what)
            if len(array) != count:
                raise ValueError(f"{self.prefix}x has {count} rows, but {what} has {len(array)}.")
            return array

        for loss, tensor, item, what in zip(
            self.losses, self.outputs.tensors, self._items(y, count), self.labels, strict=True
        ):
            item = checks.by_name(item, tensor.target_columns, what)
            arrays.append(loss.align(column(item, what), tensor.shape, what))
        if sample_weight is None:
            return arrays
        if self.class_weight is not None:
            raise ValueError("Give `class_weight` or `sample_weight`, not both.")
        what, weights = f"{self.prefix}sample_weight", [sample_weight] * len(names)
        is_listed = isinstance(sample_weight, list | tuple) and len(sample_weight) == len(names) > 1
        if isinstance(sample_weight, Mapping) or (is_listed and np.ndim(sample_weight[0])):
            weights = in_order(sample_weight, names, what)
        for item, y, tensor in zip(
            weights, arrays[len(inputs) :], self.outputs.tensors, strict=False
        ):
            if (array := column(item, what)).size == count:
                arrays.append(array.reshape(count))
            elif array.ndim == 2 and len(tensor.shape) > 2 and array.shape == y.shape[:2]:
                arrays.append(array)
            else:
                per_step = f" or {y.shape[:2]}" * (len(tensor.shape) > 2)
                raise ValueError(f"{what} must have shape ({count},){per_step}, not {array.shape}.")
        return arrays

    def _check_targets(self, arrays: list[Array], multi_label: set[int]) -> list[Array]:
        """Check the values after the inputs, and return the rows' class weights, if any."""
        targets, dtype = self.targets(arrays), self.inputs.dtype
        for number, (loss, shape, y) in enumerate(targets):
            checks.check_finite(y, self.labels[number], dtype)
            loss.check_targets(y, shape, self.labels[number])
            if classes.is_multi_label(loss, y):
                multi_label.add(number)
        for array in arrays[len(self.inputs.names) + len(targets) :]:
            what = f"{self.prefix}sample_weight"
            checks.check_finite(array, what, dtype)
            checks.check_range(array, what, 0, np.inf, "weights cannot be negative")
        if self.class_weight is None:
            return []
        return [classes.class_weights(targets, self.class_weight, dtype)]

    def _remember_columns(self, x: Any, y: Any, rows: int) -> None:
        if self.trains:
            self.inputs.remember_columns(x)
            given = map(checks.column_names, self._items(y, rows))
            for tensor, names in zip(self.outputs.tensors, given, strict=True):
                if names and len(names) > 1 and not tensor.target_columns:  # one has no order
                    tensor.target_columns = names

    def _items(self, y: Any, rows: int) -> list[Any]:
        return in_order(unwrap(y, 1 + (rows == 1)), self.outputs.names, f"{self.prefix}y")
