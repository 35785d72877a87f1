"""A model as JSON values and named arrays, and back. One archive can hold several, by prefix."""

import copy
import inspect
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from layerkit import random
from layerkit.config import Config, custom_object_scope, deserialize, serialize, sharing
from layerkit.layers import Layer, Normalization
from layerkit.models.model import Model
from layerkit.parameter import Array, Parameter
from layerkit.saving import archive
from layerkit.saving.budget import Budget
from layerkit.training.step import LAYER_LOCK

CustomObjects = Mapping[str, Any] | None


def pack(model: Model, prefix: str = "") -> tuple[Config, dict[str, Array]]:
    """Return a description and arrays, after making sure that `unpack` gives the model back."""
    model.require_topology()
    try:
        with LAYER_LOCK:
            with sharing() as described:
                description = _describe(model)
            parameters = _of_layers(model) | _of_training(model, description["weights_with_slots"])
            arrays = {prefix + name: parameter.storage for name, parameter in parameters.items()}
            custom = _custom_objects(thing for _, thing in described.values())
            description = archive.decode_json(archive.encode_json(description))
            twin = unpack(description, arrays, custom, prefix=prefix)
            if custom:
                _require_same_outputs(model, twin)
    except (TypeError, ValueError, AttributeError, LookupError) as error:
        raise ValueError(
            f"'{model.name}' was not saved, because it could not be loaded again: {error} "
            "(save_weights needs no description of the model.)"
        ) from error
    return description, arrays


def unpack(
    description: Config,
    arrays: Mapping[str, Array],
    custom_objects: CustomObjects = None,
    compile: bool = True,
    prefix: str = "",
) -> Model:
    """Make the model that `pack` described. Call this inside `archive.blaming`."""
    _require_full_copies(description)
    arrays = {name[len(prefix) :]: a for name, a in arrays.items() if name.startswith(prefix)}
    budget = Budget(sum(array.size for array in arrays.values()))
    with custom_object_scope(custom_objects), sharing(), budget.enforced(), random.isolated(0):
        model = deserialize(description["model"])
        if not isinstance(model, Model):
            raise ValueError(f"it describes a {type(model).__name__}, not a model.")
        if compile and description["compile"] is not None:
            arguments = deserialize(description["compile"])
            groups = arguments["metrics"] + arguments["weighted_metrics"]
            budget.admit_outputs(model, [metric for group in groups for metric in group])
            model.compile(**arguments)
    parameters = _of_layers(model)
    if compile:
        parameters |= _of_training(model, description["weights_with_slots"])
    else:
        arrays = {name: a for name, a in arrays.items() if not name.startswith("training/")}
    assign(parameters, arrays)
    for layer, state in zip(_owners(model), description["layer_states"], strict=True):
        _set_layer_state(layer, state)
    model.set_state(description["state"])
    return model


def weights_of(model: Layer) -> dict[str, Parameter]:
    """Return the weights, by their names in a file."""
    return _numbered("weights", model.weights)


def assign(parameters: Mapping[str, Parameter], arrays: Mapping[str, Array]) -> None:
    """Give each parameter the array of the same name or, if any does not fit, change nothing."""
    faults = [f"{name} is not in the model" for name in arrays if name not in parameters]
    for name, parameter in parameters.items():
        array, label = arrays.get(name), f"{name} ('{parameter.name}')"
        if array is None:
            faults.append(f"{label} is missing")
        elif array.shape != parameter.shape:
            faults.append(f"{label} has shape {array.shape} instead of {parameter.shape}")
        elif array.dtype.kind != parameter.dtype.kind:
            faults.append(f"{label} has dtype {array.dtype} instead of {parameter.dtype}")
    if faults:
        more = f"; and {len(faults) - 20} more" * (len(faults) > 20)
        raise ValueError(f"its arrays do not fit the model: {'; '.join(faults[:20])}{more}.")
    for name, parameter in parameters.items():
        parameter.assign(arrays[name])


def _describe(model: Model) -> Config:
    optimizer = model.optimizer
    return {
        "model": serialize(model),
        "compile": model.get_compile_config(),
        "state": model.get_state(),
        "layer_states": [_layer_state(layer) for layer in _owners(model)],
        "weights_with_slots": [
            index for index, w in enumerate(model.weights) if optimizer and optimizer.slots_of(w)
        ],
    }


def _owners(model: Model) -> list[Layer]:
    return [layer for layer in model.family() if layer.own_weights()]


def _layer_state(layer: Layer) -> Config:
    """What no config holds. A user's layer may have frozen a weight, or a layer inside it."""
    state = {
        "trainable": bool(layer.trainable),
        "weights_trainable": [bool(weight.trainable) for weight in layer.own_weights()],
    }
    return state | {"columns": layer.columns} if isinstance(layer, Normalization) else state


def _set_layer_state(layer: Layer, state: Config) -> None:
    layer._trainable = bool(state["trainable"])
    for weight, trainable in zip(layer.own_weights(), state["weights_trainable"], strict=True):
        weight.trainable = bool(trainable)
    if isinstance(layer, Normalization):
        layer.columns = state["columns"]


def _of_layers(model: Model) -> dict[str, Parameter]:
    weights = weights_of(model)
    return weights | _numbered("counters", model.variables[len(weights) :])


def _of_training(model: Model, weights_with_slots: list[int]) -> dict[str, Parameter]:
    if model.recipe is None:
        return {}
    optimizer, weights = model.optimizer, model.weights
    optimizer.build([weights[index] for index in weights_with_slots])
    slots = {
        f"training/slots/{index}/{name}": optimizer.slots_of(weights[index])[name]
        for index in weights_with_slots
        for name in optimizer.slots()
    }
    of_losses = [variable for loss in model.recipe.losses for variable in loss.variables]
    return (
        _numbered("training/optimizer", optimizer.own_variables())
        | _numbered("training/losses", of_losses)
        | slots
    )


def _numbered(folder: str, parameters: Iterable[Parameter]) -> dict[str, Parameter]:
    return {f"{folder}/{index}": parameter for index, parameter in enumerate(parameters)}


def _custom_objects(things: Iterable[Any]) -> dict[str, Any]:
    """Return what `load_model` will have to be given."""
    found: dict[str, Any] = {}
    for thing in things:
        maker = thing if inspect.isfunction(thing) else type(thing)
        if maker is not thing and maker.__module__.partition(".")[0] == "layerkit":
            continue
        if maker.__name__ == "<lambda>":
            raise ValueError("it uses a lambda, which has no name. Define the function with def.")
        if found.setdefault(maker.__name__, maker) is not maker:
            raise ValueError(f"it uses two classes or functions named '{maker.__name__}'.")
    return found


def _require_full_copies(description: Config) -> None:
    """A shared object is written out at each use. Bare references could multiply without bound."""
    first: dict[Any, Config] = {}
    for level in archive.levels(description):
        for item in level:
            is_object = isinstance(item, dict) and {"class_name", "config", "id"} <= item.keys()
            if is_object and archive.encode_json(item) != archive.encode_json(
                first.setdefault(item["id"], item)
            ):
                raise ValueError(f"two different objects have the id {item['id']!r}.")


def _require_same_outputs(model: Model, twin: Model) -> None:
    """Notice a user's layer that computes with something which is neither argument nor weight."""

    def outputs(network: Model) -> list[Array]:
        generator = np.random.default_rng(0)
        inputs = [generator.random([size or 48 for size in (2, *t.shape[1:])]) for t in twin.inputs]
        with np.errstate(all="ignore"):
            values = network.graph.forward(inputs, training=False)
        return [values[output] for output in network.graph.outputs]

    def agree(first: list[Array], second: list[Array]) -> bool:
        pairs = zip(first, second, strict=True)
        return all(np.allclose(a, b, rtol=1e-4, equal_nan=True) for a, b in pairs)

    # Copies, since a call may change a model. Two of them tell whether its outputs are random.
    expected = outputs(copy.deepcopy(model))
    if not agree(expected, outputs(twin)) and agree(expected, outputs(copy.deepcopy(model))):
        raise ValueError(
            "it would predict differently. Keep all that a layer computes with in its "
            "constructor's arguments or in weights, which may have trainable=False."
        )
