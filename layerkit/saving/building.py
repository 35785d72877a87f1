"""The shapes that the layers of a subclassed model were built for, which no config holds."""

from layerkit.core.config import Config, deserialize, serialize
from layerkit.models.model import Model
from layerkit.models.settings import inwards


def require_built(model: Model) -> None:
    if model._is_graph or not (model.built or model.weights):
        model.require_topology()


def describe(model: Model) -> Config:
    if not model._holds_parts():
        return {}
    shapes = [[x._input_shape, x._other_shapes] if x.built else None for x in inwards(model, set())]
    return {"built_for": serialize(shapes), "signature": serialize(model._saved_signature())}


def restore(model: Model, description: Config) -> None:
    """Build each layer as it was, without running the model."""
    if "built_for" not in description:
        return
    shapes = deserialize(description["built_for"])
    for layer, built_for in zip(inwards(model, set()), shapes, strict=False):
        if built_for:
            layer.ensure_built(built_for[0], **built_for[1])
    model._signature = deserialize(description["signature"])
