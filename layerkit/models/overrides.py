"""Refuses methods that Keras would call and layerkit would not."""

from typing import Any

from layerkit.core import trees
from layerkit.layers import Layer
from layerkit.layers.base.wrapping import defines_call
from layerkit.metrics import Metric
from layerkit.optimizers import Optimizer
from layerkit.training.recipe import Recipe

_IN_LAYERS = {
    "predict_step": "Put that code in `call`.",
    "compute_loss_and_updates": "Define `compute_loss` or `train_step`.",
    **dict.fromkeys(
        ("make_train_function", "make_test_function"), "Define `train_step` or `test_step`."
    ),
    "make_predict_function": "Put that code in `call`.",
    **dict.fromkeys(("save_own_variables", "load_own_variables"), "Keep all state in weights."),
    "__call__": "Name it `call`.",
}
_ADVICE: dict[type, dict[str, str]] = {
    Layer: _IN_LAYERS,
    Metric: {"reset_states": "Name it `reset_state`."},
    Optimizer: dict.fromkeys(("apply_gradients", "apply"), "Define `update_step` or `step`."),
}


def refuse_assigned_calls(model: Any) -> None:
    for layer in model.family():
        if callable(vars(layer).get("call")) and not defines_call(layer):
            raise TypeError(
                f"The `call` that was assigned to '{layer.name}' would never be called. Define "
                f"it in a subclass of {type(layer).__name__}, or use layers.Lambda."
            )


def refuse_ignored_overrides(model: Any, recipe: Recipe) -> None:
    refuse_assigned_calls(model)
    for layer in () if model._overrides("train_step") else model.family():
        if type(layer).trainable_variables is not Layer.trainable_variables:
            raise TypeError(
                f"{type(layer).__name__}.trainable_variables would never be called. Set trainable "
                "= False on what should not learn, or override the model's `trainable_weights`."
            )
    parts = [
        *model.family(),
        *recipe.losses,
        *trees.leaves([recipe.metrics, recipe.weighted_metrics]),
    ]
    for part in [
        *parts,
        *model._held_metrics(),
        *[recipe.optimizer] * (not model._runs_steps(recipe)),
    ]:
        for base, advice in _ADVICE.items():
            for kind in type(part).__mro__ if isinstance(part, base) else ():
                names = advice.keys() & vars(kind).keys()
                if names and not kind.__module__.startswith("layerkit."):
                    name = min(names)
                    raise TypeError(f"{kind.__name__}.{name} would never be called. {advice[name]}")
