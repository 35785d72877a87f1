"""Reading the .keras files of Keras 3, without Keras. Nothing in a file is run or imported."""

import warnings

import numpy as np

from layerkit import layers
from layerkit.core.errors import import_extra
from layerkit.models.model import Model
from layerkit.saving import archive, packing, state
from layerkit.saving.atomic import FilePath
from layerkit.saving.budget import Budget
from layerkit.saving.from_keras import container, training
from layerkit.saving.from_keras.architecture import Builder
from layerkit.saving.from_keras.container import is_keras_file

__all__ = ["is_keras_file", "load"]

# Keras divides a constant feature by 1e-7, where layerkit would only shift it.
LEAST_VARIANCE = 1e-14


def load(path: FilePath, custom_objects: packing.CustomObjects, compile: bool) -> Model:
    """Return the model, with its weights and, if asked, all that `compile` set up."""
    import_extra("h5py", "keras")
    with archive.blaming(path):
        version, description, store = container.read(path)
        budget = Budget(sum(array.size for array in store.arrays.values()))
        builder = Builder(version, store.groups, custom_objects or {})
        with budget.enforced():
            model = builder.make(description, "")
        if not isinstance(model, Model):
            raise ValueError(f"it describes a {type(model).__name__}, not a model.")
        weights = builder.weights()
        if strays := set(model.weights) - set(weights.values()):
            names = sorted(weight.name for weight in strays)
            raise ValueError(f"the weights {names} belong to layers inside a custom layer.")
        saved = {name: a for name, a in store.arrays.items() if name.startswith("/layers/")}
        state.assign(weights, saved)
        for layer in model.family():
            if type(layer) is layers.Normalization and layer.built:
                _raise_variance(layer)
        if compile and description.get("compile_config"):
            training.compile(model, description["compile_config"], builder, budget)
            if not training.restore_state(model, weights.values(), store.arrays):
                warnings.warn(
                    f"The optimizer's state in {path} does not fit the trainable weights, so the "
                    "optimizer starts afresh.",
                    stacklevel=3,
                )
    return model


def _raise_variance(layer: layers.Normalization) -> None:
    if layer.variance is None:
        layer.adapt_variance.assign(np.maximum(layer.adapt_variance.value, LEAST_VARIANCE))
    else:
        layer.variance = np.maximum(layer.variance, LEAST_VARIANCE).tolist()
