"""The methods that a subclass overrides to train in its own way, with Keras's defaults."""

import functools
from collections.abc import Callable
from typing import Any

from layerkit.core import trees
from layerkit.core.sandbox import on_originals, trusted
from layerkit.graph.topology import in_order
from layerkit.layers.base.gradient_tape import GradientTape
from layerkit.layers.base.tape import current_tape
from layerkit.layers.base.wrapping import with_known_options
from layerkit.metrics import Mean, Metric
from layerkit.models.subclassed import Subclassed
from layerkit.optimizers import LBFGS
from layerkit.program.tracer.stand_in import StandIn
from layerkit.training.measures import CompiledMetric, for_each_output, new_name, results_of
from layerkit.training.recipe import Recipe

STEPS = (
    *("train_step", "test_step", "compute_loss", "compute_metrics"),
    *("get_metrics_result", "reset_metrics"),
)


class _OutputLoss(Mean):
    """`compute_loss` updates it, so it is not among the `metrics` that a step updates."""


class Stepping(Subclassed):
    """`fit` calls these methods only if one is overridden, or if `compile` was given no loss.

    Otherwise it runs the layers' backward passes directly, with the same result.
    """

    recipe: Recipe | None = None
    optimizer: Any
    _compiled: tuple[Metric, ...] = ()  # the means of the losses, and then `compile`'s metrics
    _compile_arguments: dict[str, Any] | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "compile" in vars(cls) and hasattr(super(cls, cls), "compile"):
            cls.compile = _remembering(cls.compile)  # type: ignore[attr-defined]

    def train_step(self, data: Any) -> dict[str, Any]:
        """Take one step on x, (x, y) or (x, y, sample_weight), and return the logs."""
        x, y, sample_weight = unpack_x_y_sample_weight(data)
        with GradientTape() as tape:
            y_pred = self(x, training=True)
            loss = self._tracked_loss(x, y, y_pred, sample_weight, training=True)
        _note_derived(loss)
        weights = self.trainable_weights
        self.optimizer.apply(tape.gradient(loss, weights), weights)
        return self.compute_metrics(x, y, y_pred, sample_weight)

    def test_step(self, data: Any) -> dict[str, Any]:
        """Score one batch, and return the logs."""
        x, y, sample_weight = unpack_x_y_sample_weight(data)
        y_pred = self(x, training=False)
        self._tracked_loss(x, y, y_pred, sample_weight, training=False)
        return self.compute_metrics(x, y, y_pred, sample_weight)

    def _tracked_loss(self, x: Any, y: Any, y_pred: Any, weight: Any, training: bool) -> Any:
        options = {"x": x, "y": y, "y_pred": y_pred, "sample_weight": weight, "training": training}
        loss = with_known_options(self.compute_loss, **options)
        self._compiled[0].update_state(loss, sample_weight=len(trees.leaves(x)[0]))  # type: ignore[call-arg]
        return loss

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Any:
        """Return the losses of `compile`, plus `self.losses`."""
        parts, recipe = self.losses, self.recipe
        if recipe and recipe.losses:
            if y is None:
                raise ValueError("y is None, but a loss needs targets.")
            targets, outputs = (in_order(each, recipe.names, "y") for each in (y, y_pred))
            weights = for_each_output(sample_weight, recipe.names)
            for place, (loss, factor) in enumerate(
                zip(recipe.losses, recipe.loss_weights, strict=True)
            ):
                if loss is not None:
                    parts.append(
                        (value := loss(targets[place], outputs[place], weights[place])) * factor
                    )
                    if recipe.names[1:]:
                        self._compiled[1 + place].update_state(
                            value, sample_weight=len(outputs[place])
                        )  # type: ignore[call-arg]
        if not parts:
            raise ValueError(
                "First call model.compile(optimizer=..., loss=...), or call add_loss in a layer."
            )
        return sum(parts[1:], parts[0])

    def compute_metrics(
        self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None
    ) -> dict[str, Any]:
        """Update the metrics of `compile`, and return `get_metrics_result()`."""
        for metric in self._compiled:
            if isinstance(metric, CompiledMetric):
                metric.update_state(y, y_pred, sample_weight)
        return self.get_metrics_result()

    def get_metrics_result(self) -> dict[str, Any]:
        """Return the result of each of `metrics`, by name."""
        of_outputs = [metric for metric in self._compiled if type(metric) is _OutputLoss]
        every = [*self.metrics[:1], *of_outputs, *self.metrics[1:]]
        return results_of([(metric.name, metric) for metric in every])

    @property
    def metrics(self) -> list[Metric]:
        """The mean "loss", the metrics of `compile`, and those in attributes here or in a layer."""
        return [m for m in self._compiled if type(m) is not _OutputLoss] + self._held_metrics()

    @on_originals
    def _held_metrics(self) -> list[Metric]:
        return list(dict.fromkeys(m for layer in self.family() for m in layer._members(Metric)))

    def reset_metrics(self) -> None:
        """`fit` calls this before each epoch, and `evaluate` before it starts."""
        for metric in (*self._compiled, *self.metrics):
            metric.reset_state()

    def _has_own_steps(self) -> bool:
        return any(map(self._overrides, STEPS))

    def _overrides(self, name: str) -> bool:
        return name in vars(self) or getattr(type(self), name) is not getattr(Stepping, name)

    def _holds_parts(self) -> bool:
        return super()._holds_parts() or self._has_own_steps()

    def _adopt(self, recipe: Recipe) -> None:
        """Take the arguments of `compile`."""
        names = ["loss"] + [f"{name}_loss" for name in recipe.names if recipe.names[1:]]
        compiled: list[Metric] = [Mean("loss"), *map(_OutputLoss, names[1:])]
        for place, output in enumerate(recipe.names):
            loss = recipe.losses[place] if recipe.losses else None
            for weighted, choices in enumerate(
                (recipe.metrics[place], recipe.weighted_metrics[place])
            ):
                for choice in choices:
                    name = new_name(
                        names, f"{output}_" * bool(recipe.names[1:]), choice, bool(weighted)
                    )
                    compiled.append(
                        CompiledMetric(name, choice, bool(weighted), loss, place, recipe.names)
                    )
        self.recipe, self._compiled = recipe, tuple(compiled)
        if isinstance(recipe.optimizer, LBFGS):
            recipe.optimizer.is_driven = True


def unpack_x_y_sample_weight(data: Any) -> tuple[Any, Any, Any]:
    """Return the three parts of what a step is given, with None for any that it lacks."""
    parts = data if isinstance(data, tuple | list) else (data,)
    if len(parts) not in (1, 2, 3):
        raise ValueError("The data must be x, (x,), (x, y) or (x, y, sample_weight).")
    x, y, sample_weight = (*parts, None, None)[:3]
    return x, y, sample_weight


@trusted
def _note_derived(loss: Any) -> None:
    if (tape := current_tape()) and isinstance(loss, StandIn):
        tape.derived.append(loss.node)


def _remembering(compile: Callable[..., None]) -> Callable[..., None]:
    """Keep the arguments of a subclass's `compile`, so that a file can call it again."""

    @functools.wraps(compile)
    def compile_and_remember(self: Stepping, /, *args: Any, **options: Any) -> None:
        compile(self, *args, **options)
        self._compile_arguments = {"args": list(args), "options": options}

    return compile_and_remember
