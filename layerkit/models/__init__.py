"""Models: graphs of layers that can be trained."""

import os
from collections.abc import Mapping
from typing import Any

from layerkit.models.model import Model
from layerkit.models.sequential import Sequential

__all__ = ["Model", "Sequential", "load_model"]


def load_model(
    filepath: str | os.PathLike[str],
    custom_objects: Mapping[str, Any] | None = None,
    compile: bool = True,
) -> Model:
    """Read a file that `model.save` wrote. This is Keras's other name for `saving.load_model`."""
    from layerkit import saving

    return saving.load_model(filepath, custom_objects, compile)
