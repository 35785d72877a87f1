"""Brings a model's or a weights file's content from format version 1 up to date."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from layerkit import initializers
from layerkit.core import random
from layerkit.core.config import Config
from layerkit.core.parameter import Array, Parameter, Statistic
from layerkit.graph.topology import as_given
from layerkit.layers import Layer
from layerkit.models import Model, Sequential
from layerkit.saving import archive
from layerkit.saving.state import layer_state

MOST_UNSAVED_WEIGHTS = 2**24


def wrote(content: Config) -> bool:
    return "optimizer" not in content


def upgrade_objects(content: Config) -> None:
    """Change, in place, what must be right before the model is made."""
    for level in archive.levels(content.get("compile")):
        for item in level:
            is_auc = isinstance(item, dict) and item.get("class_name") == "AUC" and item["module"]
            if is_auc and item["config"].get("num_thresholds") == 200:  # the default of that time
                item["config"]["num_thresholds"] = None


def initialize_unsaved(model: Model, skipped: Mapping[Parameter, Any]) -> None:
    """What that version did not find, it did not save. Such weights start afresh, as they did."""
    with random.isolated(0):
        for weight in _unsaved(model):
            if weight in skipped:
                initializer = initializers.get(skipped[weight])
                weight.value[...] = initializer(weight.shape, dtype=weight.dtype)


def upgrade_state(
    model: Model, content: Config, arrays: Mapping[str, Array]
) -> tuple[Config, dict[str, Array]]:
    """Renumber the weights, which followed dicts as they were given and not by sorted keys."""
    family, weights = _family(model), model.weights
    counters = model.variables[len(weights) :]
    shares = {weight.share for weight in weights if isinstance(weight, Statistic)}
    old_counters = [c for layer in family for c in layer._counters if c not in shares]
    place = {parameter: n for group in (weights, counters) for n, parameter in enumerate(group)}
    numbers = [place[w] for w in dict.fromkeys(w for layer in family for w in _weights(layer))]
    folders = dict.fromkeys(["weights", "training/slots"], numbers)
    folders["counters"] = [place[counter] for counter in old_counters]
    moves = {
        f"{folder}/{old}": f"{folder}/{new}"
        for folder, each in folders.items()
        for old, new in enumerate(each)
    }

    def renamed(name: str) -> str:
        folder, _, slot = name.rpartition("/")
        return f"{moves[folder]}/{slot}" if folder in moves else moves.get(name, name)

    # Statistics had no shares, and count as established.
    upgraded = {f"counters/{place[share]}": np.ones(share.shape) for share in shares}
    for unsaved in set(_unsaved(model)) - shares:
        folder = "weights" if unsaved in weights else "counters"
        upgraded[f"{folder}/{place[unsaved]}"] = unsaved.numpy()
    upgraded |= {renamed(name): array for name, array in arrays.items()}
    if not content:  # a weights file held nothing else
        return content, upgraded
    owners = [layer for layer in family if _weights(layer)]
    states = dict(zip(owners, content["layer_states"], strict=False))
    optimizer = (content["compile"] or {}).get("optimizer")
    return content | {
        "layer_states": [
            _completed(layer, states.get(layer)) for layer in model.family() if layer.own_weights()
        ],
        "weights_with_slots": [
            numbers[n] for n in content["weights_with_slots"] if n < len(numbers)
        ],
        "optimizer": optimizer
        and {
            "class_name": optimizer["class_name"],
            "rate": optimizer["config"].get("learning_rate"),
        },
        "state": content["state"] | {"past": {"logs": [], "scored_on": 0}},
    }, upgraded


def _family(layer: Layer) -> list[Layer]:
    members = layer.layers if isinstance(layer, Model) else _held(vars(layer), Layer)
    if isinstance(layer, Model) and not isinstance(layer, Sequential):
        members = layer.require_topology().layers_in_order(as_given)
    return list(dict.fromkeys([layer, *(inner for each in members for inner in _family(each))]))


def _unsaved(model: Model) -> list[Parameter]:
    saved = {each for layer in _family(model) for each in (*_weights(layer), *layer._counters)}
    return [each for each in model.variables if each not in saved]


def _weights(layer: Layer) -> list[Parameter]:
    found, own = [*layer._weights, *_held(vars(layer), Parameter)], set(layer.own_weights())
    return [weight for weight in dict.fromkeys(found) if weight in own]


def _held(value: Any, kind: type) -> list[Any]:
    """Version 1 looked only in plain lists, tuples and dicts."""
    if type(value) not in (list, tuple, dict):
        return [value] if isinstance(value, kind) else []
    items = value.values() if type(value) is dict else value
    return [found for item in items for found in _held(item, kind)]


def _completed(layer: Layer, saved: Config | None) -> Config:
    state = layer_state(layer) | (saved or {})
    flags = dict(zip(_weights(layer), state["weights_trainable"], strict=False)) if saved else {}
    return state | {"weights_trainable": [flags.get(w, w.trainable) for w in layer.own_weights()]}
