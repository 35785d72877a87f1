"""Optimizers and learning-rate schedules."""

from typing import Any

from layerkit.core.config import resolve
from layerkit.optimizers import schedules
from layerkit.optimizers.lbfgs import LBFGS
from layerkit.optimizers.optimizer import Optimizer
from layerkit.optimizers.rules import SGD, Adagrad, Adam, AdamW, RMSprop

__all__ = ["LBFGS", "SGD", "Adagrad", "Adam", "AdamW", "Optimizer", "RMSprop", "get", "schedules"]


def get(identifier: Any) -> Optimizer:
    """Return the optimizer for a name or an instance."""
    names = {"sgd": SGD, "adam": Adam, "adamw": AdamW, "rmsprop": RMSprop, "adagrad": Adagrad}
    return resolve(identifier, Optimizer, names | {"lbfgs": LBFGS})
