"""Losses: layers that take targets and predictions, and return one number for each example."""

from collections.abc import Callable
from typing import Any

from numpy.typing import ArrayLike

from layerkit.core.config import resolve
from layerkit.core.sandbox import trusted
from layerkit.losses.crossentropy import (
    BinaryCrossentropy,
    CategoricalCrossentropy,
    Crossentropy,
    SparseCategoricalCrossentropy,
)
from layerkit.losses.distances import (
    Huber,
    KLDivergence,
    MeanAbsoluteError,
    MeanSquaredError,
    Poisson,
)
from layerkit.losses.loss import FunctionLoss, Loss

__all__ = [
    "BinaryCrossentropy",
    "CategoricalCrossentropy",
    "Crossentropy",
    "FunctionLoss",
    "Huber",
    "KLDivergence",
    "Loss",
    "MeanAbsoluteError",
    "MeanSquaredError",
    "Poisson",
    "SparseCategoricalCrossentropy",
]

NAMES: dict[str, Callable[..., Loss]] = {
    "mse": MeanSquaredError,
    "mean_squared_error": MeanSquaredError,
    "mae": MeanAbsoluteError,
    "mean_absolute_error": MeanAbsoluteError,
    "huber": Huber,
    "poisson": Poisson,
    "kld": KLDivergence,
    "kl_divergence": KLDivergence,
    "bce": BinaryCrossentropy,
    "binary_crossentropy": BinaryCrossentropy,
    "categorical_crossentropy": CategoricalCrossentropy,
    "sparse_categorical_crossentropy": SparseCategoricalCrossentropy,
}


class _Function(str):
    """Keras's function form of a loss: its name, which can also be called on arrays."""

    @trusted
    def __call__(self, y_true: ArrayLike, y_pred: ArrayLike, **options: Any) -> Any:
        """Return the losses, which have the shape of y_pred without its last axis."""
        return NAMES[self](**options, reduction="none")(y_true, y_pred)


mean_squared_error = _Function("mean_squared_error")
mean_absolute_error = _Function("mean_absolute_error")
huber = _Function("huber")
poisson = _Function("poisson")
kl_divergence = _Function("kl_divergence")
binary_crossentropy = _Function("binary_crossentropy")
categorical_crossentropy = _Function("categorical_crossentropy")
sparse_categorical_crossentropy = _Function("sparse_categorical_crossentropy")


def get(identifier: Any) -> Loss:
    """Return the loss for a name, an instance or a function."""
    if callable(identifier) and not isinstance(identifier, Loss | str | type):
        return FunctionLoss(identifier)
    return resolve(identifier, Loss, NAMES)
