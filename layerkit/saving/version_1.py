"""Brings a model's or a weights file's content from format version 1 up to date."""

from collections.abc import Mapping

import numpy as np

from layerkit.core.config import Config
from layerkit.core.parameter import Array, Statistic
from layerkit.graph.topology import as_given
from layerkit.layers import Layer
from layerkit.models import Model, Sequential
from layerkit.saving import archive


def wrote(content: Config) -> bool:
    return "optimizer" not in content


def upgrade_objects(content: Config) -> None:
    """Change, in place, what must be right before the model is made."""
    for level in archive.levels(content.get("compile")):
        for item in level:
            is_auc = isinstance(item, dict) and item.get("class_name") == "AUC" and item["module"]
            if is_auc and item["config"].get("num_thresholds") == 200:  # the default of that time
                item["config"]["num_thresholds"] = None


def upgrade_state(
    model: Model, content: Config, arrays: Mapping[str, Array]
) -> tuple[Config, dict[str, Array]]:
    """Renumber the weights, which followed dicts as they were given and not by sorted keys."""
    family, weights = _family(model), model.weights
    counters = model.variables[len(weights) :]
    shares = {weight.share for weight in weights if isinstance(weight, Statistic)}
    old_counters = [c for layer in family for c in layer._counters if c not in shares]
    place = {parameter: n for group in (weights, counters) for n, parameter in enumerate(group)}
    numbers = [place[w] for w in dict.fromkeys(w for layer in family for w in layer.own_weights())]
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
    upgraded |= {renamed(name): array for name, array in arrays.items()}
    if not content:  # a weights file held nothing else
        return content, upgraded
    owners = [layer for layer in family if layer.own_weights()]
    states = dict(zip(owners, content["layer_states"], strict=False))
    optimizer = (content["compile"] or {}).get("optimizer")
    return content | {
        "layer_states": [states[layer] for layer in model.family() if layer in states],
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
    members = layer.sublayers()
    if isinstance(layer, Model) and not isinstance(layer, Sequential):
        members = layer.require_topology().layers_in_order(as_given)
    return list(dict.fromkeys([layer, *(inner for each in members for inner in _family(each))]))
