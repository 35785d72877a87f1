"""Where a graph starts."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from layerkit.core.errors import whole_number
from layerkit.layers.base.symbolic import Application, Tensor
from layerkit.layers.layer import Layer


class InputLayer(Layer):
    """Stands for an `Input` in `model.layers`.

    Args:
        shape, batch_size, batch_shape: As for `Input`.
    """

    def __init__(
        self,
        shape: Sequence[int | None] | None = None,
        batch_size: int | None = None,
        *,
        batch_shape: Sequence[int | None] | None = None,
        dtype: DTypeLike | None = None,
        name: str | None = None,
    ) -> None:
        if batch_shape is not None:
            if shape is not None or batch_size is not None:
                raise ValueError("Give `batch_shape`, or `shape` and `batch_size`, but not both.")
            batch_size, *shape = batch_shape
        if not isinstance(shape, Sequence):
            raise ValueError(f"`shape` must be a tuple, such as ({shape},), not {shape!r}.")
        given = np.dtype(dtype or "float32").name
        super().__init__(name=name, dtype=given if given == "float64" else None)
        self.batch_size = None if batch_size is None else whole_number("batch_size", batch_size)
        sizes = [None if size is None else whole_number("shape", size) for size in shape]
        application = self._applications[0] = Application(self)
        self._tensor = Tensor((None, *sizes), given, application)  # which keeps that alive
        application.outputs = [self._tensor]
        self.built = True


def Input(
    shape: Sequence[int | None] | None = None,
    batch_size: int | None = None,
    *,
    batch_shape: Sequence[int | None] | None = None,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """Return a symbolic batch of examples, each of which has this shape.

    Args:
        batch_size: The rows for which stateful layers keep states. Other layers take any number.
        batch_shape: `(batch_size, *shape)`, in place of those two.
    """
    return InputLayer(shape, batch_size, batch_shape=batch_shape, dtype=dtype, name=name)._tensor
