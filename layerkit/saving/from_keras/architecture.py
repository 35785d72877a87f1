"""Rebuilding the models and layers that Keras described, and noting where their weights are.

Keras files a model's layers under their class and a counter ("dense", "dense_1"), whatever their
names. It files a layer only where it first meets it, so one without a group is a shared layer.
"""

import graphlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from layerkit import layers, metrics
from layerkit.core.config import Config, snake_case
from layerkit.core.parameter import Parameter
from layerkit.layers.base.symbolic import Tensor
from layerkit.models import Model, Sequential
from layerkit.saving.from_keras import objects

# What `a + b`, `a * b` and `keras.ops.concatenate` leave in a functional model.
OPERATIONS = {
    "Add": layers.Add,
    "Subtract": layers.Subtract,
    "Multiply": layers.Multiply,
    "Concatenate": layers.Concatenate,
}

Call = tuple[str, int]  # a layer's name, and which of its applications in this model


class Builder:
    """Makes objects from descriptions. `groups` are the paths of the groups in the HDF5 file."""

    def __init__(
        self, version: tuple[int, ...], groups: set[str], custom_objects: Mapping[str, Any]
    ) -> None:
        self.groups, self.custom_objects = groups, custom_objects
        # Earlier versions record `training` even where it was not given, and then override it.
        self.obeys_training = version >= (3, 16)
        self._paths: dict[layers.Layer, str] = {}
        self._by_label: defaultdict[str, list[tuple[Any, layers.Layer]]] = defaultdict(list)

    def weights(self) -> dict[str, Parameter]:
        """Return the weights of all that was made, by their paths and in Keras's order."""
        return {
            f"{path}/vars/{index}": weight
            for layer, path in self._paths.items()
            for index, weight in enumerate(sorted(layer.own_weights(), key=_is_state))
        }

    def make(self, value: Any, path: str) -> Any:
        """Return what some JSON values stand for. Any weights of theirs are under `path`."""
        if isinstance(value, list):
            return [self.make(item, path) for item in value]
        if not isinstance(value, dict):
            return value
        if not {"class_name", "config"} <= value.keys():
            return {key: self.make(item, f"{path}/{key}") for key, item in value.items()}
        if value["class_name"] == "__tuple__":
            return tuple(self.make(value["config"]["value"], path))
        if value["class_name"] in ("__numpy__", "__tensor__"):
            return np.array(value["config"]["value"], float)
        label, shared_id = objects.label(value), value.get("shared_object_id")
        if path not in self.groups and (met := self._by_label.get(label)):
            # Keras leaves out some ids, so they serve only to choose between equal names.
            same = [layer for own_id, layer in met if len(met) == 1 or own_id == shared_id]
            if len(same) == 1:
                return same[0]
        made = self._make_object(value, path)
        if isinstance(made, layers.Layer):
            self._paths[made] = path
            if path in self.groups:
                self._by_label[label].append((shared_id, made))
        return made

    def _make_object(self, described: Config, path: str) -> Any:
        kind, config = described["class_name"], described["config"]
        if objects.is_from_keras(described) and kind in ("Sequential", "Functional"):
            build = self._sequential if kind == "Sequential" else self._functional
            model = build(described, path)
            model._trainable = bool(config["trainable"])  # each layer has its own flag
            return model
        maker = objects.look_up(described, self.custom_objects)
        if not isinstance(maker, type):
            return maker
        settings = objects.supported(maker, described)
        if "dtype" in settings:
            settings["dtype"] = objects.policy_name(described)
        if maker is metrics.AUC and settings.get("num_thresholds") == 200:  # Keras's default
            settings["num_thresholds"] = None
        arguments = self.make(settings, path)
        try:
            return maker.from_config(arguments)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{objects.label(described)}: {error}") from error

    def _members(self, described: Config, path: str) -> Iterator[tuple[Config, Any]]:
        """Yield each entry of a model, with the input tensor or the layer that it stands for."""
        counts: Counter[str] = Counter()
        for entry in described["config"]["layers"]:
            kind = entry["class_name"]
            if kind == "InputLayer":
                yield entry, _input(entry)
            elif _is_operation(entry) and kind in OPERATIONS:
                yield entry, OPERATIONS[kind](**objects.supported(OPERATIONS[kind], entry))
            else:
                group = snake_case(kind)
                suffix = f"_{counts[group]}" if counts[group] else ""
                counts[group] += 1
                yield entry, self.make(entry, f"{path}/layers/{group}{suffix}")

    def _sequential(self, described: Config, path: str) -> Model:
        members = [member for _, member in self._members(described, path)]
        model = Sequential(members, name=described["config"]["name"])
        if not model.built and (shape := described.get("build_config", {}).get("input_shape")):
            model.build(tuple(shape))
        return model

    def _functional(self, described: Config, path: str) -> Model:
        members = {entry["name"]: (entry, made) for entry, made in self._members(described, path)}
        results: dict[Call, list[Tensor]] = {
            (name, 0): [made] for name, (_, made) in members.items() if isinstance(made, Tensor)
        }
        arguments = {
            (name, index): _argument(entry, node)
            for name, (entry, _) in members.items()
            for index, node in enumerate(entry["inbound_nodes"])
        }
        needs = {
            call: [(name, index) for name, index, _ in _listed(argument)]
            for call, argument in arguments.items()
        }

        def tensor(name: str, index: int, position: int) -> Tensor:
            return results[name, index][position]

        def port(name: str, index: int, position: int) -> Tensor:
            # Only here does Keras count a functional model's own definition as an application.
            is_functional = members[name][0]["class_name"] == "Functional"
            return tensor(name, index - is_functional, position)

        for call in graphlib.TopologicalSorter(needs).static_order():
            if call not in results:
                entry, layer = members[call[0]]
                x = _mapped(tensor, arguments[call])
                if _is_operation(entry) and len({len(item.shape) for item in x}) > 1:
                    raise ValueError(f"{objects.label(entry)} broadcasts against the batch axis.")
                training = entry["inbound_nodes"][call[1]]["kwargs"].get("training")
                results[call] = _listed(layer(x, training if self.obeys_training else None))
        config = described["config"]
        inputs, outputs = (_mapped(port, config[key]) for key in ("input_layers", "output_layers"))
        return Model(inputs, outputs, name=config["name"])


def _is_state(weight: Parameter) -> bool:
    return not weight.trainable


def _is_operation(entry: Config) -> bool:
    return bool(entry["module"] == "keras.src.ops.numpy")


def _input(entry: Config) -> Tensor:
    config = dict(entry["config"])
    _, *shape = config.pop("batch_shape")
    settings = objects.supported(layers.InputLayer, entry | {"config": config})
    if (dtype := settings["dtype"]) not in np.sctypeDict or np.dtype(dtype).kind not in "biuf":
        raise ValueError(f"{objects.label(entry)} has dtype={dtype!r}, which layerkit lacks.")
    return layers.Input(shape, dtype=dtype, name=settings["name"])


def _argument(entry: Config, node: Config) -> Any:
    """Return what one application was given, with (layer, application, output) for each tensor."""

    def source(value: Any) -> tuple[str, int, int]:
        if not _is_tensor(value):
            raise ValueError(f"{objects.label(entry)} is given {value!r}, which is no tensor.")
        name, index, position = value["config"]["keras_history"]
        return name, index, position

    options = {key: value for key, value in node["kwargs"].items() if key != "training"}
    given = [*node["args"], *([options.pop("inputs")] if "inputs" in options else [])]
    for key, value in options.items():
        if any(item is not None for item in _listed(value)):
            raise ValueError(
                f"{objects.label(entry)} is called with `{key}`, which layerkit lacks."
            )
    if len(given) != 1 and not _is_operation(entry):
        raise ValueError(f"{objects.label(entry)} is called with {len(given)} arguments, not one.")
    x = given[0] if len(given) == 1 else given
    if isinstance(x, dict) and x.get("class_name") == "__tuple__":
        x = x["config"]["value"]
    if isinstance(x, dict) and not _is_tensor(x):
        return {key: source(value) for key, value in x.items()}
    return [source(value) for value in x] if isinstance(x, list) else source(x)


def _is_tensor(value: Any) -> bool:
    return isinstance(value, dict) and value.get("class_name") == "__keras_tensor__"


def _listed(items: Any) -> list[Any]:
    if isinstance(items, dict):
        return list(items.values())
    return items if isinstance(items, list) else [items]


def _mapped(find: Any, sources: Any) -> Any:
    """Find the tensor for one source, or for each in a list or dict. Keras sorts a dict's keys."""
    if isinstance(sources, dict):
        found = _mapped(find, [sources[key] for key in sorted(sources)])
        return dict(zip(sorted(sources), found, strict=True))
    if _is_source(sources):
        return find(*sources)
    if not all(map(_is_source, sources)):
        raise ValueError("its inputs or outputs are lists or dicts inside one another.")
    return [find(*source) for source in sources]


def _is_source(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) == 3 and isinstance(value[0], str)
