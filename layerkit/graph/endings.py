"""Whether a value holds probabilities or logits, as far as the layers that made it can vouch."""

from layerkit import layers
from layerkit.graph.graph import Graph, Operation
from layerkit.layers.kernel_layer import KernelLayer
from layerkit.layers.normalization import Standardizer
from layerkit.layers.pooling import GlobalPooling, Pooling

# These give logits when they are given logits.
_PASSING = layers.Identity, layers.Reshape, layers.Dropout, Pooling, GlobalPooling


def ending(graph: Graph, value: int) -> tuple[Operation | None, str | None]:
    """Return the operation that decides, and "sigmoid", "softmax", "linear" or None."""
    last = operation = graph.producers.get(value)
    while operation and (layer := _final_layer(operation.layer)):
        is_dense = isinstance(operation.layer, KernelLayer)
        if isinstance(layer, Standardizer) or (is_dense and isinstance(layer, layers.Identity)):
            return operation, "linear"
        if not isinstance(layer, _PASSING):
            kind = layer.squashing(len(operation.shape))
            is_regrouped = kind == "softmax" and last and last.shape[-1] != operation.shape[-1]
            return operation, None if is_regrouped else kind
        operation = graph.producers.get(operation.sources[0])
    return operation, None


def refuse_squashing_twice(graph: Graph, value: int, only: str | None = None) -> None:
    """Refuse a sigmoid or a softmax of another, or only one kind of them after itself."""
    second, kind = ending(graph, value)
    if second and kind in ("sigmoid", "softmax") and not isinstance(second.layer, KernelLayer):
        first, earlier = ending(graph, second.sources[0])
        if first and earlier in ("sigmoid", "softmax") and (not only or only == kind == earlier):
            raise ValueError(
                f"'{second.layer.name}' applies a {kind} to the output of '{first.layer.name}', "
                f"which already ends in a {earlier}. Remove one of the two."
            )


def _final_layer(layer: layers.Layer) -> layers.Layer | None:
    """Follow the activations. None if a subclass has replaced `forward`, which may do anything."""
    while sum("forward" in vars(cls) for cls in type(layer).__mro__) <= 2:  # one is `Layer`
        if (inner := layer.final_activation()) is None:
            return layer
        layer = inner
    return None
