"""Changes to the layers that a user's class makes for itself, which no config describes."""

import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np

from layerkit.core import trees
from layerkit.core.config import Config, Configurable, deserialize, serialize
from layerkit.layers import Layer


def describe(model: Layer) -> Config:
    """Return the arguments that have been changed since construction, by each layer's number."""
    found = {str(number): _changed(layer) for number, layer in enumerate(_inner(model))}
    return {number: serialize(changed) for number, changed in found.items() if changed}


def restore(model: Layer, described: Config) -> None:
    """Make those changes to a model of the same architecture."""
    layers = {str(number): layer for number, layer in enumerate(_inner(model))}
    for number, changed in described.items():
        for name, value in deserialize(changed).items():
            if number not in layers or name not in _settings(layer := layers[number]):
                raise ValueError(f"it sets '{name}' in a layer that its class does not make.")
            now = layer._attribute(name)
            if not _is_setting(now) or serialize(now) != serialize(value):
                setattr(layer, name, value)


def carry_over(model: Layer, clone: Layer, described: Config) -> None:
    """Give a clone the model's changed settings, its policies, and freeze the same layers."""
    for layer, twin in zip(inwards(model, set()), inwards(clone, set()), strict=False):
        twin._is_mixed = layer._is_mixed
    if described or not all(layer.trainable for layer in _inner(model)):
        for layer, twin in zip(inwards(model, set()), inwards(clone, set()), strict=False):
            twin._trainable = layer.trainable
            if layer.built and len(twin.sublayers()) < len(layer.sublayers()):
                twin.ensure_built(layer._input_shape, **layer._other_shapes)
        restore(clone, described)


def inwards(layer: Layer, met: set[Layer]) -> Iterator[Layer]:
    """Yield a layer before looking inside it, since its `build` may make more."""
    met.add(layer)
    yield layer
    for inner in layer.sublayers():
        yield from () if inner in met else inwards(inner, met)


def _inner(model: Layer) -> list[Layer]:
    own = (x for x in model.family() if not type(x).__module__.startswith("layerkit."))
    return list(dict.fromkeys(inner for layer in own for inner in layer.family()[1:]))


def _settings(layer: Layer) -> list[str]:
    return [x for x in getattr(layer, "_arguments", ()) if x not in ("name", "trainable", "dtype")]


def _changed(layer: Layer) -> Config:
    now = {name: layer._attribute(name) for name in _settings(layer)}
    return {k: v for k, v in now.items() if v is not layer._arguments[k][1] and _is_setting(v)}


def _is_setting(value: Any) -> bool:
    """Whether it is neither a layer nor data."""
    kinds = type(None), int, float, str, np.generic, Configurable
    return all(
        inspect.isfunction(leaf) or (isinstance(leaf, kinds) and not isinstance(leaf, Layer))
        for leaf in trees.leaves(value)
    )
