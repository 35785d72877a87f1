"""Models: graphs of layers that can be trained."""

import inspect
import os
from collections.abc import Mapping
from typing import Any

from layerkit.core.config import custom_object_scope, sharing
from layerkit.models import settings
from layerkit.models.model import Model
from layerkit.models.sequential import Sequential

__all__ = ["Model", "Sequential", "clone_model", "load_model"]


def clone_model(model: Model) -> Model:
    """Return a model with the same architecture and new weights, which is not compiled."""
    with sharing() as met:
        config = model.get_config()
        changed = settings.describe(model)
    parts = (part if inspect.isfunction(part) else type(part) for _, part in met.values())
    with custom_object_scope({part.__name__: part for part in parts}):
        clone = type(model).from_config(config)
        settings.carry_over(model, clone, changed)
    return clone


def load_model(
    filepath: str | os.PathLike[str],
    custom_objects: Mapping[str, Any] | None = None,
    compile: bool = True,
) -> Model:
    """Read a file that `model.save` wrote. This is Keras's other name for `saving.load_model`."""
    from layerkit import saving

    return saving.load_model(filepath, custom_objects, compile)
