"""The part of a model that `compile` sets, and the objective and predictor that follow from it."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from layerkit import optimizers
from layerkit.callbacks.past import Past
from layerkit.core import random
from layerkit.core.config import Config, deserialize, serialize
from layerkit.core.errors import one_of
from layerkit.core.lock import LAYER_LOCK
from layerkit.data.any_examples import arrays_in
from layerkit.data.inputs import shape_of
from layerkit.engines.runner import EngineChoice
from layerkit.graph.topology import Topology
from layerkit.layers.base.symbolic import only_or_all
from layerkit.losses import Loss
from layerkit.models import ends
from layerkit.models.overrides import refuse_assigned_calls, refuse_ignored_overrides
from layerkit.models.steps import STEPS, Stepping
from layerkit.training.custom import CustomObjective
from layerkit.training.objective import Objective
from layerkit.training.predictor import Predictor
from layerkit.training.recipe import Recipe


class Compiled(Stepping):
    _final_loss: Loss | None = None
    _objective: Objective | CustomObjective | None = None
    _predictor: Predictor | None = None

    def _set_ends(self, topology: Topology | None) -> None:
        super()._set_ends(topology)
        self._objective = self._predictor = None
        if not hasattr(self, "shuffler"):
            self.shuffler = np.random.default_rng([int(random.generator().integers(2**32)), 1])
            self.past = Past()

    def compile(
        self,
        optimizer: Any = "rmsprop",
        loss: Any = None,
        loss_weights: Any = None,
        metrics: Any = None,
        weighted_metrics: Any = None,
        *,
        engine: EngineChoice = "auto",
    ) -> None:
        """Choose how to train. With several outputs, give lists, or dicts by output name.

        Args:
            weighted_metrics: Metrics that, unlike `metrics`, respect sample and class weights.
            engine: "auto" compiles to machine code when that is possible and pays. "native"
                raises an error when it is not possible. "numpy" never compiles.
        """
        one_of("engine", engine, "auto", "numpy", "native")
        if loss is not None and self._final_loss is not None and loss is not self._final_loss:
            raise ValueError(f"'{self.name}' already ends in a loss, so leave out `loss`.")
        recipe = Recipe.read(
            self._ends.outputs.names if self._ends else ["output"] if self._is_graph else None,
            optimizers.get(optimizer),
            loss or self._final_loss,
            loss_weights,
            metrics,
            weighted_metrics,
            engine,
        )
        refuse_ignored_overrides(self, recipe)
        is_ready = self._ends and not self._runs_steps(recipe)
        self._objective, self._predictor = self._new_objective(recipe) if is_ready else None, None
        self._adopt(recipe)
        self._compile_arguments = None
        self.past = Past()  # another loss may have another scale

    @property
    def optimizer(self) -> Any:
        """The optimizer, or None before `compile`."""
        return self.recipe and self.recipe.optimizer

    @optimizer.setter
    def optimizer(self, optimizer: Any) -> None:
        self._compile_with(optimizer=optimizer)

    @property
    def loss(self) -> Any:
        """The loss, a list of them for several outputs, or None."""
        return (
            only_or_all(self.recipe.losses)
            if self.recipe and self.recipe.losses
            else self._final_loss
        )

    @loss.setter
    def loss(self, loss: Any) -> None:
        self._compile_with(loss=loss, loss_weights=None)

    def _compile_with(self, **changes: Any) -> None:
        Compiled.compile(self, **(self.recipe.arguments() if self.recipe else {}) | changes)

    @property
    def metrics_names(self) -> list[str]:
        """The names of what `evaluate` returns. Empty until the model is built and has a loss."""
        is_ready = self._objective or (self._ends and self.loss)
        return list(self._current_objective(None).names) if is_ready else []

    def _predictor_for(self, x: Any) -> Predictor:
        """Return what runs `predict`. A model that is not built yet takes its shape from x."""
        if self._predictor is None:
            with LAYER_LOCK:
                refuse_assigned_calls(self)
                if x is not None and not self._ends:
                    if not self._is_graph:
                        self._signature = self._signature or ends.signature_of(arrays_in(x, "x"))
                    else:
                        self.build(shape_of(x))
                topology, engine = (
                    self.require_topology(),
                    self.recipe.engine if self.recipe else "auto",
                )
                widen = None if self._is_graph else partial(ends.widen, topology)
                self._predictor = Predictor(topology, self._graph, engine, widen)
        return self._predictor

    def _runs_steps(self, recipe: Recipe | None = None) -> bool:
        """Whether `fit` and `evaluate` go through `train_step` and `test_step`."""
        recipe = recipe or self.recipe
        return bool(
            recipe and (not recipe.losses or None in recipe.losses or self._has_own_steps())
        )

    def _current_objective(self, x: Any, training: bool = False) -> Objective | CustomObjective:
        if self.recipe is None and (training or self.loss is None):
            raise ValueError("First call model.compile(optimizer=..., loss=...).")
        is_patched = self.recipe and not vars(self).keys().isdisjoint(STEPS)
        if is_patched and isinstance(self._objective, Objective):  # since `compile`
            self._objective = None
        if self._objective is None and self.recipe and self._runs_steps():
            self._objective = CustomObjective(self, self.recipe)
        elif self._objective is None:
            names = self._predictor_for(x).outputs.names
            if self.recipe:
                self._adopt(self.recipe.for_outputs(names))
            plain = ["output"], None, self.loss, None, None, None
            self._objective = self._new_objective(self.recipe or Recipe.read(*plain, "auto"))
        self._objective.refresh()
        if training:
            self._objective.require_learning()
        return self._objective

    def _plain_objective(self, x: Any) -> Objective:
        if not isinstance(objective := self._current_objective(x), Objective):
            raise ValueError(
                "This needs a loss from `compile` for each output, and no step of the model's own. "
                "Use lk.GradientTape."
            )
        return objective

    def _new_objective(self, recipe: Recipe) -> Objective:
        return Objective(self, self.require_topology().outputs, self._graph, recipe)

    def _set_dtype(self, dtype: str) -> None:
        super()._set_dtype(dtype)
        if self.optimizer:
            self.optimizer.follow_dtypes()

    def get_compile_config(self) -> Config | None:
        """Return the arguments of `compile` as JSON values, or None if it was never called."""
        if self.recipe is None:
            return None
        if self._compile_arguments:
            return serialize(self._compile_arguments)  # type: ignore[no-any-return]
        given = self.recipe.arguments()
        if not self._is_graph:  # whose outputs may not be known yet
            names = "loss", "loss_weights", "metrics", "weighted_metrics"
            given |= zip(names, self.recipe.given, strict=True)
        return serialize(given | {"loss": None} if self._final_loss else given)  # type: ignore[no-any-return]

    def compile_from_config(
        self, config: Config, custom_objects: Mapping[str, Any] | None = None
    ) -> None:
        """Call `compile` with the result of `get_compile_config`."""
        given = deserialize(config, custom_objects)
        self.compile(*given.get("args", ()), **given.get("options", given))
