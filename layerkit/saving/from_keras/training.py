"""What Keras saved about training: the arguments of `compile`, and the optimizer's state."""

from collections.abc import Iterable, Mapping
from typing import Any

from layerkit import optimizers
from layerkit.core.config import Config
from layerkit.core.parameter import Array, Parameter
from layerkit.models.model import Model
from layerkit.saving.budget import Budget
from layerkit.saving.from_keras.architecture import Builder

# Keras's other arguments say only how a step is run.
ARGUMENTS = "optimizer", "loss", "loss_weights", "metrics", "weighted_metrics"


def compile(model: Model, config: Config, builder: Builder, budget: Budget) -> None:
    try:
        arguments = builder.make({key: config[key] for key in ARGUMENTS if key in config}, "")
        if model.built:
            budget.admit_outputs(model, list(_leaves(arguments)))
        model.compile(**arguments)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{error} With compile=False, it loads for predicting.") from error


def _leaves(value: Any) -> Iterable[Any]:
    if not isinstance(value, dict | list | tuple):
        return [value]
    items = value.values() if isinstance(value, dict) else value
    return (leaf for item in items for leaf in _leaves(item))


def restore_state(model: Model, weights: Iterable[Parameter], arrays: Mapping[str, Array]) -> bool:
    """Set the step count and the slots, given the weights in Keras's order. False if none fit."""
    optimizer, trainable = model.optimizer, set(model.trainable_weights)
    count = sum(name.startswith("/optimizer/vars/") for name in arrays)
    saved = [arrays[f"/optimizer/vars/{index}"] for index in range(count)]
    slots = saved[1 if optimizer.schedule else 2 :]  # after the step count, and any plain rate
    if slots:
        trained = [weight for weight in weights if weight in trainable]
        places = [(w, name) for run in _runs(optimizer) for w in trained for name in run]
        if [weight.shape for weight, _ in places] != [array.shape for array in slots]:
            return False
        optimizer.build(trained)
        for (weight, name), array in zip(places, slots, strict=True):
            optimizer.slots_of(weight)[name].assign(array)
    optimizer.serve(model.weights)
    if saved:
        optimizer.step_count.assign(saved[0])
    return True


def _runs(optimizer: optimizers.Optimizer) -> list[list[str]]:
    """The slots that Keras stores side by side, in each of its passes over the weights."""
    names = list(optimizer.slots())
    if isinstance(optimizer, optimizers.Adam):
        return [names[:2], names[2:]]
    return [[name] for name in names]
