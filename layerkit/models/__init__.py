"""Models: graphs of layers that can be trained."""

from layerkit.models.model import Model
from layerkit.models.sequential import Sequential

__all__ = ["Model", "Sequential"]
