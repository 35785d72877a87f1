"""What a model has learned, apart from its architecture: weights, and how training stands."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from layerkit.core.config import Config, serialize
from layerkit.core.parameter import Array, Parameter
from layerkit.layers import Layer, Normalization
from layerkit.models.model import Model
from layerkit.optimizers import Optimizer


def describe(model: Model) -> tuple[Config, dict[str, Array]]:
    """Return the state as JSON values and named arrays."""
    optimizer = model.optimizer
    with_slots, *others = [
        [n for n, weight in enumerate(model.weights) if each and each.slots_of(weight)]
        for each in _optimizers(model)
    ]
    content = {
        "state": model.get_state(),
        "layer_states": [layer_state(layer) for layer in _owners(model)],
        "weights_with_slots": with_slots,
        "optimizer": optimizer and _origin(optimizer),
    } | ({"other_weights_with_slots": others} if others else {})
    parameters = weights_of(model) | _counters_of(model) | _of_training(model, content)
    return content, {name: parameter.value for name, parameter in parameters.items()}


def restore(model: Model, content: Config, arrays: Mapping[str, Array]) -> None:
    """Give a model that was just made from a file all of the file's state."""
    parameters = weights_of(model) | _counters_of(model)
    if model.optimizer is None:
        arrays = {name: a for name, a in arrays.items() if not name.startswith("training/")}
    elif isinstance(rate := content["optimizer"]["rate"], float):
        model.optimizer.first_rate = rate
    _assign_to(model, parameters | _of_training(model, content), arrays)
    for layer, state in zip(_owners(model), content["layer_states"], strict=True):
        layer._trainable = bool(state["trainable"])
        for weight, trainable in zip(layer.own_weights(), state["weights_trainable"], strict=True):
            weight.trainable = bool(trainable)
        if isinstance(layer, Normalization):
            layer.columns = state["columns"]
    model.set_state(content["state"])
    if model.optimizer:
        model.optimizer.serve(model.weights)


def take_weights(model: Model, content: Config, arrays: Mapping[str, Array]) -> None:
    """Give any model the weights and their column names, and the rest where it is the same run."""
    _assign_to(model, weights_of(model), _within("weights/", arrays))
    if not content:
        return
    for name, ports in ("input_columns", "inputs"), ("target_columns", "outputs"):
        if (columns := content["state"][name]) and len(columns) == len(getattr(model, ports, ())):
            setattr(model, name, columns)
    for layer, state in zip(_owners(model), content["layer_states"], strict=False):
        if isinstance(layer, Normalization):
            layer.columns = state.get("columns")
    rest = _within("training/", arrays) | _within("counters/", arrays)
    run = model._saved_run = SavedRun(content, rest)
    # An optimizer that was made otherwise, as for fine-tuning, is left alone unless `fit` resumes.
    if model.optimizer and _origin(model.optimizer) == content["optimizer"]:
        run.restore_optimizer(model)


@dataclass
class SavedRun:
    """The part of a weights file that only a resumed `fit` wants."""

    content: Config
    arrays: dict[str, Array]
    restored: Optimizer | None = None

    def resume(self, model: Model) -> None:
        """Take the optimizer's state, the random state and the logs of the earlier epochs."""
        if model.optimizer is not self.restored:
            self.restore_optimizer(model)
        with suppress(ValueError):  # the model may have other dropout layers
            assign(_counters_of(model), _within("counters/", self.arrays))
        columns = {"input_columns": model.input_columns, "target_columns": model.target_columns}
        model.set_state(self.content["state"] | columns)

    def restore_optimizer(self, model: Model) -> None:
        optimizer, saved = model.optimizer, self.content["optimizer"]
        if not saved or saved["class_name"] != type(optimizer).__name__:
            return
        optimizer.serve(model.weights)
        rate = optimizer._rate.numpy()
        with suppress(ValueError):  # with other options, it has other slots
            parameters = _of_training(model, self.content)
            assign(parameters, _within("training/", self.arrays))
            optimizer.reset_slots(keep=set(parameters.values()))
        if _origin(optimizer) != saved:
            optimizer._rate.assign(rate)
        self.restored = optimizer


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


def _assign_to(
    model: Model, parameters: Mapping[str, Parameter], arrays: Mapping[str, Array]
) -> None:
    """`assign`, which also says why a model may have too few weights."""
    try:
        assign(parameters, arrays)
    except ValueError as error:
        if len(_within("weights/", arrays)) <= len(model.weights):
            raise
        weighted = (x for x in model.family()[1:] if type(x).build is not Layer.build)
        if unbuilt := ", ".join(f"'{layer.name}'" for layer in weighted if not layer.built):
            advice = f"Not built yet: {unbuilt}. Call each once, or its `build`, before loading."
        elif model._holds_parts():
            advice = "Layers must be made in __init__ or build, and not while the model is called."
        else:
            raise
        raise ValueError(f"{error} {advice}") from None


def _origin(optimizer: Optimizer) -> Config:
    """Return what tells whether two optimizers were made for the same run."""
    rate: object = optimizer.first_rate
    if optimizer.schedule:
        rate = type(optimizer.schedule).__name__
        with suppress(TypeError):  # weights are saved even where a schedule cannot be described
            rate = serialize(optimizer.schedule)
    return {"class_name": type(optimizer).__name__, "rate": rate}


def _owners(model: Model) -> list[Layer]:
    return [layer for layer in model.family() if layer.own_weights()]


def layer_state(layer: Layer) -> Config:
    """What no config holds. A user's layer may have frozen a weight, or a layer inside it."""
    state = {
        "trainable": bool(layer.trainable),
        "weights_trainable": [bool(weight.trainable) for weight in layer.own_weights()],
    }
    return state | {"columns": layer.columns} if isinstance(layer, Normalization) else state


def _counters_of(model: Model) -> dict[str, Parameter]:
    return _numbered("counters", model.variables[len(model.weights) :])


def _optimizers(model: Model) -> list[Optimizer]:
    """The model's optimizer, and any more that its own `train_step` keeps in attributes."""
    held = model._members(Optimizer) if model._has_own_steps() else []
    return list(dict.fromkeys([model.optimizer, *held]))


def _of_training(model: Model, content: Config) -> dict[str, Parameter]:
    if model.recipe is None:
        return {}
    of_losses = [variable for loss in model.recipe.losses if loss for variable in loss.variables]
    found, weights = _numbered("training/losses", of_losses), model.weights
    with_slots = [content["weights_with_slots"], *content.get("other_weights_with_slots", ())]
    for number, (optimizer, indices) in enumerate(
        zip(_optimizers(model), with_slots, strict=False)
    ):
        folder = f"training/others/{number}" if number else "training"
        optimizer.build([weights[index] for index in indices])
        found |= _numbered(f"{folder}/optimizer", optimizer.own_variables()) | {
            f"{folder}/slots/{index}/{name}": optimizer.slots_of(weights[index])[name]
            for index in indices
            for name in optimizer.slots()
        }
    return found


def _numbered(folder: str, parameters: Iterable[Parameter]) -> dict[str, Parameter]:
    return {f"{folder}/{index}": parameter for index, parameter in enumerate(parameters)}


def _within(folder: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {name: array for name, array in arrays.items() if name.startswith(folder)}
